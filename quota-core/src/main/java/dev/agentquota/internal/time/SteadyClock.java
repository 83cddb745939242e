package dev.agentquota.internal.time;

import java.time.Instant;
import java.time.InstantSource;
import java.time.temporal.ChronoUnit;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;

/**
 * A monotonic clock that is compared with the wall clock ten times a second. It follows a forward jump of the wall
 * clock, such as after a host suspend. It ignores a backward jump, so that rates keep refilling, and records the
 * difference as a lag for calendar periods. A forward jump of more than a day would end budget periods and expire data,
 * so it is followed only once it has lasted a minute.
 */
final class SteadyClock {
    private static final long SYNC_INTERVAL_MICROS = 100_000;

    /** A smaller difference between the two clocks is treated as drift. */
    private static final long TOLERANCE_MICROS = 10_000;

    private static final long MAX_UNCONFIRMED_JUMP_MICROS = TimeUnit.DAYS.toMicros(1);
    private static final long CONFIRMATION_MICROS = TimeUnit.MINUTES.toMicros(1);
    private static final long NO_JUMP = Long.MAX_VALUE;

    private record Calibration(long offset, long nextSyncMicros) {}

    private final LongSupplier nanoTime;
    private final InstantSource wallClock;
    private final Runnable onForwardJump;
    /**
     * Read without synchronization. That is safe: the value is immutable, and a thread that reads a stale one finds it
     * expired and takes the monitor.
     */
    private Calibration calibration;

    private volatile long lagMicros;

    /** When this clock first saw the jump that awaits confirmation. Guarded by this. */
    private long jumpSeenAt = NO_JUMP;

    SteadyClock(LongSupplier nanoTime, InstantSource wallClock, Runnable onForwardJump) {
        this.nanoTime = nanoTime;
        this.wallClock = wallClock;
        this.onForwardJump = onForwardJump;
        calibration =
                new Calibration(readWallMicros() - readMonotonicMicros(), readMonotonicMicros() + SYNC_INTERVAL_MICROS);
    }

    long nowMicros() {
        long monotonicMicros = readMonotonicMicros();
        Calibration current = calibration;
        return monotonicMicros + (monotonicMicros < current.nextSyncMicros ? current.offset : synchronizeOffset());
    }

    long getLagMicros() {
        return lagMicros;
    }

    private synchronized long synchronizeOffset() {
        long offset = calibration.offset;
        // Read the monotonic clock before and after the wall clock, so that a pause of this thread is not taken for a
        // jump.
        long earliest = readMonotonicMicros() + offset;
        long wallMicros = readWallMicros();
        long latest = readMonotonicMicros() + offset;

        lagMicros = earliest - wallMicros > TOLERANCE_MICROS ? earliest - wallMicros : 0;
        jumpSeenAt = wallMicros - latest > MAX_UNCONFIRMED_JUMP_MICROS ? Math.min(jumpSeenAt, latest) : NO_JUMP;
        boolean hasJumped = jumpSeenAt == NO_JUMP
                ? wallMicros - latest > TOLERANCE_MICROS
                : latest - jumpSeenAt >= CONFIRMATION_MICROS;
        calibration = new Calibration(
                hasJumped ? offset + wallMicros - latest : offset, latest - offset + SYNC_INTERVAL_MICROS);
        if (hasJumped) {
            jumpSeenAt = NO_JUMP;
            onForwardJump.run();
        }
        return calibration.offset;
    }

    private long readMonotonicMicros() {
        return nanoTime.getAsLong() / 1000;
    }

    private long readWallMicros() {
        return ChronoUnit.MICROS.between(Instant.EPOCH, wallClock.instant());
    }
}
