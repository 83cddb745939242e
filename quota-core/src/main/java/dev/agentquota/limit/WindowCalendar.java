package dev.agentquota.limit;

import java.time.Instant;
import java.time.LocalDate;
import java.time.YearMonth;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.time.ZonedDateTime;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.function.LongSupplier;
import java.util.function.Supplier;

/**
 * Computes the boundaries of fixed windows.
 *
 * @param clockLagMicros how far the wall clock is behind the monotonic time that limiter states receive
 * @param renewalDay the day on which monthly windows start, from 1 to 31; a shorter month uses its last day
 * @param zoneHistory the zones that budgets follow, if the zone has ever changed
 */
public record WindowCalendar(
        ZoneId zone, LongSupplier clockLagMicros, int renewalDay, Supplier<ZoneHistory> zoneHistory) {
    public static final WindowCalendar UTC = of(ZoneOffset.UTC);

    /** Below the shortest regular window: a 23-hour day, or a February that a zone change shortens by a day. */
    private static final double MIN_WINDOW_FRACTION = 0.85;

    /** A monthly window that would be shorter than this, in microseconds, is joined to the next. */
    static final long MIN_MONTH_MICROS = (long) (MIN_WINDOW_FRACTION * 30 * Limit.DAY);

    public WindowCalendar(ZoneId zone, LongSupplier clockLagMicros, Supplier<ZoneHistory> zoneHistory) {
        this(zone, clockLagMicros, 1, zoneHistory);
    }

    public static WindowCalendar of(ZoneId zone) {
        return new WindowCalendar(zone, () -> 0, () -> ZoneHistory.EMPTY);
    }

    /** Parses the result of {@link #getId}. */
    static WindowCalendar parse(String id) {
        String[] parts = id.split("@", -1);
        return of(ZoneId.of(parts[0])).withRenewalDay(parts.length == 1 ? 1 : Integer.parseInt(parts[1]));
    }

    /** Returns the stored form, which has every value that determines window boundaries. */
    String getId() {
        return renewalDay == 1 ? zone.getId() : zone.getId() + "@" + renewalDay;
    }

    WindowCalendar withRenewalDay(int day) {
        return new WindowCalendar(zone, clockLagMicros, day, zoneHistory);
    }

    WindowCalendar withRenewalDayAt(long time) {
        return withRenewalDay(
                Instant.EPOCH.plus(time, ChronoUnit.MICROS).atZone(zone).getDayOfMonth());
    }

    WindowCalendar withoutLag() {
        return new WindowCalendar(zone, () -> 0, renewalDay, zoneHistory);
    }

    long toWallTime(long now) {
        return now - clockLagMicros.getAsLong();
    }

    /**
     * Like {@link #computeWindowEnd(long, long)}, for a budget. A new zone applies after the window in which it was
     * configured. If its first window would be short, it is joined to the next, so that a change renews no budget early.
     */
    long computeBudgetWindowEnd(long period, long time) {
        List<ZoneHistory.ZoneChange> changes = zoneHistory.get().changes();
        if (changes.size() < 2) {
            return computeWindowEnd(period, time);
        }
        ZoneId activeZone = changes.getFirst().zone();
        long activeSince = 0;
        for (ZoneHistory.ZoneChange change : changes.subList(1, changes.size())) {
            if (change.configuredAt() >= activeSince) {
                long appliesAt = computeJoinedWindowEnd(activeZone, activeSince, period, change.configuredAt());
                if (time < appliesAt) {
                    break;
                }
                activeSince = appliesAt;
            }
            activeZone = change.zone();
        }
        return computeJoinedWindowEnd(activeZone, activeSince, period, time);
    }

    private long computeJoinedWindowEnd(ZoneId activeZone, long activeSince, long period, long time) {
        WindowCalendar calendar = of(activeZone).withRenewalDay(renewalDay);
        long end = calendar.computeWindowEnd(period, time);
        boolean isShort = end - activeSince < MIN_WINDOW_FRACTION * (period == Limit.MONTH ? 30 * Limit.DAY : period);
        return isShort ? calendar.computeWindowEnd(period, end) : end;
    }

    /**
     * Returns the end of the window of {@code period} that contains the wall-clock {@code time}. Weeks start on Monday.
     */
    long computeWindowEnd(long period, long time) {
        Instant instant = Instant.EPOCH.plus(time, ChronoUnit.MICROS);
        if (period == Limit.MONTH) {
            YearMonth month = YearMonth.from(instant.atZone(zone));
            long renewal = getRenewalTime(month);
            return renewal > time ? renewal : getRenewalTime(month.plusMonths(1));
        }
        long offset = zone.getRules().getOffset(instant).getTotalSeconds() * Limit.SECOND;
        long firstMondayOffset = period % (7 * Limit.DAY) == 0 ? 4 * Limit.DAY : 0;
        long localEnd = time + offset + period - Math.floorMod(time + offset - firstMondayOffset, period);
        if (period <= Limit.HOUR) {
            // An hour that is repeated at the end of daylight saving time counts as two windows.
            return localEnd - offset;
        }
        ZonedDateTime end =
                LocalDate.EPOCH.atStartOfDay().plus(localEnd, ChronoUnit.MICROS).atZone(zone);
        return toEpochMicros(end) > time ? toEpochMicros(end) : toEpochMicros(end.withLaterOffsetAtOverlap());
    }

    private long getRenewalTime(YearMonth month) {
        return toEpochMicros(
                month.atDay(Math.min(renewalDay, month.lengthOfMonth())).atStartOfDay(zone));
    }

    private static long toEpochMicros(ZonedDateTime time) {
        return ChronoUnit.MICROS.between(Instant.EPOCH, time.toInstant());
    }
}
