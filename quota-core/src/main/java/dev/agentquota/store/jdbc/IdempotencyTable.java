package dev.agentquota.store.jdbc;

import dev.agentquota.store.IdempotencyEntry;
import java.util.Collection;
import java.util.List;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** The hashed ids of credits and corrections. If two nodes insert the same id, the second gets a conflict and retries its transaction. */
final class IdempotencyTable {
    static final TableDefinition TABLE =
            TableDefinition.of("agent_quota_idempotency", "id", "quota_id id_hash content_hash", "");

    private IdempotencyTable() {}

    static @Nullable String findContentHash(SqlSession session, String quota, String idHash) {
        return session
                .queueQuery(
                        "SELECT content_hash FROM agent_quota_idempotency WHERE id = ?",
                        row -> SqlSession.readText(row, 1),
                        RowId.of(quota, idHash))
                .get()
                .stream()
                .findFirst()
                .orElse(null);
    }

    static void insertEntries(SqlSession session, Collection<IdempotencyEntry> entries) {
        SortedMap<RowId, List<?>> rows = new TreeMap<>();
        for (IdempotencyEntry entry : entries) {
            RowId id = RowId.of(entry.quota(), entry.idHash());
            rows.put(id, List.of(id, RowId.of(entry.quota()), entry.idHash(), entry.contentHash()));
        }
        session.writeRows(TABLE, TableDefinition.WriteMode.INSERT, List.copyOf(rows.values()));
    }

    static void readEntries(SqlSession session, String quota, Consumer<? super IdempotencyEntry> consumer) {
        session.streamQuery(
                "SELECT id_hash, content_hash FROM agent_quota_idempotency WHERE quota_id = ?",
                List.of(RowId.of(quota)),
                row -> new IdempotencyEntry(quota, SqlSession.readText(row, 1), SqlSession.readText(row, 2)),
                consumer::accept);
    }
}
