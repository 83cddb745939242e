package dev.agentquota.store.jdbc;

import static java.util.Objects.requireNonNull;

import dev.agentquota.store.remote.protocol.BatchReply;
import dev.agentquota.store.remote.protocol.OperationBatch;
import dev.agentquota.store.remote.protocol.OperationResult;
import dev.agentquota.store.remote.protocol.RemoteSettings;
import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.rows.BatchEvaluator;
import dev.agentquota.store.rows.ClusterWaitQueue;
import java.time.Duration;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.function.IntSupplier;
import java.util.function.LongSupplier;

/**
 * Executes each batch in one transaction, at most once. Confined to the {@link TransactionExecutor} thread.
 *
 * <p>The transaction first increments this node's sequence number, which also blocks it until an earlier attempt on a
 * lost connection has ended. Only this process can request a reply again, so the reply is kept in memory, and the
 * stored sequence number shows whether it was committed.
 */
final class JdbcBatchExecutor {
    static final TableDefinition TABLE = TableDefinition.of("agent_quota_batches", "id", "", "last_batch keep_until");

    /** How long a node can be disconnected and still learn the outcome of its last batch. */
    static final long RETENTION_MICROS = TimeUnit.DAYS.toMicros(7);

    /** A reset rewrites every key of its quota, so it needs a longer timeout. */
    private static final Duration RESET_TIMEOUT = Duration.ofMinutes(2);

    private final long nodeId;
    private final RemoteSettings settings;
    private final SignalChannel signals;
    private final TierKeyCounter.CountCache recentCounts = new TierKeyCounter.CountCache();
    private final OptimisticBatchExecutor optimisticExecutor;
    private final Map<String, BatchReply> lastReplies = new HashMap<>();

    JdbcBatchExecutor(long nodeId, RemoteSettings settings, SignalChannel signals) {
        this.nodeId = nodeId;
        this.settings = settings;
        this.signals = signals;
        optimisticExecutor = new OptimisticBatchExecutor(nodeId, settings, recentCounts);
    }

    BatchReply executeBatch(SqlSession session, OperationBatch batch) {
        RowId id = computeRowId(batch.shard());
        BatchReply reply = optimisticExecutor.tryExecuteBatch(
                session, batch, id, keptReply -> lastReplies.put(batch.shard(), keptReply));
        return reply != null ? reply : executeUnderLocks(session, batch, id);
    }

    private BatchReply executeUnderLocks(SqlSession session, OperationBatch batch, RowId id) {
        IntSupplier updatedRowCount = session.queueUpdate(
                "UPDATE agent_quota_batches SET last_batch = ?, keep_until = " + session.dialect.getCurrentTimeSql()
                        + " + ?" + " WHERE id = ? AND last_batch = ?",
                batch.sequence(),
                RETENTION_MICROS,
                id,
                batch.sequence() - 1);

        Set<String> resetQuotas = batch.isProbe() ? Set.of() : findFullyResetQuotas(batch);
        // The batch's deadline is checked after the rows are locked, except for a quota-wide reset, whose locking is
        // slow.
        LongSupplier arrivalTime = resetQuotas.isEmpty() ? null : queryTime(session, batch);
        if (!resetQuotas.isEmpty()) {
            session.setTimeouts(RESET_TIMEOUT);
        }
        BatchRows rows = batch.isProbe() ? null : new BatchRows(session, batch, resetQuotas, recentCounts);
        long now = queryTime(session, batch).getAsLong();
        long lastSequence =
                updatedRowCount.getAsInt() == 1 ? batch.sequence() - 1 : advanceSequence(session, id, batch);
        if (lastSequence >= batch.sequence()) {
            return lastReplies.getOrDefault(batch.shard(), BatchReply.ofDataLoss(now, lastSequence));
        }
        BatchReply.Status status =
                batch.computeStatus(lastSequence, arrivalTime == null ? now : arrivalTime.getAsLong());
        BatchReply reply = switch (status) {
            case EXECUTED -> new BatchReply(status, now, evaluateBatch(session, batch, requireNonNull(rows), now));
            case EXPIRED -> new BatchReply(status, now, List.of());
            case DATA_LOST -> BatchReply.ofDataLoss(now, lastSequence);
        };
        lastReplies.put(batch.shard(), reply);
        return reply;
    }

    private LongSupplier queryTime(SqlSession session, OperationBatch batch) {
        return settings.clientClock() ? batch::time : session.queryTime();
    }

    private static Set<String> findFullyResetQuotas(OperationBatch batch) {
        Set<String> quotas = new HashSet<>();
        for (StoreOperation operation : batch.operations()) {
            if (operation instanceof StoreOperation.Reset reset && reset.item().key() == null) {
                quotas.add(reset.item().scope().getQuota());
            }
        }
        return quotas;
    }

    /**
     * Raises the stored sequence number to that of {@code batch}, and returns the previous value, or -1 if there was
     * none.
     */
    private static long advanceSequence(SqlSession session, RowId id, OperationBatch batch) {
        List<Long> storedSequences = session.queueQuery(
                        "SELECT last_batch FROM agent_quota_batches WHERE id = ? FOR UPDATE", row -> row.getLong(1), id)
                .get();
        long lastSequence = storedSequences.isEmpty() ? -1 : storedSequences.get(0);
        if (lastSequence < batch.sequence()) {
            session.writeRows(
                    TABLE,
                    storedSequences.isEmpty() ? TableDefinition.WriteMode.INSERT : TableDefinition.WriteMode.PUT,
                    List.of(List.of(id, batch.sequence(), session.queryTime().getAsLong() + RETENTION_MICROS)));
        }
        return lastSequence;
    }

    private List<OperationResult> evaluateBatch(SqlSession session, OperationBatch batch, BatchRows rows, long now) {
        ClusterWaitQueue waitQueue = new ClusterWaitQueue(nodeId, now, rows::getWaiters);
        BatchEvaluator.BatchOutcome outcome =
                BatchEvaluator.evaluateBatch(batch, rows, waitQueue, nodeId, settings.getLeaseMicros(), now);

        optimisticExecutor.onBatchEvaluated(batch, rows, outcome, now);
        rows.writeOutcome(outcome, waitQueue, now);
        signals.sendCapacityFreed(session, waitQueue.getWakeUpsByNode());
        outcome.resetKeys().forEach(key -> signals.sendReset(session, key));
        if (waitQueue.hasLocalWaiter()) {
            signals.startFastPolling();
        }
        return outcome.results();
    }

    void deleteSequences(SqlSession session, Set<String> shards) {
        session.deleteRows(TABLE, shards.stream().map(this::computeRowId).toList());
    }

    private RowId computeRowId(String shard) {
        return RowId.of(Long.toString(nodeId), shard);
    }
}
