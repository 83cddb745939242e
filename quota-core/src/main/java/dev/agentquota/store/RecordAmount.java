package dev.agentquota.store;

import java.math.BigDecimal;

/**
 * A record's signed amount in one unit, with at most 9 decimals.
 *
 * @param creditPaid the part of {@code amount} that credit paid; negative if credit was restored
 */
public record RecordAmount(String unit, BigDecimal amount, BigDecimal creditPaid) {
    public static RecordAmount of(String unit, BigDecimal amount) {
        return new RecordAmount(unit, amount, BigDecimal.ZERO);
    }

    public boolean isZero() {
        return amount.signum() == 0 && creditPaid.signum() == 0;
    }
}
