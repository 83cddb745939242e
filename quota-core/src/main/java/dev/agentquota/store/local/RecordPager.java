package dev.agentquota.store.local;

import dev.agentquota.store.LedgerStore;
import dev.agentquota.store.RecordCodec;
import dev.agentquota.store.RecordCursor;
import dev.agentquota.store.RecordPage;
import dev.agentquota.store.RecordQuery;
import dev.agentquota.store.StoredRecord;
import java.util.ArrayList;
import java.util.List;

/** Implements {@link LedgerStore#listRecords} on a log that is read in batches. */
public final class RecordPager {
    private static final int FILTERED_BATCH_SIZE = 1000;

    /** An encoded record and its position. */
    @SuppressWarnings("ArrayRecordComponent") // never changed or compared
    public record LogEntry(long position, byte[] bytes) {}

    /** Entries in the query's order, with the log's bounds when they were read. */
    public record LogBatch(List<LogEntry> entries, long trimmedPosition, long lastPosition) {}

    /** Reads the log, or the part of it that has the query's key. */
    @FunctionalInterface
    public interface BatchReader {
        /** Returns {@code maxCount} entries beyond {@code position}, or fewer at the end of the log. */
        LogBatch readBatch(long position, int maxCount);
    }

    private RecordPager() {}

    public static RecordPage readPage(RecordQuery query, BatchReader reader) {
        long position = RecordCursor.resolveStart(query, 0);
        int batchSize = Math.min(query.limit(), FILTERED_BATCH_SIZE);
        LogBatch batch = reader.readBatch(position, batchSize);
        RecordCursor.resolveStart(query, batch.trimmedPosition);
        if (query.cursor() != null && position > batch.lastPosition) {
            throw new IllegalArgumentException("Invalid cursor=" + query.cursor() + " for quota '"
                    + query.scope().getQuota() + "': it is from another store. Start again without a cursor");
        }
        List<StoredRecord> records = new ArrayList<>();
        while (true) {
            for (LogEntry entry : batch.entries) {
                position = entry.position;
                StoredRecord record = RecordCodec.decode(entry.bytes);
                if (query.matches(record) && records.add(record) && records.size() == query.limit()) {
                    return createPage(query, records, position, batch);
                }
            }
            if (batch.entries.size() < batchSize) {
                return createPage(query, records, query.newestFirst() ? 0 : batch.lastPosition, batch);
            }
            batchSize = FILTERED_BATCH_SIZE;
            LogBatch next = reader.readBatch(position, batchSize);
            if (!query.newestFirst() && next.trimmedPosition > Math.max(position, batch.trimmedPosition)) {
                // Trimming has overtaken this reader. The cursor reports that when it is used.
                return createPage(query, records, position, batch);
            }
            batch = next;
        }
    }

    private static RecordPage createPage(RecordQuery query, List<StoredRecord> records, long position, LogBatch batch) {
        return new RecordPage(
                records,
                new RecordCursor(position, batch.trimmedPosition)
                        .format(query.scope().getQuota()));
    }
}
