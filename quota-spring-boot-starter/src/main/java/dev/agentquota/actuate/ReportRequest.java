package dev.agentquota.actuate;

import dev.agentquota.SpendBy;
import java.time.LocalDate;
import java.time.format.DateTimeParseException;
import java.time.temporal.TemporalAdjusters;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The date range, grouping and key of a spend report, parsed from the endpoint's arguments. An empty argument is
 * treated as absent.
 */
record ReportRequest(
        LocalDate from,
        LocalDate to,
        List<SpendBy> by,
        @Nullable String key) {
    static ReportRequest parse(
            LocalDate today, @Nullable String from, @Nullable String to, @Nullable String by, @Nullable String key) {
        Optional<LocalDate> endDate = parseDate("to", to);
        LocalDate startDate =
                parseDate("from", from).orElse(endDate.orElse(today).withDayOfMonth(1));
        return new ReportRequest(
                startDate,
                endDate.orElse(Collections.max(List.of(startDate, today)).with(TemporalAdjusters.lastDayOfMonth())),
                parseGrouping(by == null || by.isBlank() ? "key" : by),
                key == null || key.isEmpty() ? null : key);
    }

    private static Optional<LocalDate> parseDate(String name, @Nullable String text) {
        try {
            return Optional.ofNullable(text)
                    .map(String::strip)
                    .filter(date -> !date.isEmpty())
                    .map(LocalDate::parse);
        } catch (DateTimeParseException e) {
            throw new IllegalArgumentException(
                    "'" + name + "' is '" + text + "', which is not a valid date. Use the format 2027-01-31", e);
        }
    }

    private static List<SpendBy> parseGrouping(String text) {
        if (text.strip().equalsIgnoreCase("none")) {
            return List.of();
        }
        return Stream.of(text.strip().split("\\s*,\\s*|\\s+", -1))
                .map(
                        dimension -> Stream.of(SpendBy.values())
                                .filter(by -> by.name().equalsIgnoreCase(dimension))
                                .findFirst()
                                .orElseThrow(
                                        () -> new IllegalArgumentException(
                                                "A report cannot be grouped by '" + dimension
                                                        + "'. Set 'by' to a comma-separated list of key, user, agent, model, tool and day, or to none")))
                .distinct()
                .toList();
    }
}
