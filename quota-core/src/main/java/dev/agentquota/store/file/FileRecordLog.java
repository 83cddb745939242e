package dev.agentquota.store.file;

import static java.util.Objects.requireNonNull;

import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.RecordCodec;
import dev.agentquota.store.RecordKind;
import dev.agentquota.store.RecordPage;
import dev.agentquota.store.RecordQuery;
import dev.agentquota.store.StateEntry;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.local.RecordPager;
import dev.agentquota.store.local.RecordRetention;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;

/**
 * The usage records in the file. Each quota has a log of {@linkplain LogBlock blocks} and an index from keys to
 * positions. The index is partitioned into segments of positions, so that appends touch only the last segment and
 * trimming removes whole ones. A credit also has a permanent copy, which is read once its position is trimmed.
 */
final class FileRecordLog {
    private static final int RECORDS_PER_BLOCK = 32;
    private static final int SEGMENT_SHIFT = 18;

    private record IndexGroup(long segment, String key) {}

    private final FileCommitWriter writer;
    private final RecordRetention retention;

    FileRecordLog(FileCommitWriter writer, RecordRetention retention) {
        this.writer = writer;
        this.retention = retention;
    }

    private static String getSegmentPrefix(String quota, long segment) {
        return RecordNames.of(RecordNames.KEY_INDEX, quota, RecordNames.formatNumber(segment));
    }

    private static String appendPosition(String prefix, long position) {
        return RecordNames.append(prefix, RecordNames.formatNumber(position));
    }

    private static byte[] encodePositions(List<Long> positions) {
        return new BinaryWriter(16)
                .writeList(positions, (position, out) -> out.writeLong(position))
                .toByteArray();
    }

    private static List<Long> decodePositions(byte[] bytes) {
        return new BinaryReader(bytes).readList(BinaryReader::readLong);
    }

    /** Appends records. It reads before it puts. */
    void appendRecords(RecordBuffer records, List<StoredRecord> appended) {
        Map<String, List<StoredRecord>> byQuota = appended.stream().collect(Collectors.groupingBy(StoredRecord::quota));
        Map<String, LogHead> heads = new HashMap<>();
        byQuota.keySet().forEach(quota -> heads.put(quota, LogHead.read(records, quota)));
        heads.forEach((quota, head) -> appendToQuota(records, quota, head, requireNonNull(byQuota.get(quota))));
    }

    private void appendToQuota(RecordBuffer records, String quota, LogHead head, List<StoredRecord> appended) {
        long now = retention.getWallClockMicros();
        long position = head.lastPosition();
        long retentionMicros = head.retentionMicros();
        List<LogBlock.Entry> entries = new ArrayList<>();
        Map<IndexGroup, List<Long>> index = new HashMap<>();
        for (StoredRecord record : appended) {
            byte[] bytes = RecordCodec.encode(record);
            retentionMicros = Math.min(now, Math.max(retentionMicros, record.timeMicros()));
            entries.add(new LogBlock.Entry(++position, retentionMicros, bytes));
            index.computeIfAbsent(new IndexGroup(position >> SEGMENT_SHIFT, record.key()), _ -> new ArrayList<>(2))
                    .add(position);
            if (record.kind() == RecordKind.CREDIT) {
                records.putRecord(appendPosition(RecordNames.of(RecordNames.CREDIT_RECORD, quota), position), bytes);
                records.putRecord(
                        appendPosition(
                                RecordNames.appendKey(RecordNames.of(RecordNames.CREDIT_INDEX, quota), record.key()),
                                position),
                        encodePositions(List.of(position)));
            }
            // A block never spans two segments, so it is removed no later than its index entries.
            if ((position + 1) % RECORDS_PER_BLOCK == 0 || position == head.lastPosition() + appended.size()) {
                LogBlock block = new LogBlock(LogBlock.toName(quota, position), entries);
                records.putRecord(block.name(), block.encode());
                entries = new ArrayList<>();
            }
        }
        index.forEach((group, positions) -> records.putRecord(
                appendPosition(
                        RecordNames.appendKey(getSegmentPrefix(quota, group.segment), group.key), positions.getLast()),
                encodePositions(positions)));
        records.putRecord(
                LogHead.toName(quota), new LogHead(position, head.trimmedPosition(), retentionMicros).encode());
    }

