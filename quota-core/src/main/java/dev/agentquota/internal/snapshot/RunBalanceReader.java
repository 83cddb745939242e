package dev.agentquota.internal.snapshot;

import dev.agentquota.Balance;
import dev.agentquota.Caller;
import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.call.QuotaKeys;
import dev.agentquota.internal.call.Run;
import dev.agentquota.internal.config.KeyPolicy;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.config.QuotaLocal;
import dev.agentquota.internal.config.RunLimit;
import dev.agentquota.internal.plan.AmountConverter;
import dev.agentquota.internal.runs.RunLimitManager;
import dev.agentquota.internal.runs.RunLimitPlan;
import dev.agentquota.internal.stats.QuotaActivity;
import dev.agentquota.spi.MissingCallerException;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import dev.agentquota.store.DerivedUnits;
import java.math.BigDecimal;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** Reads the remaining balance of the current run. */
public final class RunBalanceReader {
    private static final BigDecimal UNLIMITED_AMOUNT = BigDecimal.valueOf(Long.MAX_VALUE);

    private final RunLimitManager runLimits;
    private final KeyPolicyResolver policies;
    private final UsageReader usageReader;
    private final QuotaLocal<QuotaActivity> activity;
    private final DerivedUnits units;

    public RunBalanceReader(
            RunLimitManager runLimits,
            KeyPolicyResolver policies,
            UsageReader usageReader,
            QuotaLocal<QuotaActivity> activity,
            DerivedUnits units) {
        this.activity = activity;
        this.units = units;
        this.runLimits = runLimits;
        this.policies = policies;
        this.usageReader = usageReader;
    }

    public Balance getBalance(Quota quota, String unit) {
        Caller caller = Caller.current();
        Run run = InternalFieldAccess.getRun(caller);
        if (run == null) {
            throw new MissingCallerException("The caller is in no run. Start one with @AgentRun or Caller.withRun. "
                    + MissingCallerException.WRAPPER_HINT);
        }
        RunLimitPlan runLimitPlan = resolveRunLimit(run, quota, caller);
        CompletableFuture<Void> lookup = runLimitPlan == null ? null : runLimitPlan.getPendingLookup();
        if (lookup != null) {
            lookup.join();
            runLimitPlan = resolveRunLimit(run, quota, caller);
        }
        ClaimItem item = runLimitPlan == null ? null : runLimitPlan.item;
        if (item == null
                || item.limits().getEnforced().stream()
                        .noneMatch(limit -> limit.getUnit().equals(unit))) {
            return getUnlimitedBalance(quota, run, unit);
        }
        return usageReader.readUsage(List.of(item)).get(0).budgets().stream()
                .filter(budgetStatus -> budgetStatus.budget().getUnit().equals(unit))
                .findFirst()
                .map(budgetStatus -> AmountConverter.toBalance(quota.name, run.getId(), budgetStatus))
                .orElseThrow(() ->
                        new IllegalStateException("The quota store cannot be reached, so the balance is not known"));
    }

    /** No store counts a run in a unit without a limit, so this is the spend through this node. */
    private Balance getUnlimitedBalance(Quota quota, Run run, String unit) {
        String baseUnit = units.getBaseUnit(unit);
        double baseAmount =
                Math.max(0, activity.get(quota).runCosts().getSpent(run).getAmount(baseUnit));
        BigDecimal spent = AmountConverter.toDecimal(
                units.expandCosts(Costs.of(baseUnit, baseAmount)).getAmount(unit));
        return new Balance(
                quota.name,
                run.getId(),
                unit,
                RunLimit.NONE.text,
                UNLIMITED_AMOUNT,
                spent,
                BigDecimal.ZERO,
                BigDecimal.ZERO,
                UNLIMITED_AMOUNT,
                null,
                Instant.MAX);
    }

    /** Before the run's first call, returns the run limit that the caller's key and tier would select. */
    private @Nullable RunLimitPlan resolveRunLimit(Run run, Quota quota, Caller caller) {
        QuotaConfig config = quota.getConfig();
        String key = QuotaKeys.normalizeKey(config.resolveDefaultKey(caller));
        if (key != null) {
            policies.awaitLookup(quota, key);
        }
        KeyPolicy policy = key == null
                ? config.resolvePolicy(null, caller.tier())
                : policies.resolvePolicy(quota, config, key, null);
        return runLimits.planRunLimit(run, quota, config, policy, Costs.NONE);
    }
}
