package dev.agentquota.store.jdbc;

import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.rows.ClusterWaitQueue;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.LongSummaryStatistics;
import java.util.Map;
import java.util.OptionalInt;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Provides the number of live keys in each tier, within one batch's transaction, without a full count.
 *
 * <p>A table holds each tier's row count, an upper bound on its live keys. Far below {@code max-keys}, a cached count
 * gives the same decision as the exact one, so nodes do not contend. Closer to the limit, the count is locked. Only at
 * the limit are the few expired but unswept rows subtracted.
 */
final class TierKeyCounter {
    static final TableDefinition TABLE = TableDefinition.of("agent_quota_tiers", "id", "", "key_count");

    private static final long CACHE_TTL_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

    /** More keys than a cluster can add within {@code CACHE_TTL_NANOS}. */
    private static final int SAFETY_MARGIN_KEYS = 50_000;

    /** Caches row counts across a node's batches. */
    static final class CountCache {
        private final Map<RowId, Long> counts = new HashMap<>();
        private long lastClearNanos = System.nanoTime();

        /** Returns a tier's recent row count, if it is so far below {@code capacity} that it needs no lock. */
        OptionalInt findSafeCount(SqlSession session, RowId tier, long capacity) {
            long rowCount = capacity > SAFETY_MARGIN_KEYS ? getRowCount(session, tier) : capacity;
            return rowCount + SAFETY_MARGIN_KEYS < capacity ? OptionalInt.of((int) rowCount) : OptionalInt.empty();
        }

        private long getRowCount(SqlSession session, RowId tier) {
            if (System.nanoTime() - lastClearNanos > CACHE_TTL_NANOS) {
                counts.clear();
                lastClearNanos = System.nanoTime();
            }
            return counts.computeIfAbsent(tier, _ -> readRowCount(session, tier));
        }
    }

    private record TierName(String quota, String tier) {}

    private final SqlSession session;
    private final Supplier<Stream<ClaimItem>> claimItems;
    private final CountCache countCache;
    private final Supplier<Stream<RowId>> tiersOfLockedRows;
    private final Map<TierName, RowId> ids = new HashMap<>();
    private final SortedMap<RowId, Long> countDeltas = new TreeMap<>();
    private boolean locked;

    TierKeyCounter(
            SqlSession session,
            Supplier<Stream<ClaimItem>> claimItems,
            CountCache countCache,
            Supplier<Stream<RowId>> tiersOfLockedRows) {
        this.session = session;
        this.claimItems = claimItems;
        this.countCache = countCache;
        this.tiersOfLockedRows = tiersOfLockedRows;
    }

    /** Returns the number of live keys, or an upper bound that still leaves capacity for all keys in the batch. */
    int countLiveKeys(String quota, String tier, long now) {
        long capacity = computeCapacity(claimItems.get(), quota, tier);
        RowId id = getTierId(quota, tier);
        return countCache.findSafeCount(session, id, capacity).orElseGet(() -> {
            lockAllCounts();
            long rowCount = readRowCount(session, id);
            return (int) (rowCount < capacity ? rowCount : rowCount - countExpiredRows(id, now));
        });
    }

    /** Returns the key count below which a tier has capacity for all of {@code batchItems}. */
    static long computeCapacity(Stream<ClaimItem> batchItems, String quota, String tier) {
        LongSummaryStatistics maxKeys = batchItems
                .filter(item -> item.key() != null
                        && item.scope().getQuota().equals(quota)
                        && item.scope().getTier().equals(tier))
                .mapToLong(ClaimItem::getMaxKeys)
                .summaryStatistics();
        return maxKeys.getCount() == 0 ? 0 : maxKeys.getMin() - maxKeys.getCount();
    }

    private Stream<ClaimItem> streamKeyItems() {
        return claimItems.get().filter(item -> item.key() != null);
    }

    /** Locks every count that the batch may change, together and in id order, so that two nodes cannot deadlock. */
    private void lockAllCounts() {
        if (!locked) {
            locked = true;
            SortedMap<RowId, Long> zeroDeltas = new TreeMap<>();
            Stream.concat(
                            streamKeyItems()
                                    .map(item -> getTierId(
                                            item.scope().getQuota(),
                                            item.scope().getTier())),
                            tiersOfLockedRows.get())
                    .forEach(id -> zeroDeltas.put(id, 0L));
            applyDeltas(session, zeroDeltas);
        }
    }

    private static long readRowCount(SqlSession session, RowId tier) {
        return session.queryLong("SELECT key_count FROM agent_quota_tiers WHERE id = ?", tier)
                .getAsLong();
    }

    private long countExpiredRows(RowId tier, long now) {
        return session.queryLong(
                        "SELECT COUNT(*) FROM agent_quota_usage WHERE keep_until <= ? AND fresh_at <= ? AND tier_id = ?",
                        UsageRows.roundUpRetention(now + ClusterWaitQueue.REGISTRATION_TTL_MICROS),
                        now,
                        tier)
                .getAsLong();
    }

    /**
     * Records that a row moves from {@code oldTier} (null for a new row) to {@code newTier}, and returns the id of
     * {@code newTier}.
     */
    RowId moveKey(String quota, @Nullable String oldTier, String newTier) {
        if (!newTier.equals(oldTier)) {
            countDeltas.merge(getTierId(quota, newTier), 1L, Long::sum);
            if (oldTier != null) {
                removeKey(quota, oldTier);
            }
        }
        return getTierId(quota, newTier);
    }

    void removeKey(String quota, String tier) {
        countDeltas.merge(getTierId(quota, tier), -1L, Long::sum);
    }

    private RowId getTierId(String quota, String tier) {
        return ids.computeIfAbsent(new TierName(quota, tier), _ -> RowId.of(quota, tier));
    }

    void writeDeltas() {
        applyDeltas(session, countDeltas);
    }

    static void applyDeltas(SqlSession session, SortedMap<RowId, Long> countDeltas) {
        List<List<?>> rows = new ArrayList<>();
        countDeltas.forEach((tier, delta) -> rows.add(List.of(tier, delta)));
        session.writeRows(TABLE, TableDefinition.WriteMode.ADD, rows);
    }
}