    /** Returns a quota's head with the trimmed position that {@code max-records} and {@code cutoffMicros} now give. */
    private LogHead readTrimmedHead(RecordBuffer records, String quota, long cutoffMicros) {
        LogHead head = LogHead.read(records, quota);
        long low = Math.max(head.trimmedPosition(), head.lastPosition() - retention.getMaxRecords());
        // A binary search for the last expired position, which starts with the usual case that there is none.
        long probe = low + 1;
        for (long high = head.lastPosition(); low < high; probe = (low + high + 1) >>> 1) {
            LogBlock.Entry entry = findEntryFrom(records, quota, probe);
            if (entry != null && entry.retentionMicros() < cutoffMicros) {
                low = entry.position();
            } else {
                high = probe - 1;
            }
        }
        return head.withTrimmedPosition(low);
    }

    LogHead readCurrentHead(RecordBuffer records, String quota) {
        return readTrimmedHead(records, quota, retention.getCutoffMicros());
    }

    private static LogBlock.@Nullable Entry findEntryFrom(RecordBuffer records, String quota, long position) {
        return records.readRange(LogBlock.getRangeFrom(quota, position), 2).stream()
                .flatMap(stored -> LogBlock.decode(stored.getKey(), stored.getValue()).entries().stream())
                .filter(entry -> entry.position() >= position)
                .findFirst()
                .orElse(null);
    }

    RecordPage listRecords(RecordQuery query) {
        return RecordPager.readPage(
                query,
                (position, maxCount) -> writer.callAndWait(records -> {
                    LogHead head = readCurrentHead(records, query.scope().getQuota());
                    return new BatchScan(records, query, head, maxCount).readBeyond(position);
                }));
    }

    /** Reads one batch of a query on the writer thread. */
    private static final class BatchScan {
        private final RecordBuffer records;
        private final String quota;
        private final @Nullable String key;
        private final boolean backward;
        private final LogHead head;
        private final int maxCount;
        private final List<RecordPager.LogEntry> batch = new ArrayList<>();
        private List<LogBlock.Entry> cachedEntries = List.of();

        BatchScan(RecordBuffer records, RecordQuery query, LogHead head, int maxCount) {
            this.records = records;
            this.quota = query.scope().getQuota();
            this.key = query.key();
            this.backward = query.newestFirst();
            this.head = head;
            this.maxCount = maxCount;
        }

        RecordPager.LogBatch readBeyond(long position) {
            long first = backward ? 1 : position + 1;
            long last = backward ? Math.min(position - 1, head.lastPosition()) : head.lastPosition();
            List<Runnable> parts = List.of(
                    () -> readCredits(first, Math.min(last, head.trimmedPosition())),
                    () -> readLog(Math.max(first, head.trimmedPosition() + 1), last));
            inOrder(parts).forEach(Runnable::run);
            return new RecordPager.LogBatch(batch, head.trimmedPosition(), head.lastPosition());
        }

        private <T> List<T> inOrder(List<T> ascending) {
            return backward ? ascending.reversed() : ascending;
        }

        private void readCredits(long first, long last) {
            String recordPrefix = RecordNames.of(RecordNames.CREDIT_RECORD, quota);
            String prefix = key == null
                    ? recordPrefix
                    : RecordNames.appendKey(RecordNames.of(RecordNames.CREDIT_INDEX, quota), key);
            scanPositions(prefix, first, last, last, (name, _) -> {
                long position =
                        RecordNames.parseNumber(RecordNames.parseTexts(name).getLast());
                addEntry(position, records.getRecord(appendPosition(recordPrefix, position)));
            });
        }

