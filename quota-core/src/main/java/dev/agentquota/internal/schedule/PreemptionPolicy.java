package dev.agentquota.internal.schedule;

import dev.agentquota.TimeSource;
import dev.agentquota.internal.config.QuotaLocal;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.support.StoreClient;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import java.util.List;
import java.util.concurrent.locks.ReentrantLock;

/**
 * Decides which slot holders should yield: one for each higher-ranked waiter, in the order in which the holders ask.
 */
final class PreemptionPolicy {
    /** Bounds the scan of waiting flows. More demand than this does not change the decision for one holder. */
    private static final int MAX_SCANNED_FLOWS = 1024;

    private final QuotaLocal<QuotaQueue> queues;
    private final StoreClient store;
    private final TimeSource timeSource;
    private final ReentrantLock lock;

    private record SlotDemand(QuotaPlan quotaPlan, int callCount) {}

    PreemptionPolicy(
            QuotaLocal<QuotaQueue> queues, StoreClient store, TimeSource timeSource, ReentrantLock schedulerLock) {
        this.queues = queues;
        this.store = store;
        this.timeSource = timeSource;
        this.lock = schedulerLock;
    }

    boolean shouldYield(RunningCall holder) {
        for (QuotaPlan quotaPlan : holder.plan.quotaPlans) {
            if (queues.get(quotaPlan.quota()).size() > 0
                    && (shouldYieldKeySlot(holder, quotaPlan) || shouldYieldTotalSlot(holder, quotaPlan))) {
                return true;
            }
        }
        return false;
    }

    private boolean shouldYieldKeySlot(RunningCall holder, QuotaPlan quotaPlan) {
        if (!holder.holdsSlot(quotaPlan.quota(), quotaPlan.getKeyOrAnonymous())) {
            return false;
        }
        lock.lock();
        try {
            KeyQueue keyQueue = queues.get(quotaPlan.quota()).findKeyQueue(quotaPlan.getKeyOrAnonymous());
            if (keyQueue == null) {
                return false;
            }
            int level = holder.plan.priority.level();
            boolean isOutOfSlots = keyQueue.blockReason != null && keyQueue.blockReason.isSlotLimit();
            boolean isOutOfOwnSlots = keyQueue.shareBlockReason != null
                    && keyQueue.shareBlockReason.isSlotLimit()
                    && !holder.isSlotBorrowed(quotaPlan);
            return tryMarkPreempted(
                    holder,
                    keyQueue.preemptedCalls,
                    (isOutOfSlots ? keyQueue.parkedFlows.countHigherPriorityWaiters(level) : 0)
                            + (isOutOfOwnSlots ? keyQueue.borrowingFlows.countHigherPriorityWaiters(level) : 0));
        } finally {
            lock.unlock();
        }
    }

    private boolean shouldYieldTotalSlot(RunningCall holder, QuotaPlan quotaPlan) {
        if (!holder.holdsSlot(quotaPlan.quota(), null)) {
            return false;
        }
        // Query the store outside the lock.
        long neededSlots = findSlotDemands(holder, quotaPlan).stream()
                .mapToLong(demand -> Math.min(demand.callCount, countFreeKeySlots(demand.quotaPlan)))
                .sum();
        lock.lock();
        try {
            // Another holder may have yielded meanwhile.
            long stillWaitingCount = neededSlots == 0
                    ? 0
                    : findSlotDemands(holder, quotaPlan).stream()
                            .mapToLong(SlotDemand::callCount)
                            .sum();
            return tryMarkPreempted(
                    holder, queues.get(quotaPlan.quota()).preemptedCalls, Math.min(neededSlots, stillWaitingCount));
        } finally {
            lock.unlock();
        }
    }

