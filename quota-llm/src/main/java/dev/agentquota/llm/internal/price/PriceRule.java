package dev.agentquota.llm.internal.price;

import java.time.DayOfWeek;
import java.time.Instant;
import java.time.ZoneOffset;
import java.util.concurrent.TimeUnit;

/**
 * A row of the price table.
 *
 * @param validity empty for always, a start date such as {@code 2027-03-01}, or a daily UTC time range such as {@code
 *     00:30/16:30}, which may be followed by {@code /weekdays}
 * @param tier empty for the standard price
 * @param entries the prices, which are parsed only when they are used
 */
record PriceRule(String validity, String tier, String entries) {

    boolean isActiveAt(long epochMicros) {
        if (validity.isEmpty()) {
            return true;
        }
        // ISO dates and times sort lexicographically.
        Instant instant = Instant.ofEpochSecond(TimeUnit.MICROSECONDS.toSeconds(epochMicros));
        String now = instant.toString();
        String[] parts = validity.split("/", -1);
        if (parts.length == 1) {
            return now.compareTo(validity) >= 0;
        }
        if (parts.length == 3 && instant.atOffset(ZoneOffset.UTC).getDayOfWeek().compareTo(DayOfWeek.FRIDAY) > 0) {
            return false;
        }
        String startTime = parts[0];
        String endTime = parts[1];
        String timeOfDay = now.substring(now.indexOf('T') + 1);
        boolean started = timeOfDay.compareTo(startTime) >= 0;
        boolean ended = timeOfDay.compareTo(endTime) >= 0;
        return startTime.compareTo(endTime) < 0 ? started && !ended : started || !ended;
    }
}
