package dev.agentquota.internal.snapshot;

import static java.util.Objects.requireNonNull;

import dev.agentquota.QuotaSnapshot.Use;
import dev.agentquota.internal.config.KeyPolicy;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.SettingLayers;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.limit.BudgetStatus;
import dev.agentquota.limit.ConcurrencySetting;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.spi.RunRemainder;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import dev.agentquota.store.DerivedUnits;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.UsageReading;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;

/** Reads usage from the store and converts it to snapshot types. */
public final class UsageReader {
    private final QuotaStore store;

    public UsageReader(QuotaStore store) {
        this.store = store;
    }

    List<Use> getRemaining(CallPlan plan) {
        List<Use> uses = new ArrayList<>();
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            KeyPolicy policy = quotaPlan.policy();
            if (!quotaPlan.lacksSettings()) {
                uses.addAll(peekUsage(
                        quotaPlan.quota(),
                        quotaPlan.config().createKeyItem(quotaPlan.getKeyOrAnonymous(), policy),
                        policy.origins()));
            }
            uses.addAll(peekUsage(
                    quotaPlan.quota(), quotaPlan.config().createTotalItem(), quotaPlan.config().totalOrigins));
        }
        uses.removeIf(use -> use.limit().equals(ConcurrencySetting.UNBOUNDED_CALLS.toString()));
        return uses;
    }

    CompletableFuture<Double> readSpentFraction(CallPlan plan) {
        List<ClaimItem> items = Stream.of(plan.quotaPlans)
                .filter(QuotaPlan::enforcesTotal)
                .flatMap(quotaPlan -> quotaPlan.enforcesKey()
                        ? Stream.of(
                                quotaPlan.config().createKeyItem(quotaPlan.getKeyOrAnonymous(), quotaPlan.policy()),
                                quotaPlan.config().createTotalItem())
                        : Stream.of(quotaPlan.config().createTotalItem()))
                .filter(item -> item.limits().hasEnforcedLimit())
                .toList();
        return items.isEmpty()
                ? CompletableFuture.completedFuture(0.0)
                : store.readUsage(items)
                        .thenApply(readings -> readings.stream()
                                .flatMap(reading -> reading.budgets().stream())
                                .filter(budgetStatus -> !budgetStatus.budget().isRequestBased())
                                .mapToDouble(budgetStatus -> budgetStatus.getEffectiveLimit() > 0
                                        ? budgetStatus.getSpentAmount() / budgetStatus.getEffectiveLimit()
                                        : 1)
                                .max()
                                .orElse(0));
    }

    List<Use> peekUsage(Quota quota, ClaimItem item, Map<Limit, SettingLayers.Origin> origins) {
        return !item.limits().hasEnforcedLimit()
                ? List.of()
                : toUses(quota, item.limits(), origins, store.getCachedUsage(item));
    }

    /**
     * Reads the usage of {@code items}. Falls back to this node's cached values, so that snapshots work while the store
     * is down.
     */
    List<UsageReading> readUsage(List<ClaimItem> items) {
        // A key without limits may still have usage from its previous tier.
        List<ClaimItem> storedItems =
                items.stream().filter(UsageReader::mayHaveState).toList();
        Iterator<UsageReading> readings = (storedItems.isEmpty()
                        ? List.<UsageReading>of()
                        : store.readUsage(storedItems)
                                .exceptionally(error -> storedItems.stream()
                                        .map(store::getCachedUsage)
                                        .map(UsageReading::of)
                                        .toList())
                                .join())
                .iterator();
        return items.stream()
                .map(item -> mayHaveState(item) ? readings.next() : UsageReading.of(new double[0]))
                .toList();
    }

    private static boolean mayHaveState(ClaimItem item) {
        return item.key() != null || !item.limits().isEmpty();
    }

    static List<Use> toUses(Quota quota, LimitSet limits, Map<Limit, SettingLayers.Origin> origins, double[] used) {
        List<Use> uses = new ArrayList<>();
        for (int i = 0; i < limits.getEnforced().size(); i++) {
            SettingLayers.Origin origin = requireNonNull(origins.get(limits.get(i)));
            uses.add(toUse(quota, limits.get(i), used[i], origin));
            int loanIndex = limits.getLoanIndex(i);
            if (loanIndex >= 0) {
                uses.add(toUse(quota, limits.get(loanIndex), used[loanIndex], origin));
            }
        }
        return uses;
    }

    private static Use toUse(Quota quota, Limit limit, double used, SettingLayers.Origin origin) {
        return new Use(
                quota.name,
                limit.toString(),
                limit.getUnit(),
                limit.getAmount(),
                limit.isConcurrency() ? null : Duration.of(limit.getPeriodMicros(), ChronoUnit.MICROS),
                limit.getBurst(),
                used,
                origin.setting().toString(),
                origin.layer(),
                limit.getRole() == Limit.Role.LOAN);
    }

    /** Reads the remainder of each enforced run limit of {@code plan}. */
    public CompletableFuture<List<RunRemainder>> readRunRemainders(CallPlan plan, DerivedUnits units) {
        List<QuotaPlan> limitedPlans = Stream.of(plan.quotaPlans)
                .filter(quotaPlan -> quotaPlan.enforcesKey() && quotaPlan.getRunKey() != null)
                .toList();
        if (limitedPlans.isEmpty()) {
            return CompletableFuture.completedFuture(List.of());
        }
        List<ClaimItem> items = limitedPlans.stream()
                .map(quotaPlan -> requireNonNull(requireNonNull(quotaPlan.runLimitPlan()).item))
                .toList();
        return store.readUsage(items).thenApply(readings -> {
            List<RunRemainder> remainders = new ArrayList<>();
            for (int i = 0; i < items.size(); i++) {
                Costs costs = items.get(i).costs();
                for (BudgetStatus status : readings.get(i).budgets()) {
                    String limitUnit = status.budget().getUnit();
                    String unit = units.getBaseUnit(limitUnit);
                    double amountPerUnit = units.expandCosts(Costs.of(unit, 1)).getAmount(limitUnit);
                    if (items.get(i).limits().getEnforced().contains(status.budget())) {
                        remainders.add(new RunRemainder(
                                limitedPlans.get(i).quota().name,
                                unit,
                                Math.max(0, status.getEffectiveLimit() - status.getSpentAmount()) / amountPerUnit,
                                costs.hasUnit(unit) ? costs.getAmount(unit) : 1));
                    }
                }
            }
            return remainders;
        });
    }
}
