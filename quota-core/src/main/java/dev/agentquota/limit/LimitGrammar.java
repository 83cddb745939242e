package dev.agentquota.limit;

import java.math.BigDecimal;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.function.Predicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Parses and formats limits, amounts and durations. For invalid or ambiguous text, every method throws {@link
 * IllegalArgumentException} with the cause and the fix.
 *
 * <pre>AMOUNT [UNIT] / [N] PERIOD [burst AMOUNT] [ALGORITHM]</pre>
 */
public final class LimitGrammar {
    private static final int MAX_TEXT_LENGTH = 2000;

    private static final String EXAMPLES = "Write limits like '60/min', '10/5s burst 2' or '200k tokens/min'";

    private static final Pattern SPACES = Pattern.compile("[\\s\\h\\v\\x{FEFF}]+");
    /** A comma separates limits unless it is between digits, where {@link AmountFormat} validates it. */
    private static final Pattern SEPARATOR = Pattern.compile("[;\\r\\n]|(?<!\\d),|,(?!\\d)");
    /** Matches a comma between digits that separates two limits, as in "burst 5,10/s". */
    private static final Pattern BURST_THEN_LIMIT =
            Pattern.compile("(?i)(burst ?[=:]? ?\\d+),(?=\\d{1,2}(?!\\d)|\\d{4})");

    private static final Pattern PER = Pattern.compile(" ?/ ?|(?<![a-z_-])per(?![a-z_]) ?-? ?");
    private static final Pattern PER_RUN = Pattern.compile("( ?/ ?| per[ -])run$");
    static final Pattern QUANTITY = Pattern.compile("(unlimited\\b|" + AmountFormat.AMOUNT_REGEX + ") ?(.*)");
    private static final Pattern UNIT = Pattern.compile("\\p{L}[\\p{L}\\p{N}_ -]{0,63}");
    private static final Pattern SHORTHAND = Pattern.compile("(?<![a-z])([km]?) ?(r|q|t|it|ot)p([smhd])(?![a-z_-])");
    private static final Pattern ALGORITHM =
            Pattern.compile(" ?(?:(token|leaky)[ _-]?bucket|(sliding|fixed)[ _-]?window)\\b");
    private static final Pattern BURST = Pattern.compile(" ?burst ?[=:]? ?(" + AmountFormat.AMOUNT_REGEX + ")");
    private static final Map<String, String> SHORTHAND_UNITS =
            Map.of("r", "requests", "q", "requests", "t", "tokens", "it", "input-tokens", "ot", "output-tokens");
    private static final Set<String> REQUEST_WORDS = Set.of("", "r", "req", "reqs", "request", "requests");

    private LimitGrammar() {}

    /** Parses comma-separated limits. */
    public static RateSetting parseRates(String text, WindowCalendar calendar) {
        return parseRates(text, calendar, _ -> false);
    }

    /** Like {@link #parseRates(String, WindowCalendar)}, where the rules for {@code usd} also apply to other units. */
    public static RateSetting parseRates(String text, WindowCalendar calendar, Predicate<String> isMoneyUnit) {
        return parseList(
                text, (item, result) -> parseItem(item, calendar, isMoneyUnit, result.limits(), result.exemptions()));
    }

    /** Parses run limits, such as {@code 50 requests, 2 usd}. */
    public static RateSetting parseRunLimits(String text) {
        return parseList(text, (item, result) -> {
            Matcher quantity = QUANTITY.matcher(PER_RUN.matcher(item).replaceFirst(""));
            if (!quantity.matches() || PER.matcher(quantity.group()).find()) {
                throw new IllegalArgumentException(
                        "a run limit is an amount with no period, such as '50 requests' or '2 usd'");
            }
            String unit = normalizeUnit(quantity.group(2));
            if (quantity.group(1).equals("unlimited")) {
                result.exemptions()
                        .add(new RateSetting.Exemption(quantity.group(2).isEmpty() ? null : unit, 0));
            } else if (result.limits().stream()
                    .anyMatch(other -> other.getUnit().equals(unit))) {
                throw new IllegalArgumentException("another run limit has the same unit. Keep one");
            } else {
                result.limits().add(Limit.ofRunLimit(unit, AmountFormat.parseAmount(quantity.group(1))));
            }
        });
    }

    static RateSetting parseList(String text, BiConsumer<String, RateSetting> itemParser) {
        if (text.length() > MAX_TEXT_LENGTH) {
            throw new IllegalArgumentException("a rate has at most " + MAX_TEXT_LENGTH + " characters");
        }
        List<Limit> limits = new ArrayList<>();
        List<RateSetting.Exemption> exemptions = new ArrayList<>();
        for (String part : SEPARATOR.split(BURST_THEN_LIMIT.matcher(text).replaceAll("$1;"), -1)) {
            String item = normalizeText(part);
            try {
                if (!item.isEmpty()) {
                    itemParser.accept(item, new RateSetting(limits, exemptions));
                }
            } catch (IllegalArgumentException e) {
                throw new IllegalArgumentException("cannot read the limit '" + item + "': " + e.getMessage(), e);
            }
        }
        if (limits.isEmpty() && exemptions.isEmpty()) {
            throw new IllegalArgumentException("there is no limit. " + EXAMPLES + ", or 'unlimited'");
        }
        if (limits.size() + exemptions.size() > RateSetting.MAX_ITEM_COUNT) {
            throw new IllegalArgumentException("a rate has at most " + RateSetting.MAX_ITEM_COUNT + " limits");
        }
        return new RateSetting(List.copyOf(limits), List.copyOf(exemptions));
    }

