package dev.agentquota.limit;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The limits of one key or total. Immutable. The order is: enforced limits; budgets that are only tracked, because they
 * may be enforced later; and the loans that can substitute for enforced limits.
 */
public final class LimitSet {
    public static final LimitSet NONE = of(List.of());

    private final Limit[] allLimits;
    private final int enforcedCount;
    private final int[] loanIndexes;
    private final boolean hasConcurrency;
    private final boolean hasRates;

    private final long configuredAt;
    private final Limit[] longestBudgets;
    private final boolean hasBudget;
    private final boolean hasCostBudget;

    final boolean allowsCredit;

    /** Cached, because stores detect a change of limits by identity. */
    private volatile @Nullable LimitSet withoutCredit;

    /** The cached result of {@link LimiterStateCodec#encodeLimits}. */
    volatile byte @Nullable [] encodedLimits;

    LimitSet(List<Limit> allLimits, int enforcedCount, int[] loanIndexes, long configuredAt, boolean allowsCredit) {
        this.allowsCredit = allowsCredit;
        this.enforcedCount = enforcedCount;
        this.configuredAt = configuredAt;
        this.allLimits = allLimits.toArray(Limit[]::new);
        this.loanIndexes = loanIndexes;
        this.hasConcurrency = allLimits.stream().anyMatch(Limit::isConcurrency);
        this.hasRates = allLimits.stream().anyMatch(limit -> !limit.isConcurrency());
        this.longestBudgets = findLongestBudgets(allLimits.subList(0, enforcedCount));
        this.hasBudget = allLimits.stream().anyMatch(Limit::isBudget);
        this.hasCostBudget = allLimits.stream().anyMatch(Limit::isCostBudget);
    }

    private static Limit[] findLongestBudgets(List<Limit> limits) {
        Map<String, Limit> byUnit = new HashMap<>();
        for (Limit limit : limits) {
            if (limit.isBudget()) {
                byUnit.merge(
                        limit.getUnit(),
                        limit,
                        (first, second) -> second.getPeriodMicros() > first.getPeriodMicros() ? second : first);
            }
        }
        return byUnit.values().toArray(Limit[]::new);
    }

    public static LimitSet of(List<Limit> ownLimits) {
        return of(ownLimits, List.of(), limit -> null);
    }

    /**
     * Creates a set of the enforced limits, their loans, and those {@code trackedBudgets} that are not compatible with
     * an earlier limit. {@code loanFactory} returns null for no loan.
     */
    public static LimitSet of(
            List<Limit> enforced, List<Limit> trackedBudgets, Function<Limit, @Nullable Limit> loanFactory) {
        List<Limit> allLimits = new ArrayList<>(enforced);
        for (Limit budget : trackedBudgets) {
            if (allLimits.stream().noneMatch(budget::isCompatibleWith)) {
                allLimits.add(budget);
            }
        }
        int[] loanIndexes = new int[allLimits.size()];
        for (int i = 0; i < loanIndexes.length; i++) {
            Limit loan = i < enforced.size() ? loanFactory.apply(allLimits.get(i)) : null;
            loanIndexes[i] = loan == null ? -1 : allLimits.size();
            if (loan != null) {
                allLimits.add(loan);
            }
        }
        return new LimitSet(allLimits, enforced.size(), loanIndexes, 0, true);
    }

    /** Returns this set, which must have no loans, with one more enforced limit. */
    public LimitSet withEnforcedLimit(Limit limit) {
        List<Limit> limits = new ArrayList<>(List.of(allLimits));
        limits.add(enforcedCount, limit);
        int[] noLoans = new int[limits.size()];
        Arrays.fill(noLoans, -1);
        return new LimitSet(limits, enforcedCount + 1, noLoans, configuredAt, allowsCredit);
    }

    /** Returns a set with {@code mapper} applied to each limit and loan. */
    public LimitSet map(UnaryOperator<Limit> mapper) {
        return new LimitSet(
                Stream.of(allLimits).map(mapper).toList(), enforcedCount, loanIndexes, configuredAt, allowsCredit);
    }

