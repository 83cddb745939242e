package dev.agentquota.internal.config;

import dev.agentquota.Priority;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.store.Costs;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * The effective settings of a key: {@code per-key}, overridden by its tier, overridden by its {@code keys} entry.
 *
 * @param origins the limits, excluding loans, and where each was set
 * @param hasKeyEntry whether the key has its own {@code keys} entry
 * @param isTierAssigned whether the key's entry or the key settings source sets the tier, so that the caller's tier is ignored
 * @param fixedPriority the key entry's priority, which replaces the caller's; {@code priority} is only combined with it
 */
public record KeyPolicy(
        LimitSet limits,
        Map<Limit, SettingLayers.Origin> origins,
        double borrow,
        double weight,
        int renewsOn,
        RunLimit runLimit,
        EnforcementMode mode,
        @Nullable Priority priority,
        @Nullable Priority fixedPriority,
        @Nullable String tier,
        boolean isTierAssigned,
        boolean hasKeyEntry) {
    static final KeyPolicy NONE = new KeyPolicy(
            LimitSet.NONE, Map.of(), 1, 1, 1, RunLimit.NONE, EnforcementMode.ENFORCE, null, null, null, false, false);

    /** Returns this policy overridden by the settings of {@code group} and {@code name}. */
    KeyPolicy applySettings(
            SettingLayers layers,
            String group,
            String name,
            LimitSet total,
            List<Limit> trackedBudgets,
            UnaryOperator<LimitSet> versionLimits) {
        boolean isKeyEntry = group.equals(Setting.KEYS);
        int renewalDay =
                layers.findValue(group, name, "renews-on", Integer.class).orElse(renewsOn);
        Map<Limit, SettingLayers.Origin> newOrigins = new LinkedHashMap<>();
        layers.resolveLimits(origins, group, name)
                .forEach((limit, origin) -> newOrigins.put(limit.withRenewalDay(renewalDay), origin));
        List<Limit> budgets = trackedBudgets.stream()
                .map(budget -> budget.withRenewalDay(renewalDay))
                .toList();
        double newBorrow = layers.findValue(group, name, "borrow", Double.class).orElse(borrow);
        Optional<Priority> newPriority = layers.findValue(group, name, "priority", Priority.class);
        return new KeyPolicy(
                versionLimits.apply(LimitSet.of(
                        List.copyOf(newOrigins.keySet()), budgets, limit -> createLoanLimit(limit, newBorrow, total))),
                newOrigins,
                newBorrow,
                layers.findValue(group, name, "weight", Double.class).orElse(weight),
                renewalDay,
                (group.equals(Setting.PER_KEY) ? runLimit.applySettings(layers, "", "") : runLimit)
                        .applySettings(layers, group, name),
                layers.findValue(group, name, "mode", EnforcementMode.class).orElse(mode),
                newPriority.orElse(priority),
                isKeyEntry ? newPriority.orElse(null) : null,
                group.equals(Setting.TIERS) ? name : tier,
                isKeyEntry
                        && layers.findValue(group, name, "tier", String.class).isPresent(),
                isKeyEntry && !name.isEmpty());
    }

    /**
     * Returns a unit that the key settings source limits and {@code costs} lacks, or null. Such a call would bypass
     * that limit.
     */
    public @Nullable String findMissingUnit(Costs costs) {
        for (int i = 0; i < limits.getNonLoanCount() && !limits.isTrackedOnly(i); i++) {
            Limit limit = limits.get(i);
            if (!limit.isRequestBased()
                    && !costs.hasUnit(limit.getUnit())
                    && SettingLayers.SOURCE_ORIGIN.equals(origins.get(limit))) {
                return limit.getUnit();
            }
        }
        return null;
    }

    /**
     * Returns the units that can be borrowed from {@code total}. A policy depends on no other property of the total.
     */
    static Set<String> getBorrowableUnits(LimitSet total) {
        return total.getEnforced().stream()
                .filter(limit -> !limit.isBudget())
                .map(Limit::getUnit)
                .collect(Collectors.toSet());
    }

    private static @Nullable Limit createLoanLimit(Limit keyLimit, double borrow, LimitSet total) {
        if (borrow == 1 || keyLimit.isBudget() || !getBorrowableUnits(total).contains(keyLimit.getUnit())) {
            return null;
        }
        Limit loan = keyLimit.multiplyBy(borrow - 1, Limit.Role.LOAN);
        return loan.getCapacity() > 0 ? loan : null;
    }
}