    /**
     * Parses limits with the semantics of stored format 1: an amount may have a sign, and a rate with no algorithm is a
     * token bucket.
     */
    public static RateSetting parseFormat1Rates(String text, WindowCalendar calendar) {
        return parseRates(
                Stream.of(SEPARATOR.split(BURST_THEN_LIMIT.matcher(text).replaceAll("$1;"), -1))
                        .map(part -> normalizeText(part).replaceAll("(?<!\\de)\\+", ""))
                        .filter(item -> !item.isEmpty())
                        .map(item -> !ALGORITHM.matcher(item).find()
                                        && parseRates(item, calendar).limits().stream()
                                                .anyMatch(limit -> limit.getAlgorithm() == Algorithm.SLIDING_WINDOW)
                                ? item + " " + Algorithm.TOKEN_BUCKET
                                : item)
                        .collect(Collectors.joining(";")),
                calendar);
    }

    private static void parseItem(
            String item,
            WindowCalendar calendar,
            Predicate<String> isMoneyUnit,
            List<Limit> limits,
            List<RateSetting.Exemption> exemptions) {
        String[] sides = PER.split(expandShorthand(item), -1);
        Matcher quantity = QUANTITY.matcher(sides[0].strip());
        if (sides.length > 2) {
            throw new IllegalArgumentException("it has two periods. Join limits with a comma and a space");
        }
        if (!quantity.matches()) {
            throw new IllegalArgumentException("it does not start with an amount. " + EXAMPLES);
        }
        if (quantity.group(1).equals("unlimited")) {
            boolean coversAllUnits = sides.length == 1 && quantity.group(2).isEmpty();
            exemptions.add(new RateSetting.Exemption(
                    coversAllUnits ? null : normalizeUnit(quantity.group(2)),
                    sides.length == 1 ? 0 : PeriodFormat.toNominalMicros(PeriodFormat.parsePeriod(sides[1]))));
            return;
        }
        double amount = AmountFormat.parseAmount(quantity.group(1));
        if (sides.length == 1) {
            throw new IllegalArgumentException(
                    PeriodFormat.isTimeUnit(quantity.group(2).strip())
                            ? "it is a duration with no amount. Write '" + quantity.group(1) + "/"
                                    + quantity.group(2).strip() + "' for that number of calls, or '1/" + item
                                    + "' for one call in that duration"
                            : "it has no period. Add one, as in '" + item + "/min'");
        }
        String unit = normalizeUnit(quantity.group(2));
        Limit limit = buildLimit(amount, unit, sides[1], calendar, unit.equals(Limit.USD) || isMoneyUnit.test(unit));
        if (!limits.contains(limit)) {
            if (limits.stream().anyMatch(limit::isCompatibleWith)) {
                throw new IllegalArgumentException("another limit has the same unit, period and algorithm. Keep one");
            }
            limits.add(limit);
        }
    }

    private static String expandShorthand(String item) {
        return PER.matcher(item).find()
                ? item
                : SHORTHAND
                        .matcher(item)
                        .replaceFirst(m -> m.group(1) + " " + SHORTHAND_UNITS.get(m.group(2)) + "/" + m.group(3));
    }

    private static Limit buildLimit(
            double amount, String unit, String periodAndOptions, WindowCalendar calendar, boolean isMoney) {
        Matcher algorithmMatcher = ALGORITHM.matcher(periodAndOptions);
        Algorithm algorithm = !algorithmMatcher.find()
                ? null
                : algorithmMatcher.group(1) != null
                        ? Algorithm.valueOf(algorithmMatcher.group(1).toUpperCase(Locale.ROOT) + "_BUCKET")
                        : Algorithm.valueOf(algorithmMatcher.group(2).toUpperCase(Locale.ROOT) + "_WINDOW");
        Matcher burst = BURST.matcher(algorithmMatcher.replaceFirst(""));
        Double explicitBurst = burst.find() ? AmountFormat.parseAmount(burst.group(1)) : null;
        long period = PeriodFormat.parsePeriod(burst.replaceFirst(""));
        if (algorithm == null) {
            algorithm = explicitBurst == null ? getDefaultAlgorithm(isMoney, period) : Algorithm.TOKEN_BUCKET;
        }
        if (explicitBurst != null && algorithm != Algorithm.TOKEN_BUCKET) {
            throw new IllegalArgumentException("only a token-bucket has a burst. Drop the burst or the " + algorithm);
        }
        if (algorithm == Algorithm.FIXED_WINDOW && period > 31 * Limit.DAY) {
            throw new IllegalArgumentException(
                    "a fixed window is at most a month. Add 'token-bucket' or 'sliding-window'");
        }
        double burstSize = explicitBurst != null ? explicitBurst : getDefaultBurst(unit, amount, algorithm);
        if (amount > 0
                && (burstSize == 0
                        || (burstSize < 1 && unit.equals(Limit.REQUESTS) && algorithm != Algorithm.LEAKY_BUCKET))) {
            throw new IllegalArgumentException(
                    "not even one call would ever fit. Raise the burst, or use a longer period");
        }
        if (amount > 0 && amount < burstSize / 1e12) {
            throw new IllegalArgumentException("the amount is too small relative to the burst. Use a longer period");
        }
        return new Limit(unit, amount, burstSize, period, algorithm, Limit.Role.OWN, calendar, isMoney);
    }

