package dev.agentquota.actuate;

import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Encodes RFC 4180 CSV, escaping values that a spreadsheet would reinterpret. */
final class CsvEncoder {
    /** Without a byte order mark, Excel decodes the file with the system code page. */
    static final String BYTE_ORDER_MARK = "\uFEFF";

    /**
     * Matches values that a spreadsheet would evaluate as a formula or parse as a number with loss of digits, and
     * values that already start with the escape character.
     */
    private static final Pattern NEEDS_ESCAPE = Pattern.compile(
            "(?s)[\\s\\p{Z}]*+[-=+@\uFF0D\uFF1D\uFF0B\uFF20].*|['\\t\\r\\n].*|0\\d+|\\d{16,}|\\d+[eE]\\d+");

    private static final Pattern NEEDS_QUOTES = Pattern.compile("[\",;\\s]");

    private CsvEncoder() {}

    static String formatLine(Stream<String> cells) {
        return cells.collect(Collectors.joining(",", "", "\r\n"));
    }

    /**
     * Prefixes an apostrophe to a {@code value} that matches {@link #NEEDS_ESCAPE}. A parser recovers the value by
     * removing one leading apostrophe.
     */
    static String value(String value) {
        String cell = NEEDS_ESCAPE.matcher(value).matches() ? "'" + value : value;
        return NEEDS_QUOTES.matcher(cell).find() ? '"' + cell.replace("\"", "\"\"") + '"' : cell;
    }
}
