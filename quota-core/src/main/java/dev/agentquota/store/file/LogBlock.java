package dev.agentquota.store.file;

import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Consecutive usage records of one quota, stored as one value. Erasure leaves gaps in their positions.
 *
 * @param name the name of the value, which ends in the highest position that the block was written with
 */
record LogBlock(String name, List<LogBlock.Entry> entries) {

    /**
     * An encoded record.
     *
     * @param retentionMicros the time from which its retention counts, which does not decrease along the log
     */
    @SuppressWarnings("ArrayRecordComponent") // never changed or compared
    record Entry(long position, long retentionMicros, byte[] bytes) {}

    static String toName(String quota, long position) {
        return RecordNames.of(RecordNames.LOG_BLOCK, quota, RecordNames.formatNumber(position));
    }

    /** Returns the range of the blocks that end at or after {@code position}. */
    static RecordRange getRangeFrom(String quota, long position) {
        return new RecordRange(toName(quota, position), toName(quota, RecordNames.MAX_NUMBER));
    }

    /** Returns the first block that ends at or after {@code position}, or null. */
    static @Nullable LogBlock find(RecordBuffer records, String quota, long position) {
        List<Map.Entry<String, byte[]>> found = records.readRange(getRangeFrom(quota, position), 1);
        return found.isEmpty()
                ? null
                : decode(found.getFirst().getKey(), found.getFirst().getValue());
    }

    static LogBlock decode(String name, byte[] bytes) {
        return new LogBlock(
                name, new BinaryReader(bytes).readList(in -> new Entry(in.readLong(), in.readLong(), in.readBytes())));
    }

    /** Returns null if there are no entries. */
    byte @Nullable [] encode() {
        return entries.isEmpty()
                ? null
                : new BinaryWriter(entries.size() * 192)
                        .writeList(
                                entries,
                                (entry, out) -> out.writeLong(entry.position)
                                        .writeLong(entry.retentionMicros)
                                        .writeBytes(entry.bytes))
                        .toByteArray();
    }

    long getEndPosition() {
        return RecordNames.parseNumber(RecordNames.parseTexts(name).getLast());
    }
}
