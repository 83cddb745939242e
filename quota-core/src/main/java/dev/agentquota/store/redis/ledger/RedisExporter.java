package dev.agentquota.store.redis.ledger;

import static dev.agentquota.store.redis.connection.RedisConnectionManager.toBytes;
import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.store.IdempotencyEntry;
import dev.agentquota.store.RecordKind;
import dev.agentquota.store.StateEntry;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.UsageScope;
import dev.agentquota.store.redis.connection.KeyStateFormat;
import dev.agentquota.store.redis.connection.RedisConnectionManager;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Set;
import java.util.TreeMap;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.stream.Stream;

/**
 * Exports one quota while calls go on, with each key as of one instant.
 *
 * <p>The names of the keys are first sorted in a temporary index in Redis. For each page of keys, one commit reads their
 * balances and the length of the journal. Exactly that much is applied before their totals are read, and the position
 * that the log then has is the page's <i>cutoff</i>. Last, the records are exported in commit order, each only if it is
 * within its key's cutoff. The consumer is never called under the ledger's lock.
 */
public final class RedisExporter {
    private static final long INDEX_TTL_SECONDS = TimeUnit.DAYS.toSeconds(1);

    private final RedisLedger ledger;
    private final RedisConnectionManager connection;
    private final UsageScope scope;
    private final Consumer<StateEntry> consumer;
    private final LexicalIndex keyNames;

    /** By the first key of each page. */
    private final NavigableMap<byte[], Long> cutoffs = new TreeMap<>(Arrays::compareUnsigned);

    /** The log's position before the names were collected. */
    private long startPosition;

    public RedisExporter(RedisLedger ledger, UsageScope scope, Consumer<StateEntry> consumer) {
        this.ledger = ledger;
        this.scope = scope;
        this.consumer = consumer;
        connection = ledger.connection;
        keyNames = new LexicalIndex(
                connection, ledger.layout.getShardKey(scope.getShard(), "export:" + UUID.randomUUID()));
    }

    @SuppressWarnings("FutureReturnValueIgnored") // the index expires anyway
    public void exportQuota() {
        try {
            collectKeyNames();
            keyNames.forEachPage(
                    new byte[0],
                    page -> ledger.runLocked(scope.getShard(), transaction -> readPage(transaction, page))
                            .forEach(consumer));
            exportIds();
            exportRecords();
        } finally {
            connection.sendCommand(redis -> redis.unlink(toBytes(keyNames.name())));
        }
    }

    private void collectKeyNames() {
        RecordLog log = ledger.runLocked(scope.getShard(), transaction -> {
            ledger.applyJournal(transaction);
            return new RecordLog(transaction, scope.getQuota());
        });
        startPosition = log.getLastPosition();
        addKeyNames(Stream.of(LexicalIndex.encodeKey("")));
        String recordPrefix = ledger.layout.getUsageKey(scope, "");
        connection.scanKeys(
                recordPrefix,
                names ->
                        addKeyNames(names.stream().map(name -> toBytes(name.substring(recordPrefix.length()) + '\0'))));
        List<LexicalIndex> indexes = new ArrayList<>(log.getIndexes());
        listTables().forEach(table -> indexes.add(table.getIndex()));
        for (LexicalIndex index : indexes) {
            // No escaped key starts with a control character.
            index.forEachPage(
                    toBytes(" "),
                    LexicalIndex.getEnd(new byte[0]),
                    members -> addKeyNames(
                            members.stream().map(member -> Arrays.copyOf(member, LexicalIndex.getKeyLength(member)))));
        }
    }

    private void addKeyNames(Stream<byte[]> names) {
        Object[] scoresAndMembers = names.flatMap(name -> Stream.of(0.0, name)).toArray();
        connection.runCommand(redis -> redis.zadd(toBytes(keyNames.name()), scoresAndMembers));
        connection.runCommand(redis -> redis.expire(toBytes(keyNames.name()), INDEX_TTL_SECONDS));
    }

    private List<RedisTotalsTable> listTables() {
        return ledger.listTables(scope, Long.MIN_VALUE, Long.MAX_VALUE);
    }

