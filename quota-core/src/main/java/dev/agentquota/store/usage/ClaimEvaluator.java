package dev.agentquota.store.usage;

import static java.util.Objects.requireNonNull;

import dev.agentquota.limit.BudgetStatus;
import dev.agentquota.limit.CreditBalance;
import dev.agentquota.limit.KeyLimiterStates;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimiterState;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Denial;
import org.jspecify.annotations.Nullable;

/**
 * Checks a claim against its locked states by the rules of {@link Claim}, and builds a denial by those of {@link
 * Denial}.
 */
public final class ClaimEvaluator {
    private int deniedItemIndex;
    private @Nullable Limit deniedLimit;
    private int deniedRank = -1;
    private double used;
    private long wakeAfterMicros;
    private long retryAfterMicros;
    private long minWaitMicros;
    private @Nullable BudgetStatus budgetStatus;

    private ClaimEvaluator() {}

    /** Advances the state of one of an item's limits, and returns whether it has capacity. */
    static boolean hasCapacity(
            ClaimItem item,
            int limitIndex,
            KeyLimiterStates limiters,
            LimiterState limiter,
            boolean borrowing,
            long now) {
        limiter.advanceTo(now);
        return limiter.isUsageAtMost(item.computeMaxUsage(limitIndex, borrowing))
                || limiter.isUsageAtMost(computeMaxUsageWithCredit(item, limiters, limiter, false, now));
    }

    private static double computeMaxUsageWithCredit(
            ClaimItem item, KeyLimiterStates limiters, LimiterState limiter, boolean afterRefunds, long now) {
        Limit limit = limiter.getLimit();
        CreditBalance credit = item.usesCredit(limit) ? limiters.findCredit(limit.getUnit(), now) : null;
        return credit == null
                ? -1
                : credit.computeMaxUsage(limiter, limit.toScaledAmount(item.getCost(limit)), afterRefunds);
    }

    /** Returns the state of the loan that may substitute for an item's limit, or null. */
    static @Nullable LimiterState findLoan(ClaimItem item, LimiterState first, int limitIndex) {
        int loanIndex = item.mayBorrow() ? item.limits().getLoanIndex(limitIndex) : -1;
        return loanIndex < 0 ? null : first.getAtOffset(loanIndex);
    }

    /** Returns whether the claim fits. {@code itemLimiters} has one element for each item. */
    public static boolean hasCapacity(Claim claim, KeyLimiterStates[] itemLimiters, long now) {
        return checkLimits(claim, itemLimiters, now, null);
    }

    public static Denial buildDenial(Claim claim, KeyLimiterStates[] itemLimiters, long now) {
        ClaimEvaluator evaluator = new ClaimEvaluator();
        checkLimits(claim, itemLimiters, now, evaluator);
        return new Denial(
                Denial.Kind.LIMIT_EXCEEDED,
                evaluator.deniedItemIndex,
                evaluator.deniedLimit,
                evaluator.used,
                evaluator.wakeAfterMicros,
                evaluator.retryAfterMicros == 0 ? Limit.FOREVER : evaluator.retryAfterMicros,
                evaluator.minWaitMicros,
                evaluator.budgetStatus,
                "");
    }

    /** Stops at the first exceeded limit if {@code evaluator} is null, and otherwise records them all in it. */
    private static boolean checkLimits(
            Claim claim, KeyLimiterStates[] itemLimiters, long now, @Nullable ClaimEvaluator evaluator) {
        String borrowingQuota = null;
        for (int itemIndex = 0; itemIndex < itemLimiters.length; itemIndex++) {
            ClaimItem item = claim.getItem(itemIndex);
            boolean borrowing = item.scope().getQuota().equals(borrowingQuota);
            LimiterState first = itemLimiters[itemIndex].applyLimits(item.limits(), now);
            LimiterState limiter = first;
            for (int i = 0; i < item.limits().getNonLoanCount(); i++, limiter = limiter.getNext()) {
                if (hasCapacity(item, i, itemLimiters[itemIndex], requireNonNull(limiter), borrowing, now)) {
                    continue;
                }
                LimiterState loan = findLoan(item, first, i);
                if (loan != null
                        && hasCapacity(
                                item, item.limits().getLoanIndex(i), itemLimiters[itemIndex], loan, false, now)) {
                    borrowingQuota = item.scope().getQuota();
                } else if (evaluator == null) {
                    return false;
                } else {
                    evaluator.recordExceededLimit(
                            itemIndex, item, i, itemLimiters[itemIndex], limiter, loan, borrowing, now);
                }
            }
        }
        return true;
    }

    private void recordExceededLimit(
            int itemIndex,
            ClaimItem item,
            int limitIndex,
            KeyLimiterStates limiters,
            LimiterState limiter,
            @Nullable LimiterState loan,
            boolean borrowing,
            long now) {
        double loanMaxUsage =
                loan == null ? -1 : item.computeMaxUsage(item.limits().getLoanIndex(limitIndex), false);
        Limit limit = limiter.getLimit();
        long waitMicros = computeWaitMicros(
                limiter,
                Math.max(
                        item.computeMaxUsage(limitIndex, borrowing),
                        computeMaxUsageWithCredit(item, limiters, limiter, false, now)),
                now);
        if (loan != null) {
            waitMicros = Math.min(waitMicros, computeWaitMicros(loan, loanMaxUsage, now));
        }
        if (!limit.isConcurrency()) {
            retryAfterMicros = Math.max(retryAfterMicros, waitMicros);
        }
        if (limit.getRole() == Limit.Role.OWN
                && (item.mayBorrow() || !item.limits().hasLoans())) {
            long ownMinWaitMicros = computeMinWaitMicros(
                    limiter,
                    Math.max(
                            item.computeMaxUsage(limitIndex, false),
                            computeMaxUsageWithCredit(item, limiters, limiter, true, now)),
                    now);
            minWaitMicros = Math.max(
                    minWaitMicros,
                    loan == null
                            ? ownMinWaitMicros
                            : Math.min(ownMinWaitMicros, computeMinWaitMicros(loan, loanMaxUsage, now)));
        }
        int rank = (item.key() != null ? 2 : 0) + (limit.isConcurrency() ? 0 : 1);
        if (rank > deniedRank || (rank == deniedRank && waitMicros > wakeAfterMicros)) {
            deniedRank = rank;
            deniedItemIndex = itemIndex;
            deniedLimit = limit;
            used = limiter.getUsedAmount();
            budgetStatus = limit.isBudget() ? limiters.getBudgetStatus(limiter, item.usesCredit(limit), now) : null;
            wakeAfterMicros = waitMicros;
        }
    }

    private static long computeMinWaitMicros(LimiterState limiter, double maxUsage, long now) {
        return computeWaitMicros(limiter, maxUsage < 0 ? maxUsage : maxUsage + limiter.getUnsettledAmount(), now);
    }

    private static long computeWaitMicros(LimiterState limiter, double maxUsage, long now) {
        return maxUsage < 0
                ? Limit.FOREVER
                : limiter.isUsageAtMost(maxUsage)
                        ? 0
                        : limiter.getLimit().isRunLimit() ? Limit.FOREVER : limiter.computeWaitMicros(maxUsage, now);
    }
}
