package dev.agentquota.store;

import java.time.Duration;
import java.time.LocalDate;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Selects a quota's totals. A store may sum totals that differ only in dimensions that are not in {@code groupBy}, and
 * then returns arbitrary values for those dimensions.
 *
 * @param toDay the last day, inclusive
 * @param key the key to select, or null for all
 */
public record TotalsQuery(
        UsageScope scope,
        long fromDay,
        long toDay,
        @Nullable String key,
        Set<TotalsQuery.Dimension> groupBy) {
    public enum Dimension {
        DAY,
        KEY,
        USER,
        AGENT,
        MODEL,
        TOOL
    }

    /** An inclusive range of days. If {@code monthly}, it consists of whole months and is read from monthly totals. */
    public record DayRange(long fromDay, long toDay, boolean monthly) {}

    /** Returns the first day whose totals are still within {@code retention} in any time zone. */
    public static long computeFirstRetainedDay(Duration retention, long nowMicros) {
        return Duration.of(nowMicros, ChronoUnit.MICROS)
                .minus(retention)
                .minusHours(12)
                .toDays();
    }

    /** Splits the retained days of this query into at most three ranges, so that whole months need no daily totals. */
    public List<DayRange> splitDays(long firstRetainedDay) {
        long firstDay = Math.max(fromDay, firstRetainedDay);
        long monthsStart = LocalDate.ofEpochDay(firstDay - 1)
                .withDayOfMonth(1)
                .plusMonths(1)
                .toEpochDay();
        long monthsEnd = LedgerTotal.toMonthStart(toDay + 1);
        Stream<DayRange> ranges = groupBy.contains(Dimension.DAY) || monthsStart >= monthsEnd
                ? Stream.of(new DayRange(firstDay, toDay, false))
                : Stream.of(
                        new DayRange(firstDay, monthsStart - 1, false),
                        new DayRange(monthsStart, monthsEnd - 1, true),
                        new DayRange(monthsEnd, toDay, false));
        return ranges.filter(range -> range.fromDay <= range.toDay).toList();
    }
}
