package dev.agentquota.store.jdbc;

import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.remote.protocol.OperationBatch;
import dev.agentquota.store.remote.protocol.ReservationEntry;
import dev.agentquota.store.rows.BatchEvaluator;
import dev.agentquota.store.rows.ClusterWaitQueue;
import dev.agentquota.store.rows.KeyStateRow;
import dev.agentquota.store.rows.LedgerWrites;
import dev.agentquota.store.rows.RowSnapshot;
import dev.agentquota.store.usage.KeyId;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** The rows that one batch reads and writes. Every node locks key states, then reservations, then record logs. */
final class BatchRows implements RowSnapshot {
    private final SqlSession session;
    private final UsageRows usageRows;
    private final Supplier<List<ReservationEntry>> reservationQuery;
    private final RecordLogs logs;
    private @Nullable Map<ReservationId, ReservationEntry> reservations;

    /** Queues the queries that lock the rows of {@code batch} and all keys of {@code resetQuotas}. */
    BatchRows(
            SqlSession session, OperationBatch batch, Set<String> resetQuotas, TierKeyCounter.CountCache recentCounts) {
        this.session = session;
        usageRows = new UsageRows(session, () -> BatchEvaluator.streamItems(batch), recentCounts);
        usageRows.lockRows(BatchEvaluator.getRequiredKeys(batch), resetQuotas);
        reservationQuery = ReservationTable.lockEntries(session, BatchEvaluator.getRequiredReservations(batch));
        logs = new RecordLogs(session, BatchEvaluator.getRecordedQuotas(batch));
    }

    @Override
    public @Nullable KeyStateRow getRow(KeyId id) {
        return usageRows.getRow(id);
    }

    byte[] getWaiters(KeyId id) {
        return usageRows.getWaiters(id);
    }

    @Override
    public Collection<KeyId> lockAllKeys(String quota) {
        return usageRows.getLockedKeys(quota);
    }

    @Override
    public int countLiveKeys(String quota, String tier, long now) {
        return usageRows.countLiveKeys(quota, tier, now);
    }

    @Override
    public @Nullable ReservationEntry getReservation(ReservationId id) {
        return getLockedReservations().get(id);
    }

    private Map<ReservationId, ReservationEntry> getLockedReservations() {
        if (reservations == null) {
            reservations =
                    reservationQuery.get().stream().collect(Collectors.toMap(ReservationEntry::id, entry -> entry));
        }
        return reservations;
    }

    @Override
    public @Nullable String findContentHash(String quota, String idHash) {
        return IdempotencyTable.findContentHash(session, quota, idHash);
    }

    void writeOutcome(BatchEvaluator.BatchOutcome outcome, ClusterWaitQueue waitQueue, long now) {
        LedgerWrites writes = outcome.ledgerWrites();
        usageRows.writeRows(outcome.changedRows(), waitQueue::encodeRegistrations, now);
        ReservationTable.writeEntries(
                session, writes.reservations(), getLockedReservations().keySet());
        IdempotencyTable.insertEntries(session, writes.idempotencyEntries());
        logs.appendRecords(writes.records(), now);
        logs.writeHeads();
        PendingTotalsTable.insertTotals(session, logs, LedgerTotal.sumRecords(writes.records()));
        AlertTable.insertAlerts(session, writes.alerts(), now);
    }
}
