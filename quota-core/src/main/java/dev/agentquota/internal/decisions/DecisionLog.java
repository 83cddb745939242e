package dev.agentquota.internal.decisions;

import dev.agentquota.spi.LoggedDecision;
import dev.agentquota.store.KeySelector;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Keeps the latest refusals and waits of one quota's most recently affected keys.
 *
 * <p>Eviction is LRU, in batches. A write to a known key locks only that key's ring and writes no shared state, so
 * refusals of different keys do not contend. Recency is therefore an epoch that advances only when a key is added, with
 * the decision's time as the tie-breaker.
 */
public final class DecisionLog {
    private static final int RETAINED_KEY_COUNT = 10_000;
    private static final int EVICTION_BATCH_SIZE = 1000;
    private static final Comparator<DecisionRing.Recency> LEAST_RECENT_FIRST =
            Comparator.comparingLong(DecisionRing.Recency::epoch).thenComparingLong(DecisionRing.Recency::timeMicros);

    private final Map<String, DecisionRing> ringsByKey = new ConcurrentHashMap<>();

    /** Greater than the epoch at which any key was added. Written under this object's lock. */
    private volatile long epoch;

    public void appendDecision(String key, LoggedDecision decision) {
        DecisionRing ring = ringsByKey.get(key);
        if (ring != null) {
            ring.addDecision(decision, epoch);
        } else {
            addKey(key, decision);
        }
    }

    private synchronized void addKey(String key, LoggedDecision decision) {
        DecisionRing existing = ringsByKey.putIfAbsent(key, new DecisionRing(decision, epoch + 1));
        epoch += 2;
        if (existing != null) {
            existing.addDecision(decision, epoch);
        } else if (ringsByKey.size() >= RETAINED_KEY_COUNT + EVICTION_BATCH_SIZE) {
            ringsByKey.entrySet().stream()
                    .map(entry -> Map.entry(entry.getKey(), entry.getValue().getRecency()))
                    .sorted(Map.Entry.comparingByValue(LEAST_RECENT_FIRST))
                    .limit(EVICTION_BATCH_SIZE)
                    .forEach(entry -> ringsByKey.remove(entry.getKey()));
        }
    }

    /** Returns the decisions of {@code key}, newest first. */
    public List<LoggedDecision> listDecisions(String key) {
        DecisionRing ring = ringsByKey.get(key);
        return ring == null ? List.of() : ring.toList();
    }

    public void eraseKeys(KeySelector selector) {
        ringsByKey.keySet().removeIf(selector::matches);
    }
}
