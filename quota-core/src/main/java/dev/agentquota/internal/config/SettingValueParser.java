package dev.agentquota.internal.config;

import dev.agentquota.Priority;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.limit.ConcurrencySetting;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitGrammar;
import dev.agentquota.limit.RateSetting;
import dev.agentquota.limit.WindowCalendar;
import dev.agentquota.store.DerivedUnits;
import dev.agentquota.store.UsageScope;
import java.util.Collection;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;

/**
 * Parses and validates setting values for all layers. Throws {@link IllegalArgumentException} for an invalid value.
 *
 * @param signals the valid values of {@code shed.signal}
 * @param sources the valid values of {@code key-settings}
 */
public record SettingValueParser(
        WindowCalendar calendar, Set<String> signals, Set<String> sources, DerivedUnits units) {
    SettingValue parseValue(Setting setting, String rawText) {
        String text = rawText.strip();
        if (setting.field().isEmpty()) {
            return new SettingValue(text, text);
        }
        if (text.isEmpty()) {
            throw new IllegalArgumentException("the value is empty. Give one, "
                    + (setting.field().equals("alert-at") ? "write 'none', " : "") + "or leave the setting out");
        }
        if (setting.group().equals("reserve")) {
            return new SettingValue(text, parseFraction(text));
        }
        return new SettingValue(
                text,
                switch (setting.field()) {
                    case "rate" -> LimitGrammar.parseRates(text, calendar, units::isMoneyUnit);
                    case "per-run" -> LimitGrammar.parseRunLimits(text);
                    case "concurrency" -> parseConcurrency(setting, text);
                    case "kv-cache" -> parseCacheTokens(text);
                    case "max-queue", "max-keys" -> parseCount(text, 0);
                    case "min-calls" -> parseCount(text, 1);
                    case "borrow" ->
                        parseInRange(
                                text.replaceFirst("(?i) ?[x×]$", ""),
                                1,
                                1000,
                                "a multiple from 1x (no borrowing) to 1000x");
                    case "weight" -> parseInRange(text, 0.001, 1e6, "a number from 0.001 to 1,000,000");
                    case "borrow-floor" -> parseFraction(text);
                    case "above" -> requireValid(parseFraction(text), parseFraction(text) < 1, text, "under 100%");
                    case "failure-rate" -> requireValid(parseFraction(text), parseFraction(text) > 0, text, "over 0%");
                    case "max-wait" -> parseMicros(text);
                    case "aging", "window", "reservation-timeout", "target-queue-delay" ->
                        requireValid(parseMicros(text), parseMicros(text) > 0, text, "longer than 0");
                    case "priority" -> parseEnum(text, Priority.values());
                    case "mode" -> parseEnum(text, EnforcementMode.values());
                    case "key-settings" -> parseSourceName(text);
                    case "renews-on" -> parseDayOfMonth(text);
                    case "key-by" -> parseEnum(text, KeyBy.values());
                    case "on-store-failure" -> parseEnum(text, UsageScope.FailurePolicy.values());
                    case "alert-at" -> parseThresholds(text);
                    case "backoff", "ledger" ->
                        List.of("true", "yes", "on")
                                .contains(parseKeyword(text, List.of("true", "false", "yes", "no", "on", "off")));
                    case "signal" -> signals.contains(text) ? text : parseKeyword(text, new TreeSet<>(signals));
                    case "tier", "shard" -> requireValid(text, text.length() <= 256, text, "at most 256 characters");
                    default -> throw new AssertionError(setting);
                });
    }

    /**
     * Parses a rate stored in format 1. If the current grammar would interpret it differently, the text is rewritten to
     * an equivalent.
     */
    SettingValue parseFormat1Rate(String text, Stream<Limit> budgets) {
        RateSetting parsed = LimitGrammar.parseFormat1Rates(text, calendar).withSimilarLimitsExempted(budgets);
        return !text.contains("+") && parsed.equals(LimitGrammar.parseRates(text, calendar))
                ? new SettingValue(text, parsed)
                : SettingValue.of(parsed);
    }

    private static ConcurrencySetting parseConcurrency(Setting setting, String text) {
        ConcurrencySetting concurrency = ConcurrencySetting.parse(text);
        return requireValid(
                concurrency,
                !concurrency.isAuto() || setting.group().equals(Setting.TOTAL),
                text,
                "a fixed limit. Only total.concurrency can be 'auto'");
    }

    /** Returns 0 for {@code unlimited}. */
    private static long parseCacheTokens(String text) {
        return text.equalsIgnoreCase("unlimited")
                ? 0
                : parseCount(text.replaceFirst("(?i)\\s*(input[-_ ])?tokens?$", ""), 1);
    }

    private String parseSourceName(String text) {
        String name = sources.contains(text) ? text : Setting.findRelaxedMatch(text, sources);
        if (name == null) {
            throw new IllegalArgumentException("there is no KeySettingsSource named " + MessageText.quote(text) + ". "
                    + (sources.isEmpty()
                            ? "Define a bean of that name, or give one to the builder's keySettings"
                            : "The sources are " + new TreeSet<>(sources)));
        }
        return name;
    }

    private static int parseDayOfMonth(String text) {
        int day = text.matches("[0-9]{1,2}") ? Integer.parseInt(text) : 0;
        return requireValid(day, day >= 1 && day <= 31, text, "a day of the month, from 1 to 31");
    }

    private static long parseCount(String text, int minimum) {
        double count = LimitGrammar.parseAmount(text);
        return requireValid(
                (long) count,
                count == Math.rint(count) && count >= minimum && count <= Integer.MAX_VALUE,
                text,
                "a whole number from " + minimum + " to 2,147,483,647");
    }

    private static double parseInRange(String text, double minimum, double maximum, String expected) {
        double number = LimitGrammar.parseAmount(text);
        return requireValid(number, number >= minimum && number <= maximum, text, expected);
    }

    private static double parseFraction(String text) {
        if (text.endsWith("%")) {
            return parseInRange(text.substring(0, text.length() - 1), 0, 100, "from 0% to 100%") / 100;
        }
        return requireValid(
                LimitGrammar.parseAmount(text),
                LimitGrammar.parseAmount(text) < 1,
                text,
                "a percentage with its sign, such as '" + text + "%'");
    }

    private static AlertThresholds parseThresholds(String text) {
        if (Setting.findRelaxedMatch(text, List.of("none", "off", "false", "never")) != null) {
            return new AlertThresholds(List.of());
        }
        // Next to other fractions, as in "0.8, 1", 1 means 100%.
        boolean usesFractions = !text.contains("%") && text.contains("0.");
        List<Double> fractions = Stream.of(text.split("\\s*[,;]\\s*|(?<=%)\\s+(?=\\d)"))
                .map(token -> usesFractions && token.matches("1(\\.0+)?") ? "100%" : token)
                .map(token -> requireValid(parseFraction(token), parseFraction(token) > 0, token, "over 0%"))
                .distinct()
                .sorted()
                .toList();
        return requireValid(
                new AlertThresholds(fractions),
                !fractions.isEmpty() && fractions.size() <= 20,
                text,
                "from 1 to 20 percentages, or 'none'");
    }

    private static long parseMicros(String text) {
        return TimeUnit.MICROSECONDS.convert(LimitGrammar.parseDuration(text));
    }

    private static <E extends Enum<E>> E parseEnum(String text, E[] constants) {
        List<String> names = Stream.of(constants)
                .map(constant -> constant.name().toLowerCase(Locale.ROOT))
                .toList();
        return constants[names.indexOf(parseKeyword(text, names))];
    }

    private static String parseKeyword(String text, Collection<String> keywords) {
        String keyword = Setting.findRelaxedMatch(text, keywords);
        return requireValid(
                keyword == null ? "" : keyword, keyword != null, text, "one of " + String.join(", ", keywords));
    }

    private static <T> T requireValid(T parsed, boolean valid, String text, String expected) {
        if (!valid) {
            throw new IllegalArgumentException(MessageText.quote(text) + " must be " + expected);
        }
        return parsed;
    }
}
