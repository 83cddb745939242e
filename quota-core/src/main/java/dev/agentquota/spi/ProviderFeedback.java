package dev.agentquota.spi;

/** Passes a provider's responses to the adaptations. */
public interface ProviderFeedback {
    /**
     * Reports the provider's remaining capacity in {@code unit}. A quota with {@code backoff} lowers its remaining
     * {@code total} to that value; other quotas ignore it.
     */
    void reportRemaining(String quota, String unit, double remaining);

    /** Returns the HTTP status in a known client's exception or one of its causes, or 0 if there is none. */
    int getHttpStatus(Throwable error);

    /**
     * Marks {@code error} as already reported for its own call, so that enclosing calls do not back off because of it.
     */
    void markReported(Throwable error);
}
