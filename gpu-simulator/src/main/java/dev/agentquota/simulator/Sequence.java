package dev.agentquota.simulator;

import org.jspecify.annotations.Nullable;

/** One request in the {@link InferenceServer}. Times are microseconds on the server's clock. */
public final class Sequence {

    /** Called at the end of the step in which the event happened. */
    public interface Listener {
        default void onFirstToken(Sequence sequence) {}

        void onComplete(Sequence sequence);

        /** The server restarted and dropped the request. */
        default void onAbort(Sequence sequence) {}
    }

    final int inputTokens;
    final int outputTokens;
    final @Nullable Object conversation;
    final int sharedPrefixTokens;
    final Listener listener;

    long submittedAt;
    long scheduledAt = -1;
    int cachedTokens;
    int generatedTokens;

    /** Tokens whose keys and values are in the cache. A preemption resets it. */
    int computedTokens;

    /** Tokens of the cache that the sequence pins while it runs. */
    int allocatedTokens;

    /**
     * Creates a request.
     *
     * @param conversation identifies the prompts that share a prefix, or is null for a prompt that shares none
     * @param sharedPrefixTokens the length of the prefix shared with the conversation's previous request
     */
    public Sequence(
            int inputTokens,
            int outputTokens,
            @Nullable Object conversation,
            int sharedPrefixTokens,
            Listener listener) {
        this.inputTokens = Math.max(1, inputTokens);
        this.outputTokens = Math.max(1, outputTokens);
        this.conversation = conversation;
        this.sharedPrefixTokens = Math.min(sharedPrefixTokens, this.inputTokens - 1);
        this.listener = listener;
    }

    /** Returns the time from submission to the first step, which vLLM reports as {@code queue_time_ms}. */
    public long getQueueMicros() {
        return scheduledAt - submittedAt;
    }

    /** Returns how many input tokens were found in the prefix cache. */
    public int getCachedTokens() {
        return cachedTokens;
    }

    int getContextTokens() {
        return inputTokens + generatedTokens;
    }
}
