package dev.agentquota.internal.autolimit;

import java.util.Collection;

/** The queue delay of one call, from its admission until it is measured. Times are in microseconds. */
final class DelaySample {
    static final long UNKNOWN = -1;

    final long sentAt;

    /** The call's cost in the unit of the limit. */
    final double cost;

    /** The sum of running calls' costs when this one was sent, itself included. */
    final double load;

    long delayMicros = UNKNOWN;

    /** Whether the call is known to be still queued, so that its age is a lower bound on its delay. */
    boolean isQueued;

    /** The part of a queued call's age that is its own predicted prefill. */
    long prefillMicros;

    boolean isClosed;

    DelaySample(long sentAt, double cost, double load) {
        this.sentAt = sentAt;
        this.cost = cost;
        this.load = load;
    }

    boolean isRunningAlone() {
        return load <= cost;
    }

    boolean isMeasured() {
        return delayMicros != UNKNOWN;
    }

    /** Returns the measured delay, a queued call's lower bound, or {@link #UNKNOWN}. */
    long getDelayMicros(long now) {
        return isMeasured() || !isQueued ? delayMicros : Math.max(0, now - sentAt - prefillMicros);
    }

    /** Returns a quantile of the known delays, or {@link #UNKNOWN} if there is none. */
    static long computeQuantile(Collection<DelaySample> samples, double quantile, long now) {
        long[] delays = samples.stream()
                .mapToLong(sample -> sample.getDelayMicros(now))
                .filter(delay -> delay != UNKNOWN)
                .sorted()
                .toArray();
        return delays.length == 0 ? UNKNOWN : delays[(int) (quantile * (delays.length - 1) + 0.5)];
    }
}
