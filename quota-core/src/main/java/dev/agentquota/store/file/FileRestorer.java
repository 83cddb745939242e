package dev.agentquota.store.file;

import dev.agentquota.internal.support.MessageText;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.SharedEntry;
import dev.agentquota.store.local.LocalStore;
import dev.agentquota.store.local.StateId;
import dev.agentquota.store.usage.KeyState;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** Loads the file's state into memory when the store starts. */
final class FileRestorer {
    private static final int MAX_LOGGED_OVERRIDE_COUNT = 100;

    private final LocalStore memoryStore;
    private final FileChangeLog changeLog;
    private final long now;
    private long keyCount;
    private int expiredCount;

    FileRestorer(LocalStore memoryStore, FileChangeLog changeLog, long now) {
        this.memoryStore = memoryStore;
        this.changeLog = changeLog;
        this.now = now;
    }

    /** Restores budgets, reservations and alerts, and directs all later changes to the change log. */
    void restoreState(RecordBuffer records, FileLedger ledger) {
        List<byte[]> alerts = readValues(records, RecordNames.ALERT);
        List<byte[]> reservations = readValues(records, RecordNames.RESERVATION);
        memoryStore.getFeed().runLocked(() -> {
            // What a store in standby has counted so far.
            List<StateId> standbyStates =
                    memoryStore.getBalances().streamStateIds(_ -> true).toList();
            records.scanRange(
                    RecordRange.ofPrefix(RecordNames.of(RecordNames.BUDGETS)), Integer.MAX_VALUE, this::restoreBudgets);
            ledger.importEntries(records, memoryStore.getLedger().copyEntries(_ -> true));
            memoryStore.getLedger().clear();
            memoryStore.getFeed().setListener(changeLog);
            standbyStates.forEach(changeLog::onStateChanged);
            memoryStore.getReservations().markAllChanged();

            memoryStore.getAlerts().restoreAll(alerts);
            records.findDistinctParts(RecordNames.of(RecordNames.RESERVATION), 0)
                    .forEach(id -> changeLog.markPersisted(ReservationId.parse(id)));
            expiredCount = memoryStore.getReservations().restoreAll(reservations);
        });
    }

    private static List<byte[]> readValues(RecordBuffer records, char kind) {
        return records.readRange(RecordRange.ofPrefix(RecordNames.of(kind)), Integer.MAX_VALUE).stream()
                .map(Map.Entry::getValue)
                .toList();
    }

    private void restoreBudgets(String name, byte[] bytes) {
        if (KeyState.readExpiryTime(bytes) <= now) {
            return;
        }
        StateId id = RecordNames.toStateId(name);
        KeyState state = ResetCounts.decodeState(bytes, changeLog.getResetCount(id.quota()), now);
        if (state.computeExpiryTime(now) > now) {
            memoryStore
                    .getBalances()
                    .restoreState(
                            id,
                            state.getTier(),
                            state.getOrCreateScope(id.scope()).getLimiters());
            keyCount++;
        }
    }

    void logSummary(Path directory, Map<String, Map<String, SharedEntry>> sharedEntries) {
        logInfo("Budgets are kept in " + directory + ". Keys and totals restored: " + keyCount);
        if (expiredCount > 0) {
            FileCommitWriter.LOG.log(
                    System.Logger.Level.WARNING,
                    "Calls that were open when the previous process ended have been charged their estimates: reservationCount="
                            + expiredCount);
        }
        List<String> overrides = new ArrayList<>();
        sharedEntries.forEach((quota, quotaEntries) -> quotaEntries.forEach((name, sharedEntry) -> {
            // A name that starts with @ is internal state, such as the history of time zones.
            if (!name.startsWith("@")) {
                sharedEntry
                        .values()
                        .forEach(entry ->
                                overrides.add(MessageText.quote(name) + " of quota " + MessageText.quote(quota) + " = "
                                        + MessageText.quote(entry.value().strip())));
            }
        }));
        overrides.stream()
                .limit(MAX_LOGGED_OVERRIDE_COUNT)
                .forEach(override -> logInfo("Restored the override " + override));
        if (overrides.size() > MAX_LOGGED_OVERRIDE_COUNT) {
            logInfo("Restored " + (overrides.size() - MAX_LOGGED_OVERRIDE_COUNT) + " more overrides");
        }
    }

    private static void logInfo(String message) {
        FileCommitWriter.LOG.log(System.Logger.Level.INFO, message);
    }
}
