package dev.agentquota.limit;

import java.math.BigDecimal;
import org.jspecify.annotations.Nullable;

/**
 * The status of one budget of a key or total. Amounts are in the budget's unit.
 *
 * @param usesCredit whether the key's credit applies to this budget
 * @param used the spend and holds on the budget itself, excluding credit
 * @param unsettled the part of {@code used} that is held
 * @param surplusNanos see {@link LimiterState#getSurplusNanos}
 * @param resetsAt the end of the fixed window, or for other algorithms the time when usage reaches zero
 */
public record BudgetStatus(
        Limit budget,
        boolean usesCredit,
        double used,
        double unsettled,
        int surplusNanos,
        CreditStatus creditStatus,
        long resetsAt) {

    /** A snapshot of a {@link CreditBalance}. */
    public record CreditStatus(BigDecimal balance, BigDecimal held, BigDecimal drawn, boolean granted) {
        static final CreditStatus NONE = new CreditStatus(BigDecimal.ZERO, BigDecimal.ZERO, BigDecimal.ZERO, false);

        public CreditStatus {
            // With one scale, equal amounts make equal snapshots.
            balance = balance.stripTrailingZeros();
            held = held.stripTrailingZeros();
            drawn = drawn.stripTrailingZeros();
        }

        /** Creates a snapshot from billionths. */
        public CreditStatus(double balanceNanos, double heldNanos, double drawnNanos, boolean granted) {
            this(
                    ExactAmounts.fromNanos(balanceNanos),
                    ExactAmounts.fromNanos(heldNanos),
                    ExactAmounts.fromNanos(drawnNanos),
                    granted);
        }
    }

    static BudgetStatus of(LimiterState limiter, boolean usesCredit, @Nullable CreditBalance credit, long now) {
        return new BudgetStatus(
                limiter.limit,
                usesCredit,
                limiter.getUsedAmount(),
                limiter.getUnsettledAmount() / limiter.limit.getScale(),
                limiter.getSurplusNanos(),
                credit == null
                        ? CreditStatus.NONE
                        : new CreditStatus(
                                credit.balance, credit.held, credit.getDrawnAmount(limiter.limit), credit.granted),
                limiter.computeResetTime(now));
    }

    /** Returns the amount settled in this period, including drawn credit. */
    public BigDecimal getExactSpent() {
        return getSettledAmount().add(toApplicableCredit(creditStatus.drawn));
    }

    public BigDecimal getExactHeld() {
        return ExactAmounts.fromDouble(Math.min(used, unsettled)).add(toApplicableCredit(creditStatus.held));
    }

    /** Returns the key's credit, which is negative while an overdraft or a refund is unpaid. */
    public BigDecimal getExactCredit() {
        return creditStatus.granted ? creditStatus.balance : BigDecimal.ZERO;
    }

    public BigDecimal getExactRemaining() {
        return addCreditToBudget(creditStatus.balance.subtract(creditStatus.held))
                .subtract(getExactUsed())
                .max(BigDecimal.ZERO);
    }

    public double getSpentAmount() {
        return getExactSpent().doubleValue();
    }

    public double getHeldAmount() {
        return getExactHeld().doubleValue();
    }

    public double getCreditBalance() {
        return getExactCredit().doubleValue();
    }

    public double getRemainingAmount() {
        return getExactRemaining().doubleValue();
    }

    /** Returns the maximum spend in this period: the budget's amount plus credit. Spending does not raise it. */
    public double getEffectiveLimit() {
        BigDecimal drawnWithinBalance = creditStatus
                .drawn
                .add(creditStatus.balance.min(BigDecimal.ZERO))
                .max(BigDecimal.ZERO);
        return addCreditToBudget(creditStatus.balance)
                .add(toApplicableCredit(drawnWithinBalance))
                .doubleValue();
    }

    /** Spend above a lowered budget is not deducted from the credit. */
    private BigDecimal addCreditToBudget(BigDecimal credit) {
        BigDecimal burst = ExactAmounts.fromDouble(budget.getBurst());
        return toApplicableCredit(credit).signum() > 0
                ? burst.max(getSettledAmount()).add(credit)
                : burst;
    }

    private BigDecimal getExactUsed() {
        return ExactAmounts.fromDouble(used).subtract(ExactAmounts.fromNanos(surplusNanos));
    }

    private BigDecimal getSettledAmount() {
        return getExactUsed().subtract(ExactAmounts.fromDouble(unsettled)).max(BigDecimal.ZERO);
    }

    private BigDecimal toApplicableCredit(BigDecimal amount) {
        return usesCredit ? amount : BigDecimal.ZERO;
    }
}
