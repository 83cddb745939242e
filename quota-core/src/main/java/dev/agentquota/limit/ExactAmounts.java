package dev.agentquota.limit;

import java.math.BigDecimal;
import java.math.RoundingMode;

/** Converts between {@linkplain Limit scaled amounts} and the exact decimals of credit and records. */
public final class ExactAmounts {
    private static final int DECIMAL_COUNT = 9;

    /** Up to this amount, a count of billionths is exact in a double. */
    private static final double MAX_NANO_AMOUNT = 1e6;

    private ExactAmounts() {}

    /** Rounds a cost up to 9 decimals, as a budget does. */
    public static BigDecimal fromCost(double cost) {
        return cost <= MAX_NANO_AMOUNT
                ? BigDecimal.valueOf((long) Limit.toScaledAmount(cost, 1e9), DECIMAL_COUNT)
                : BigDecimal.valueOf(cost).setScale(DECIMAL_COUNT, RoundingMode.CEILING);
    }

    /** Rounds to the nearest billionth, which removes floating-point error. */
    public static BigDecimal fromDouble(double amount) {
        return BigDecimal.valueOf(amount).setScale(DECIMAL_COUNT, RoundingMode.HALF_EVEN);
    }

    public static BigDecimal fromNanos(double nanos) {
        return fromInteger(nanos).movePointLeft(DECIMAL_COUNT);
    }

    public static BigDecimal fromScaled(Limit limit, double scaledAmount) {
        return fromInteger(scaledAmount).movePointLeft(getDecimalCount(limit));
    }

    public static double toScaled(Limit limit, BigDecimal amount, RoundingMode rounding) {
        return amount.movePointRight(getDecimalCount(limit))
                .setScale(0, rounding)
                .doubleValue();
    }

    private static BigDecimal fromInteger(double value) {
        return Math.abs(value) < 0x1p62 ? BigDecimal.valueOf((long) value) : new BigDecimal(value);
    }

    static int getDecimalCount(Limit limit) {
        return (int) Math.round(Math.log10(limit.getScale()));
    }
}
