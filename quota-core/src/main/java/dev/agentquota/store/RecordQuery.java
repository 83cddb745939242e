package dev.agentquota.store;

import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Selects a page of a quota's records. A null filter selects all.
 *
 * @param fromMicros the earliest {@link StoredRecord#timeMicros}, inclusive
 * @param toMicros the end of the time range, exclusive
 * @param cursor a {@link RecordPage#nextCursor}, or null for the first page
 * @param limit the maximum number of records, at least 1
 */
public record RecordQuery(
        UsageScope scope,
        @Nullable String key,
        @Nullable String run,
        @Nullable Set<RecordKind> kinds,
        long fromMicros,
        long toMicros,
        @Nullable String cursor,
        boolean newestFirst,
        int limit) {

    /** Creates a query with no filter, in commit order. */
    public static RecordQuery of(UsageScope scope, @Nullable String cursor, int limit) {
        return new RecordQuery(scope, null, null, null, Long.MIN_VALUE, Long.MAX_VALUE, cursor, false, limit);
    }

    public boolean matches(StoredRecord record) {
        return (key == null || key.equals(record.key()))
                && (run == null || run.equals(record.details().run()))
                && (kinds == null || kinds.contains(record.kind()))
                && record.timeMicros() >= fromMicros
                && record.timeMicros() < toMicros;
    }
}
