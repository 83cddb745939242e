package dev.agentquota.replay;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.Function;
import java.util.stream.Stream;

/** Reads the named columns of a trace. */
final class TraceCsvReader {

    private TraceCsvReader() {}

    /** Applies {@code rowParser} to each row's cells, which are passed in the order of {@code columns}. */
    static <T> List<T> readRows(Path file, List<String> columns, String exampleRow, Function<List<String>, T> rowParser)
            throws IOException {
        List<String> lines = Files.readAllLines(file).stream()
                .filter(line -> !line.isBlank())
                .toList();
        List<String> header = lines.isEmpty()
                ? List.of()
                : splitCells(lines.get(0).replace("\uFEFF", "").toLowerCase(Locale.ROOT));
        List<Integer> columnIndexes = columns.stream()
                .map(column -> header.indexOf(column.toLowerCase(Locale.ROOT)))
                .toList();
        if (lines.size() < 2 || columnIndexes.contains(-1)) {
            throw new IllegalArgumentException(
                    file + " needs the header " + String.join(",", columns) + " and at least one row");
        }
        List<T> rows = new ArrayList<>();
        for (String line : lines.subList(1, lines.size())) {
            try {
                rows.add(rowParser.apply(
                        columnIndexes.stream().map(splitCells(line)::get).toList()));
            } catch (RuntimeException e) {
                throw new IllegalArgumentException(
                        file + ": cannot read the row '" + line + "'. Expected one like " + exampleRow, e);
            }
        }
        return rows;
    }

    private static List<String> splitCells(String line) {
        return Stream.of(line.replace("\"", "").split("[,;\t]", -1))
                .map(String::strip)
                .toList();
    }
}
