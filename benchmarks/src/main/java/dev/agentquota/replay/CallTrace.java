package dev.agentquota.replay;

import dev.agentquota.Priority;
import java.io.IOException;
import java.nio.file.Path;
import java.time.LocalDateTime;
import java.time.format.DateTimeFormatter;
import java.time.temporal.ChronoUnit;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Reads call traces and assigns their rows to agents. */
final class CallTrace {
    record Row(LocalDateTime timestamp, int inputTokens, int outputTokens) {}

    private CallTrace() {}

    static List<Row> readRows(Path file) throws IOException {
        return TraceCsvReader.readRows(
                file,
                List.of("TIMESTAMP", "ContextTokens", "GeneratedTokens"),
                "2023-11-16 18:15:46.68,374,44",
                cells -> new Row(
                        LocalDateTime.from(DateTimeFormatter.ISO_DATE_TIME.parse(
                                cells.get(0).replace(' ', 'T'))),
                        Integer.parseUnsignedInt(cells.get(1)),
                        Integer.parseUnsignedInt(cells.get(2))));
    }

    /** The "crunch" scenario: every 21st chat row is a CRITICAL alert, and batch rows have LOW priority. */
    static List<TraceCall> createMixedPriorityCalls(List<Row> chat, List<Row> batch) {
        LocalDateTime start = findStartTime(chat, batch);
        return mergeByTime(
                IntStream.range(0, chat.size())
                        .mapToObj(index -> index % 21 == 0
                                ? createCall(start, chat.get(index), "alert", Priority.CRITICAL)
                                : createCall(start, chat.get(index), "chat-" + index % 8, Priority.NORMAL)),
                batch.stream().map(row -> createCall(start, row, "batch", Priority.LOW)));
    }

    /** The "runaway" scenario: all calls have NORMAL priority, and one agent sends each batch row five times. */
    static List<TraceCall> createRunawayCalls(List<Row> chat, List<Row> batch) {
        LocalDateTime start = findStartTime(chat, batch);
        return mergeByTime(
                IntStream.range(0, chat.size())
                        .mapToObj(index -> createCall(start, chat.get(index), "chat-" + index % 8, Priority.NORMAL)),
                batch.stream()
                        .flatMap(row ->
                                Collections.nCopies(5, createCall(start, row, "runaway", Priority.NORMAL)).stream()));
    }

    private static LocalDateTime findStartTime(List<Row> chat, List<Row> batch) {
        return Stream.concat(chat.stream(), batch.stream())
                .map(Row::timestamp)
                .min(Comparator.naturalOrder())
                .orElseThrow();
    }

    private static TraceCall createCall(LocalDateTime start, Row row, String agent, Priority priority) {
        return new TraceCall(
                ChronoUnit.MICROS.between(start, row.timestamp), agent, priority, row.inputTokens, row.outputTokens);
    }

    private static List<TraceCall> mergeByTime(Stream<TraceCall> first, Stream<TraceCall> second) {
        return Stream.concat(first, second)
                .sorted(Comparator.comparingLong(TraceCall::offsetMicros))
                .toList();
    }
}
