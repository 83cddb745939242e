package dev.agentquota;

import static java.util.Objects.requireNonNull;

import dev.agentquota.internal.call.QuotaKeys;
import dev.agentquota.internal.call.UsageQueryFields;
import dev.agentquota.store.RecordKind;
import java.time.Duration;
import java.time.Instant;
import java.util.EnumSet;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** Selects a page of {@linkplain Quotas#listUsage usage records}. Immutable. */
public final class UsageQuery extends UsageQueryFields {
    /** The maximum number of records in one page. */
    public static final int MAX_LIMIT = 10_000;

    private static final UsageQuery ALL =
            new UsageQuery(new Filter(null, null, null, Long.MIN_VALUE, Long.MAX_VALUE), null, false, 100);

    private UsageQuery(Filter filter, @Nullable String cursor, boolean isNewestFirst, int pageSize) {
        super(filter, cursor, isNewestFirst, pageSize);
    }

    /** Returns the query for the oldest 100 records. */
    public static UsageQuery all() {
        return ALL;
    }

    /**
     * Selects one key's records.
     *
     * @throws IllegalArgumentException if {@code key} is blank or too long
     */
    public UsageQuery key(String key) {
        return withFilter(new Filter(
                QuotaKeys.requireKey(key), filter.run(), filter.kinds(), filter.fromMicros(), filter.toMicros()));
    }

    /** Selects one run's records. */
    public UsageQuery run(String run) {
        return withFilter(new Filter(
                filter.key(), requireNonNull(run, "run"), filter.kinds(), filter.fromMicros(), filter.toMicros()));
    }

    /** Selects the records of any of these kinds. */
    public UsageQuery kind(UsageRecord.Kind kind, UsageRecord.Kind... otherKinds) {
        Set<RecordKind> kinds = EnumSet.of(kind, otherKinds).stream()
                .map(selected -> RecordKind.valueOf(selected.name()))
                .collect(Collectors.toUnmodifiableSet());
        return withFilter(new Filter(filter.key(), filter.run(), kinds, filter.fromMicros(), filter.toMicros()));
    }

    /**
     * Selects the records whose {@linkplain UsageRecord#time time} is at or after {@code from}, and before {@code to}.
     *
     * @throws IllegalArgumentException if {@code to} is before {@code from}
     */
    public UsageQuery between(Instant from, Instant to) {
        if (to.isBefore(from)) {
            throw new IllegalArgumentException("Invalid time range: to=" + to + " is before from=" + from);
        }
        return withFilter(new Filter(filter.key(), filter.run(), filter.kinds(), toMicros(from), toMicros(to)));
    }

    /** Returns records in reverse commit order. */
    public UsageQuery newestFirst() {
        return new UsageQuery(filter, cursor, true, pageSize);
    }

    /** Continues after the page that had this {@link UsagePage#nextCursor}. With null, starts at the first record. */
    public UsageQuery after(@Nullable String cursor) {
        return new UsageQuery(filter, cursor, isNewestFirst, pageSize);
    }

    /**
     * Sets the maximum number of records in the page.
     *
     * @throws IllegalArgumentException unless {@code limit} is from 1 to {@link #MAX_LIMIT}
     */
    public UsageQuery limit(int limit) {
        if (limit < 1 || limit > MAX_LIMIT) {
            throw new IllegalArgumentException("limit must be from 1 to " + MAX_LIMIT + ", but is " + limit);
        }
        return new UsageQuery(filter, cursor, isNewestFirst, limit);
    }

    private UsageQuery withFilter(Filter newFilter) {
        return new UsageQuery(newFilter, cursor, isNewestFirst, pageSize);
    }

    /** Saturates, so that {@link Instant#MIN} and {@link Instant#MAX} are open bounds. */
    private static long toMicros(Instant time) {
        return TimeUnit.MICROSECONDS.convert(Duration.ofSeconds(time.getEpochSecond(), time.getNano()));
    }
}
