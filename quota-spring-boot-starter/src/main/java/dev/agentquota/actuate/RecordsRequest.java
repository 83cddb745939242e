package dev.agentquota.actuate;

import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.autoconfigure.RawProperty;
import java.time.DateTimeException;
import java.time.Instant;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The endpoint's arguments for a page of usage records. An empty argument is treated as absent. */
record RecordsRequest(
        @Nullable String key,
        @Nullable String run,
        @Nullable String kind,
        @Nullable String from,
        @Nullable String to,
        @Nullable String order,
        @Nullable String after,
        @Nullable String limit) {

    UsageQuery toQuery() {
        UsageQuery query = UsageQuery.all()
                .between(
                        findArgument(from)
                                .map(text -> parseInstant("from", text))
                                .orElse(Instant.MIN),
                        findArgument(to).map(text -> parseInstant("to", text)).orElse(Instant.MAX))
                .after(findArgument(after).orElse(null));
        query = key == null || key.isEmpty() ? query : query.key(key);
        query = run == null || run.isEmpty() ? query : query.run(run);
        query = findArgument(limit)
                .map(RecordsRequest::parseLimit)
                .map(query::limit)
                .orElse(query);
        UsageRecord.Kind[] kinds = findArgument(kind).stream()
                .flatMap(text -> Stream.of(text.split("\\s*,\\s*", -1)))
                .map(RecordsRequest::parseKind)
                .toArray(UsageRecord.Kind[]::new);
        query = kinds.length == 0 ? query : query.kind(kinds[0], kinds);
        return switch (findArgument(order).map(RawProperty::normalizeName).orElse("oldestfirst")) {
            case "oldestfirst" -> query;
            case "newestfirst" -> query.newestFirst();
            default -> throw createInvalidArgumentError("order", String.valueOf(order), "oldest-first or newest-first");
        };
    }

    private static Optional<String> findArgument(@Nullable String text) {
        return Optional.ofNullable(text).map(String::strip).filter(stripped -> !stripped.isEmpty());
    }

    private static Instant parseInstant(String name, String text) {
        try {
            return Instant.parse(text);
        } catch (DateTimeException _) {
            throw createInvalidArgumentError(name, text, "a time such as 2027-01-31T00:00:00Z");
        }
    }

    private static int parseLimit(String text) {
        if (!text.matches("[0-9]{1,9}")) {
            throw createInvalidArgumentError("limit", text, "a number from 1 to " + UsageQuery.MAX_LIMIT);
        }
        return Integer.parseInt(text);
    }

    private static UsageRecord.Kind parseKind(String text) {
        return Stream.of(UsageRecord.Kind.values())
                .filter(candidate -> candidate.name().equalsIgnoreCase(text))
                .findFirst()
                .orElseThrow(() -> createInvalidArgumentError(
                        "kind", text, "one or more of " + List.of(UsageRecord.Kind.values())));
    }

    private static IllegalArgumentException createInvalidArgumentError(String name, String text, String expected) {
        return new IllegalArgumentException("'" + name + "' is '" + text + "', but must be " + expected);
    }
}
