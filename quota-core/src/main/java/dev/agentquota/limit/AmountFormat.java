package dev.agentquota.limit;

import java.math.BigDecimal;
import java.math.RoundingMode;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Parses and formats amounts. Input must be in lower case with single spaces. */
final class AmountFormat {
    /** Deliberately permissive, so that a malformed number is matched whole and gets a specific error message. */
    static final String AMOUNT_REGEX =
            "[-+]?[\\d.](?:[\\d.,_']| (?=\\d))*+(?:e[-+]?\\d++)?(?: ?[km](?![\\p{L}\\d_-])|[km](?=tokens?\\b|req))?";

    private static final Pattern NUMBER = Pattern.compile(
            "((?:[1-9]\\d{0,2}(?:[, ']\\d{3}){1,4}|\\d{1,20}(?:_\\d{1,20}){0,6})?(?:\\.\\d{1,20})?(?:e[-+]?\\d{1,2})?) ?([km]?)");
    private static final BigDecimal MAX_AMOUNT = new BigDecimal("1e12");

    private AmountFormat() {}

    static double parseAmount(String text) {
        return parseDecimal(text).doubleValue();
    }

    static BigDecimal parseDecimal(String text) {
        Matcher matcher = NUMBER.matcher(text);
        if (!matcher.matches() || !matcher.group(1).matches("[\\d.].*")) {
            throw new IllegalArgumentException("'" + text + "' " + describeError(text));
        }
        int exponent = switch (matcher.group(2)) {
            case "k" -> 3;
            case "m" -> 6;
            default -> 0;
        };
        BigDecimal value = new BigDecimal(matcher.group(1).replaceAll("[, '_]", "")).scaleByPowerOfTen(exponent);
        if (value.compareTo(MAX_AMOUNT) > 0) {
            throw new IllegalArgumentException("'" + text + "' exceeds the maximum amount, 10^12");
        }
        if (value.stripTrailingZeros().scale() > 9) {
            throw new IllegalArgumentException("'" + text + "' has more than 9 decimals");
        }
        return value;
    }

    private static String describeError(String text) {
        if (text.startsWith("-")) {
            return "is negative. Write 0 to admit nothing, or 'unlimited'";
        }
        if (text.startsWith("+")) {
            return "has a sign, but an amount is never added to the current one. Write the absolute amount";
        }
        if (text.contains(",")) {
            return "is ambiguous: a comma only separates thousands (30,000) or limits. Write a fraction with a point (1.5)";
        }
        return "is not a number. Write one like 60, 0.5, 30,000 or 2M";
    }

    static String formatAmount(double amount) {
        return BigDecimal.valueOf(amount)
                .setScale(9, RoundingMode.HALF_UP)
                .stripTrailingZeros()
                .toPlainString();
    }
}