        private void readLog(long first, long last) {
            if (key == null) {
                scanValues(RecordNames.of(RecordNames.LOG_BLOCK, quota), first, last, (name, bytes) -> {
                    for (LogBlock.Entry entry :
                            inOrder(LogBlock.decode(name, bytes).entries())) {
                        addEntry(
                                entry.position(),
                                entry.position() >= first && entry.position() <= last ? entry.bytes() : null);
                    }
                });
                return;
            }
            for (long segment : inOrder(LongStream.rangeClosed(first >> SEGMENT_SHIFT, last >> SEGMENT_SHIFT)
                    .boxed()
                    .toList())) {
                scanValues(RecordNames.appendKey(getSegmentPrefix(quota, segment), key), first, last, (_, bytes) -> {
                    for (long position : inOrder(decodePositions(bytes))) {
                        if (position >= first && position <= last && batch.size() < maxCount) {
                            addEntry(position, readRecord(position));
                        }
                    }
                });
            }
        }

        /** Visits the values that may have positions in the range, where each is named by its highest position. */
        private void scanValues(String prefix, long first, long last, BiConsumer<String, byte[]> visitor) {
            long lastName = records.findFirstName(new RecordRange(
                            appendPosition(prefix, last), appendPosition(prefix, RecordNames.MAX_NUMBER)))
                    .map(name ->
                            RecordNames.parseNumber(RecordNames.parseTexts(name).getLast()))
                    .orElse(last);
            scanPositions(prefix, first, last, lastName, visitor);
        }

        /** Visits the values named {@code first} to {@code lastName} until the batch is full. */
        private void scanPositions(
                String prefix, long first, long last, long lastName, BiConsumer<String, byte[]> visitor) {
            if (first <= last) {
                records.getFile()
                        .scanWhile(
                                new RecordRange(appendPosition(prefix, first), appendPosition(prefix, lastName)),
                                backward,
                                () -> batch.size() < maxCount,
                                visitor);
            }
        }

        private byte @Nullable [] readRecord(long position) {
            if (cachedEntries.isEmpty()
                    || position < cachedEntries.getFirst().position()
                    || position > cachedEntries.getLast().position()) {
                LogBlock block = LogBlock.find(records, quota, position);
                cachedEntries = block == null ? List.of() : block.entries();
            }
            return cachedEntries.stream()
                    .filter(entry -> entry.position() == position)
                    .findFirst()
                    .map(LogBlock.Entry::bytes)
                    .orElse(null);
        }

        private void addEntry(long position, byte @Nullable [] bytes) {
            if (bytes != null && batch.size() < maxCount) {
                batch.add(new RecordPager.LogEntry(position, bytes));
            }
        }
    }

    void exportRecords(DataFile.Snapshot snapshot, String quota, LogHead head, Consumer<StateEntry> consumer) {
        String creditPrefix = RecordNames.of(RecordNames.CREDIT_RECORD, quota);
        writer.readRange(
                new RecordRange(creditPrefix, appendPosition(creditPrefix, head.trimmedPosition())),
                snapshot,
                (_, bytes) -> consumer.accept(new StateEntry.Usage(RecordCodec.decode(bytes))));
        writer.readRange(
                LogBlock.getRangeFrom(quota, head.trimmedPosition() + 1),
                snapshot,
                (name, bytes) -> LogBlock.decode(name, bytes).entries().stream()
                        .filter(entry -> entry.position() > head.trimmedPosition())
                        .forEach(entry -> consumer.accept(new StateEntry.Usage(RecordCodec.decode(entry.bytes())))));
    }

    void eraseKeys(String quota, KeySelector selector) {
        String keyHead = RecordNames.getKeyHead(selector.key());
        for (String segment : writer.callAndWait(
                records -> records.findDistinctParts(RecordNames.of(RecordNames.KEY_INDEX, quota), 1))) {
            eraseIndexed(
                    RecordNames.of(RecordNames.KEY_INDEX, quota, segment, keyHead),
                    selector,
                    (records, positions) -> eraseFromBlocks(records, quota, positions));
        }
        eraseIndexed(
                RecordNames.of(RecordNames.CREDIT_INDEX, quota, keyHead),
                selector,
                (records, positions) -> positions.forEach(position -> records.putRecord(
                        appendPosition(RecordNames.of(RecordNames.CREDIT_RECORD, quota), position), null)));
    }

