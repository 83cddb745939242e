package dev.agentquota.internal.adapt;

import dev.agentquota.internal.config.QuotaConfig.BreakerRule;
import java.util.concurrent.TimeUnit;

/**
 * Tracks one key's failure rate. Each batch of calls that reaches the failure threshold halves the key's limits, and
 * each other batch doubles them. The batch size shrinks with the limits, so that a low call rate can still restore
 * them. Thread-safe.
 */
final class Breaker {
    private static final int MAX_HALVING_COUNT = 5;
    private static final long IDLE_RESET_MICROS = TimeUnit.MINUTES.toMicros(10);

    private int halvingCount;
    private long changedAt = Long.MIN_VALUE;
    private long lastCallAt;
    private long batchStart;
    private int callCount;
    private int failureCount;
    private int previousCallCount;
    private int previousFailureCount;

    /** Records a finished call and returns whether the factor changed. */
    synchronized boolean recordCall(BreakerRule rule, boolean failed, long admittedAt, long now) {
        resetIfIdle(now);
        lastCallAt = now;
        if (admittedAt < changedAt) {
            return false;
        }
        if (halvingCount == 0) {
            slideWindow(rule.windowMicros() / 2, now);
        }
        callCount++;
        failureCount += failed ? 1 : 0;
        int sampleCount = callCount + previousCallCount;
        if (sampleCount < Math.max(1, rule.minCalls() >> halvingCount)) {
            return false;
        }
        boolean failing = failureCount + previousFailureCount >= rule.failureRate() * sampleCount - 1e-9;
        if (!failing && halvingCount == 0) {
            return false;
        }
        int previousHalvingCount = halvingCount;
        halvingCount = failing ? Math.min(MAX_HALVING_COUNT, halvingCount + 1) : halvingCount - 1;
        changedAt = now;
        batchStart = now;
        callCount = failureCount = previousCallCount = previousFailureCount = 0;
        return halvingCount != previousHalvingCount;
    }

    /** The window is stored as two halves, so that a burst of failures is not lost at a boundary. */
    private void slideWindow(long halfWindowMicros, long now) {
        long elapsed = now - batchStart;
        if (elapsed >= halfWindowMicros) {
            boolean adjacent = elapsed < 2 * halfWindowMicros;
            previousCallCount = adjacent ? callCount : 0;
            previousFailureCount = adjacent ? failureCount : 0;
            callCount = failureCount = 0;
            batchStart = adjacent ? batchStart + halfWindowMicros : now;
        }
    }

    /** Returns the multiplier of the key's limits. */
    synchronized double getFactor(long now) {
        resetIfIdle(now);
        return 1.0 / (1 << halvingCount);
    }

    /** Also updates {@code lastCallAt}, so that a key with a low call rate is not reset as idle. */
    synchronized double getFactorAndMarkActive(long now) {
        double factor = getFactor(now);
        lastCallAt = now;
        return factor;
    }

    private void resetIfIdle(long now) {
        if (now - lastCallAt > IDLE_RESET_MICROS) {
            halvingCount = 0;
        }
    }
}
