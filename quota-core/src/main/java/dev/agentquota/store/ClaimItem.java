package dev.agentquota.store;

import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import org.jspecify.annotations.Nullable;

/**
 * A claim's demand on the limits of one key or total.
 *
 * @param key null for a scope that has no keys
 * @param costs the estimates, which the grant settles
 * @param limitFilter which limits are checked and charged
 * @param reserveFraction the fraction of each limit, from 0 to 1, that must stay free
 * @param borrowFloor the fraction of each non-budget limit that must stay free if the key item of the same quota
 *     borrows
 * @param mayBorrow whether an exhausted limit may be replaced by its {@linkplain LimitSet#getLoanIndex loan}
 * @param exemptFromMaxKeys whether the key is admitted even beyond {@link UsageScope#getMaxKeys}
 * @param heldCosts the costs of the enclosing calls whose slot this call re-enters, so that it acquires only the excess
 *     on weighted concurrency limits; null if it takes a slot of its own
 */
public record ClaimItem(
        UsageScope scope,
        @Nullable String key,
        LimitSet limits,
        Costs costs,
        LimitFilter limitFilter,
        double reserveFraction,
        double borrowFloor,
        boolean mayBorrow,
        boolean exemptFromMaxKeys,
        @Nullable Costs heldCosts) {

    /** Creates the item of a call that re-enters no slot. */
    public ClaimItem(
            UsageScope scope,
            @Nullable String key,
            LimitSet limits,
            Costs costs,
            LimitFilter limitFilter,
            double reserveFraction,
            double borrowFloor,
            boolean mayBorrow,
            boolean exemptFromMaxKeys) {
        this(scope, key, limits, costs, limitFilter, reserveFraction, borrowFloor, mayBorrow, exemptFromMaxKeys, null);
    }

    /**
     * Selects the limits that apply. A nested call already has its slot, and a call that reacquires a slot has already
     * paid its rates.
     */
    public enum LimitFilter {
        ALL,
        RATES,
        CONCURRENCY,
        /** Only budgets, charged even if exhausted: the spend of a call that runs despite a denial. */
        BUDGETS
    }

    /** Creates an item for reading, or for a call that costs one request and has no reserve. */
    public static ClaimItem of(UsageScope scope, @Nullable String key, LimitSet limits) {
        return new ClaimItem(scope, key, limits, Costs.NONE, LimitFilter.ALL, 0, 0, false, false);
    }

    /** Returns this item's cost on {@code limit}, in its unit; negative if the limit is not checked. */
    public double getCost(Limit limit) {
        if (!appliesTo(limit)) {
            return -1;
        }
        double explicitCost = costs.getAmount(limit.getUnit());
        if (heldCosts != null && limit.isConcurrency()) {
            return explicitCost - Math.max(0, heldCosts.getAmount(limit.getUnit()));
        }
        return explicitCost >= 0 ? explicitCost : limit.isRequestBased() ? 1 : 0;
    }

    /** Returns the amount reserved on {@code limit}: the cost, or on a budget the hold. */
    public double getReservedAmount(Limit limit) {
        return limit.isBudget() && needsReservation(limit) ? costs.getAmountFor(limit) : getCost(limit);
    }

    /** Returns whether the key's credit pays for usage beyond {@code limit}. */
    public boolean usesCredit(Limit limit) {
        return limit.isBudget() && key != null && limits.usesCredit() && limits.isLongestBudget(limit);
    }

    /** Returns whether any limit uses credit. Run limits never share an item with other limits. */
    public boolean usesCredit() {
        return key != null && limits.usesCredit() && !limits.get(0).isRunLimit();
    }

    /** Returns whether this usage of {@code limit} must be reported to {@link StoreHost#onHighSpend}. */
    public boolean exceedsAlertThreshold(Limit limit, double used) {
        return limit.isBudget()
                && !limit.isRunLimit()
                && used + 1 / limit.getScale() > scope.getRules().alertThreshold() * limit.getBurst();
    }

    /** Returns how a shared store treats this item while it is unreachable. By default, cost budgets deny. */
    public UsageScope.FailurePolicy getFailurePolicy() {
        if (!isEnforced()) {
            return UsageScope.FailurePolicy.ALLOW;
        }
        UsageScope.FailurePolicy configuredPolicy = scope.getRules().failurePolicy();
        return configuredPolicy != null
                ? configuredPolicy
                : limitFilter != LimitFilter.CONCURRENCY
                                && limits.getEnforced().stream().anyMatch(Limit::isCostBudget)
                        ? UsageScope.FailurePolicy.DENY
                        : UsageScope.FailurePolicy.LOCAL;
    }

    /** Returns whether the grant must track its charge on {@code limit}: a slot to release or an estimate to settle. */
    public boolean needsReservation(Limit limit) {
        return appliesTo(limit) && (limit.isConcurrency() || costs.hasUnit(limit.getUnit()));
    }

    /**
     * Returns whether a nested call needs more of a weighted concurrency limit than its enclosing calls hold. A scaled
     * limit may be below the enclosing call's own cost, so it is not checked again.
     */
    public static boolean hasExcessCost(Limit limit, Costs costs, Costs heldCosts) {
        return limit.isConcurrency()
                && !limit.isRequestBased()
                && limit.getRole() != Limit.Role.SCALED
                && costs.getAmount(limit.getUnit()) > Math.max(0, heldCosts.getAmount(limit.getUnit()));
    }

    /** Returns this item with its whole cost, as if no enclosing call held a part of it. */
    public ClaimItem withoutHeldCosts() {
        return heldCosts == null
                ? this
                : new ClaimItem(
                        scope,
                        key,
                        limits,
                        costs,
                        limitFilter,
                        reserveFraction,
                        borrowFloor,
                        mayBorrow,
                        exemptFromMaxKeys);
    }

    private boolean appliesTo(Limit limit) {
        if (heldCosts != null && limit.isConcurrency() && !hasExcessCost(limit, costs, heldCosts)) {
            return false;
        }
        return limitFilter == LimitFilter.ALL
                || (limitFilter == LimitFilter.BUDGETS
                        ? limit.isBudget()
                        : limit.isConcurrency() == (limitFilter == LimitFilter.CONCURRENCY));
    }

    /**
     * Returns the maximum scaled usage of the limit at {@code index} at which this item passes; negative if it never
     * can.
     */
    public double computeMaxUsage(int index, boolean borrowing) {
        Limit limit = limits.get(index);
        double cost = getCost(limit);
        return cost < 0 || limitFilter == LimitFilter.BUDGETS || limits.isTrackedOnly(index)
                ? Limit.UNBOUNDED_USAGE
                : limit.computeMaxUsage(limit.toScaledAmount(cost), getReserveFraction(limit, borrowing));
    }

    /** Returns whether any limit can deny this item. */
    public boolean isEnforced() {
        return limitFilter != LimitFilter.BUDGETS && limits.hasEnforcedLimit();
    }

    public ClaimItem withLimits(LimitSet newLimits) {
        return new ClaimItem(
                scope,
                key,
                newLimits,
                costs,
                limitFilter,
                reserveFraction,
                borrowFloor,
                mayBorrow,
                exemptFromMaxKeys,
                heldCosts);
    }

    public ClaimItem withCosts(Costs newCosts) {
        return new ClaimItem(
                scope,
                key,
                limits,
                newCosts,
                limitFilter,
                reserveFraction,
                borrowFloor,
                mayBorrow,
                exemptFromMaxKeys,
                heldCosts);
    }

    public ClaimItem withLimitFilter(LimitFilter newFilter) {
        return new ClaimItem(
                scope,
                key,
                limits,
                costs,
                newFilter,
                reserveFraction,
                borrowFloor,
                mayBorrow,
                exemptFromMaxKeys,
                heldCosts);
    }

    /** Returns the number of live keys in the tier at which this item's key is rejected, if it is new. */
    public int getMaxKeys() {
        return exemptFromMaxKeys ? Integer.MAX_VALUE : scope.getMaxKeys();
    }

    /** Returns, for each limit, the usage that leaves {@code remaining} free; 0 for budgets, loans and other units. */
    public double[] computeUsageForRemaining(String unit, double remaining) {
        double[] used = new double[limits.size()];
        for (int i = 0; i < limits.getNonLoanCount(); i++) {
            Limit limit = limits.get(i);
            used[i] = limit.getUnit().equals(unit) && !limit.isBudget() ? limit.getBurst() - remaining : 0;
        }
        return used;
    }

    /** Returns the fraction of {@code limit} that must stay free. */
    private double getReserveFraction(Limit limit, boolean borrowing) {
        return borrowing && !limit.isBudget() ? Math.max(reserveFraction, borrowFloor) : reserveFraction;
    }
}
