package dev.agentquota.internal.schedule;

import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.plan.SlotHolder;
import dev.agentquota.store.Costs;
import java.util.stream.Stream;

/** The scheduler's view of an admitted call, used to select slot holders for preemption. */
public abstract class RunningCall implements SlotHolder {
    protected final CallPlan plan;

    /** Whether the scheduler has asked this call to yield its slots. */
    volatile boolean isPreempted;

    protected RunningCall(CallPlan plan) {
        this.plan = plan;
    }

    @Override
    public final boolean hasCosts() {
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            if (!quotaPlan.costs().isEmpty()) {
                return true;
            }
        }
        return false;
    }

    @Override
    public final Costs getCosts(Quota quota) {
        return plan.getQuotaPlan(quota.name).costs();
    }

    /** Returns the quotas on which this call declared a cost in a token unit. A tool pays 0 in those by default, which is no cost. */
    public final Stream<Quota> getQuotasWithTokenCosts() {
        boolean isTool = InternalFieldAccess.getOptions(plan.request).tool() != null;
        return Stream.of(plan.quotaPlans)
                .filter(quotaPlan -> quotaPlan
                        .costs()
                        .reduceUnits(
                                false,
                                (found, unit) -> found
                                        || (unit.endsWith("tokens")
                                                && (!isTool || quotaPlan.costs().getAmount(unit) > 0))))
                .map(QuotaPlan::quota);
    }

    /** Returns whether this call's slot on the given quota is borrowed beyond its key's share. */
    protected abstract boolean isSlotBorrowed(QuotaPlan quotaPlan);
}
