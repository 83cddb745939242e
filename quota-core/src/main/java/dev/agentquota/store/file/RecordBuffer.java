package dev.agentquota.store.file;

import static java.util.Objects.requireNonNull;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.BiConsumer;
import org.jspecify.annotations.Nullable;

/**
 * The view of the records that edits use. Changes are retained until they are committed, so that a failed write can be
 * retried. A put only stages its change and cannot fail, so an edit that reads before it puts is safe to retry.
 */
final class RecordBuffer {
    @SuppressWarnings("ArrayRecordComponent") // never changed or compared
    private record Change(String name, byte @Nullable [] value) {}

    private List<Change> uncommitted = new ArrayList<>();
    private int appliedCount;
    private @Nullable DataFile file;

    /** Switches to a newly opened file, to which the uncommitted changes are applied again. */
    void attachFile(DataFile openedFile) {
        file = openedFile;
        appliedCount = 0;
    }

    /** Returns the file, with all changes applied. */
    DataFile getFile() {
        DataFile attached = requireNonNull(file);
        if (uncommitted.size() - appliedCount > 1) {
            // In name order each page is loaded once. The sort is stable, so the latest change of a name still wins.
            uncommitted.subList(appliedCount, uncommitted.size()).sort(Comparator.comparing(Change::name));
        }
        for (; appliedCount < uncommitted.size(); appliedCount++) {
            attached.putRecord(uncommitted.get(appliedCount).name, uncommitted.get(appliedCount).value);
        }
        return attached;
    }

    byte @Nullable [] getRecord(String name) {
        return getFile().getRecord(name);
    }

    /** Stores a record, or removes it if {@code value} is null. */
    void putRecord(String name, byte @Nullable [] value) {
        uncommitted.add(new Change(name, value));
    }

    /** See {@link DataFile#scanRange}. */
    @Nullable
    String scanRange(RecordRange range, int maxCount, BiConsumer<String, byte[]> visitor) {
        return getFile().scanRange(range, maxCount, visitor);
    }

    /** Returns at most {@code maxCount} records of a range, in order. */
    List<Map.Entry<String, byte[]>> readRange(RecordRange range, int maxCount) {
        List<Map.Entry<String, byte[]>> entries = new ArrayList<>();
        scanRange(range, maxCount, (name, value) -> entries.add(Map.entry(name, value)));
        return entries;
    }

    Optional<String> findFirstName(RecordRange range) {
        return Optional.ofNullable(scanRange(range, 0, (_, _) -> {}));
    }

    /** Returns the distinct values of the part after {@code prefix}, which has {@code partIndex} parts. */
    List<String> findDistinctParts(String prefix, int partIndex) {
        List<String> parts = new ArrayList<>();
        RecordRange range = RecordRange.ofPrefix(prefix);
        for (Optional<String> name = findFirstName(range); name.isPresent(); ) {
            parts.add(requireNonNull(RecordNames.parseParts(name.get()).get(partIndex)));
            name = findFirstName(range.withStart(RecordRange.ofPrefix(RecordNames.append(prefix, parts.getLast()))
                    .to()));
        }
        return parts;
    }

    boolean commit() {
        boolean changed = getFile().commit();
        uncommitted = new ArrayList<>();
        appliedCount = 0;
        return changed;
    }
}
