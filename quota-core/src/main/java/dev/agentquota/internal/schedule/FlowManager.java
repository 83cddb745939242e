package dev.agentquota.internal.schedule;

import static java.util.Objects.requireNonNull;

import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaLocal;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.limit.Limit;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Assigns waiters to flows and tracks what blocks each flow. Guarded by the scheduler's lock; it calls neither the
 * store nor user code.
 */
final class FlowManager {
    private final Map<Flow.FlowKey, Flow> flows = new HashMap<>();
    private final QuotaLocal<QuotaQueue> quotaQueues;
    private final DeadlineQueue deadlines;

    FlowManager(QuotaLocal<QuotaQueue> queues, DeadlineQueue deadlines) {
        this.quotaQueues = queues;
        this.deadlines = deadlines;
    }

    @SuppressWarnings("ReferenceEquality") // compares identity
    void addWaiter(Waiter waiter) {
        Flow flow = flows.computeIfAbsent(
                Flow.FlowKey.of(waiter, quotaQueues), flowKey -> new Flow(flowKey, waiter.isDeniedByOwnLimit));
        waiter.flow = flow;
        flow.memberCount++;
        flow.waiters.add(waiter);
        for (Flow.QueueMembership membership : flow.memberships) {
            membership.queue.adjustWaiterCount(waiter, flow, membership.keyQueue, 1);
            if (flow.memberCount == 1 && flow.level < membership.keyQueue.blockedLevel) {
                wakeKey(membership.keyQueue);
            }
            if (membership.queue.shard.isRemote
                    && membership.keyQueue.waiterCount == 1
                    && membership.queue.getKeyQueues().size() == 2) {
                // The other key's claims told the store that it was the only key on this node, which is no longer true.
                wakeQueue(membership.queue);
            }
        }
        if (flow.getFirstWaiter() == waiter) {
            requeueFlow(flow, flow.waiters.size() == 1);
        }
    }

    /** Removes {@code waiter} from its flow, whether it is queued or its claim is in flight. */
    @SuppressWarnings("ReferenceEquality") // compares identity
    void removeWaiter(Waiter waiter) {
        Flow flow = requireNonNull(waiter.flow);
        waiter.flow = null;
        boolean wasFirst = !flow.waiters.isEmpty() && flow.getFirstWaiter() == waiter;
        flow.waiters.remove(waiter);
        if (wasFirst) {
            flow.requeue(false);
        }
        if (--flow.memberCount == 0) {
            flows.remove(flow.flowKey);
            deadlines.cancel(flow.agingTask);
        }
        for (Flow.QueueMembership membership : flow.memberships) {
            membership.queue.adjustWaiterCount(waiter, flow, membership.keyQueue, -1);
            if (flow.memberCount == 0) {
                membership.queue.unregisterFlow(flow, membership.keyQueue, deadlines);
            }
            // The limit that blocked this call may not block the next one.
            if (!dropReservation(membership.keyQueue, waiter) && wasFirst) {
                wakeKey(membership.keyQueue);
            }
            if (membership.runQueue != null && flow.memberCount == 0) {
                membership.queue.unregisterFlow(flow, membership.runQueue, deadlines);
            }
            if (membership.runQueue != null && wasFirst) {
                wakeKey(membership.runQueue);
            }
        }
        markDirty(flow);
    }

    /**
     * Wakes the queues that blocked the granted keys. A key's other flows may now be blocked by its own limits, and
     * must then stop blocking other keys.
     */
    void onGranted(Flow flow, CallPlan plan) {
        for (int i = 0; i < flow.memberships.length; i++) {
            List<QuotaQueue> queues = flow.memberships[i].keyQueue.blockingQueues;
            if (!plan.quotaPlans[i].policy().limits().isEmpty()) {
                queues.forEach(this::wakeQueue);
                queues.clear();
            }
        }
    }

    /**
     * Records that no flow in {@code queue} can be dispatched, and schedules a recheck for the next promotion by aging.
     */
    void markIdle(QuotaQueue queue, long now) {
        queue.publishContention();
        long promotionAt = queue.getNextPromotionTime(now);
        if (promotionAt < Limit.FOREVER) {
            queue.promotionTask = deadlines.scheduleIfEarlier(queue.promotionTask, promotionAt, () -> markDirty(queue));
        }
    }

    /** Returns a dispatched waiter whose claim was not granted to its flow. */
    void returnWaiter(Waiter waiter) {
        Flow flow = requireNonNull(waiter.flow);
        flow.waiters.add(waiter);
        requeueFlow(flow, false);
    }

    /** Blocks a flow whose first waiter was denied, and the other flows in the scope of {@code blockReason}. */
    void blockFlow(Flow flow, BlockReason blockReason, long now) {
        QuotaQueue queue = flow.getMembership(blockReason.getQuota()).queue;
        if (blockReason.isKeyScoped() || blockReason.scope() == BlockReason.BlockScope.RUN) {
            Flow.QueueMembership membership = flow.getMembership(queue);
            KeyQueue keyQueue = blockReason.isKeyScoped() ? membership.keyQueue : requireNonNull(membership.runQueue);
            if (blockReason.scope() != BlockReason.BlockScope.KEY_SHARE) {
                keyQueue.recordBlock(blockReason, flow);
            } else {
                keyQueue.shareBlockReason = blockReason;
            }
            keyQueue.blockedLevel = flow.level;
            keyQueue.wakeTask =
                    deadlines.scheduleIfEarlier(keyQueue.wakeTask, blockReason.wakeAt(), () -> wakeKey(keyQueue));
        } else {
            queue.recordBlock(blockReason, flow.level, now);
            queue.wakeTask = deadlines.scheduleIfEarlier(queue.wakeTask, blockReason.wakeAt(), () -> wakeQueue(queue));
            flow.markBlocked(blockReason);
        }
    }

