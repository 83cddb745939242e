package dev.agentquota.store.jdbc;

import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import dev.agentquota.store.LedgerTotal;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;

/**
 * Increments of daily totals that are not yet in {@link LedgerTotalsTable}. A total is the sum of both tables in one snapshot.
 *
 * <p>Each call changes two rows of that table for each unit, which would be half of a batch's work. So a batch inserts one
 * row here, and a periodic rollup adds the sums of many batches. A writer holds the {@linkplain RecordLogs lock of the quota's log}.
 */
final class PendingTotalsTable {
    static final TableDefinition TABLE =
            TableDefinition.of("agent_quota_pending_totals", "quota_id log_position", "", "body");

    /** Together, these limit a rollup's transaction, for which batches wait, to tens of milliseconds. */
    private static final int MAX_ROLLUP_TOTALS = 2500;

    private static final int MAX_ROLLUP_ROWS = 2000;
    private static final int PAGE_ROWS = 50;

    private static final String SELECT_SQL =
            "SELECT log_position, body FROM agent_quota_pending_totals WHERE quota_id = ?";

    private record Row(long position, List<LedgerTotal> totals) {}

    private PendingTotalsTable() {}

    /** Queues the insert of {@code totals}, which are those of the records that were just appended to {@code logs}. */
    static void insertTotals(SqlSession session, RecordLogs logs, Collection<LedgerTotal> totals) {
        Map<String, List<LedgerTotal>> totalsByQuota = new HashMap<>();
        totals.forEach(total -> totalsByQuota
                .computeIfAbsent(total.id().quota(), _ -> new ArrayList<>())
                .add(total));
        List<List<?>> rows = new ArrayList<>();
        totalsByQuota.forEach((quota, totalsOfQuota) ->
                rows.add(toRow(session, quota, logs.getHead(quota).lastPosition(), totalsOfQuota)));
        session.writeRows(TABLE, TableDefinition.WriteMode.INSERT, rows);
    }

    /** Streams the increments of {@code quota}. Several may have the same id. */
    static void readTotals(SqlSession session, String quota, Consumer<LedgerTotal> consumer) {
        readRows(session, quota, row -> row.totals.forEach(consumer));
    }

    private static void readRows(SqlSession session, String quota, Consumer<Row> consumer) {
        session.streamQuery(SELECT_SQL, List.of(session.getQuotaId(quota)), row -> readRow(quota, row), consumer);
    }

    static List<String> findQuotas(SqlSession session) {
        return session.queueQuery(
                        "SELECT quota FROM agent_quota_logs WHERE id IN (SELECT quota_id FROM agent_quota_pending_totals)",
                        row -> SqlSession.readText(row, 1))
                .get();
    }

    /** Moves the oldest increments of {@code quota} to {@link LedgerTotalsTable}, and returns whether there may be more. */
    static boolean rollUpChunk(SqlSession session, String quota) {
        new RecordLogs(session, List.of(quota)).getHead(quota);
        RowId quotaId = session.getQuotaId(quota);
        Map<LedgerTotal.Id, LedgerTotal> sums = new HashMap<>();
        long lastPosition = 0;
        int rowCount = 0;
        boolean hasMore = true;
        while (hasMore && sums.size() < MAX_ROLLUP_TOTALS && rowCount < MAX_ROLLUP_ROWS) {
            List<Row> page = session.queueQuery(
                            SELECT_SQL + " AND log_position > ? ORDER BY quota_id, log_position LIMIT " + PAGE_ROWS,
                            row -> readRow(quota, row),
                            quotaId,
                            lastPosition)
                    .get();
            int index = 0;
            for (; index < page.size() && sums.size() < MAX_ROLLUP_TOTALS; index++) {
                page.get(index).totals.forEach(total -> sums.merge(total.id(), total, LedgerTotal::plus));
                lastPosition = page.get(index).position;
            }
            rowCount += index;
            hasMore = index < page.size() || page.size() == PAGE_ROWS;
        }
        LedgerTotalsTable.addTotals(session, sums.values());
        session.queueStatement(
                "DELETE FROM agent_quota_pending_totals WHERE quota_id = ? AND log_position <= ?",
                quotaId,
                lastPosition);
        return hasMore;
    }

    /** Moves the increments of {@code keys} to the anonymous key. */
    static void anonymizeKeys(SqlSession session, String quota, Set<String> keys) {
        List<List<?>> changedRows = new ArrayList<>();
        readRows(session, quota, row -> {
            List<LedgerTotal> anonymized = row.totals.stream()
                    .map(total -> keys.contains(total.id().key())
                            ? total.withId(total.id().anonymize())
                            : total)
                    .toList();
            if (!anonymized.equals(row.totals)) {
                changedRows.add(toRow(session, quota, row.position, anonymized));
            }
        });
        session.writeRows(TABLE, TableDefinition.WriteMode.PUT, changedRows);
    }

    private static List<?> toRow(SqlSession session, String quota, long position, List<LedgerTotal> totals) {
        byte[] body = new BinaryWriter(64 * totals.size())
                .writeList(
                        totals,
                        (total, out) -> out.writeLong(total.id().day())
                                .writeString(total.id().key())
                                .writeString(total.id().user())
                                .writeString(total.id().agent())
                                .writeString(total.id().model())
                                .writeString(total.id().tool())
                                .writeString(total.id().unit())
                                .writeDecimal(total.amount())
                                .writeDecimal(total.creditPaid()))
                .toByteArray();
        return List.of(session.getQuotaId(quota), position, body);
    }

    private static Row readRow(String quota, ResultSet row) throws SQLException {
        return new Row(
                row.getLong(1),
                new BinaryReader(row.getBytes(2))
                        .readList(in -> new LedgerTotal(
                                new LedgerTotal.Id(
                                        quota,
                                        in.readLong(),
                                        in.readString(),
                                        in.readString(),
                                        in.readString(),
                                        in.readString(),
                                        in.readString(),
                                        in.readString()),
                                in.readDecimal(),
                                in.readDecimal())));
    }
}
