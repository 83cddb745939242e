package dev.agentquota.limit;

import java.time.ZoneId;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** The most recently configured time zones of a store, oldest first. */
public record ZoneHistory(List<ZoneChange> changes) {
    public static final ZoneHistory EMPTY = new ZoneHistory(List.of());

    private static final int MAX_CHANGE_COUNT = 16;

    /** A zone, and the wall-clock time in microseconds at which it was configured. */
    public record ZoneChange(ZoneId zone, long configuredAt) {}

    /** Parses the result of {@link #toStoredText}. */
    public static ZoneHistory parse(String text) {
        return new ZoneHistory(Stream.of(text.split(","))
                .map(change -> change.split(" ", 2))
                .map(fields -> new ZoneChange(ZoneId.of(fields[0]), Long.parseLong(fields[1])))
                .toList());
    }

    public String toStoredText() {
        return changes.stream()
                .map(change -> change.zone.getId() + " " + change.configuredAt)
                .collect(Collectors.joining(","));
    }

    /** Returns this history with {@code zone} appended, unless it is already the latest. */
    public ZoneHistory withZone(ZoneId zone, long now) {
        if (!changes.isEmpty() && changes.getLast().zone.normalized().equals(zone.normalized())) {
            return this;
        }
        return new ZoneHistory(Stream.concat(changes.stream(), Stream.of(new ZoneChange(zone, now)))
                .skip(Math.max(0, changes.size() + 1 - MAX_CHANGE_COUNT))
                .toList());
    }
}
