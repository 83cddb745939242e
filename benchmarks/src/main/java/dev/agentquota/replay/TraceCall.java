package dev.agentquota.replay;

import dev.agentquota.Priority;
import java.time.Duration;

/** One model call of a trace. {@code offsetMicros} is relative to the start of the trace. */
record TraceCall(long offsetMicros, String agent, Priority priority, int inputTokens, int outputTokens) {
    static final int ESTIMATED_OUTPUT_TOKENS = 2048;
    static final Duration MAX_WAIT = Duration.ofSeconds(30);

    int getEstimatedTokens() {
        return inputTokens + ESTIMATED_OUTPUT_TOKENS;
    }

    int getTotalTokens() {
        return inputTokens + outputTokens;
    }

    /** Models the response time as 0.3 s plus the output at 50 tokens per second. */
    long getDurationMicros() {
        return 300_000 + outputTokens * 20_000L;
    }

    /** The eight chat agents are reported together. */
    String getReportGroup() {
        return agent.startsWith("chat") ? "chat" : agent;
    }
}
