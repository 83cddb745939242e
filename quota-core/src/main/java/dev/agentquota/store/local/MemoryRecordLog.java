package dev.agentquota.store.local;

import static java.util.Objects.requireNonNull;

import dev.agentquota.store.KeySelector;
import dev.agentquota.store.RecordCodec;
import dev.agentquota.store.RecordKind;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.local.RecordSequence.Entry;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** One quota's records in memory, encoded and indexed by position and by key. Not thread-safe. */
final class MemoryRecordLog {
    private final RecordSequence entries = new RecordSequence();
    private final Map<String, RecordSequence> entriesByKey = new HashMap<>();
    private long lastPosition;

    /** Trimming has reached this position. Only credit records, which never expire, remain at or before it. */
    private long trimmedPosition;

    /** Creates a log whose positions start above {@code basePosition}. */
    MemoryRecordLog(long basePosition) {
        lastPosition = basePosition;
        trimmedPosition = basePosition;
    }

    void appendRecord(StoredRecord record) {
        Entry entry = new Entry(
                ++lastPosition,
                record.key(),
                record.timeMicros(),
                record.kind() == RecordKind.CREDIT,
                RecordCodec.encode(record));
        entries.appendEntry(entry);
        entriesByKey.computeIfAbsent(entry.key(), _ -> new RecordSequence()).appendEntry(entry);
    }

    /** Removes the oldest records beyond {@code maxCount}, and returns whether there were any. */
    boolean trimToCount(long maxCount) {
        if (lastPosition - trimmedPosition <= maxCount) {
            return false;
        }
        long position = lastPosition - maxCount;
        for (Entry oldest = entries.findOldestUntrimmed();
                oldest != null && oldest.position() <= position;
                oldest = entries.findOldestUntrimmed()) {
            trimOldest(oldest);
        }
        trimmedPosition = position;
        return true;
    }

    void trimBefore(long cutoffMicros) {
        for (Entry oldest = entries.findOldestUntrimmed();
                oldest != null && oldest.timeMicros() < cutoffMicros;
                oldest = entries.findOldestUntrimmed()) {
            trimOldest(oldest);
        }
    }

    private void trimOldest(Entry oldest) {
        trimmedPosition = oldest.position();
        entries.trimOldest();
        RecordSequence keyEntries = requireNonNull(entriesByKey.get(oldest.key()));
        keyEntries.trimOldest();
        if (keyEntries.size() == 0) {
            entriesByKey.remove(oldest.key());
        }
    }

    /** Returns the time of the oldest record that has not been trimmed, or {@code fallback} if there is none. */
    long getOldestTime(long fallback) {
        Entry oldest = entries.findOldestUntrimmed();
        return oldest == null ? fallback : oldest.timeMicros();
    }

    RecordPager.LogBatch readBatch(@Nullable String key, boolean newestFirst, long position, int maxCount) {
        RecordSequence source = key == null ? entries : entriesByKey.get(key);
        return new RecordPager.LogBatch(
                source == null ? List.of() : source.readBeyond(position, newestFirst, maxCount),
                trimmedPosition,
                lastPosition);
    }

    void eraseKeys(KeySelector selector) {
        if (entriesByKey.keySet().removeIf(selector::matches)) {
            entries.removeIf(entry -> selector.matches(entry.key()));
        }
    }
}
