package dev.agentquota.store.file;

import dev.agentquota.limit.BalanceSnapshot;
import dev.agentquota.store.IdempotencyEntry;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.RecordPage;
import dev.agentquota.store.RecordQuery;
import dev.agentquota.store.StateEntry;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.TotalsQuery;
import dev.agentquota.store.WriteResult;
import dev.agentquota.store.local.RecordRetention;
import dev.agentquota.store.local.StateId;
import dev.agentquota.store.usage.KeyState;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** The file store's ledger: usage records, totals, and the ids of credits and corrections. */
final class FileLedger {
    private static final long DEFAULT_MAX_RECORDS = 5_000_000;

    private final FileCommitWriter writer;
    private final StoreHost host;
    private final RecordRetention retention;
    private final FileRecordLog log;
    private final FileTotals totals;

    FileLedger(FileCommitWriter writer, StoreHost host) {
        this.writer = writer;
        this.host = host;
        this.retention = new RecordRetention(host, DEFAULT_MAX_RECORDS);
        this.log = new FileRecordLog(writer, retention);
        this.totals = new FileTotals(writer);
    }

    /** Appends records and adds totals. It reads before it puts, so it is safe to retry. */
    void writeEntries(RecordBuffer records, List<StoredRecord> appended, Collection<LedgerTotal> addedTotals) {
        Map<String, byte[]> sums = FileTotals.computeSums(records, addedTotals);
        log.appendRecords(records, appended);
        sums.forEach(records::putRecord);
    }

    /** Like {@link #writeEntries}, for exported entries. Balances are ignored. */
    void importEntries(RecordBuffer records, List<StateEntry> entries) {
        writeEntries(
                records,
                filterByType(entries, StateEntry.Usage.class)
                        .map(StateEntry.Usage::record)
                        .toList(),
                filterByType(entries, StateEntry.Total.class)
                        .map(StateEntry.Total::total)
                        .toList());
        filterByType(entries, IdempotencyEntry.class).forEach(entry -> putIdempotencyEntry(records, entry));
    }

    private static <T> Stream<T> filterByType(List<StateEntry> entries, Class<T> type) {
        return entries.stream().filter(type::isInstance).map(type::cast);
    }

    private static String toName(IdempotencyEntry entry) {
        return RecordNames.of(RecordNames.IDEMPOTENCY, entry.quota(), entry.idHash());
    }

    static void putIdempotencyEntry(RecordBuffer records, IdempotencyEntry entry) {
        records.putRecord(toName(entry), entry.contentHash().getBytes(StandardCharsets.US_ASCII));
    }

    /**
     * Runs {@code operation} unless the record's id was used. If it is applied, the id is added to the current transaction of
     * {@code changeLog}, so the caller must hold the feed's lock.
     */
    static WriteResult applyOnce(
            RecordBuffer records, StoredRecord record, FileChangeLog changeLog, Supplier<WriteResult> operation) {
        IdempotencyEntry entry = IdempotencyEntry.of(record);
        byte[] stored = records.getRecord(toName(entry));
        if (stored != null) {
            return entry.resolveWriteResult(new String(stored, StandardCharsets.US_ASCII));
        }
        WriteResult result = operation.get();
        if (result == WriteResult.APPLIED) {
            changeLog.putValue(toName(entry), entry.contentHash().getBytes(StandardCharsets.US_ASCII));
        }
        return result;
    }

    boolean isEmpty() {
        return writer.callAndWait(records -> Stream.of(RecordNames.DAILY_TOTAL, RecordNames.IDEMPOTENCY)
                .allMatch(kind -> records.findFirstName(RecordRange.ofPrefix(RecordNames.of(kind)))
                        .isEmpty()));
    }

    /** Deletes every kind of record that an import writes. */
    void deleteSpend() {
        Stream.of(
                        RecordNames.BUDGETS,
                        RecordNames.IDEMPOTENCY,
                        RecordNames.DAILY_TOTAL,
                        RecordNames.MONTHLY_TOTAL,
                        RecordNames.LOG_BLOCK,
                        RecordNames.KEY_INDEX,
                        RecordNames.CREDIT_RECORD,
                        RecordNames.CREDIT_INDEX,
                        RecordNames.LOG_HEAD)
                .forEach(kind -> writer.removeRange(RecordRange.ofPrefix(RecordNames.of(kind))));
    }

    private long getFirstRetainedDay() {
        return host.getLedgerRetention()
                .map(duration ->
                        Math.max(0, TotalsQuery.computeFirstRetainedDay(duration, retention.getWallClockMicros())))
                .orElse(0L);
    }

    void readTotals(TotalsQuery query, Consumer<LedgerTotal> consumer) {
        totals.readTotals(query, getFirstRetainedDay(), consumer);
    }

    RecordPage listRecords(RecordQuery query) {
        return log.listRecords(query);
    }

    void eraseKeys(String quota, KeySelector selector) {
        totals.eraseKeys(quota, selector);
        log.eraseKeys(quota, selector);
    }

    /** Exports a quota's balances and ledger from one snapshot of the file. */
    void exportQuota(String quota, Consumer<StateEntry> consumer) {
        record PinnedLog(LogHead head, long resetCount, DataFile.Snapshot snapshot) {}
        PinnedLog pinned = writer.callAndWait(records -> new PinnedLog(
                log.readCurrentHead(records, quota),
                ResetCounts.readCount(records, quota),
                records.getFile().new Snapshot()));
        try {
            long now = host.getNowMicros();
            writer.readRange(
                    RecordRange.ofPrefix(RecordNames.of(RecordNames.BUDGETS, quota)),
                    pinned.snapshot,
                    (name, bytes) -> {
                        StateId id = RecordNames.toStateId(name);
                        KeyState state = ResetCounts.decodeState(bytes, pinned.resetCount, now);
                        BalanceSnapshot balances = BalanceSnapshot.of(
                                state.getOrCreateScope(id.scope()).getLimiters(), now);
                        if (!balances.isEmpty()) {
                            consumer.accept(
                                    new StateEntry.Balances(quota, id.scope(), id.key(), state.getTier(), balances));
                        }
                    });
            writer.readRange(
                    RecordRange.ofPrefix(RecordNames.of(RecordNames.IDEMPOTENCY, quota)),
                    pinned.snapshot,
                    (name, bytes) -> consumer.accept(new IdempotencyEntry(
                            quota,
                            RecordNames.parseTexts(name).getLast(),
                            new String(bytes, StandardCharsets.US_ASCII))));
            totals.exportTotals(pinned.snapshot, quota, getFirstRetainedDay(), consumer);
            log.exportRecords(pinned.snapshot, quota, pinned.head, consumer);
        } finally {
            var _ = writer.submitEdit(_ -> pinned.snapshot.release());
        }
    }

    /** Removes the records beyond {@code max-records}, and if {@code includeExpired} all that is beyond its retention. */
    void trim(boolean includeExpired) {
        log.trimRecords(includeExpired);
        if (includeExpired && getFirstRetainedDay() > 0) {
            totals.removeDaysBefore(getFirstRetainedDay());
        }
    }
}
