package dev.agentquota.store.jdbc;

import static java.util.Objects.requireNonNullElse;

import dev.agentquota.store.RecordCodec;
import dev.agentquota.store.RecordCursor;
import dev.agentquota.store.RecordKind;
import dev.agentquota.store.RecordPage;
import dev.agentquota.store.RecordQuery;
import dev.agentquota.store.StoredRecord;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.Collectors;

/** The usage records, by quota and {@linkplain RecordLogs position}. */
final class RecordTable {
    static final TableDefinition TABLE = TableDefinition.of(
            "agent_quota_records", "quota_id log_position", "key_id quota_key kind record_time body", "");

    private static final String NOT_CREDIT_CONDITION = "kind <> 'CREDIT'";

    /**
     * The result of one trim.
     *
     * @param coveredSince the time of the last deleted record, if {@code max-records} deleted it before its retention ended
     */
    record TrimResult(int deletedCount, OptionalLong coveredSince) {}

    private record TrimCandidate(long position, long time) {}

    private RecordTable() {}

    static List<?> toRow(SqlSession session, StoredRecord record, long position) {
        return List.of(
                session.getQuotaId(record.quota()),
                position,
                RowId.of(record.quota(), record.key()),
                record.key(),
                record.kind().name(),
                record.timeMicros(),
                RecordCodec.encode(record));
    }

    /** Reads a page. The session must be in a snapshot, so that a concurrent trim leaves no gap. */
    static RecordPage listRecords(SqlSession session, RecordQuery query) {
        String quota = query.scope().getQuota();
        String key = query.key();
        RecordLogs.Head head = RecordLogs.readHead(session, quota);
        long position = RecordCursor.resolveStart(query, head.trimmedPosition());
        Set<RecordKind> kinds = requireNonNullElse(query.kinds(), Set.of());
        // With a run filter, which is applied here, most rows of a chunk may be skipped.
        int chunkSize = query.run() == null ? query.limit() : Math.max(query.limit(), SqlSession.MAX_CHUNK_ROWS);
        String sql = "SELECT log_position, body FROM agent_quota_records WHERE " + (key == null ? "quota_id" : "key_id")
                + " = ? AND log_position " + (query.newestFirst() ? "<" : ">")
                + " ? AND record_time >= ? AND record_time < ?"
                + (kinds.isEmpty()
                        ? ""
                        : kinds.stream()
                                .map(kind -> "'" + kind.name() + "'")
                                .sorted()
                                .collect(Collectors.joining(", ", " AND kind IN (", ")")))
                + " ORDER BY " + (key == null ? "quota_id" : "key_id")
                + (query.newestFirst() ? " DESC, log_position DESC" : ", log_position") + " LIMIT " + chunkSize;
        List<StoredRecord> records = new ArrayList<>();
        while (records.size() < query.limit()) {
            List<Map.Entry<Long, byte[]>> rows = session.queueQuery(
                            sql,
                            row -> Map.entry(row.getLong(1), row.getBytes(2)),
                            key == null ? RowId.of(quota) : RowId.of(quota, key),
                            position,
                            query.fromMicros(),
                            query.toMicros())
                    .get();
            for (int i = 0; i < rows.size() && records.size() < query.limit(); i++) {
                position = rows.get(i).getKey();
                StoredRecord record = RecordCodec.decode(rows.get(i).getValue());
                if (query.matches(record)) {
                    records.add(record);
                }
            }
            if (rows.size() < chunkSize && records.size() < query.limit()) {
                position = query.newestFirst() ? 0 : Math.max(position, head.lastPosition());
                break;
            }
        }
        return new RecordPage(records, new RecordCursor(position, head.trimmedPosition()).format(quota));
    }

    static void readAll(SqlSession session, String quota, Consumer<StoredRecord> consumer) {
        session.streamQuery(
                "SELECT body FROM agent_quota_records WHERE quota_id = ? ORDER BY quota_id, log_position",
                List.of(RowId.of(quota)),
                row -> RecordCodec.decode(row.getBytes(1)),
                consumer);
    }

    /** Deletes one chunk of the oldest records that are dated before {@code minTime} or exceed {@code maxCount}. */
    static TrimResult trimRecords(SqlSession session, RecordLogs.Head unlockedHead, long minTime, long maxCount) {
        if (unlockedHead.recordCount() <= maxCount
                && findOldest(session, unlockedHead, 1).stream().noneMatch(oldest -> oldest.time < minTime)) {
            return new TrimResult(0, OptionalLong.empty());
        }
        String quota = unlockedHead.quota();
        RecordLogs logs = new RecordLogs(session, List.of(quota));
        RecordLogs.Head head = logs.getHead(quota);
        List<TrimCandidate> candidates = findOldest(session, head, SqlSession.MAX_CHUNK_ROWS);
        int deletedCount = 0;
        while (deletedCount < candidates.size()
                && (candidates.get(deletedCount).time < minTime || head.recordCount() - deletedCount > maxCount)) {
            deletedCount++;
        }
        if (deletedCount == 0) {
            return new TrimResult(0, OptionalLong.empty());
        }
        TrimCandidate last = candidates.get(deletedCount - 1);
        session.queueStatement(
                "DELETE FROM agent_quota_records WHERE quota_id = ? AND log_position > ? AND log_position <= ? AND "
                        + NOT_CREDIT_CONDITION,
                RowId.of(quota),
                head.trimmedPosition(),
                last.position);
        logs.onRecordsDeleted(quota, deletedCount, last.position);
        logs.writeHeads();
        return new TrimResult(deletedCount, last.time < minTime ? OptionalLong.empty() : OptionalLong.of(last.time));
    }

    private static List<TrimCandidate> findOldest(SqlSession session, RecordLogs.Head head, int maxCount) {
        return session.queueQuery(
                        "SELECT log_position, record_time FROM agent_quota_records WHERE quota_id = ? AND log_position > ? AND "
                                + NOT_CREDIT_CONDITION + " ORDER BY quota_id, log_position LIMIT " + maxCount,
                        row -> new TrimCandidate(row.getLong(1), row.getLong(2)),
                        RowId.of(head.quota()),
                        head.trimmedPosition())
                .get();
    }

    /** Deletes one chunk of the records of {@code key}, and returns whether there may be more. */
    static boolean deleteChunkOfKey(SqlSession session, RecordLogs logs, String quota, String key) {
        logs.getHead(quota);
        RowId keyId = RowId.of(quota, key);
        List<Map.Entry<Long, Boolean>> rows = session.queueQuery(
                        "SELECT log_position, kind FROM agent_quota_records WHERE key_id = ? ORDER BY key_id, log_position LIMIT "
                                + SqlSession.MAX_CHUNK_ROWS,
                        row -> Map.entry(row.getLong(1), row.getString(2).equals(RecordKind.CREDIT.name())),
                        keyId)
                .get();
        if (!rows.isEmpty()) {
            session.queueStatement(
                    "DELETE FROM agent_quota_records WHERE key_id = ? AND log_position <= ?",
                    keyId,
                    rows.getLast().getKey());
            logs.onRecordsDeleted(
                    quota, rows.stream().filter(row -> !row.getValue()).count(), 0);
        }
        return rows.size() == SqlSession.MAX_CHUNK_ROWS;
    }
}
