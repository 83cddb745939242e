package dev.agentquota.limit;

import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * The value of one {@code concurrency} setting, such as {@code 8, 80 gb} or {@code auto max 64}. As with rates, a limit
 * replaces only the inherited limit of its own unit.
 *
 * @param isAuto whether the limit on calls is adaptive. Its entry in {@code limits} is then the upper bound.
 */
public record ConcurrencySetting(List<Limit> limits, List<RateSetting.Exemption> exemptions, boolean isAuto) {

    /** The upper bound of {@code auto} without {@code max}. */
    public static final Limit UNBOUNDED_CALLS = Limit.ofConcurrency(Limit.SLOTS, Integer.MAX_VALUE);

    private static final Pattern AUTO = Pattern.compile("auto(?:[ _(-]*max ?[=:]? ?([^)]+)\\)?)?");

    /** Matches the comma of "auto, max 64", which separates no limits. */
    private static final Pattern COMMA_BEFORE_MAX = Pattern.compile("(?i)(?<=auto)\\s*,(?=\\s*max)");

    private static final List<String> CALL_UNITS = List.of("slot", "slots", "call", "calls");

    /** Parses comma-separated limits. Throws {@link IllegalArgumentException} with the cause and the fix. */
    public static ConcurrencySetting parse(String text) {
        List<String> autoItems = new ArrayList<>();
        RateSetting items =
                LimitGrammar.parseList(COMMA_BEFORE_MAX.matcher(text).replaceAll(" "), (item, result) -> {
                    Matcher auto = AUTO.matcher(item);
                    if (auto.matches()) {
                        autoItems.add(item);
                        parseItem(auto.group(1) == null ? String.valueOf(Integer.MAX_VALUE) : auto.group(1), result);
                        if (!result.exemptions().isEmpty()
                                || !result.limits().getLast().isRequestBased()) {
                            throw new IllegalArgumentException("'max' is a number of calls, as in 'auto max 64'");
                        }
                    } else {
                        parseItem(item, result);
                    }
                });
        return new ConcurrencySetting(items.limits(), items.exemptions(), !autoItems.isEmpty());
    }

    private static void parseItem(String item, RateSetting result) {
        Matcher quantity = LimitGrammar.QUANTITY.matcher(item);
        if (!quantity.matches() || item.contains("/")) {
            throw new IllegalArgumentException(
                    "a concurrency is an amount with no period, such as '8', '80 gb', 'auto' or 'unlimited'");
        }
        String word = quantity.group(2);
        String normalized = CALL_UNITS.contains(word) ? Limit.REQUESTS : LimitGrammar.normalizeUnit(word);
        String unit = normalized.equals(Limit.REQUESTS) ? Limit.SLOTS : normalized;
        if (quantity.group(1).equals("unlimited")) {
            result.exemptions().add(new RateSetting.Exemption(word.isEmpty() ? null : unit, 0));
            return;
        }
        double amount = AmountFormat.parseAmount(quantity.group(1));
        if (unit.equals(Limit.SLOTS) && (amount != Math.rint(amount) || amount > Integer.MAX_VALUE)) {
            throw new IllegalArgumentException("it must be a whole number from 0 to 2,147,483,647");
        }
        if (result.limits().stream().anyMatch(other -> other.getUnit().equals(unit))) {
            throw new IllegalArgumentException("another concurrency limit has the same unit. Keep one");
        }
        result.limits().add(Limit.ofConcurrency(unit, amount));
    }

    /** Returns whether this value exempts or replaces an inherited limit. */
    public boolean overridesLimit(Limit inherited) {
        return inherited.isConcurrency() && toRateSetting().overridesLimit(inherited);
    }

    /** Returns the combination of this value and {@code later}, which takes precedence. */
    public ConcurrencySetting mergeWith(ConcurrencySetting later) {
        RateSetting merged = toRateSetting().mergeWith(later.toRateSetting());
        return new ConcurrencySetting(
                merged.limits(),
                merged.exemptions(),
                later.isAuto || (isAuto && !later.overridesLimit(UNBOUNDED_CALLS)));
    }

    private RateSetting toRateSetting() {
        return new RateSetting(limits, exemptions);
    }

    /** Returns the canonical text, which {@link #parse} reads as an equal value. */
    @Override
    public String toString() {
        return Stream.concat(
                        exemptions.stream().map(Object::toString),
                        limits.stream().map(this::formatLimit))
                .collect(Collectors.joining(", "));
    }

    private String formatLimit(Limit limit) {
        String amount = AmountFormat.formatAmount(limit.getAmount());
        if (!limit.isRequestBased()) {
            return amount + " " + limit.getUnit();
        }
        return !isAuto ? amount : limit.equals(UNBOUNDED_CALLS) ? "auto" : "auto max " + amount;
    }
}
