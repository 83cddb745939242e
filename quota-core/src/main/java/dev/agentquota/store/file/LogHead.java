package dev.agentquota.store.file;

import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;

/**
 * The bounds of one quota's record log.
 *
 * @param trimmedPosition the records up to this position are gone, except those of credits
 * @param retentionMicros the {@link LogBlock.Entry#retentionMicros} of the last record
 */
record LogHead(long lastPosition, long trimmedPosition, long retentionMicros) {
    static final LogHead EMPTY = new LogHead(0, 0, 0);

    static String toName(String quota) {
        return RecordNames.of(RecordNames.LOG_HEAD, quota);
    }

    static LogHead read(RecordBuffer records, String quota) {
        byte[] stored = records.getRecord(toName(quota));
        if (stored == null) {
            return EMPTY;
        }
        BinaryReader in = new BinaryReader(stored);
        return new LogHead(in.readLong(), in.readLong(), in.readLong());
    }

    byte[] encode() {
        return new BinaryWriter(32)
                .writeLong(lastPosition)
                .writeLong(trimmedPosition)
                .writeLong(retentionMicros)
                .toByteArray();
    }

    LogHead withTrimmedPosition(long position) {
        return new LogHead(lastPosition, position, retentionMicros);
    }
}
