package dev.agentquota.internal.support;

import java.math.BigDecimal;
import java.math.RoundingMode;
import java.util.regex.Pattern;

/** Formats values for messages and logs. User input is truncated and escaped, so that it cannot inject line breaks. */
public final class MessageText {
    private static final int MAX_QUOTED_LENGTH = 120;
    private static final Pattern CONTROL_CHARACTERS = Pattern.compile("[\\p{Cc}\\p{Zl}\\p{Zp}]");

    private MessageText() {}

    public static String quote(String text) {
        return "'"
                + escapeControlCharacters(
                        text.length() > MAX_QUOTED_LENGTH ? text.substring(0, MAX_QUOTED_LENGTH) + "..." : text)
                + "'";
    }

    public static String escapeControlCharacters(String text) {
        return CONTROL_CHARACTERS
                .matcher(text)
                .replaceAll(match -> "\\u%04x".formatted((int) match.group().charAt(0)));
    }

    public static String formatNumber(double value) {
        return BigDecimal.valueOf(value)
                .setScale(4, RoundingMode.HALF_UP)
                .stripTrailingZeros()
                .toPlainString();
    }
}