    /**
     * Parks {@code flow}, or moves it to the borrowers' queue, if one of its keys requires that. Returns whether it
     * moved.
     */
    boolean deferIfKeyIsBlocked(Flow flow) {
        if (!flow.deferIfKeyIsBlocked()) {
            return false;
        }
        for (int i = 0; flow.parkedBy != null && i < flow.memberships.length; i++) {
            if (flow.memberships[i].keyQueue != flow.parkedBy) {
                dropReservation(flow.memberships[i].keyQueue, flow.getFirstWaiter());
            }
        }
        markDirty(flow);
        return true;
    }

    @SuppressWarnings("ReferenceEquality") // compares identity
    private boolean dropReservation(KeyQueue keyQueue, Waiter waiter) {
        if (keyQueue.reservedFor != waiter) {
            return false;
        }
        keyQueue.reservedFor = null;
        wakeKey(keyQueue);
        return true;
    }

    /** Removes {@code flow} from {@code queue} while another quota blocks it, until its first waiter has aged. */
    void skipFlow(Flow flow, QuotaQueue queue, long now) {
        Flow.QueueMembership membership = flow.getMembership(queue);
        flow.setSkipped(membership, true);
        Waiter waiter = flow.getFirstWaiter();
        long agedAt = waiter.getAgedAtMicros(queue);
        if (agedAt > now) {
            flow.agingTask = deadlines.scheduleIfEarlier(flow.agingTask, agedAt, () -> requeueFlow(flow, true));
        } else if (!queue.isContendedFor(waiter)
                && membership.keyQueue.reservedFor == null
                && membership.keyQueue.isContendedFor(waiter)) {
            membership.keyQueue.reservedFor = waiter;
        }
    }

    /** Returns {@code flow} to the queues that skip it. */
    void restoreSkippedEntries(Flow flow) {
        for (Flow.QueueMembership membership : flow.memberships) {
            if (membership.isSkipped) {
                flow.setSkipped(membership, false);
                markDirty(membership.queue);
            }
        }
    }

    /**
     * Signals that capacity may be available in the total of {@code quota} and in {@code key}, or in every key if
     * {@code key} is null.
     */
    void wakeQuota(Quota quota, @Nullable String key) {
        QuotaQueue queue = quotaQueues.get(quota);
        wakeQueue(queue);
        KeyQueue keyQueue = key == null ? null : queue.findKeyQueue(key);
        if (keyQueue != null) {
            wakeKey(keyQueue);
        } else if (key == null) {
            queue.getKeyQueues().forEach(this::wakeKey);
        }
    }

    /** Signals that capacity may be available in a quota's shared limits. */
    void wakeQueue(QuotaQueue queue) {
        queue.clearBlocks();
        markDirty(queue);
    }

    /** Signals that capacity may be available in a key's own limits. */
    void wakeKey(KeyQueue keyQueue) {
        keyQueue.wakeCount++;
        keyQueue.blockReason = null;
        keyQueue.shareBlockReason = null;
        keyQueue.blockedLevel = 0;
        unparkFlows(keyQueue);
    }

    private void unparkFlows(KeyQueue keyQueue) {
        if (keyQueue.blockReason == null && !keyQueue.parkedFlows.isEmpty()) {
            for (Flow flow : keyQueue.parkedFlows.takeBatch(parkedFlow -> !keyQueue.isReservedAgainst(parkedFlow))) {
                flow.parkedBy = null;
                requeueFlow(flow, true);
                keyQueue.queue.shard.unparkingKeys.add(keyQueue);
            }
        }
        if (keyQueue.shareBlockReason == null && !keyQueue.borrowingFlows.isEmpty()) {
            for (Flow flow : keyQueue.borrowingFlows.takeBatch(borrower -> true)) {
                flow.getMembership(keyQueue.queue).isBorrowing = false;
                requeueFlow(flow, true);
            }
            keyQueue.queue.shard.unparkingKeys.add(keyQueue);
        }
    }

    private void requeueFlow(Flow flow, boolean wasIdle) {
        flow.requeue(wasIdle);
        markDirty(flow);
    }

    private void markDirty(Flow flow) {
        for (Flow.QueueMembership membership : flow.memberships) {
            markDirty(membership.queue);
        }
    }

    void markDirty(QuotaQueue queue) {
        queue.shard.dirtyQueues.add(queue);
    }

    /** Removes and returns a queue that has changed since it was last idle, or null. */
    @Nullable
    QuotaQueue pollDirtyQueue(SchedulerShard shard) {
        while (shard.dirtyQueues.isEmpty() && !shard.unparkingKeys.isEmpty()) {
            unparkFlows(removeFirst(shard.unparkingKeys));
        }
        return shard.dirtyQueues.isEmpty() ? null : removeFirst(shard.dirtyQueues);
    }

    private static <T> T removeFirst(Set<T> set) {
        Iterator<T> iterator = set.iterator();
        T first = iterator.next();
        iterator.remove();
        return first;
    }
}