    /**
     * Money does not default to a token bucket, which admits twice its amount in the first period after a cold start.
     */
    private static Algorithm getDefaultAlgorithm(boolean isMoney, long period) {
        return PeriodFormat.toNominalMicros(period) >= Limit.DAY
                ? Algorithm.FIXED_WINDOW
                : isMoney ? Algorithm.SLIDING_WINDOW : Algorithm.TOKEN_BUCKET;
    }

    private static double getDefaultBurst(String unit, double amount, Algorithm algorithm) {
        return algorithm == Algorithm.TOKEN_BUCKET && amount > 0 && unit.equals(Limit.REQUESTS)
                ? Math.max(1, amount)
                : amount;
    }

    /** Returns the canonical spelling of a unit: lower case, with dashes between words. */
    public static String normalizeUnit(String text) {
        String word = normalizeText(text);
        if (REQUEST_WORDS.contains(word)) {
            return Limit.REQUESTS;
        }
        if (!UNIT.matcher(word).matches() || PER.matcher(word).find()) {
            throw new IllegalArgumentException(
                    "'" + word + "' is not a unit. A unit is a word of up to 64 letters, such as 'tokens' or 'usd'");
        }
        String unit = word.replace(' ', '-').replace('_', '-');
        if (unit.equals(Limit.SLOTS)) {
            throw new IllegalArgumentException(
                    "'slots' is the unit of the 'concurrency' setting. Use that, or another word");
        }
        if (unit.matches("(b|bn|g|mm|thousand|million|billion|k|m|e\\d+|burst)(-.*)?")) {
            throw new IllegalArgumentException(
                    "'" + word + "' reads as part of the amount. Write it in digits, or with k or M");
        }
        return unit.equals("token") ? "tokens" : unit;
    }

    /** Parses a number such as {@code 30,000}, {@code 2M} or {@code 0.5}, from 0 to 10<sup>12</sup>. */
    public static double parseAmount(String text) {
        return AmountFormat.parseAmount(normalizeText(text));
    }

    /** Parses a signed amount and its unit, such as {@code -3.20 usd} or {@code 1.5M tokens}, with no rounding. */
    public static Quantity parseQuantity(String text) {
        String normalized = normalizeText(text);
        Matcher quantity = QUANTITY.matcher(normalized.replaceFirst("^[-+] ?", ""));
        if (!quantity.matches()) {
            throw new IllegalArgumentException("it does not start with an amount");
        }
        BigDecimal amount = AmountFormat.parseDecimal(quantity.group(1));
        return new Quantity(normalized.startsWith("-") ? amount.negate() : amount, normalizeUnit(quantity.group(2)));
    }

    /** Parses a duration such as {@code 30s}, {@code 1h 30min}, {@code PT1M} or {@code 0}. */
    public static Duration parseDuration(String text) {
        return PeriodFormat.parseDuration(normalizeText(text));
    }

    private static String normalizeText(String text) {
        if (text.length() > MAX_TEXT_LENGTH) {
            throw new IllegalArgumentException("a value has at most " + MAX_TEXT_LENGTH + " characters");
        }
        return SPACES.matcher(text).replaceAll(" ").strip().toLowerCase(Locale.ROOT);
    }

    static String formatLimit(
            String unit, double amount, double burst, long period, Algorithm algorithm, boolean isMoney) {
        if (algorithm == Algorithm.CONCURRENCY) {
            return "concurrency " + AmountFormat.formatAmount(amount) + (unit.equals(Limit.SLOTS) ? "" : " " + unit);
        }
        if (algorithm == Algorithm.RUN_LIMIT) {
            return AmountFormat.formatAmount(amount) + " " + unit + "/run";
        }
        return AmountFormat.formatAmount(amount)
                + (unit.equals(Limit.REQUESTS) ? "" : " " + unit)
                + "/" + PeriodFormat.formatPeriod(period)
                + (burst == getDefaultBurst(unit, amount, algorithm)
                        ? ""
                        : " burst " + AmountFormat.formatAmount(burst))
                + (algorithm == getDefaultAlgorithm(isMoney, period) ? "" : " " + algorithm);
    }

    static String formatPeriod(long period) {
        return PeriodFormat.formatPeriod(period);
    }
}