    private List<SlotDemand> findSlotDemands(RunningCall holder, QuotaPlan quotaPlan) {
        QuotaQueue queue = queues.get(quotaPlan.quota());
        boolean isBorrowed = holder.isSlotBorrowed(quotaPlan);
        lock.lock();
        try {
            Flow head = queue.peekHead(timeSource.nowMicros());
            BlockReason blockReason = head == null ? null : head.getSharedBlockReason();
            if (blockReason == null
                    || !blockReason.isSlotLimit()
                    || blockReason.quotaPlan().quota() != quotaPlan.quota()) {
                return List.of();
            }
            return queue.getFlowsWithinShare()
                    .takeWhile(flow -> isBorrowed || hasHigherPriority(flow, holder))
                    .filter(flow -> flow.getMembership(queue).totalLimitKinds.includesSlots())
                    .filter(flow -> hasHigherPriority(flow, holder)
                            || !flow.getMembership(queue).keyQueue.key.equals(quotaPlan.getKeyOrAnonymous()))
                    .limit(MAX_SCANNED_FLOWS)
                    .map(flow -> new SlotDemand(
                            flow.getFirstWaiter().plan.getQuotaPlan(quotaPlan.quota().name), flow.waiters.size()))
                    .toList();
        } finally {
            lock.unlock();
        }
    }

    private long countFreeKeySlots(QuotaPlan quotaPlan) {
        LimitSet limits = quotaPlan.policy().limits();
        long freeCount = Long.MAX_VALUE;
        if (limits.hasConcurrency() && quotaPlan.enforcesKey()) {
            double[] used = store.peekUsage(
                    quotaPlan.config().createKeyItem(quotaPlan.getKeyOrAnonymous(), quotaPlan.policy()));
            for (int i = 0; i < limits.getNonLoanCount(); i++) {
                Limit limit = limits.get(i);
                double cost = limit.isRequestBased() ? 1 : quotaPlan.costs().getAmount(limit.getUnit());
                if (limit.isConcurrency() && cost > 0) {
                    freeCount = Math.min(freeCount, (long) (Math.max(0, limit.getAmount() - used[i]) / cost));
                }
            }
        }
        return freeCount;
    }

    private static boolean hasHigherPriority(Flow flow, RunningCall holder) {
        return flow.level < holder.plan.priority.level();
    }

    private static boolean tryMarkPreempted(RunningCall holder, List<RunningCall> preemptedCalls, long neededSlots) {
        preemptedCalls.remove(holder);
        if (preemptedCalls.size() >= neededSlots) {
            return false;
        }
        holder.isPreempted = true;
        // A close that happened before the flag was set will not remove the holder from the list.
        return !holder.isClosed() && preemptedCalls.add(holder);
    }

    /**
     * Cancels the preemption of one holder after a waiter of {@code flow} has left. A dispatched waiter may have got
     * the slot of a holder that already yielded, so in that case one is cancelled only if the preempted holders
     * outnumber the waiters. The caller holds the lock.
     */
    void cancelPreemptionFor(Flow flow, boolean wasDispatched) {
        for (Flow.QueueMembership membership : flow.memberships) {
            cancelOnePreemption(membership.queue.preemptedCalls, flow, membership.queue, wasDispatched);
            cancelOnePreemption(membership.keyQueue.preemptedCalls, flow, membership.queue, wasDispatched);
        }
    }

    private static void cancelOnePreemption(
            List<RunningCall> preemptedCalls, Flow flow, QuotaQueue queue, boolean wasDispatched) {
        for (int i = preemptedCalls.size() - 1; i >= 0; i--) {
            RunningCall holder = preemptedCalls.get(i);
            boolean isBorrowed = holder.isSlotBorrowed(holder.plan.getQuotaPlan(queue.quota.name));
            int remainingWaiters = isBorrowed ? queue.size() : queue.countHigherPriorityWaiters(holder.plan.priority);
            if ((isBorrowed || hasHigherPriority(flow, holder))
                    && (!wasDispatched || preemptedCalls.size() > remainingWaiters)) {
                preemptedCalls.remove(i);
                return;
            }
        }
    }

    /** Removes a holder that has released its slots from the preemption lists. The caller holds the lock. */
    void removeHolder(RunningCall holder) {
        if (holder.isPreempted) {
            holder.isPreempted = false;
            for (QuotaPlan quotaPlan : holder.plan.quotaPlans) {
                queues.get(quotaPlan.quota()).preemptedCalls.remove(holder);
                KeyQueue keyQueue = queues.get(quotaPlan.quota()).findKeyQueue(quotaPlan.getKeyOrAnonymous());
                if (keyQueue != null) {
                    keyQueue.preemptedCalls.remove(holder);
                }
            }
        }
    }
}
