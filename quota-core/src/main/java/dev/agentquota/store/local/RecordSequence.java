package dev.agentquota.store.local;

import static java.util.Objects.requireNonNull;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/** Encoded records in position order, with constant-time appends and trims. Not thread-safe. */
final class RecordSequence {
    @SuppressWarnings("ArrayRecordComponent") // never changed or compared
    record Entry(long position, String key, long timeMicros, boolean isCredit, byte[] bytes) {}

    /** The credit records that trimming has passed. They precede all of {@link #untrimmed}. */
    private final List<Entry> retainedCredits = new ArrayList<>();

    /** The elements before {@link #startIndex} are null, and are removed once they are half of the list. */
    private List<@Nullable Entry> untrimmed = new ArrayList<>(2);

    private int startIndex;

    int size() {
        return retainedCredits.size() + untrimmed.size() - startIndex;
    }

    private Entry getEntry(int index) {
        return index < retainedCredits.size()
                ? retainedCredits.get(index)
                : requireNonNull(untrimmed.get(startIndex + index - retainedCredits.size()));
    }

    void appendEntry(Entry entry) {
        untrimmed.add(entry);
    }

    @Nullable
    Entry findOldestUntrimmed() {
        return startIndex < untrimmed.size() ? untrimmed.get(startIndex) : null;
    }

    /** Trims the oldest untrimmed entry, which is removed unless it is a credit. */
    void trimOldest() {
        Entry oldest = requireNonNull(untrimmed.set(startIndex++, null));
        if (oldest.isCredit) {
            retainedCredits.add(oldest);
        }
        if (2 * startIndex >= untrimmed.size()) {
            untrimmed = new ArrayList<>(untrimmed.subList(startIndex, untrimmed.size()));
            startIndex = 0;
        }
    }

    void removeIf(Predicate<Entry> filter) {
        retainedCredits.removeIf(filter);
        untrimmed.removeIf(entry -> entry == null || filter.test(entry));
        startIndex = 0;
    }

    /** Returns up to {@code maxCount} entries after {@code position}, or before it if {@code newestFirst}. */
    List<RecordPager.LogEntry> readBeyond(long position, boolean newestFirst, int maxCount) {
        List<RecordPager.LogEntry> batch = new ArrayList<>();
        int index = newestFirst ? countUpTo(position - 1) - 1 : countUpTo(position);
        for (; index >= 0 && index < size() && batch.size() < maxCount; index += newestFirst ? -1 : 1) {
            Entry entry = getEntry(index);
            batch.add(new RecordPager.LogEntry(entry.position, entry.bytes));
        }
        return batch;
    }

    /** Returns the number of entries at or before {@code position}. */
    private int countUpTo(long position) {
        int low = 0;
        int high = size();
        while (low < high) {
            int middle = (low + high) >>> 1;
            if (getEntry(middle).position <= position) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        return low;
    }
}
