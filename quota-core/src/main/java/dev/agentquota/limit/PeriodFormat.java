package dev.agentquota.limit;

import static java.util.Objects.requireNonNull;

import java.math.BigDecimal;
import java.math.RoundingMode;
import java.time.Duration;
import java.time.format.DateTimeParseException;
import java.time.temporal.ChronoUnit;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Parses and formats periods and durations. Input must be in lower case with single spaces. */
final class PeriodFormat {
    private static final Pattern TERM = Pattern.compile("(\\d{1,20}(?:\\.\\d{1,9})?)? ?([a-z]+)\\.? ?");
    private static final Map<String, Long> MICROS_BY_UNIT = buildUnitTable();
    private static final List<String> OUTPUT_UNITS = List.of("week", "day", "h", "min", "s", "ms");
    private static final String LIMIT_SYNTAX_HINT =
            " A limit may also be per month, and may end in 'burst N', token-bucket, sliding-window, fixed-window or leaky-bucket";
    private static final BigDecimal MAX_MICROS = BigDecimal.valueOf(Limit.FOREVER);

    private PeriodFormat() {}

    private static Map<String, Long> buildUnitTable() {
        Map<String, Long> microsByUnit = new HashMap<>();
        Map.of(
                        "ms msec msecs milli millis millisecond milliseconds",
                        1000L,
                        "s sec secs second seconds",
                        Limit.SECOND,
                        "m min mins minute minutes",
                        60 * Limit.SECOND,
                        "h hr hrs hour hours",
                        Limit.HOUR,
                        "d day days",
                        Limit.DAY,
                        "w wk week weeks",
                        7 * Limit.DAY)
                .forEach((spellings, micros) ->
                        Stream.of(spellings.split(" ", -1)).forEach(unitName -> microsByUnit.put(unitName, micros)));
        return Map.copyOf(microsByUnit);
    }

    /** Returns a limit's period in microseconds, or {@link Limit#MONTH}. */
    static long parsePeriod(String input) {
        String text = input.strip();
        if (text.matches("(1 ?)?(mo|mon|months?)|p1m")) {
            return Limit.MONTH;
        }
        long period = parseMicros(
                MICROS_BY_UNIT.containsKey(text.replaceFirst("\\.$", "")) ? "1" + text : text, LIMIT_SYNTAX_HINT);
        if (period < 1000 || period % 1000 != 0 || period > 366 * Limit.DAY) {
            throw new IllegalArgumentException("a period is a whole number of milliseconds, from 1ms to 366 days");
        }
        return period;
    }

    static long toNominalMicros(long period) {
        return period == Limit.MONTH ? 30 * Limit.DAY : period;
    }

    static Duration parseDuration(String text) {
        return text.matches("0+(\\.0+)?") ? Duration.ZERO : Duration.of(parseMicros(text, ""), ChronoUnit.MICROS);
    }

    private static long parseMicros(String text, String hint) {
        if (text.matches("[\\d.,_]+")) {
            throw new IllegalArgumentException(
                    "'" + text + "' has no unit of time. Write '" + text + "s' or '" + text + "ms'");
        }
        if (text.matches("p[t\\d][\\dt.dhms]*")) {
            try {
                return Math.min(Limit.FOREVER, TimeUnit.MICROSECONDS.convert(Duration.parse(text)));
            } catch (DateTimeParseException e) {
                throw createParseError(text, hint);
            }
        }
        BigDecimal sum = BigDecimal.ZERO;
        Matcher term = TERM.matcher(text);
        int offset = 0;
        do {
            Long unitMicros = term.region(offset, text.length()).lookingAt() && term.group(1) != null
                    ? MICROS_BY_UNIT.get(term.group(2))
                    : null;
            if (unitMicros == null) {
                throw createParseError(text, hint);
            }
            sum = sum.add(new BigDecimal(term.group(1)).multiply(BigDecimal.valueOf(unitMicros)));
            offset = term.end();
        } while (offset < text.length());
        return sum.min(MAX_MICROS).setScale(0, RoundingMode.CEILING).longValue();
    }

    private static IllegalArgumentException createParseError(String text, String hint) {
        return new IllegalArgumentException(
                "'" + text + "' is not a duration. Write one like 500ms, 30s, 5min, 1h, 1day or 1week." + hint);
    }

    static String formatPeriod(long period) {
        if (period == Limit.MONTH) {
            return "month";
        }
        for (String unitName : OUTPUT_UNITS) {
            long unitMicros = requireNonNull(MICROS_BY_UNIT.get(unitName));
            if (period % unitMicros == 0) {
                return period == unitMicros ? unitName : period / unitMicros + unitName;
            }
        }
        throw new AssertionError("period=" + period + " microseconds is not a whole number of milliseconds");
    }

    static boolean isTimeUnit(String text) {
        return MICROS_BY_UNIT.containsKey(text);
    }
}
