package dev.agentquota.internal.stats;

import dev.agentquota.TimeSource;
import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.decisions.DecisionLog;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.store.Costs;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** This node's statistics on the calls of one quota. */
public record QuotaActivity(
        CallCounters counters,
        SpendCounters spendCounters,
        HotKeyTracker busyKeys,
        LastTierCache lastTiers,
        RunCostTracker runCosts,
        AlternativeCounters alternatives,
        HeaderLimitTracker headerLimits,
        DecisionLog decisionLog,
        TimeSource timeSource,
        Supplier<@Nullable String> traceIdSupplier) {
    public QuotaActivity(TimeSource timeSource, Supplier<@Nullable String> traceIdSupplier) {
        this(
                new CallCounters(),
                new SpendCounters(),
                new HotKeyTracker(timeSource),
                new LastTierCache(),
                new RunCostTracker(timeSource),
                new AlternativeCounters(timeSource),
                new HeaderLimitTracker(timeSource),
                new DecisionLog(),
                timeSource,
                traceIdSupplier);
    }

    public void recordSpend(CallPlan plan, Costs costs) {
        spendCounters.countSpent(InternalFieldAccess.getOptions(plan.request).model(), costs);
        if (plan.run != null) {
            runCosts.recordSpend(plan.run, costs);
        }
    }

    void recordDecision(CallPlan plan, QuotaPlan quotaPlan, boolean isRefused, long waitedMicros) {
        if (plan.run != null && !isRefused) {
            runCosts.recordAdmission(plan.run, plan, quotaPlan);
        }
        if (quotaPlan.key() != null) {
            busyKeys.recordCall(quotaPlan.key(), plan.priority, isRefused, waitedMicros);
            if (quotaPlan.config().hasTiers() && !quotaPlan.policy().isTierAssigned()) {
                lastTiers.recordTier(quotaPlan.key(), quotaPlan.policy().tier());
            }
        }
    }
}
