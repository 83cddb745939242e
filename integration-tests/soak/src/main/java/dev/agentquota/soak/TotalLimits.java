package dev.agentquota.soak;

import java.util.stream.Stream;

/** The cluster-wide limits of the {@code llm} quota. The bursts are constant. */
record TotalLimits(int requestsPerSecond, int tokensPerSecond, int slots) {
    static final int REQUEST_BURST = 5;
    static final int TOKEN_BURST = 2000;

    static TotalLimits parse(String text) {
        int[] numbers = Stream.of(text.split(" ")).mapToInt(Integer::parseInt).toArray();
        return new TotalLimits(numbers[0], numbers[1], numbers[2]);
    }

    /** Returns the value of the {@code total.rate} setting. */
    String formatRate() {
        return "%s/s burst %s, %s tokens/s burst %s"
                .formatted(requestsPerSecond, REQUEST_BURST, tokensPerSecond, TOKEN_BURST);
    }

    @Override
    public String toString() {
        return requestsPerSecond + " " + tokensPerSecond + " " + slots;
    }
}
