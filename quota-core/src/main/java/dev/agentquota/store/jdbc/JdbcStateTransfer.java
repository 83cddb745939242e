package dev.agentquota.store.jdbc;

import static java.util.Objects.requireNonNull;

import dev.agentquota.limit.BalanceSnapshot;
import dev.agentquota.store.IdempotencyEntry;
import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.StateEntry;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.usage.KeyId;
import dev.agentquota.store.usage.KeyState;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Exports a snapshot of the database, and imports into it in one transaction. Both stream their entries. */
final class JdbcStateTransfer {
    private JdbcStateTransfer() {}

    static void exportQuota(SqlSession session, String quota, long now, Consumer<StateEntry> consumer) {
        readBalances(session, "WHERE quota_id = ?", List.of(RowId.of(quota)), now, consumer);
        IdempotencyTable.readEntries(session, quota, consumer);
        LedgerTotalsTable.readAllDailyTotals(session, quota, total -> consumer.accept(new StateEntry.Total(total)));
        RecordTable.readAll(session, quota, record -> consumer.accept(new StateEntry.Usage(record)));
    }

    private static void readBalances(
            SqlSession session, String whereClause, List<Object> parameters, long now, Consumer<StateEntry> consumer) {
        session.streamQuery(
                "SELECT id, quota, quota_key, state FROM agent_quota_usage " + whereClause,
                parameters,
                row -> Map.entry(UsageRows.readKey(row), KeyState.decode(row.getBytes(4), now)),
                row -> row.getValue().getScopes().forEach((scopeName, scope) -> {
                    BalanceSnapshot snapshot = BalanceSnapshot.of(scope.getLimiters(), now);
                    if (!snapshot.isEmpty()) {
                        consumer.accept(new StateEntry.Balances(
                                row.getKey().quota(),
                                scopeName,
                                row.getKey().key(),
                                row.getValue().getTier(),
                                snapshot));
                    }
                }));
    }

    /** Implements {@link dev.agentquota.store.ExportableStore#prepareImport}. */
    static void prepareImport(SqlSession session, long nodeId, boolean discardSpend, long now) {
        if (MembershipTable.queryLiveNodes(session, session.queryTime().getAsLong()).get().stream()
                .anyMatch(id -> id != nodeId)) {
            throw new IllegalStateException(
                    "Cannot import while another node uses this database. Stop the other nodes first");
        }
        if (discardSpend) {
            Stream.of("usage", "tiers", "idempotency", "logs", "records", "pending_totals", "totals")
                    .forEach(table -> session.queueStatement("DELETE FROM agent_quota_" + table));
            return;
        }
        String message = "Cannot import into a store that already has spend or credit. Import into empty tables";
        for (String rows : List.of(
                "agent_quota_pending_totals",
                "agent_quota_totals",
                "agent_quota_idempotency",
                "agent_quota_reservations WHERE is_open = 1")) {
            if (session.queryLong("SELECT 1 FROM " + rows + " LIMIT 1").getAsLong() != 0) {
                throw new IllegalStateException(message);
            }
        }
        readBalances(session, "", List.of(), now, _ -> {
            throw new IllegalStateException(message);
        });
    }

    static void importEntries(SqlSession session, Iterator<StateEntry> entries, long now) {
        while (entries.hasNext()) {
            Map<KeyId, List<StateEntry.Balances>> balances = new HashMap<>();
            List<IdempotencyEntry> idempotencyEntries = new ArrayList<>();
            List<LedgerTotal> totals = new ArrayList<>();
            List<StoredRecord> records = new ArrayList<>();
            for (int i = 0; i < 10 * SqlSession.MAX_CHUNK_ROWS && entries.hasNext(); i++) {
                switch (entries.next()) {
                    case StateEntry.Balances entry ->
                        balances.computeIfAbsent(new KeyId(entry.quota(), entry.key()), _ -> new ArrayList<>())
                                .add(entry);
                    case IdempotencyEntry entry -> idempotencyEntries.add(entry);
                    case StateEntry.Total(LedgerTotal total) -> totals.add(total);
                    case StateEntry.Usage(StoredRecord record) -> records.add(record);
                }
            }
            UsageRows.updateStates(
                    session,
                    balances.keySet(),
                    now,
                    (key, state) -> requireNonNull(balances.get(key)).forEach(entry -> {
                        state.setTier(entry.tier());
                        state.getOrCreateScope(entry.scope())
                                .getLimiters()
                                .addStoredBalances(entry.snapshot().toStates(), now);
                    }));
            IdempotencyTable.insertEntries(session, idempotencyEntries);
            writeLedger(session, totals, records, now);
            session.flushStatements();
        }
    }

    /** Adds totals and records that are independent of each other. Every quota gets a log head, by which the sweeper finds it. */
    static void writeLedger(SqlSession session, List<LedgerTotal> totals, List<StoredRecord> records, long now) {
        Set<String> quotas = Stream.concat(
                        totals.stream().map(total -> total.id().quota()),
                        records.stream().map(StoredRecord::quota))
                .collect(Collectors.toSet());
        RecordLogs logs = new RecordLogs(session, quotas);
        quotas.forEach(logs::getHead);
        logs.appendRecords(records, now);
        logs.writeHeads();
        LedgerTotalsTable.addTotals(session, totals);
    }
}
