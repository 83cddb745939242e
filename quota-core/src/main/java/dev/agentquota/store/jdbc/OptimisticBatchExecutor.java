package dev.agentquota.store.jdbc;

import dev.agentquota.store.ReservationId;
import dev.agentquota.store.remote.protocol.BatchReply;
import dev.agentquota.store.remote.protocol.OperationBatch;
import dev.agentquota.store.remote.protocol.RemoteSettings;
import dev.agentquota.store.remote.protocol.ReservationEntry;
import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.rows.BatchEvaluator;
import dev.agentquota.store.rows.ClusterWaitQueue;
import dev.agentquota.store.rows.KeyStateRow;
import dev.agentquota.store.rows.RowSnapshot;
import dev.agentquota.store.usage.KeyId;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.OptionalInt;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Executes a batch on one usage row in a single round trip, by optimistic concurrency control. Confined to the {@link TransactionExecutor} thread.
 *
 * <p>The batch is evaluated on this node's copy of the row, at the last database time plus the time elapsed since. One statement then writes the row and the
 * sequence number, if both are still as expected and the database's clock confirms that time. Otherwise it writes nothing, and the batch runs under locks. So a stale
 * copy costs only a round trip, and the copy is used only while no other node writes the row.
 */
final class OptimisticBatchExecutor {
    /** The number of consecutive batches that must have found the row as this node left it. */
    private static final int MIN_UNCONTENDED_COUNT = 4;

    private static final long MAX_TIME_LAG_MICROS = TimeUnit.MILLISECONDS.toMicros(50);

    /** The subquery locks the sequence number first, as every batch does. */
    private static final String WRITE_SQL = """
            WITH written AS (UPDATE agent_quota_usage SET fresh_at = ?, keep_until = ?, state = ? \
            WHERE id = ? AND state = ? AND waiters = '' AND (tier_id IS NULL)::int = ? AND %1$s BETWEEN ? AND ? \
            AND EXISTS (SELECT FROM agent_quota_batches WHERE id = ? AND last_batch = ? FOR UPDATE) RETURNING 1) \
            UPDATE agent_quota_batches SET last_batch = last_batch + 1, keep_until = %1$s + ? \
            WHERE id = ? AND EXISTS (SELECT FROM written) RETURNING %1$s""".formatted(PostgresDialect.CURRENT_TIME_SQL);

    /**
     * The row as the last batch left it.
     *
     * @param time the store's time, which was read before {@code nanoTime}
     */
    private record CachedRow(
            String shard, long sequence, KeyId key, KeyStateRow row, int uncontendedCount, long time, long nanoTime) {}

    private final long nodeId;
    private final RemoteSettings settings;
    private final TierKeyCounter.CountCache recentCounts;
    private @Nullable CachedRow cachedRow;

    OptimisticBatchExecutor(long nodeId, RemoteSettings settings, TierKeyCounter.CountCache recentCounts) {
        this.nodeId = nodeId;
        this.settings = settings;
        this.recentCounts = recentCounts;
    }

    /** Notes a batch that was evaluated on locked {@code rows} at {@code now}. */
    void onBatchEvaluated(OperationBatch batch, RowSnapshot rows, BatchEvaluator.BatchOutcome outcome, long now) {
        CachedRow previous = cachedRow;
        cachedRow = null;
        if (outcome.changedRows().size() == 1) {
            outcome.changedRows().forEach((key, row) -> {
                KeyStateRow lockedRow = rows.getRow(key);
                int uncontendedCount = previous != null
                                && lockedRow != null
                                && previous.key.equals(key)
                                && Arrays.equals(previous.row.state(), lockedRow.state())
                        ? Math.min(MIN_UNCONTENDED_COUNT, previous.uncontendedCount + 1)
                        : 0;
                cachedRow = new CachedRow(
                        batch.shard(), batch.sequence(), key, row, uncontendedCount, now, System.nanoTime());
            });
        }
    }

