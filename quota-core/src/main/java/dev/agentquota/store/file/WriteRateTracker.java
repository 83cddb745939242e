package dev.agentquota.store.file;

import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * Detects whether the change rate is low enough for each change to wait for its commit. The counts are approximate under
 * concurrency.
 */
final class WriteRateTracker {
    static final int MAX_SYNCHRONOUS_WRITES_PER_SECOND = 2000;

    private volatile long trackedSecond;
    private volatile boolean previousSecondExceeded;
    private final AtomicInteger changeCount = new AtomicInteger();

    /** Counts a change, and returns whether this second and the previous one are within the threshold. */
    boolean recordAndCheckLowRate(long now) {
        long currentSecond = TimeUnit.MICROSECONDS.toSeconds(now);
        if (currentSecond > trackedSecond || currentSecond < trackedSecond - 1) {
            previousSecondExceeded =
                    currentSecond == trackedSecond + 1 && changeCount.get() > MAX_SYNCHRONOUS_WRITES_PER_SECOND;
            trackedSecond = currentSecond;
            changeCount.set(0);
        }
        return changeCount.get() <= MAX_SYNCHRONOUS_WRITES_PER_SECOND
                && changeCount.incrementAndGet() <= MAX_SYNCHRONOUS_WRITES_PER_SECOND
                && !previousSecondExceeded;
    }
}
