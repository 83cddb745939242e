package dev.agentquota.internal.schedule;

import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.QuotaPlan;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The state of one key in one quota's queue, which exists while the key has waiters there. Guarded by the scheduler's
 * lock.
 */
final class KeyQueue {
    final QuotaQueue queue;
    final String key;

    /** The flows that have been removed from their queues because this key blocks them. */
    final OrderedFlowSet parkedFlows = new OrderedFlowSet();

    /** The flows that wait behind those of other keys because this key has exceeded its share. */
    final OrderedFlowSet borrowingFlows = new OrderedFlowSet();

    /** The running calls of this key that have been asked to yield its slots to higher-priority calls. */
    final List<RunningCall> preemptedCalls = new ArrayList<>();

    /** The queues whose shared limits have denied a call of this key. */
    final List<QuotaQueue> blockingQueues = new ArrayList<>();

    int flowCount;
    volatile int waiterCount;

    /** Like {@link #waiterCount}, but the alternatives of one call count once. */
    volatile int callCount;

    /** Counts wake-ups, so that a denial that raced with one can be discarded. */
    long wakeCount;

    /** The key's own limit that is exhausted, even with borrowing. */
    volatile @Nullable BlockReason blockReason;

    /**
     * The priority level of the call that was denied with {@link #blockReason}. The denial does not apply to calls
     * ordered before it.
     */
    private int deniedLevel;

    private long deniedSequenceNumber;

    /** The key's own limit that is exhausted but allows borrowing. */
    @Nullable
    BlockReason shareBlockReason;

    /** The priority level of the call that found the key exhausted. A higher-priority call gets its own attempt. */
    int blockedLevel;

    /**
     * An aged call that is blocked by another quota, and meanwhile keeps its position ahead of this key's later calls.
     */
    @Nullable
    Waiter reservedFor;

    DeadlineQueue.@Nullable Task wakeTask;

    private boolean hasDeniedCall;

    KeyQueue(QuotaQueue queue, String key) {
        this.queue = queue;
        this.key = key;
    }

    /** Like {@link QuotaQueue#isContendedFor}, for this key's own limits. */
    boolean isContendedFor(Waiter waiter) {
        QuotaPlan quotaPlan = waiter.plan.getQuotaPlan(queue.quota.name);
        return quotaPlan.enforcesKey()
                && (hasDeniedCall || !quotaPlan.policy().limits().enforcesOnlyBudgets());
    }

    void recordBlock(BlockReason reason, Flow flow) {
        blockReason = reason;
        hasDeniedCall = true;
        deniedLevel = flow.level;
        deniedSequenceNumber = flow.getFirstWaiter().sequenceNumber;
    }

    /**
     * Returns the key's block reason, or null if {@code flow} is ordered before the denied call, since it may have a
     * smaller cost.
     */
    @Nullable
    BlockReason getBlockReasonFor(Flow flow) {
        boolean isEarlier = !flow.waiters.isEmpty() && flow.getFirstWaiter().sequenceNumber < deniedSequenceNumber;
        return flow.level < deniedLevel || (flow.level == deniedLevel && isEarlier) ? null : blockReason;
    }

    /**
     * Returns whether an earlier call of this key, which is currently not in the queue, must be dispatched before
     * {@code flow}.
     */
    boolean hasPrecedingCall(Flow flow) {
        boolean ownsReservation = reservedFor != null && reservedFor.flow == flow;
        return !flow.flowKey.isPartOfRunningCall()
                && !ownsReservation
                && (isReservedAgainst(flow) || (blockReason == null && parkedFlows.hasEarlierFlow(flow)));
    }

    boolean isReservedAgainst(Flow flow) {
        Waiter reservationOwner = reservedFor;
        if (reservationOwner == null
                || reservationOwner.flow == null
                || reservationOwner.flow == flow
                || flow.flowKey.isPartOfRunningCall()
                || flow.waiters.isEmpty()) {
            return false;
        }
        return reservationOwner.flow.level != flow.level
                ? reservationOwner.flow.level < flow.level
                : reservationOwner.sequenceNumber < flow.getFirstWaiter().sequenceNumber;
    }
}
