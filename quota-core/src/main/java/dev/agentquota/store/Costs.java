package dev.agentquota.store;

import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitGrammar;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiFunction;
import java.util.function.ObjDoubleConsumer;
import org.jspecify.annotations.Nullable;

/**
 * Amounts by unit. Budgets may count a different amount than rates: a hold, or the billed cost of a failed request.
 * Immutable.
 */
public final class Costs {
    public static final Costs NONE = new Costs("", 0, 0, null);

    /** A cache, because normalizing a unit runs several regular expressions and callers reuse a few units. */
    private static final Map<String, String> CANONICAL_UNITS = new ConcurrentHashMap<>();

    private static final int MAX_CACHED_UNIT_COUNT = 1000;

    private final String unit;
    private final double amount;
    private final double budgetAmount;
    private final @Nullable Costs next;

    private Costs(String unit, double amount, double budgetAmount, @Nullable Costs next) {
        this.budgetAmount = budgetAmount;
        this.unit = unit;
        this.amount = amount;
        this.next = next;
    }

    /** Returns the canonical spelling of a unit. */
    public static String normalizeUnit(String unit) {
        String canonicalUnit = CANONICAL_UNITS.get(unit);
        if (canonicalUnit == null) {
            canonicalUnit = LimitGrammar.normalizeUnit(unit).intern();
            if (CANONICAL_UNITS.size() < MAX_CACHED_UNIT_COUNT) {
                CANONICAL_UNITS.put(unit, canonicalUnit);
            }
        }
        return canonicalUnit;
    }

    /** Returns these costs with the amount in {@code unit} added or replaced. */
    public Costs with(String unit, double amount) {
        return with(unit, amount, amount);
    }

    /** Like {@link #with(String, double)}, with a separate amount for budgets. */
    public Costs with(String unit, double amount, double budgetAmount) {
        double validAmount = validateAmount(unit, amount);
        String canonicalUnit = normalizeUnit(unit);
        return new Costs(canonicalUnit, validAmount, validateAmount(unit, budgetAmount), withoutUnit(canonicalUnit));
    }

    /** Creates costs with a single amount. */
    public static Costs of(String canonicalUnit, double amount) {
        double validAmount = validateAmount(canonicalUnit, amount);
        return new Costs(canonicalUnit, validAmount, validAmount, NONE);
    }

    /** Returns these costs with the units of {@code overrides} added or replaced. */
    public Costs mergeWith(Costs overrides) {
        return overrides.reduceUnits(
                this, (merged, unit) -> merged.with(unit, overrides.getAmount(unit), overrides.getBudgetAmount(unit)));
    }

    private static double validateAmount(String unit, double amount) {
        if (!(amount >= 0) || amount == Double.POSITIVE_INFINITY) {
            throw new IllegalArgumentException(
                    "A cost must be finite and not negative, but the cost in " + unit + " is " + amount);
        }
        // Far above any limit, and low enough that sums of scaled amounts stay finite.
        return Math.min(amount, 1e18);
    }

    public Costs withoutUnit(String canonicalUnit) {
        if (next == null || !hasUnit(canonicalUnit)) {
            return this;
        }
        return unit.equals(canonicalUnit)
                ? next
                : new Costs(unit, amount, budgetAmount, next.withoutUnit(canonicalUnit));
    }

    /** Returns these costs, with the budget amount of {@code settled} in each unit that both have. */
    public Costs applySettlement(Costs settled) {
        if (next == null || settled.isEmpty()) {
            return this;
        }
        if (next.isEmpty() && settled.isSingleAmountIn(unit)) {
            return settled;
        }
        double settledAmount = settled.getBudgetAmount(unit);
        return settledAmount < 0
                ? new Costs(unit, amount, budgetAmount, next.applySettlement(settled))
                : new Costs(unit, settledAmount, settledAmount, next.applySettlement(settled));
    }

    private boolean isSingleAmountIn(String canonicalUnit) {
        return next != null && next.isEmpty() && amount == budgetAmount && unit.equals(canonicalUnit);
    }

    /** Returns the amount in {@code canonicalUnit}, or -1 if absent. */
    public double getAmount(String canonicalUnit) {
        return getAmount(canonicalUnit, false);
    }

    /** Returns the amount that {@code limit} counts, or -1 if there is none in its unit. */
    public double getAmountFor(Limit limit) {
        return getAmount(limit.getUnit(), limit.isBudget());
    }

    /** Like {@link #getAmount(String)}, for the amount that budgets count. */
    public double getBudgetAmount(String canonicalUnit) {
        return getAmount(canonicalUnit, true);
    }

    private double getAmount(String canonicalUnit, boolean forBudget) {
        for (Costs costs = this; costs.next != null; costs = costs.next) {
            if (costs.unit.equals(canonicalUnit)) {
                return forBudget ? costs.budgetAmount : costs.amount;
            }
        }
        return -1;
    }

    public boolean hasUnit(String canonicalUnit) {
        return getAmount(canonicalUnit) >= 0;
    }

    public boolean isEmpty() {
        return next == null;
    }

    public void forEach(ObjDoubleConsumer<String> action) {
        for (Costs costs = this; costs.next != null; costs = costs.next) {
            action.accept(costs.unit, costs.amount);
        }
    }

    /** Applies {@code accumulator} to each unit in turn, starting from {@code initial}. */
    public <T> T reduceUnits(T initial, BiFunction<T, String, T> accumulator) {
        return next == null ? initial : next.reduceUnits(accumulator.apply(initial, unit), accumulator);
    }
}
