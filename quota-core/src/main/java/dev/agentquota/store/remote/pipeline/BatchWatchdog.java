package dev.agentquota.store.remote.pipeline;

import java.util.concurrent.TimeUnit;
import java.util.function.LongConsumer;

/**
 * Tracks the deadline of a pipeline's in-flight batch. Consecutive batches share one timer, because a timer per batch
 * would wake a thread each time. Times are nanoseconds. Guarded by the pipeline's lock.
 */
final class BatchWatchdog {
    /** A timer that fires this late indicates a process pause, so the reply may have arrived without being read. */
    private static final long PAUSE_THRESHOLD_NANOS = TimeUnit.MILLISECONDS.toNanos(25);

    private final long timeoutNanos;
    private final LongConsumer timerScheduler;
    private long deadline;
    private long timerDueAt;
    private boolean isTimerScheduled;
    private boolean extended;

    BatchWatchdog(long timeoutNanos, LongConsumer timerScheduler) {
        this.timeoutNanos = timeoutNanos;
        this.timerScheduler = timerScheduler;
    }

    void resetDeadline(long now) {
        deadline = now + timeoutNanos;
        extended = false;
    }

    void ensureTimerScheduled(long now) {
        if (!isTimerScheduled) {
            isTimerScheduled = true;
            timerDueAt = deadline;
            timerScheduler.accept(deadline - now);
        }
    }

    /** Called when the timer fires. Returns whether the deadline has passed, and reschedules the timer if not. */
    boolean checkDeadline(long now) {
        isTimerScheduled = false;
        if (!extended && now - timerDueAt > PAUSE_THRESHOLD_NANOS && deadline - now < 2 * PAUSE_THRESHOLD_NANOS) {
            extended = true;
            deadline = now + 2 * PAUSE_THRESHOLD_NANOS;
        }
        if (deadline - now > 0) {
            ensureTimerScheduled(now);
        }
        return !isTimerScheduled;
    }
}
