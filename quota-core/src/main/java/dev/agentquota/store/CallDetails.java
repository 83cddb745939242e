package dev.agentquota.store;

/** Who made a call, and what it called. An absent value is empty. */
public record CallDetails(
        String tenant,
        String user,
        String agent,
        String run,
        String model,
        String tool,
        String traceId,
        String responseId) {
    public static final CallDetails NONE = new CallDetails("", "", "", "", "", "", "", "");

    /** Returns only the values that identify no customer. */
    public CallDetails anonymize() {
        return new CallDetails("", "", agent, "", model, tool, "", "");
    }
}
