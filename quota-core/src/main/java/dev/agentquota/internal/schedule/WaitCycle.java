package dev.agentquota.internal.schedule;

import dev.agentquota.internal.plan.BlockReason;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A cycle in the wait-for graph of flows: for example, A is ahead of B in quota 1 and behind B in quota 2. No member
 * can head all its queues, so the cycle is broken by selecting one: flows within their share before borrowers, then by
 * {@link Flow#SCHEDULING_ORDER}. Guarded by the scheduler's lock.
 */
final class WaitCycle {
    private final List<Flow> members;

    WaitCycle(List<Flow> members) {
        this.members = new ArrayList<>(members);
    }

    /** Returns the flow to attempt, or null if the selected flow is blocked. */
    @Nullable
    Flow selectFlow(FlowManager flowManager) {
        Flow selected = Collections.min(
                members,
                Comparator.comparing((Flow flow) -> findPrecedingNonMember(flow).isPresent())
                        .thenComparing(flow -> flow.getBorrowMask() != 0)
                        .thenComparing(Flow.SCHEDULING_ORDER));
        // Only members of the cycle may be bypassed, so a borrower yields to any non-member that is within its share.
        for (Flow withinShareFlow;
                (withinShareFlow = findPrecedingNonMember(selected).orElse(null)) != null; ) {
            if (!flowManager.deferIfKeyIsBlocked(withinShareFlow)) {
                members.add(withinShareFlow);
                selected = withinShareFlow;
            }
        }
        return selected.getSharedBlockReason() == null ? selected : null;
    }

    /**
     * Finds a non-member that is within its share, waits on a quota from which {@code flow} would borrow, and is not
     * blocked by another quota.
     */
    private Optional<Flow> findPrecedingNonMember(Flow flow) {
        return Stream.of(flow.memberships)
                .filter(membership -> membership.isBorrowing)
                .flatMap(membership -> membership.queue.getFlowsWithinShare().filter(withinShareFlow -> {
                    BlockReason blockReason = withinShareFlow.getSharedBlockReason();
                    return !members.contains(withinShareFlow)
                            && (blockReason == null || blockReason.getQuota() == membership.queue.quota);
                }))
                .findFirst();
    }
}
