package dev.agentquota.store.jdbc;

import dev.agentquota.store.IdempotencyEntry;
import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.usage.KeyId;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.LongSupplier;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Converts the tables of format 1, in short transactions that each leave the database consistent. Any number of nodes may run it, and resume it after a crash.
 *
 * <p>The first transaction sets the format to 2, which old nodes reject, and adds a {@code migration} row to {@code meta}. The last one deletes that row.
 */
final class JdbcFormat1Migration {
    private static final String CHUNK_CLAUSE = " LIMIT " + SqlSession.MAX_CHUNK_ROWS;

    private record StoredState(RowId id, KeyId key, boolean isFormat1) {}

    private record StoredTotal(RowId quotaId, RowId id, LedgerTotal total) {}

    private JdbcFormat1Migration() {}

    /**
     * Starts the migration, unless another node has just done so.
     *
     * @throws OldNodesRunningException if a node of format 1 has a live membership
     */
    static void startMigration(SqlSession session) {
        if (session.queryLong("SELECT version FROM agent_quota_meta WHERE name = 'format' FOR UPDATE")
                        .getAsLong()
                != 1) {
            return;
        }
        int oldNodeCount = MembershipTable.queryLiveNodes(
                        session, session.queryTime().getAsLong())
                .get()
                .size();
        if (oldNodeCount > 0) {
            throw new OldNodesRunningException(oldNodeCount);
        }
        session.writeRows(
                SchemaInitializer.META_TABLE,
                TableDefinition.WriteMode.PUT,
                List.of(List.of("format", SchemaInitializer.FORMAT_VERSION), List.of("migration", 1L)));
    }

    /** Runs an unfinished migration to its end. {@code keyStateClock} gives the time on the store's clock. */
    static void finishMigration(SqlSession session, Duration timeout, LongSupplier keyStateClock) {
        byte[] lastId = new byte[2 * Long.BYTES];
        while (session.queryLong("SELECT version FROM agent_quota_meta WHERE name = 'migration' FOR UPDATE")
                        .getAsLong()
                != 0) {
            if (!moveCredits(session) && !moveTotals(session)) {
                RowId convertedId = convertKeyStates(session, lastId, keyStateClock.getAsLong());
                if (convertedId == null) {
                    session.queueStatement("DELETE FROM agent_quota_meta WHERE name = 'migration'");
                    System.getLogger(JdbcStore.class.getName())
                            .log(System.Logger.Level.INFO, "Migrated the database from format 1 to format 2");
                } else {
                    lastId = convertedId.toBytes();
                }
            }
            session.commit();
            session.setTimeouts(timeout);
        }
    }

    /** Replaces a chunk of credit ids by their hashes, and returns whether there were any. */
    private static boolean moveCredits(SqlSession session) {
        List<Map.Entry<RowId, IdempotencyEntry>> rows = session.queueQuery(
                        "SELECT id, quota, credit_id, fingerprint FROM agent_quota_credits" + CHUNK_CLAUSE,
                        row -> Map.entry(
                                SqlSession.readId(row, 1),
                                IdempotencyEntry.ofFormat1(
                                        SqlSession.readText(row, 2),
                                        SqlSession.readText(row, 3),
                                        SqlSession.readText(row, 4))))
                .get();
        IdempotencyTable.insertEntries(
                session, rows.stream().map(Map.Entry::getValue).toList());
        session.deleteRows(
                TableDefinition.of("agent_quota_credits", "id", "", ""),
                rows.stream().map(Map.Entry::getKey).toList());
        return !rows.isEmpty();
    }

    /** Moves a chunk of daily totals, and returns whether there were any. */
    private static boolean moveTotals(SqlSession session) {
        List<StoredTotal> rows = session.queueQuery(
                        "SELECT epoch_day, quota_key, '', agent, model, '', unit, amount, 0, quota, quota_id, id FROM agent_quota_ledger ORDER BY epoch_day, quota_id, id"
                                + CHUNK_CLAUSE,
                        row -> new StoredTotal(
                                SqlSession.readId(row, 11),
                                SqlSession.readId(row, 12),
                                LedgerTotalsTable.readTotal(SqlSession.readText(row, 10), row)))
                .get();
        JdbcStateTransfer.writeLedger(
                session, rows.stream().map(StoredTotal::total).toList(), List.of(), 0);
        rows.stream()
                .collect(Collectors.groupingBy(
                        row -> List.<Object>of(row.total.id().day(), row.quotaId),
                        Collectors.mapping(StoredTotal::id, Collectors.toList())))
                .forEach((dayAndQuota, ids) -> {
                    List<Object> parameters = new ArrayList<>(dayAndQuota);
                    session.queueStatement(
                            "DELETE FROM agent_quota_ledger WHERE epoch_day = ? AND quota_id = ? AND "
                                    + session.dialect.buildIdCondition(ids, parameters),
                            parameters.toArray());
                });
        return !rows.isEmpty();
    }

    /** Rewrites the chunk of key states after {@code lastId}, which releases their holds. Returns its last id, or null at the end. */
    private static @Nullable RowId convertKeyStates(SqlSession session, byte[] lastId, long now) {
        List<StoredState> rows = session.queueQuery(
                        "SELECT id, quota, quota_key, state FROM agent_quota_usage WHERE id > ? ORDER BY id"
                                + CHUNK_CLAUSE,
                        row -> new StoredState(
                                SqlSession.readId(row, 1), UsageRows.readKey(row), row.getBytes(4)[0] == 1),
                        (Object) lastId)
                .get();
        UsageRows.updateStates(
                session,
                rows.stream()
                        .filter(StoredState::isFormat1)
                        .map(StoredState::key)
                        .toList(),
                now,
                (_, _) -> {});
        return rows.isEmpty() ? null : rows.getLast().id;
    }
}
