package dev.agentquota.internal.stats;

import dev.agentquota.Priority;
import dev.agentquota.TimeSource;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/**
 * Tracks the keys with the most recent calls in bounded memory, with exponential decay. Counts are exact for the first
 * {@value #EXACT_CALL_COUNT} calls of each half-life, and sampled after that.
 */
public final class HotKeyTracker {
    private static final long HALF_LIFE_MICROS = TimeUnit.SECONDS.toMicros(10);
    private static final int EXACT_CALL_COUNT = 2048;
    private static final int SAMPLING_INTERVAL = 256;
    private static final int MAX_KEY_COUNT = 512;

    /** The decayed call counts of one key. */
    public record KeyCounts(
            String key,
            double calls,
            double refusals,
            double waitedMicros,
            @Nullable Priority priority) {
        KeyCounts plus(KeyCounts newer) {
            return new KeyCounts(
                    key,
                    calls + newer.calls,
                    refusals + newer.refusals,
                    waitedMicros + newer.waitedMicros,
                    newer.priority);
        }

        KeyCounts scaleBy(double factor) {
            return new KeyCounts(key, calls * factor, refusals * factor, waitedMicros * factor, priority);
        }
    }

    private final TimeSource timeSource;
    private final Map<String, KeyCounts> counts = new HashMap<>();
    private volatile int recordedCount;
    private boolean isDecayScheduled;

    HotKeyTracker(TimeSource timeSource) {
        this.timeSource = timeSource;
    }

    void recordCall(String key, Priority priority, boolean isRefused, long waitedMicros) {
        recordSample(key, priority, 1, isRefused ? 1 : 0, waitedMicros);
    }

    /** Counts a call that is already recorded as one that shadow mode would have refused. */
    void recordShadowRefusal(String key, Priority priority) {
        recordSample(key, priority, 0, 1, 0);
    }

    private void recordSample(String key, Priority priority, int callCount, int refusalCount, long waitedMicros) {
        boolean isExact = recordedCount < EXACT_CALL_COUNT;
        if (isExact || (ThreadLocalRandom.current().nextInt() & (SAMPLING_INTERVAL - 1)) == 0) {
            mergeCounts(new KeyCounts(key, callCount, refusalCount, (double) waitedMicros, priority)
                    .scaleBy(isExact ? 1 : SAMPLING_INTERVAL));
        }
    }

    private synchronized void mergeCounts(KeyCounts increment) {
        recordedCount = Math.min(EXACT_CALL_COUNT, recordedCount + 1);
        if (!counts.containsKey(increment.key) && counts.size() == MAX_KEY_COUNT) {
            getTopKeys(MAX_KEY_COUNT)
                    .subList(MAX_KEY_COUNT / 2, MAX_KEY_COUNT)
                    .forEach(evicted -> counts.remove(evicted.key));
        }
        counts.merge(increment.key, increment, KeyCounts::plus);
        if (!isDecayScheduled) {
            isDecayScheduled = true;
            timeSource.schedule(timeSource.nowMicros() + HALF_LIFE_MICROS, this::decayCounts);
        }
    }

    private synchronized void decayCounts() {
        recordedCount = 0;
        counts.replaceAll((key, count) -> count.scaleBy(0.5));
        // Idle keys stay in the map until they are evicted for new keys.
        isDecayScheduled = counts.values().stream().anyMatch(count -> count.calls > 0.01);
        if (isDecayScheduled) {
            timeSource.schedule(timeSource.nowMicros() + HALF_LIFE_MICROS, this::decayCounts);
        }
    }

    public synchronized List<KeyCounts> getTopKeys(int maxCount) {
        return counts.values().stream()
                .sorted(Comparator.comparingDouble(KeyCounts::calls).reversed().thenComparing(KeyCounts::key))
                .limit(maxCount)
                .toList();
    }

    public synchronized KeyCounts getCounts(String key) {
        return counts.getOrDefault(key, new KeyCounts(key, 0, 0, 0, null));
    }
}
