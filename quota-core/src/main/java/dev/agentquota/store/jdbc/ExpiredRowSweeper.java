package dev.agentquota.store.jdbc;

import dev.agentquota.store.usage.KeyState;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** Deletes expired rows in small chunks between other transactions. Any node may run it. */
final class ExpiredRowSweeper {
    /** The suffix of a query for rows to delete. It bounds the row count and skips locked rows. */
    static final String CHUNK_LOCK_CLAUSE = " LIMIT " + SqlSession.MAX_CHUNK_ROWS + " FOR UPDATE SKIP LOCKED";

    private static final String EXPIRED_CHUNK_CLAUSE = " WHERE keep_until <= ? ORDER BY keep_until" + CHUNK_LOCK_CLAUSE;

    private record ExpiredRow(RowId id, @Nullable RowId tierId, long expiresAt) {}

    private final TransactionExecutor transactionExecutor;
    private final LedgerRetention ledgerRetention;

    ExpiredRowSweeper(TransactionExecutor transactionExecutor, LedgerRetention ledgerRetention) {
        this.ledgerRetention = ledgerRetention;
        this.transactionExecutor = transactionExecutor;
    }

    /**
     * Deletes one chunk from each table, and completes with whether there may be more. Usage and shared entries expire by {@code storeTime}, which may differ from the
     * database time.
     */
    CompletableFuture<Boolean> sweepChunk(long storeTime) {
        return transactionExecutor
                .submitTransaction(
                        TransactionExecutor.Idempotency.IDEMPOTENT, session -> deleteExpiredChunks(session, storeTime))
                .thenCompose(deletedCount -> transactionExecutor.submitTransaction(
                        TransactionExecutor.Idempotency.IDEMPOTENT,
                        session -> Math.max(deletedCount, ledgerRetention.trimAllQuotas(session, storeTime))
                                == SqlSession.MAX_CHUNK_ROWS));
    }

    /** Deletes one chunk from each table, and returns the largest deleted row count. */
    private int deleteExpiredChunks(SqlSession session, long storeTime) {
        long databaseTime = session.queryTime().getAsLong();
        return Collections.max(List.of(
                deleteExpiredRows(session, MembershipTable.TABLE, databaseTime),
                deleteExpiredRows(session, JdbcBatchExecutor.TABLE, databaseTime),
                deleteExpiredRows(session, SignalChannel.TABLE, databaseTime),
                deleteExpiredRows(session, SharedEntryTable.TABLE, storeTime),
                deleteExpiredRows(session, AlertTable.TABLE, storeTime),
                ReservationTable.deleteExpiredTombstones(session, storeTime),
                deleteExpiredUsage(session, storeTime)));
    }

    private static int deleteExpiredRows(SqlSession session, TableDefinition table, long now) {
        List<RowId> ids = session.queueQuery(
                        "SELECT id FROM " + table.name() + EXPIRED_CHUNK_CLAUSE, row -> SqlSession.readId(row, 1), now)
                .get();
        session.deleteRows(table, ids);
        return ids.size();
    }

    private static int deleteExpiredUsage(SqlSession session, long now) {
        List<ExpiredRow> rows = session.queueQuery(
                        "SELECT id, tier_id, state FROM agent_quota_usage" + EXPIRED_CHUNK_CLAUSE,
                        row -> new ExpiredRow(
                                SqlSession.readId(row, 1),
                                row.getBytes(2) == null ? null : SqlSession.readId(row, 2),
                                KeyState.readExpiryTime(row.getBytes(3))),
                        now)
                .get();
        SortedMap<RowId, Long> countDeltas = new TreeMap<>();
        rows.stream()
                .map(ExpiredRow::tierId)
                .filter(Objects::nonNull)
                .forEach(tierId -> countDeltas.merge(tierId, -1L, Long::sum));
        TierKeyCounter.applyDeltas(session, countDeltas);
        session.deleteRows(
                UsageRows.TABLE,
                rows.stream()
                        .filter(row -> row.expiresAt <= now)
                        .map(ExpiredRow::id)
                        .toList());
        // A key whose credit is used up keeps its row, but leaves its tier's count.
        rows.stream()
                .filter(row -> row.expiresAt > now)
                .forEach(row -> session.queueStatement(
                        "UPDATE agent_quota_usage SET tier_id = NULL, keep_until = ? WHERE id = ?",
                        UsageRows.roundUpRetention(row.expiresAt),
                        row.id));
        return rows.size();
    }
}