    /**
     * Returns these limits for states that use a shared store's clock, on which they were configured at {@code
     * storeTime}.
     */
    public LimitSet withStoreClock(long storeTime) {
        return new LimitSet(
                Stream.of(allLimits).map(Limit::withoutLag).toList(),
                enforcedCount,
                loanIndexes,
                storeTime,
                allowsCredit);
    }

    /** Returns these limits with budgets that never draw on credit, as in shadow mode. */
    public LimitSet withoutCredit() {
        if (!usesCredit()) {
            return this;
        }
        LimitSet result = withoutCredit;
        if (result == null) {
            result = new LimitSet(List.of(allLimits), enforcedCount, loanIndexes, configuredAt, false);
            withoutCredit = result;
        }
        return result;
    }

    /** Returns whether a key's credit pays for usage beyond the longest budget of a unit. */
    public boolean usesCredit() {
        return allowsCredit && enforcesBudget();
    }

    /** Returns these limits as configured at {@code changeTime}, or {@code previous} if that is equal. */
    public LimitSet withChangeTime(@Nullable LimitSet previous, long changeTime) {
        return previous != null
                        && enforcedCount == previous.enforcedCount
                        && Arrays.equals(allLimits, previous.allLimits)
                ? previous
                : new LimitSet(List.of(allLimits), enforcedCount, loanIndexes, changeTime, allowsCredit);
    }

    /**
     * Returns when these limits were configured, on this node's clock. State last updated before then migrates as of
     * that time.
     */
    public long getConfiguredAt() {
        return configuredAt;
    }

    /** Returns the number of limits, including loans. */
    public int size() {
        return allLimits.length;
    }

    public int getNonLoanCount() {
        return loanIndexes.length;
    }

    public Limit get(int index) {
        return allLimits[index];
    }

    /** Returns the index of the loan that may be charged when the limit at {@code index} is exhausted, or -1. */
    public int getLoanIndex(int index) {
        return loanIndexes[index];
    }

    public boolean hasLoans() {
        return allLimits.length > loanIndexes.length;
    }

    public boolean hasConcurrency() {
        return hasConcurrency;
    }

    public boolean hasRates() {
        return hasRates;
    }

    public boolean enforcesBudget() {
        return longestBudgets.length > 0;
    }

    /** Returns whether no rate or concurrency limit is enforced, other than budgets. */
    public boolean enforcesOnlyBudgets() {
        return Arrays.stream(allLimits, 0, enforcedCount).allMatch(Limit::isBudget);
    }

    /** Returns whether a budget is enforced or tracked. */
    public boolean hasBudget() {
        return hasBudget;
    }

    /** Returns whether a cost budget is enforced or tracked. */
    public boolean hasCostBudget() {
        return hasCostBudget;
    }

    /**
     * Returns whether {@code limit} is the longest enforced budget of its unit. A run limit never is, because it uses
     * no credit.
     */
    public boolean isLongestBudget(Limit limit) {
        for (Limit longest : longestBudgets) {
            if (longest.isCompatibleWith(limit) && !limit.isRunLimit()) {
                return true;
            }
        }
        return false;
    }

    public boolean isEmpty() {
        return allLimits.length == 0;
    }

    /** Returns the limits that can refuse a call, without their loans. */
    public List<Limit> getEnforced() {
        return List.of(allLimits).subList(0, enforcedCount);
    }

    public boolean hasEnforcedLimit() {
        return enforcedCount > 0;
    }

    public boolean isTrackedOnly(int index) {
        return index >= enforcedCount && index < loanIndexes.length;
    }

    /** Returns whether any limit is {@linkplain Limit#isCompatibleWith compatible} with {@code limit}. */
    public boolean hasCompatible(Limit limit) {
        for (Limit candidate : allLimits) {
            if (candidate.isCompatibleWith(limit)) {
                return true;
            }
        }
        return false;
    }
}