    /**
     * Returns the reply if the batch was executed and committed, or null if it must run under locks.
     *
     * @param replyKeeper receives the reply before the commit, whose own reply may be lost
     */
    @Nullable
    BatchReply tryExecuteBatch(
            SqlSession session, OperationBatch batch, RowId sequenceId, Consumer<BatchReply> replyKeeper) {
        CachedRow cached = cachedRow;
        if (cached == null || !(session.dialect instanceof PostgresDialect) || !isEligible(batch, cached)) {
            return null;
        }
        cachedRow = null;
        long now = settings.clientClock() ? batch.time() : cached.time + (System.nanoTime() - cached.nanoTime) / 1000;
        CachedSnapshot rows = new CachedSnapshot(session, batch, cached.row);
        ClusterWaitQueue waitQueue = new ClusterWaitQueue(nodeId, now, _ -> new byte[0]);
        BatchEvaluator.BatchOutcome outcome =
                BatchEvaluator.evaluateBatch(batch, rows, waitQueue, nodeId, settings.getLeaseMicros(), now);
        KeyStateRow row = outcome.changedRows().get(cached.key);
        if (row == null
                || rows.needsLock
                || waitQueue.hasLocalWaiter()
                || !row.tier().equals(cached.row.tier())) {
            return null;
        }
        BatchReply reply = new BatchReply(BatchReply.Status.EXECUTED, now, outcome.results());
        replyKeeper.accept(reply);
        Supplier<List<Long>> databaseTimes = session.queueQuery(
                WRITE_SQL,
                result -> result.getLong(1),
                row.activeUntil(),
                UsageRows.roundUpRetention(row.activeUntil()),
                row.state(),
                RowId.of(cached.key),
                cached.row.state(),
                cached.key.key() == null ? 1L : 0L,
                settings.clientClock() ? Long.MIN_VALUE : Math.max(now, batch.time() - batch.timeout()),
                settings.clientClock()
                        ? Long.MAX_VALUE
                        : Math.min(now + MAX_TIME_LAG_MICROS, batch.time() + batch.timeout()),
                sequenceId,
                cached.sequence,
                JdbcBatchExecutor.RETENTION_MICROS,
                sequenceId);
        session.commit();
        if (databaseTimes.get().isEmpty()) {
            session.setTimeouts(Duration.ofMillis(settings.getBackgroundTimeoutMillis()));
            return null;
        }
        cachedRow = new CachedRow(
                batch.shard(),
                batch.sequence(),
                cached.key,
                row,
                MIN_UNCONTENDED_COUNT,
                databaseTimes.get().getFirst(),
                System.nanoTime());
        return reply;
    }

    /** A batch that was evaluated before is not eligible, because the reply that was kept for it may have been committed. */
    private static boolean isEligible(OperationBatch batch, CachedRow cached) {
        return cached.uncontendedCount == MIN_UNCONTENDED_COUNT
                && !batch.isProbe()
                && batch.shard().equals(cached.shard)
                && batch.sequence() == cached.sequence + 1
                && batch.operations().stream().allMatch(OptimisticBatchExecutor::changesOnlyUsage)
                && BatchEvaluator.streamItems(batch).map(KeyId::of).allMatch(cached.key::equals);
    }

    private static boolean changesOnlyUsage(StoreOperation operation) {
        return switch (operation) {
            case StoreOperation.Acquire acquire -> acquire.reservation() == null;
            case StoreOperation.Settle _, StoreOperation.UpdateLease _, StoreOperation.Read _ -> true;
            default -> false;
        };
    }

    private final class CachedSnapshot implements RowSnapshot {
        private final SqlSession session;
        private final OperationBatch batch;
        private final KeyStateRow row;

        /** Whether a tier was too close to {@code max-keys} for a cached count, which voids the evaluation. */
        boolean needsLock;

        CachedSnapshot(SqlSession session, OperationBatch batch, KeyStateRow row) {
            this.session = session;
            this.batch = batch;
            this.row = row;
        }

        @Override
        public KeyStateRow getRow(KeyId id) {
            return row;
        }

        @Override
        public int countLiveKeys(String quota, String tier, long now) {
            OptionalInt keyCount = recentCounts.findSafeCount(
                    session,
                    RowId.of(quota, tier),
                    TierKeyCounter.computeCapacity(BatchEvaluator.streamItems(batch), quota, tier));
            needsLock |= keyCount.isEmpty();
            return keyCount.orElse(0);
        }

        @Override
        public Collection<KeyId> lockAllKeys(String quota) {
            throw new AssertionError("An optimistic batch has no reset");
        }

        @Override
        public ReservationEntry getReservation(ReservationId id) {
            throw new AssertionError("An optimistic batch has no commit");
        }

        @Override
        public String findContentHash(String quota, String idHash) {
            throw new AssertionError("An optimistic batch has no credit or correction");
        }
    }
}
