package dev.agentquota.store.jdbc;

import java.time.Duration;
import java.util.OptionalLong;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;

/**
 * Filters the database's time, so that a brief jump of its clock renews no budget and expires nothing. Thread-safe.
 *
 * <p>A step of more than a minute is ignored, and time is extrapolated from the monotonic clock, until the step has lasted ten minutes.
 */
final class DatabaseClock {
    private static final long MAX_STEP_MICROS = TimeUnit.MINUTES.toMicros(1);
    private static final long CONFIRMATION_MICROS = TimeUnit.MINUTES.toMicros(10);

    private final LongSupplier nanoClock;
    private boolean isSynchronized;
    private long monotonicOffset;
    private long wallClockOffset;
    private OptionalLong stepSeenAt = OptionalLong.empty();

    DatabaseClock(LongSupplier nanoClock) {
        this.nanoClock = nanoClock;
    }

    /**
     * Returns the time to use, given the database's.
     *
     * @param hasOwnClock whether the database may run on another machine. If this machine's wall clock then confirms a step, the monotonic clock was suspended.
     */
    synchronized long filterTime(long databaseTime, boolean hasOwnClock) {
        long monotonicTime = nanoClock.getAsLong() / 1000;
        long wallClockTime = TimeUnit.MILLISECONDS.toMicros(System.currentTimeMillis());
        long step = databaseTime - (monotonicTime + monotonicOffset);
        boolean isConfirmed =
                (hasOwnClock && Math.abs(databaseTime - wallClockTime - wallClockOffset) <= MAX_STEP_MICROS)
                        || (stepSeenAt.isPresent() && monotonicTime - stepSeenAt.getAsLong() >= CONFIRMATION_MICROS);
        if (isSynchronized && Math.abs(step) > MAX_STEP_MICROS && !isConfirmed) {
            if (stepSeenAt.isEmpty()) {
                stepSeenAt = OptionalLong.of(monotonicTime);
                System.getLogger(JdbcStore.class.getName())
                        .log(
                                System.Logger.Level.WARNING,
                                "The database's clock has jumped by " + Duration.ofSeconds(step / 1_000_000)
                                        + ". The jump is ignored unless it lasts for ten minutes");
            }
            return monotonicTime + monotonicOffset;
        }
        isSynchronized = true;
        stepSeenAt = OptionalLong.empty();
        monotonicOffset = databaseTime - monotonicTime;
        wallClockOffset = databaseTime - wallClockTime;
        return databaseTime;
    }
}