    /** Removes the selected keys' index entries under {@code prefix}, each after the records that it refers to. */
    private void eraseIndexed(String prefix, KeySelector selector, BiConsumer<RecordBuffer, List<Long>> recordEraser) {
        writer.editRange(RecordRange.ofPrefix(prefix), (records, page) -> {
            for (Map.Entry<String, byte[]> entry : page) {
                List<String> parts = RecordNames.parseTexts(entry.getKey()).reversed();
                if (selector.matches(parts.get(2) + parts.get(1))) {
                    recordEraser.accept(records, decodePositions(entry.getValue()));
                    records.putRecord(entry.getKey(), null);
                }
            }
        });
    }

    private static void eraseFromBlocks(RecordBuffer records, String quota, List<Long> positions) {
        Set<Long> erased = Set.copyOf(positions);
        long visitedUpTo = 0;
        for (long position : positions) {
            LogBlock block = position > visitedUpTo ? LogBlock.find(records, quota, position) : null;
            if (block != null) {
                visitedUpTo = block.getEndPosition();
                records.putRecord(
                        block.name(),
                        new LogBlock(
                                        block.name(),
                                        block.entries().stream()
                                                .filter(entry -> !erased.contains(entry.position()))
                                                .toList())
                                .encode());
            }
        }
    }

    /** Removes the records beyond {@code max-records}, and if {@code includeExpired} those beyond the retention. */
    void trimRecords(boolean includeExpired) {
        for (String quota :
                writer.callAndWait(records -> records.findDistinctParts(RecordNames.of(RecordNames.LOG_HEAD), 0))) {
            LogHead head = writer.callAndWait(records -> advanceHead(records, quota, includeExpired));
            writer.removeRange(
                    new RecordRange(LogBlock.toName(quota, 0), LogBlock.toName(quota, head.trimmedPosition())));
            long firstLiveSegment = (head.trimmedPosition() + 1) >> SEGMENT_SHIFT;
            writer.removeRange(new RecordRange(getSegmentPrefix(quota, 0), getSegmentPrefix(quota, firstLiveSegment)));
            if (includeExpired) {
                removeUnusedIndexEntries(quota, firstLiveSegment);
            }
        }
    }

    /** Removes the entries of a partly trimmed segment whose blocks are all gone. */
    private void removeUnusedIndexEntries(String quota, long segment) {
        writer.editRange(RecordRange.ofPrefix(getSegmentPrefix(quota, segment)), (records, page) -> {
            LogBlock.Entry oldest = findEntryFrom(records, quota, 0);
            page.stream()
                    .filter(entry ->
                            oldest == null || decodePositions(entry.getValue()).getLast() < oldest.position())
                    .forEach(entry -> records.putRecord(entry.getKey(), null));
        });
    }

    private LogHead advanceHead(RecordBuffer records, String quota, boolean includeExpired) {
        LogHead stored = LogHead.read(records, quota);
        LogHead head = readTrimmedHead(records, quota, includeExpired ? retention.getCutoffMicros() : Long.MIN_VALUE);
        if (head.trimmedPosition() > stored.trimmedPosition()) {
            long now = retention.getWallClockMicros();
            LogBlock.Entry lastTrimmed =
                    retention.isLogDue(quota, now) ? findEntryFrom(records, quota, head.trimmedPosition()) : null;
            if (lastTrimmed != null && lastTrimmed.retentionMicros() >= retention.getCutoffMicros()) {
                retention.logEarlyTrim(quota, lastTrimmed.retentionMicros(), now);
            }
            records.putRecord(LogHead.toName(quota), head.encode());
        }
        return head;
    }
}
