package dev.agentquota.internal.plan;

import dev.agentquota.Balance;
import dev.agentquota.internal.support.Micros;
import dev.agentquota.limit.BudgetStatus;
import dev.agentquota.limit.ExactAmounts;
import dev.agentquota.limit.Limit;
import java.math.BigDecimal;
import org.jspecify.annotations.Nullable;

/** Converts the engine's {@code double} amounts to the decimal types of the API. */
public final class AmountConverter {
    /** Above this, a double has no fractional precision, and a few records could overflow a total. */
    private static final double MAX_RECORDED_AMOUNT = 1e15;

    private AmountConverter() {}

    public static BigDecimal toRecordedAmount(double cost) {
        return ExactAmounts.fromCost(Math.min(cost, MAX_RECORDED_AMOUNT));
    }

    public static Balance toBalance(String quota, @Nullable String key, BudgetStatus budgetStatus) {
        Limit budget = budgetStatus.budget();
        return new Balance(
                quota,
                key,
                budget.getUnit(),
                budget.toString(),
                toDecimal(budget.getAmount()),
                normalizeScale(budgetStatus.getExactSpent()),
                normalizeScale(budgetStatus.getExactHeld()),
                normalizeScale(budgetStatus.getExactCredit()),
                normalizeScale(budgetStatus.getExactRemaining()),
                budget.isCalendarBudget() ? Micros.toInstant(budget.computeWindowStart(budgetStatus.resetsAt())) : null,
                Micros.toInstant(budgetStatus.resetsAt()));
    }

    /** Rounds to nine decimal places. Amounts are counted in billionths, so further digits are floating-point error. */
    public static BigDecimal toDecimal(double amount) {
        return normalizeScale(ExactAmounts.fromDouble(amount));
    }

    /**
     * Strips trailing fractional zeros, and keeps the scale non-negative so that whole numbers print without an
     * exponent.
     */
    public static BigDecimal normalizeScale(BigDecimal amount) {
        BigDecimal stripped = amount.stripTrailingZeros();
        return stripped.scale() < 0 ? stripped.setScale(0) : stripped;
    }
}
