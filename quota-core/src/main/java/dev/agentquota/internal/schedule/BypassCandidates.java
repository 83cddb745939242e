package dev.agentquota.internal.schedule;

import dev.agentquota.internal.plan.LimitKinds;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * The flows in one queue that are part of a running call. A flow ahead of them may be waiting for that call to end, so
 * to avoid deadlock they bypass it unless it is blocked on a limit that they also need. Guarded by the scheduler's
 * lock.
 */
final class BypassCandidates {
    private final QuotaQueue queue;

    /**
     * The candidates grouped by their demands on each quota, so that a whole group is blocked or unblocked together.
     */
    private final Map<List<Flow.QuotaDemand>, OrderedFlowSet> flowsByDemands = new HashMap<>();

    /**
     * The candidates that other queues skip while this quota blocks them, grouped by the kinds of limit that they need
     * here.
     */
    private final Map<LimitKinds, Set<Flow>> blockedFlows = new EnumMap<>(LimitKinds.class);

    BypassCandidates(QuotaQueue queue) {
        this.queue = queue;
    }

    boolean isEmpty() {
        return flowsByDemands.isEmpty();
    }

    void setRegistered(Flow flow, boolean isRegistered) {
        if (isRegistered) {
            flowsByDemands
                    .computeIfAbsent(flow.getDemands(), _ -> new OrderedFlowSet())
                    .add(flow);
        } else {
            flowsByDemands.computeIfPresent(flow.getDemands(), (_, flows) -> {
                flows.remove(flow);
                return flows.isEmpty() ? null : flows;
            });
        }
    }

    /**
     * Records that this quota blocks {@code flow}. Other flows need no record: they return to their other queues when
     * they reach the head of this one.
     */
    void recordBlocked(Flow flow) {
        if (flow.flowKey.isPartOfRunningCall()) {
            blockedFlows
                    .computeIfAbsent(flow.getMembership(queue).totalLimitKinds, _ -> new LinkedHashSet<>())
                    .add(flow);
        }
    }

    void removeBlocked(Flow flow) {
        blockedFlows.values().forEach(flows -> flows.remove(flow));
    }

    List<Flow> takeUnblockedFlows(long now) {
        List<Flow> unblockedFlows = new ArrayList<>();
        blockedFlows.forEach((limitKinds, flows) -> {
            if (!queue.isHeadBlockedOn(limitKinds, now)) {
                flows.removeIf(flow -> flow.getSharedBlockReason() == null && unblockedFlows.add(flow));
            }
        });
        return unblockedFlows;
    }

    /**
     * Returns the first flow in {@link Flow#SCHEDULING_ORDER} that is not blocked and needs no limit that blocks a
     * queue's head, or null.
     */
    @Nullable
    Flow findNextFlow(long now) {
        return flowsByDemands.entrySet().stream()
                .filter(group -> group.getKey().stream()
                        .noneMatch(demand -> demand.queue().isHeadBlockedOn(demand.limitKinds(), now)))
                .flatMap(group -> group.getValue().findFirst(flow -> flow.getSharedBlockReason() == null).stream())
                .min(Flow.SCHEDULING_ORDER)
                .orElse(null);
    }
}
