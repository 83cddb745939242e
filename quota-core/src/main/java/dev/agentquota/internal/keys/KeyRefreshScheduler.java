package dev.agentquota.internal.keys;

import dev.agentquota.TimeSource;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * Marks each key for refresh one minute after its lookup started. A single timer serves all keys, so calls need not
 * read the clock.
 */
final class KeyRefreshScheduler {

    private static final long REFRESH_INTERVAL_MICROS = TimeUnit.MINUTES.toMicros(1);

    private record RefreshEntry(CachedKey key, int lookupNumber, long dueAt) {}

    private final Queue<RefreshEntry> refreshQueue = new ConcurrentLinkedQueue<>();
    private final AtomicBoolean isTimerScheduled = new AtomicBoolean();
    private final TimeSource timeSource;

    KeyRefreshScheduler(TimeSource timeSource) {
        this.timeSource = timeSource;
    }

    void scheduleRefresh(CachedKey key, int lookupNumber) {
        refreshQueue.add(new RefreshEntry(key, lookupNumber, timeSource.nowMicros() + REFRESH_INTERVAL_MICROS));
        scheduleTimer();
    }

    private void scheduleTimer() {
        RefreshEntry oldest = refreshQueue.peek();
        if (oldest != null && !isTimerScheduled.getAndSet(true)) {
            timeSource.schedule(oldest.dueAt, this::processDueEntries);
        }
    }

    private void processDueEntries() {
        long now = timeSource.nowMicros();
        for (RefreshEntry oldest = refreshQueue.peek();
                oldest != null && oldest.dueAt <= now;
                oldest = refreshQueue.peek()) {
            refreshQueue.remove();
            oldest.key.markRefreshDue(oldest.lookupNumber);
        }
        isTimerScheduled.set(false);
        scheduleTimer();
    }
}
