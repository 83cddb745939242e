package dev.agentquota.store.local;

import static java.util.Objects.requireNonNull;

import dev.agentquota.store.IdempotencyEntry;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.RecordCodec;
import dev.agentquota.store.RecordQuery;
import dev.agentquota.store.StateEntry;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.TotalsQuery;
import dev.agentquota.store.WriteResult;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** The records, daily totals and idempotency entries of a {@link LocalStore}. The lock of its {@link ChangeFeed} guards them. */
public final class MemoryLedger implements ChangeListener {
    private static final Duration DEFAULT_TOTALS_RETENTION = Duration.ofDays(100);
    private static final long DEFAULT_MAX_RECORDS = 100_000;

    private static final class QuotaLedger {
        final MemoryRecordLog log;
        final NavigableMap<Long, Map<String, Map<LedgerTotal.Id, LedgerTotal>>> totalsByDayAndKey = new TreeMap<>();
        final Map<String, String> contentHashById = new HashMap<>();

        QuotaLedger(long basePosition) {
            log = new MemoryRecordLog(basePosition);
        }

        void addTotal(LedgerTotal total) {
            totalsByDayAndKey
                    .computeIfAbsent(total.id().day(), _ -> new HashMap<>())
                    .computeIfAbsent(total.id().key(), _ -> new HashMap<>(4))
                    .merge(total.id(), total, LedgerTotal::plus);
        }
    }

    private final StoreHost host;
    private final RecordRetention retention;
    private final Map<String, QuotaLedger> ledgers = new HashMap<>();

    /** Above the positions of any earlier process, so that its cursors fail as trimmed. */
    private final long basePosition = TimeUnit.MILLISECONDS.toMicros(System.currentTimeMillis());

    private long lastCleanupDay;

    MemoryLedger(StoreHost host) {
        this.host = host;
        this.retention = new RecordRetention(host, DEFAULT_MAX_RECORDS);
    }

    private QuotaLedger getLedger(String quota) {
        return ledgers.computeIfAbsent(quota, _ -> new QuotaLedger(basePosition));
    }

    @Override
    public void onRecordAppended(StoredRecord record) {
        if (record.day() > lastCleanupDay) {
            lastCleanupDay = record.day();
            removeExpired();
        }
        QuotaLedger ledger = getLedger(record.quota());
        LedgerTotal.forEachTotal(record, ledger::addTotal);
        appendToLog(ledger.log, record);
    }

    private void appendToLog(MemoryRecordLog log, StoredRecord record) {
        log.appendRecord(record);
        long now = record.timeMicros();
        if (log.trimToCount(retention.getMaxRecords())
                && retention.isLogDue(record.quota(), now)
                && log.getOldestTime(now) >= retention.getCutoffMicros()) {
            retention.logEarlyTrim(record.quota(), log.getOldestTime(now), now);
        }
    }

    private void removeExpired() {
        long firstDay = TotalsQuery.computeFirstRetainedDay(
                host.getLedgerRetention().orElse(DEFAULT_TOTALS_RETENTION), retention.getWallClockMicros());
        for (QuotaLedger ledger : ledgers.values()) {
            ledger.totalsByDayAndKey.headMap(firstDay).clear();
            ledger.log.trimBefore(retention.getCutoffMicros());
        }
    }

    /** Runs {@code operation} unless the record's id was used, and marks the id as used if it is applied. */
    WriteResult applyOnce(StoredRecord record, Supplier<WriteResult> operation) {
        IdempotencyEntry entry = IdempotencyEntry.of(record);
        Map<String, String> contentHashById = getLedger(record.quota()).contentHashById;
        WriteResult result = entry.resolveWriteResult(contentHashById.get(entry.idHash()));
        result = result == WriteResult.APPLIED ? operation.get() : result;
        if (result == WriteResult.APPLIED) {
            contentHashById.put(entry.idHash(), entry.contentHash());
        }
        return result;
    }

    /** Returns the days in the query's range that have totals. */
    List<Long> findDays(TotalsQuery query) {
        removeExpired();
        return List.copyOf(getLedger(query.scope().getQuota())
                .totalsByDayAndKey
                .subMap(query.fromDay(), true, query.toDay(), true)
                .keySet());
    }

    List<LedgerTotal> readDay(String quota, long day, @Nullable String key) {
        Map<String, Map<LedgerTotal.Id, LedgerTotal>> totalsByKey =
                getLedger(quota).totalsByDayAndKey.getOrDefault(day, Map.of());
        List<LedgerTotal> totals = new ArrayList<>();
        (key == null ? totalsByKey.values() : List.of(totalsByKey.getOrDefault(key, Map.of())))
                .forEach(keyTotals -> totals.addAll(keyTotals.values()));
        return totals;
    }

    RecordPager.LogBatch readBatch(RecordQuery query, long position, int maxCount) {
        removeExpired();
        return getLedger(query.scope().getQuota()).log.readBatch(query.key(), query.newestFirst(), position, maxCount);
    }

    void eraseKeys(String quota, KeySelector selector) {
        QuotaLedger ledger = getLedger(quota);
        ledger.log.eraseKeys(selector);
        List<LedgerTotal> erased = new ArrayList<>();
        for (Map<String, Map<LedgerTotal.Id, LedgerTotal>> totalsByKey : ledger.totalsByDayAndKey.values()) {
            totalsByKey.keySet().stream()
                    .filter(selector::matches)
                    .toList()
                    .forEach(key -> erased.addAll(
                            requireNonNull(totalsByKey.remove(key)).values()));
        }
        erased.forEach(total -> ledger.addTotal(total.withId(total.id().anonymize())));
    }

    /** Returns a copy of the contents in the quotas that {@code quotaFilter} accepts. */
    public List<StateEntry> copyEntries(Predicate<String> quotaFilter) {
        removeExpired();
        List<StateEntry> entries = new ArrayList<>();
        ledgers.forEach((quota, ledger) -> {
            if (quotaFilter.test(quota)) {
                ledger.contentHashById.forEach(
                        (idHash, contentHash) -> entries.add(new IdempotencyEntry(quota, idHash, contentHash)));
                ledger.totalsByDayAndKey
                        .keySet()
                        .forEach(day ->
                                readDay(quota, day, null).forEach(total -> entries.add(new StateEntry.Total(total))));
                ledger.log
                        .readBatch(null, false, 0, Integer.MAX_VALUE)
                        .entries()
                        .forEach(entry -> entries.add(new StateEntry.Usage(RecordCodec.decode(entry.bytes()))));
            }
        });
        return entries;
    }

    boolean isEmpty() {
        return ledgers.values().stream()
                .allMatch(ledger -> ledger.totalsByDayAndKey.isEmpty() && ledger.contentHashById.isEmpty());
    }

    /** Adds an entry other than balances. */
    void importEntry(StateEntry entry) {
        switch (entry) {
            case StateEntry.Total(LedgerTotal total) ->
                getLedger(total.id().quota()).addTotal(total);
            case StateEntry.Usage(StoredRecord record) -> appendToLog(getLedger(record.quota()).log, record);
            case IdempotencyEntry(String quota, String idHash, String contentHash) ->
                getLedger(quota).contentHashById.put(idHash, contentHash);
            case StateEntry.Balances _ -> throw new IllegalArgumentException("Balances are not part of the ledger");
        }
    }

    public void clear() {
        ledgers.clear();
    }
}
