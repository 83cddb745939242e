package dev.agentquota;

import dev.agentquota.store.Costs;
import java.math.BigDecimal;
import java.time.LocalDate;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * One row of a {@linkplain Quotas#spendReport spend report}. A dimension is null if the report is not grouped by it, or
 * if the calls had no value for it.
 *
 * @param amounts by unit, including {@code requests}
 * @param creditAmounts the part of each amount that credit paid; a unit is absent if that is zero
 */
public record SpendRow(
        @Nullable String key,
        @Nullable String user,
        @Nullable String agent,
        @Nullable String model,
        @Nullable String tool,
        @Nullable LocalDate day,
        Map<String, BigDecimal> amounts,
        Map<String, BigDecimal> creditAmounts) {

    /** Creates a row with no user, tool or credit. */
    public SpendRow(
            @Nullable String key,
            @Nullable String agent,
            @Nullable String model,
            @Nullable LocalDate day,
            Map<String, BigDecimal> amounts) {
        this(key, null, agent, model, null, day, amounts, Map.of());
    }

    /** Returns the total in {@code unit} (case-insensitive), or zero if there is none. */
    public BigDecimal amount(String unit) {
        return amounts.getOrDefault(Costs.normalizeUnit(unit), BigDecimal.ZERO);
    }

    /** Returns the part of {@link #amount} that credit paid. */
    public BigDecimal creditAmount(String unit) {
        return creditAmounts.getOrDefault(Costs.normalizeUnit(unit), BigDecimal.ZERO);
    }

    /** Returns the part of {@link #amount} that the plan paid. */
    public BigDecimal planAmount(String unit) {
        return amount(unit).subtract(creditAmount(unit));
    }
}
