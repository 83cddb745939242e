package dev.agentquota.internal.autolimit;

import java.util.ArrayList;
import java.util.Collection;
import java.util.List;

/**
 * Tests whether a delay is queueing. It compares the calls sent before a series of cuts with those sent at half that
 * load. Queue delay falls at least in proportion to the load (Little's law), so a delay that stays is a baseline, such as
 * the reasoning time of a hosted model. Not thread-safe.
 */
final class BaselineProbe {
    static final int MAX_COHORT_SIZE = 16;
    private static final int MIN_COHORT_SIZE = 3;
    private static final double HIGH_LOAD_FRACTION = 0.7;
    private static final double LOW_LOAD_FRACTION = 0.5;
    private static final double MAX_DELAY_RATIO_OF_QUEUEING = 0.75;

    enum Result {
        PENDING,
        QUEUEING,
        BASELINE
    }

    /** The limit to restore if the delay is a baseline. */
    final double originalLimit;

    /** The limit to hold until the probe has a result. */
    final double probeLimit;

    private final List<DelaySample> highLoadCalls;
    private final List<DelaySample> lowLoadCalls = new ArrayList<>();
    private final int cohortSize;

    BaselineProbe(double originalLimit, double load, Collection<DelaySample> recentCalls) {
        this.originalLimit = originalLimit;
        this.probeLimit = LOW_LOAD_FRACTION * load;
        double highLoad = HIGH_LOAD_FRACTION
                * recentCalls.stream().mapToDouble(call -> call.load).max().orElse(0);
        this.highLoadCalls =
                recentCalls.stream().filter(call -> call.load >= highLoad).toList();
        double meanCost =
                recentCalls.stream().mapToDouble(call -> call.cost).average().orElse(1);
        this.cohortSize = Math.clamp(Math.round(load / Math.max(1, meanCost)), MIN_COHORT_SIZE, MAX_COHORT_SIZE);
    }

    void onCallSent(DelaySample call) {
        // The cohort is chosen when calls are sent. Those that finish first would understate the delay.
        if (lowLoadCalls.size() < cohortSize && call.load <= Math.max(probeLimit, call.cost)) {
            lowLoadCalls.add(call);
        }
    }

    Result evaluate(long now) {
        if (lowLoadCalls.size() < cohortSize || !isMostlyFinished(lowLoadCalls) || !isMostlyFinished(highLoadCalls)) {
            return Result.PENDING;
        }
        long lowLoadDelay = DelaySample.computeQuantile(lowLoadCalls, 0.5, now);
        long highLoadDelay = DelaySample.computeQuantile(highLoadCalls, 0.5, now);
        return lowLoadDelay == DelaySample.UNKNOWN
                        || (double) lowLoadDelay < MAX_DELAY_RATIO_OF_QUEUEING * (double) highLoadDelay
                ? Result.QUEUEING
                : Result.BASELINE;
    }

    /** Returns an upper quartile, so that the noise of a later median seldom exceeds it. */
    long computeBaselineMicros(long now) {
        return DelaySample.computeQuantile(lowLoadCalls, 0.75, now);
    }

    private static boolean isMostlyFinished(List<DelaySample> calls) {
        return calls.stream().filter(call -> call.isMeasured() || call.isClosed).count() >= 0.8 * calls.size();
    }
}