    private List<StateEntry> readPage(LedgerTransaction transaction, List<byte[]> page) {
        List<String> keys = page.stream().map(LexicalIndex::decodeKey).toList();
        transaction.addCommand("LLEN", ledger.layout.getJournalKey(scope.getShard()));
        transaction.addCommand("GET", ledger.layout.getUsageKey(scope, null));
        keys.forEach(key -> transaction.addCommand("GET", ledger.layout.getUsageKey(scope, key)));
        List<Object> replies = transaction.commit();
        ledger.applyJournal(transaction, (Long) replies.getFirst());

        List<StateEntry> entries = new ArrayList<>();
        byte[] total = (byte[]) replies.get(1);
        for (int i = keys.getFirst().isEmpty() ? -1 : 0; i < keys.size(); i++) {
            StateEntry.Balances balances = KeyStateFormat.decodeBalances(
                    scope.getQuota(),
                    i < 0 ? null : keys.get(i),
                    (byte[]) replies.get(i + 2),
                    KeyStateFormat.readEpoch(total),
                    ledger.getNowMicros());
            if (balances != null) {
                entries.add(balances);
            }
        }
        Set<String> keySet = new HashSet<>(keys);
        for (RedisTotalsTable table : listTables()) {
            table.getIndex().forEachPage(page.getFirst(), LexicalIndex.getEnd(page.getLast()), rowNames -> {
                table.readRows(rowNames, ledger.getFirstRetainedDay(), Long.MAX_VALUE, true, row -> {
                    if (keySet.contains(row.id().key())) {
                        entries.add(new StateEntry.Total(row));
                    }
                });
                transaction.commit();
            });
        }
        cutoffs.put(page.getFirst(), new RecordLog(transaction, scope.getQuota()).getLastPosition());
        transaction.commit();
        return entries;
    }

    /**
     * Exports the ids of credits and corrections, except those whose amounts are not in the exported balances, so that
     * sending them again after an import applies them.
     */
    private void exportIds() {
        Set<String> lateIdHashes = new HashSet<>();
        long[] examinedPosition = {startPosition};
        connection.scanHash(ledger.layout.getIdempotencyKey(scope.getShard(), scope.getQuota()), fields -> {
            examinedPosition[0] = forEachRecord(examinedPosition[0], Long.MAX_VALUE, false, record -> {
                if (record.kind() == RecordKind.CREDIT || record.kind() == RecordKind.CORRECTION) {
                    lateIdHashes.add(IdempotencyEntry.of(record).idHash());
                }
            });
            fields.forEach((idHash, contentHash) -> {
                if (!lateIdHashes.contains(new String(idHash, UTF_8))) {
                    consumer.accept(new IdempotencyEntry(
                            scope.getQuota(), new String(idHash, UTF_8), new String(contentHash, UTF_8)));
                }
            });
        });
    }

    private void exportRecords() {
        long lastCutoff = cutoffs.values().stream().max(Long::compare).orElseThrow();
        forEachRecord(0, lastCutoff, true, record -> consumer.accept(new StateEntry.Usage(record)));
    }

    /**
     * Passes the records after {@code start} that are within their keys' cutoffs or, unless {@code withinCutoff}, beyond
     * them. Stops at {@code end} or at the end that the log has now, and returns that position.
     */
    private long forEachRecord(long start, long end, boolean withinCutoff, Consumer<StoredRecord> action) {
        long lastPosition = Math.min(end, ledger.runLocked(scope.getShard(), transaction -> {
            ledger.applyJournal(transaction);
            return ledger.openTrimmedLog(transaction, scope.getQuota()).getLastPosition();
        }));
        for (long position = start; position < lastPosition; ) {
            long pageStart = position;
            List<RecordLog.Element> elements = ledger.runLocked(scope.getShard(), transaction -> {
                List<RecordLog.Element> page = new RecordLog(transaction, scope.getQuota())
                        .readElements(null, pageStart, false, LexicalIndex.PAGE_SIZE);
                transaction.commit();
                return page;
            });
            position = elements.isEmpty() ? lastPosition : elements.getLast().position();
            byte[][] names = elements.stream()
                    .map(element -> LexicalIndex.encodeKey(
                            element.record() == null ? "" : element.record().key()))
                    .toArray(byte[][]::new);
            List<Double> scores = names.length == 0
                    ? List.of()
                    : connection.runCommand(redis -> redis.zmscore(toBytes(keyNames.name()), names));
            for (int i = 0; i < names.length; i++) {
                StoredRecord record = elements.get(i).record();
                Map.Entry<byte[], Long> cutoff = cutoffs.floorEntry(names[i]);
                boolean isWithinCutoff = scores.get(i) != null
                        && cutoff != null
                        && elements.get(i).position() <= cutoff.getValue();
                if (record != null && isWithinCutoff == withinCutoff) {
                    action.accept(record);
                }
            }
        }
        return lastPosition;
    }
}
