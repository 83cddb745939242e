package dev.agentquota.soak;

/**
 * The parameters of one call. For a model request, {@code key} is the tenant. A field that does not apply is {@link
 * #NONE}.
 */
record CallRequest(long maxWaitMillis, String quota, String key, String runId) {
    static final String NONE = "-";

    static CallRequest parse(String text) {
        String[] fields = text.split(" ", 4);
        return new CallRequest(Long.parseLong(fields[0]), fields[1], fields[2], fields[3]);
    }

    @Override
    public String toString() {
        return maxWaitMillis + " " + quota + " " + key + " " + runId;
    }
}
