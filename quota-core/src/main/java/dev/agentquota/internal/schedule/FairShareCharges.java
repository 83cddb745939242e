package dev.agentquota.internal.schedule;

import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.store.Costs;
import dev.agentquota.store.FairShare;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** The pending fair-share charges of a dispatched call, one for each of its quotas. Guarded by the scheduler's lock. */
public final class FairShareCharges {
    private final CallPlan plan;
    private final QuotaQueue[] queues;
    private final List<FairQueue<Flow>.@Nullable PendingCharge> charges;

    FairShareCharges(
            CallPlan plan, Flow.QueueMembership[] memberships, List<FairQueue<Flow>.@Nullable PendingCharge> charges) {
        this.plan = plan;
        this.queues = new QuotaQueue[memberships.length];
        Arrays.setAll(queues, i -> memberships[i].queue);
        this.charges = charges;
    }

    /** Adopts the cluster-wide usage for each quota on which the store counts it. */
    void applyClusterUsage(List<FairShare.ClusterUsage> clusterUsages) {
        for (int i = 0; i < queues.length; i++) {
            String quota = queues[i].quota.name;
            FairQueue<Flow>.PendingCharge charge = charges.get(i);
            if (charge != null) {
                charge.applyClusterUsage(clusterUsages.stream()
                        .filter(clusterUsage -> clusterUsage.quota().equals(quota))
                        .findFirst()
                        .orElse(null));
            }
        }
    }

    /** Replaces each estimated charge with the call's actual usage. */
    void settle(Costs settled, long heldMicros) {
        for (int i = 0; i < plan.quotaPlans.length; i++) {
            FairQueue<Flow>.PendingCharge charge = charges.get(i);
            if (charge != null) {
                charge.settle(plan.quotaPlans[i].computeDominantCost(settled, (double) heldMicros));
                queues[i].recordHoldTime(heldMicros);
            }
        }
    }

    void undo() {
        charges.stream().filter(Objects::nonNull).forEach(FairQueue.PendingCharge::undo);
    }
}
