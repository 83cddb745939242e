package dev.agentquota.contract;

/**
 * The output that the mock provider generates for one request, and the usage that it bills.
 *
 * @param chunkCount the number of times that the response repeats {@link #CHUNK_TEXT}, which is one token
 * @param callsTool whether the response is a call of the tool {@code test_action} instead of text
 */
public record MockUsage(
        int uncachedTokens,
        int cacheReadTokens,
        int cacheWriteTokens,
        int outputTokens,
        int chunkCount,
        boolean callsTool) {
    public static final MockUsage DEFAULT = new MockUsage(100, 0, 0, 20, 1, false);
    public static final MockUsage TOOL_CALL = new MockUsage(100, 0, 0, 20, 0, true);
    public static final String CHUNK_TEXT = "Hi! ";

    public static MockUsage ofChunks(int chunkCount) {
        return new MockUsage(100, 0, 0, chunkCount, chunkCount, false);
    }

    int getInputTokens() {
        return uncachedTokens + cacheReadTokens + cacheWriteTokens;
    }

    /** Uses prices of 3, 0.30, 3.75 and 15 USD per million tokens. */
    double computeCostUsd() {
        return (uncachedTokens * 3 + cacheReadTokens * 0.3 + cacheWriteTokens * 3.75 + outputTokens * 15) / 1e6;
    }
}
