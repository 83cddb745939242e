package dev.agentquota.store.jdbc;

import dev.agentquota.store.RecordKind;
import dev.agentquota.store.StoredRecord;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;

/**
 * The locked heads of some quotas' record logs, within one transaction.
 *
 * <p>A writer takes its positions from the head and holds that row's lock until it commits, so positions follow commit order and a cursor skips no record. A position is
 * also at least the current time in microseconds. Records that are written after a failover therefore sort after those that the database lost, which a reader may have seen.
 */
final class RecordLogs {
    static final TableDefinition TABLE =
            TableDefinition.of("agent_quota_logs", "id", "quota", "last_position trimmed_position record_count");

    /**
     * The head of one quota's log.
     *
     * @param recordCount the number of records other than credits
     */
    record Head(String quota, long lastPosition, long trimmedPosition, long recordCount) {}

    private static final String SELECT_SQL =
            "SELECT quota, last_position, trimmed_position, record_count FROM agent_quota_logs";

    private final SqlSession session;
    private final Supplier<List<Head>> lockQuery;
    private final Map<String, Head> changedHeads = new HashMap<>();

    /** Queues a query that locks the heads of {@code quotas}. */
    RecordLogs(SqlSession session, Collection<String> quotas) {
        this.session = session;
        lockQuery = session.queryByIds(
                SELECT_SQL + " WHERE ",
                quotas.stream().map(session::getQuotaId).sorted().toList(),
                " ORDER BY id FOR UPDATE",
                RecordLogs::readHead);
    }

    private static Head readHead(ResultSet row) throws SQLException {
        return new Head(SqlSession.readText(row, 1), row.getLong(2), row.getLong(3), row.getLong(4));
    }

    /** Reads every head in lock order, without locking it. */
    static List<Head> readAllHeads(SqlSession session) {
        return session.queueQuery(SELECT_SQL + " ORDER BY id", RecordLogs::readHead)
                .get();
    }

    /** Reads a head without locking it. */
    static Head readHead(SqlSession session, String quota) {
        return session.queueQuery(SELECT_SQL + " WHERE id = ?", RecordLogs::readHead, RowId.of(quota)).get().stream()
                .findFirst()
                .orElse(new Head(quota, 0, 0, 0));
    }

    /** Returns a locked head. A missing one is inserted, so that a concurrent first writer gets a conflict. */
    Head getHead(String quota) {
        return changedHeads.computeIfAbsent(
                quota,
                _ -> lockQuery.get().stream()
                        .filter(head -> head.quota.equals(quota))
                        .findFirst()
                        .orElseGet(() -> {
                            Head head = new Head(quota, 0, 0, 0);
                            session.writeRows(TABLE, TableDefinition.WriteMode.INSERT, List.of(toRow(head)));
                            return head;
                        }));
    }

    /** Queues the insert of {@code records}, without their totals. */
    void appendRecords(List<StoredRecord> records, long now) {
        List<List<?>> rows = new ArrayList<>(records.size());
        for (StoredRecord record : records) {
            Head head = getHead(record.quota());
            long position = Math.max(head.lastPosition + 1, now);
            changedHeads.put(
                    head.quota,
                    new Head(
                            head.quota,
                            position,
                            head.trimmedPosition,
                            head.recordCount + (record.kind() == RecordKind.CREDIT ? 0 : 1)));
            rows.add(RecordTable.toRow(session, record, position));
        }
        session.writeRows(RecordTable.TABLE, TableDefinition.WriteMode.INSERT, rows);
    }

    /** Notes the deletion of {@code deletedCount} records other than credits. The trimmed position never decreases. */
    void onRecordsDeleted(String quota, long deletedCount, long trimmedPosition) {
        Head head = getHead(quota);
        changedHeads.put(
                quota,
                new Head(
                        quota,
                        head.lastPosition,
                        Math.max(head.trimmedPosition, trimmedPosition),
                        head.recordCount - deletedCount));
    }

    void writeHeads() {
        session.writeRows(
                TABLE,
                TableDefinition.WriteMode.PUT,
                changedHeads.values().stream().<List<?>>map(this::toRow).toList());
    }

    private List<?> toRow(Head head) {
        return List.of(
                session.getQuotaId(head.quota), head.quota, head.lastPosition, head.trimmedPosition, head.recordCount);
    }
}
