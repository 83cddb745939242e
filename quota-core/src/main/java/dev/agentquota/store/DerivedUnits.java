package dev.agentquota.store;

import dev.agentquota.limit.ExactAmounts;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitGrammar;
import dev.agentquota.limit.Quantity;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Stream;

/** Units that are defined by another unit, so that a cost in the base unit implies a cost in them. Immutable. */
public final class DerivedUnits {
    public static final DerivedUnits NONE = new DerivedUnits(Map.of());

    private static final int MAX_UNIT_COUNT = 32;

    /** The value of one of each derived unit, in its base unit. */
    private final Map<String, Quantity> definitions;

    private DerivedUnits(Map<String, Quantity> definitions) {
        this.definitions = definitions;
    }

    /**
     * Returns these units with the unit {@code name} added or replaced.
     *
     * @param definition the value of one {@code name}, such as {@code 0.008 usd}
     * @throws IllegalArgumentException if either is invalid, or the result would have a chain of definitions
     */
    public DerivedUnits withUnit(String name, String definition) {
        String unit = Costs.normalizeUnit(name);
        Quantity value = LimitGrammar.parseQuantity(definition);
        if (unit.matches("requests|usd|((cached-)?input-|output-)?tokens")) {
            throw new IllegalArgumentException(
                    "'" + unit + "' is a built-in unit. Choose another name, such as 'points'");
        }
        if (value.amount().signum() <= 0 || value.unit().equals(Limit.REQUESTS)) {
            throw new IllegalArgumentException(
                    "a definition is a positive amount and its unit, other than requests, such as '0.008 usd'");
        }
        Map<String, Quantity> updated = new TreeMap<>(definitions);
        updated.put(unit, value);
        updated.forEach((derivedUnit, base) -> {
            if (updated.containsKey(base.unit())) {
                throw new IllegalArgumentException("'" + derivedUnit + "' is defined by '" + base.unit()
                        + "', which is itself derived. Define each by a unit that calls pay, such as usd");
            }
        });
        if (updated.size() > MAX_UNIT_COUNT) {
            throw new IllegalArgumentException("there are more than " + MAX_UNIT_COUNT + " derived units");
        }
        return new DerivedUnits(updated);
    }

    /** Returns the unit that {@code unit} is derived from, or {@code unit} if it is not derived. */
    public String getBaseUnit(String unit) {
        Quantity definition = definitions.get(unit);
        return definition == null ? unit : definition.unit();
    }

    public boolean isMoneyUnit(String unit) {
        return getBaseUnit(unit).equals(Limit.USD);
    }

    /**
     * Returns {@code costs} with the units that are derived from them added.
     *
     * @throws IllegalArgumentException if {@code costs} has a derived unit
     */
    public Costs expandCosts(Costs costs) {
        if (definitions.isEmpty()) {
            return costs;
        }
        Costs expanded = costs;
        for (Map.Entry<String, Quantity> entry : definitions.entrySet()) {
            Quantity definition = entry.getValue();
            String baseUnit = definition.unit();
            if (costs.hasUnit(entry.getKey())) {
                throw new IllegalArgumentException("The unit '" + entry.getKey() + "' is derived from " + baseUnit
                        + ", so a call cannot have a cost in it. Give the cost in " + baseUnit);
            }
            if (costs.hasUnit(baseUnit)) {
                expanded = expanded.with(
                        entry.getKey(),
                        convertAmount(ExactAmounts.fromCost(costs.getAmount(baseUnit)), definition)
                                .doubleValue(),
                        convertAmount(ExactAmounts.fromCost(costs.getBudgetAmount(baseUnit)), definition)
                                .doubleValue());
            }
        }
        return expanded;
    }

    /** Returns {@code quantity}, followed by its equivalent in each unit that is derived from its unit. */
    public List<Quantity> expandQuantity(Quantity quantity) {
        return Stream.concat(
                        Stream.of(quantity),
                        definitions.entrySet().stream()
                                .filter(entry -> entry.getValue().unit().equals(quantity.unit()))
                                .map(entry -> new Quantity(
                                        convertAmount(quantity.amount(), entry.getValue()), entry.getKey())))
                .toList();
    }

    private static BigDecimal convertAmount(BigDecimal baseAmount, Quantity definition) {
        return baseAmount.divide(definition.amount(), 9, RoundingMode.HALF_EVEN);
    }
}
