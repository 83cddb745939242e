package dev.agentquota.store.jdbc;

import dev.agentquota.store.KeySelector;
import dev.agentquota.store.usage.KeyId;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;

/** Erases keys in short transactions, so that calls go on. An interrupted erasure can be run again. */
final class JdbcKeyEraser {
    private static final int KEYS_PER_TRANSACTION = 50;

    private final TransactionExecutor transactionExecutor;
    private final SignalChannel signals;

    JdbcKeyEraser(TransactionExecutor transactionExecutor, SignalChannel signals) {
        this.transactionExecutor = transactionExecutor;
        this.signals = signals;
    }

    void eraseKeys(String quota, KeySelector selector) {
        List<String> keys = new ArrayList<>(
                selector.includesSubkeys()
                        ? transactionExecutor.runOnSeparateConnection(session -> findSubkeys(session, quota, selector))
                        : Set.of());
        keys.add(selector.key());

        for (int from = 0; from < keys.size(); from += KEYS_PER_TRANSACTION) {
            List<String> chunk = keys.subList(from, Math.min(keys.size(), from + KEYS_PER_TRANSACTION));
            boolean isErased = false;
            while (!isErased) {
                isErased = transactionExecutor.runTransaction(session -> eraseChunk(session, quota, chunk, selector));
            }
        }
        transactionExecutor.runTransaction(session -> {
            AlertTable.deleteAlertsOfKeys(session, quota, selector);
            signals.sendErased(session, quota, selector);
            return true;
        });
    }

    private static Set<String> findSubkeys(SqlSession session, String quota, KeySelector selector) {
        Set<String> keys = new HashSet<>();
        // Read first, because a rollup may move these rows to the totals meanwhile.
        PendingTotalsTable.readTotals(
                session, quota, total -> keys.add(total.id().key()));
        int prefixLength = AsciiText.encode(selector.getSubkeyPrefix()).length();
        for (TableDefinition table : List.of(UsageRows.TABLE, LedgerTotalsTable.TABLE, RecordTable.TABLE)) {
            session.streamQuery(
                    "SELECT quota_key FROM " + table.name() + " WHERE quota_id = ? AND LEFT(quota_key, " + prefixLength
                            + ") = ?",
                    List.of(RowId.of(quota), selector.getSubkeyPrefix()),
                    row -> SqlSession.readText(row, 1),
                    keys::add);
        }
        keys.removeIf(key -> !selector.matches(key));
        return keys;
    }

    /** Deletes records of {@code keys}. Once none is left, also erases their states, reservations and totals, and returns true. */
    private static boolean eraseChunk(SqlSession session, String quota, List<String> keys, KeySelector selector) {
        UsageRows rows = new UsageRows(session, Stream::empty, new TierKeyCounter.CountCache());
        rows.lockRows(keys.stream().map(key -> new KeyId(quota, key)).toList(), Set.of());
        ReservationTable.anonymizeKeys(session, quota, selector);
        RecordLogs logs = new RecordLogs(session, List.of(quota));
        boolean hasMoreRecords = keys.stream().anyMatch(key -> RecordTable.deleteChunkOfKey(session, logs, quota, key));
        logs.writeHeads();
        if (!hasMoreRecords) {
            rows.deleteLockedRows();
            PendingTotalsTable.anonymizeKeys(session, quota, Set.copyOf(keys));
            keys.forEach(key -> LedgerTotalsTable.anonymizeKey(session, quota, key));
        }
        return !hasMoreRecords;
    }
}
