package dev.agentquota.internal.adapt;

import org.jspecify.annotations.Nullable;

/**
 * A quota's reaction to provider throttling: a pause, then a reduced rate that gradually recovers. Immutable.
 *
 * <p>Recovery follows TCP CUBIC (RFC 9438): fast at first, flat near the rate that last failed, then fast again. Most
 * time is thus spent just below the provider's limit, and a raised limit is detected quickly.
 *
 * @param status the provider's HTTP status
 * @param throttledAt when the throttling response arrived
 * @param resumeAt when the pause ends
 * @param failedFactor the rate factor at which the call was throttled
 * @param resumeFactor the rate factor at {@code resumeAt}
 * @param consecutiveCount the number of consecutive throttling responses without a retry delay
 */
record BackoffState(
        int status, long throttledAt, long resumeAt, double failedFactor, double resumeFactor, int consecutiveCount) {
    private static final long MICROS_PER_SECOND = 1_000_000;
    private static final long MAX_RETRY_AFTER_MICROS = 60 * MICROS_PER_SECOND;
    private static final long MAX_DEFAULT_PAUSE_MICROS = 16 * MICROS_PER_SECOND;
    private static final long CONSECUTIVE_WINDOW_MICROS = 5 * MICROS_PER_SECOND;
    private static final double RECOVERY_MICROS = 20 * MICROS_PER_SECOND;
    private static final double MIN_FACTOR = 0.1;
    private static final double STRONG_DECREASE = 0.7;
    private static final double MILD_DECREASE = 0.85;

    /**
     * Returns the state after another throttling response.
     *
     * @param retryAfterMicros the provider's retry delay, or negative if it gave none
     * @param admittedAt when the throttled call was admitted
     */
    static BackoffState computeNext(
            @Nullable BackoffState previous, int status, long retryAfterMicros, long admittedAt, long now) {
        if (previous == null || now >= previous.getEndTime()) {
            return multiplier(status, retryAfterMicros, now, 1, STRONG_DECREASE, 0);
        }
        if (admittedAt < previous.resumeAt) {
            // The call was admitted before the rate was reduced, so it can only extend the pause.
            long resumeAt = retryAfterMicros < 0
                    ? previous.resumeAt
                    : Math.max(previous.resumeAt, now + Math.min(retryAfterMicros, MAX_RETRY_AFTER_MICROS));
            return new BackoffState(
                    previous.status,
                    previous.throttledAt,
                    resumeAt,
                    previous.failedFactor,
                    previous.resumeFactor,
                    previous.consecutiveCount);
        }
        return admittedAt - previous.resumeAt < CONSECUTIVE_WINDOW_MICROS
                ? multiplier(
                        status,
                        retryAfterMicros,
                        now,
                        previous.getFactor(admittedAt),
                        STRONG_DECREASE,
                        previous.consecutiveCount + 1)
                : multiplier(status, retryAfterMicros, now, previous.getFactor(admittedAt), MILD_DECREASE, 0);
    }

    private static BackoffState multiplier(
            int status, long retryAfterMicros, long now, double failedFactor, double multiplier, int consecutiveCount) {
        long pauseMicros = retryAfterMicros >= 0
                ? Math.min(retryAfterMicros, MAX_RETRY_AFTER_MICROS)
                : Math.min(MICROS_PER_SECOND << Math.min(consecutiveCount, 8), MAX_DEFAULT_PAUSE_MICROS);
        // A pause of at least one microsecond distinguishes calls admitted before it from those admitted after it.
        return new BackoffState(
                status,
                now,
                now + Math.max(1, pauseMicros),
                failedFactor,
                Math.max(MIN_FACTOR, failedFactor * multiplier),
                retryAfterMicros >= 0 ? 0 : consecutiveCount);
    }

    /** Returns the multiplier of the total limits, rounded down to 0.01. */
    double getFactor(long now) {
        double progress = Math.max(0, now - resumeAt) / RECOVERY_MICROS - 1;
        double factor = failedFactor + getFactorDrop() * progress * progress * progress;
        return Math.min(1, Math.floor(Math.max(resumeFactor, factor) * 100 + 1e-6) / 100);
    }

    /** Returns the time at which the factor reaches 1. */
    long getEndTime() {
        return resumeAt + (long) (RECOVERY_MICROS * (1 + Math.cbrt((1 - failedFactor) / getFactorDrop())));
    }

    private double getFactorDrop() {
        return Math.max(failedFactor - resumeFactor, failedFactor * (1 - MILD_DECREASE));
    }

    /** Encodes this state without absolute times, because node clocks differ. */
    String encode() {
        return status + " " + (resumeAt - throttledAt) + " " + failedFactor + " " + resumeFactor + " "
                + consecutiveCount;
    }

    /** Decodes the result of {@link #encode}, shifted in time so that it ends at {@code endsAt}. */
    static BackoffState decode(String text, long endsAt) {
        String[] fields = text.split(" ", -1);
        BackoffState relative = new BackoffState(
                Integer.parseInt(fields[0]),
                -Long.parseLong(fields[1]),
                0,
                Double.parseDouble(fields[2]),
                Double.parseDouble(fields[3]),
                Integer.parseInt(fields[4]));
        long resumeAt = endsAt - relative.getEndTime();
        return new BackoffState(
                relative.status,
                resumeAt + relative.throttledAt,
                resumeAt,
                relative.failedFactor,
                relative.resumeFactor,
                relative.consecutiveCount);
    }
}
