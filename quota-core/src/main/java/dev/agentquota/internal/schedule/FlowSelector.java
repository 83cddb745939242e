package dev.agentquota.internal.schedule;

import static java.util.Objects.requireNonNull;

import dev.agentquota.internal.plan.BlockReason;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Selects the next flow to dispatch, across all quotas. Guarded by the scheduler's lock; it calls neither the store nor
 * user code.
 *
 * <p>A {@link Flow} has an entry in the queue of each of its quotas, and <b>is dispatched when no flow blocks it in any
 * of them</b>. Each queue is ordered as follows: keys within their share before borrowers ({@link QuotaQueue}), then
 * priority with aging, then fair share, then started runs, then arrival ({@link FairQueue}). A started run that is
 * close to its deadline may be dispatched ahead of another key's new run ({@link PriorityLevel}). A flow blocks those
 * behind it unless it cannot use the capacity that they need, which is true in three cases:
 *
 * <ol>
 * <li>Its own key blocks it. It is parked, and so removed from all its queues, until the key is woken ({@link
 *     #findHead}).
 * <li>Another quota blocks it. It is skipped in this queue until it has waited one {@code aging} period. After that it
 *     keeps its position in every contended queue, so that it cannot starve ({@link #shouldKeepPosition}). A member of an {@link
 *     AlternativeGroup} is always skipped.
 * <li>It is blocked only on a kind of limit that the flow behind it does not need, and that flow is part of a running
 *     call, which it may be waiting for ({@link #selectBypassFlow}).
 * </ol>
 *
 * <p>Flows that keep their positions can form a {@link WaitCycle}, which is broken by dispatching the highest-ranked
 * member. A block is discovered only by attempting a claim, so the selected flow may still be denied.
 */
final class FlowSelector {

    private final FlowManager flowManager;
    private long passNumber;
    private long now;

    FlowSelector(FlowManager flowManager) {
        this.flowManager = flowManager;
    }

    /** Returns the next flow whose first waiter's claim should be attempted, or null. */
    @Nullable
    Flow selectNextFlow(SchedulerShard shard, long nowMicros) {
        passNumber++;
        now = nowMicros;
        for (Flow flow; (flow = shard.overdueFlows.poll()) != null; ) {
            if (flow.hasUntriedNonWaitingCall() && !flowManager.deferIfKeyIsBlocked(flow)) {
                return flow;
            }
        }
        for (QuotaQueue queue = flowManager.pollDirtyQueue(shard);
                queue != null;
                queue = flowManager.pollDirtyQueue(shard)) {
            Flow flow = selectInOrder(queue);
            flow = flow != null ? flow : selectBypassFlow(queue);
            if (flow != null) {
                // Round robin: move the queue to the back, so that a busy quota does not starve the others.
                flowManager.markDirty(queue);
                return flow;
            }
            flowManager.markIdle(queue, now);
        }
        return null;
    }

    /**
     * Returns the head of {@code queue} if it also heads all its other queues. Flows that another quota blocks are
     * skipped.
     */
    private @Nullable Flow selectInOrder(QuotaQueue queue) {
        for (Flow flow = findHead(queue); flow != null; flow = findHead(queue)) {
            BlockReason blockReason = flow.getSharedBlockReason();
            QuotaQueue blockingQueue = blockReason != null
                    ? flow.getMembership(blockReason.getQuota()).queue
                    : findQueueWhereNotHead(flow);
            if (blockingQueue == null || blockingQueue == queue) {
                return blockingQueue == null ? flow : null;
            }
            if ((blockReason == null && mayBypassLater(flow, blockingQueue))
                    || shouldKeepPosition(flow, queue, blockReason)) {
                return followWaitChain(flow);
            }
            flowManager.skipFlow(flow, queue, now);
            blockingQueue.bypassCandidates.recordBlocked(flow);
            flowManager.markDirty(blockingQueue);
        }
        return null;
    }

    private @Nullable Flow findHead(QuotaQueue queue) {
        Flow head = queue.peekHead(now);
        while (head != null && flowManager.deferIfKeyIsBlocked(head)) {
            head = queue.peekHead(now);
        }
        return head;
    }

    /** Returns a queue with shared limits in which another flow is ahead of {@code flow}, or null. */
    private @Nullable QuotaQueue findQueueWhereNotHead(Flow flow) {
        for (int i = 0; flow.memberships.length > 1 && i < flow.memberships.length; i++) {
            Flow.QueueMembership membership = flow.memberships[i];
            if (membership.queue.hasSharedLimits()) {
                if (membership.isSkipped) {
                    flow.setSkipped(membership, false);
                    flowManager.markDirty(membership.queue);
                }
                Flow head = findHead(membership.queue);
                if (head != null && head != flow && !mayBypass(flow, membership, head)) {
                    return membership.queue;
                }
            }
        }
        return null;
    }

    private boolean mayBypass(Flow flow, Flow.QueueMembership membership, Flow head) {
        return flow.flowKey.isPartOfRunningCall()
                && head.getSharedBlockReason() != null
                && !membership.queue.isHeadBlockedOn(membership.totalLimitKinds, now);
    }

    /**
     * Returns whether {@code flow} is behind an untried head, which will either be admitted or become possible to
     * bypass.
     */
    private boolean mayBypassLater(Flow flow, QuotaQueue blockingQueue) {
        return flow.flowKey.isPartOfRunningCall()
                && !blockingQueue.isHeadBlockedOn(flow.getMembership(blockingQueue).totalLimitKinds, now);
    }

    /**
     * Returns whether a flow that another quota blocks stays at the head of {@code queue}, where it blocks the flows
     * behind it.
     *
     * @param blockReason the limit that blocks it in the other quota, or null if it is only queued behind another flow
     *     there
     */
    private boolean shouldKeepPosition(Flow flow, QuotaQueue queue, @Nullable BlockReason blockReason) {
        int blockedCount = flow.incrementBlockedCount(passNumber);
        boolean isShed = blockReason != null && blockReason.scope() == BlockReason.BlockScope.PRIORITY;
        if (isShed || !queue.isContendedFor(flow.getFirstWaiter())) {
            // Keeping its position would gain nothing.
            return false;
        }
        boolean hasAged = now >= flow.getFirstWaiter().getAgedAtMicros(queue);
        // Flows that repeatedly skipped for each other would livelock.
        boolean isCycling = blockReason == null && blockedCount > flow.memberships.length;
        return hasAged || isCycling;
    }

    /**
     * Follows the wait-for graph from {@code stalledFlow} to a flow that can be attempted. Returns null if it ends at a
     * blocked flow.
     */
    private @Nullable Flow followWaitChain(Flow stalledFlow) {
        List<Flow> chain = new ArrayList<>();
        Flow flow = stalledFlow;
        while (!chain.contains(flow)) {
            chain.add(flow);
            if (flow.getSharedBlockReason() != null) {
                return null;
            }
            QuotaQueue queue = findQueueWhereNotHead(flow);
            if (queue == null) {
                return flow;
            }
            flow = requireNonNull(findHead(queue));
        }
        return new WaitCycle(chain.subList(chain.indexOf(flow), chain.size())).selectFlow(flowManager);
    }

    private @Nullable Flow selectBypassFlow(QuotaQueue queue) {
        while (!queue.bypassCandidates.isEmpty()) {
            queue.bypassCandidates.takeUnblockedFlows(now).forEach(flowManager::restoreSkippedEntries);
            Flow flow = queue.bypassCandidates.findNextFlow(now);
            if (flow == null) {
                return null;
            }
            if (!flowManager.deferIfKeyIsBlocked(flow)) {
                Flow untriedFlow = selectInOtherQueues(flow, queue);
                if (untriedFlow != null) {
                    return untriedFlow;
                }
                // That selection may have produced a new head that is blocked on a limit that this flow needs.
                if (queue.bypassCandidates.findNextFlow(now) == flow) {
                    return flow;
                }
            }
        }
        return null;
    }

    /**
     * Selects an untried head in the other queues of {@code candidate}. Their exhausted limits are known only after
     * their heads have been attempted.
     */
    private @Nullable Flow selectInOtherQueues(Flow candidate, QuotaQueue queue) {
        for (Flow.QueueMembership membership : candidate.memberships) {
            Flow next = membership.queue != queue && membership.queue.hasSharedLimits()
                    ? selectInOrder(membership.queue)
                    : null;
            if (next != null) {
                return next;
            }
        }
        return null;
    }
}
