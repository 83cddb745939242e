package dev.agentquota.internal.schedule;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Priority;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaLocal;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.LimitKinds;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.store.Costs;
import dev.agentquota.store.FairShare;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.TreeSet;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A FIFO queue of the waiters that have the same quotas, keys and priority. The flow has one entry, representing its
 * first waiter, in the queue of each of those quotas. Guarded by the scheduler's lock.
 */
final class Flow {
    static final Comparator<Flow> SCHEDULING_ORDER = Comparator.<Flow>comparingInt(flow -> flow.level)
            .thenComparingLong(flow -> flow.getFirstWaiter().sequenceNumber);

    private static final int MAX_COUNTED_FLOWS = 32;

    /** The kinds of limit that a flow acquires from one quota's total. */
    record QuotaDemand(QuotaQueue queue, LimitKinds limitKinds) {}

    /** The key, run and kinds of limit that a flow uses on one quota. */
    record QuotaBinding(
            QuotaQueue queue,
            String key,
            @Nullable String runKey,
            LimitKinds totalLimitKinds,
            LimitKinds keyLimitKinds) {}

    /**
     * The attributes that all waiters of a flow share.
     *
     * @param isPartOfRunningCall whether the waiters are children of a running call, or running calls that are
     *     reacquiring their slots
     */
    record FlowKey(List<QuotaBinding> bindings, Priority priority, boolean isPartOfRunningCall) {
        static FlowKey of(Waiter waiter, QuotaLocal<QuotaQueue> queues) {
            CallPlan plan = waiter.plan;
            QuotaBinding[] bindings = new QuotaBinding[plan.quotaPlans.length];
            for (int i = 0; i < bindings.length; i++) {
                QuotaPlan quotaPlan = plan.quotaPlans[i];
                bindings[i] = new QuotaBinding(
                        queues.get(quotaPlan.quota()),
                        quotaPlan.getKeyOrAnonymous(),
                        plan.getRunQueueKey(quotaPlan),
                        quotaPlan.totalLimitKinds(),
                        quotaPlan.keyLimitKinds());
            }
            return new FlowKey(List.of(bindings), plan.priority, waiter.isPartOfRunningCall());
        }
    }

    /** The flow's state in the queue of one quota. */
    static final class QueueMembership {
        final QuotaQueue queue;
        final KeyQueue keyQueue;

        /**
         * The state of the flow's run, if this quota limits runs. A run blocks its flows in the same way as a
         * key.
         */
        final @Nullable KeyQueue runQueue;

        final LimitKinds totalLimitKinds;
        private final LimitKinds keyLimitKinds;

        /** Whether the flow has been removed from this queue while another quota blocks it. */
        boolean isSkipped;

        boolean isBorrowing;
        private @Nullable FairQueue<Flow> fairQueue;
        private @Nullable QueueEntry<Flow> entry;

        private QueueMembership(QuotaBinding binding, Flow flow) {
            this.queue = binding.queue();
            this.keyQueue = queue.registerFlow(flow, binding.key());
            this.runQueue = binding.runKey() == null ? null : queue.registerFlow(flow, binding.runKey());
            this.totalLimitKinds = binding.totalLimitKinds();
            this.keyLimitKinds = binding.keyLimitKinds();
        }

        /** Returns the key limit that blocks {@code flow}, or null. */
        @Nullable
        BlockReason getKeyBlockReason(Flow flow) {
            BlockReason reason = keyQueue.getBlockReasonFor(flow);
            return reason != null && keyLimitKinds.isAffectedBy(reason) ? reason : null;
        }

        @Nullable
        BlockReason getRunBlockReason(Flow flow) {
            return runQueue == null ? null : runQueue.getBlockReasonFor(flow);
        }

        long getRunWakeCount() {
            return runQueue == null ? 0 : runQueue.wakeCount;
        }

        private boolean isOverShare() {
            return keyQueue.shareBlockReason != null && keyLimitKinds.isAffectedBy(keyQueue.shareBlockReason);
        }
    }

    final FlowKey flowKey;
    final int level;
    final QueueMembership[] memberships;
    final TreeSet<Waiter> waiters = new TreeSet<>((a, b) -> Long.compare(a.sequenceNumber, b.sequenceNumber));

    /** The number of waiters, including those whose claims are in flight. */
    int memberCount;

    /** The key or run whose limit has removed this flow from all its queues, or null. */
    @Nullable
    KeyQueue parkedBy;

    /** Returns the flow to the queues that skip it, once its first waiter has aged. */
    DeadlineQueue.@Nullable Task agingTask;

    /**
     * Whether a remote store last denied the flow on its own key's limit, in which case it is not known to contend for
     * shared limits.
     */
    private boolean isDeniedByOwnLimit;

    /**
     * The selector pass in which another quota last blocked this flow. {@link #blockedCount} counts the blocks in that
     * pass.
     */
    private long lastBlockedPass;

    private int blockedCount;

    /** The shared limit that denied the first waiter. It is valid until that quota's next wake-up. */
    private @Nullable BlockReason blockReason;

    private @Nullable QuotaQueue blockingQueue;
    private long wakeCountAtBlock;

    Flow(FlowKey flowKey, boolean isDeniedByOwnLimit) {
        this.flowKey = flowKey;
        this.isDeniedByOwnLimit =
                isDeniedByOwnLimit && flowKey.bindings().get(0).queue().shard.isRemote;
        this.level = flowKey.priority().level();
        this.memberships = new QueueMembership[flowKey.bindings().size()];
        for (int i = 0; i < memberships.length; i++) {
            memberships[i] = new QueueMembership(flowKey.bindings().get(i), this);
        }
    }

    List<QuotaDemand> getDemands() {
        return Stream.of(memberships)
                .map(membership -> new QuotaDemand(membership.queue, membership.totalLimitKinds))
                .toList();
    }

    boolean isContending() {
        return !isDeniedByOwnLimit;
    }

    /** Records whether a remote store denied the first waiter on its own limit or on a shared one. */
    void recordDenial(BlockReason denial) {
        boolean isOwnLimit = denial.isKeyOrRunLocal() && getShard().isRemote;
        for (int i = 0; isOwnLimit != isDeniedByOwnLimit && i < memberships.length; i++) {
            memberships[i].queue.adjustContenderCount(isOwnLimit ? -1 : 1);
        }
        isDeniedByOwnLimit = isOwnLimit;
    }

    SchedulerShard getShard() {
        return memberships[0].queue.shard;
    }

    boolean hasUntriedNonWaitingCall() {
        return !waiters.isEmpty() && !getFirstWaiter().mayWait() && parkedBy == null && getSharedBlockReason() == null;
    }

    Waiter getFirstWaiter() {
        return waiters.first();
    }

    QueueMembership getMembership(QuotaQueue queue) {
        return getMembership(queue.quota);
    }

    QueueMembership getMembership(Quota quota) {
        for (QueueMembership membership : memberships) {
            if (membership.queue.quota == quota) {
                return membership;
            }
        }
        throw new IllegalArgumentException("The flow does not include quota " + quota.name);
    }

    void markBlocked(BlockReason reason) {
        QuotaQueue queue = getMembership(reason.getQuota()).queue;
        blockReason = reason;
        blockingQueue = queue;
        wakeCountAtBlock = queue.wakeCount;
        for (QueueMembership membership : memberships) {
            if (!membership.keyQueue.blockingQueues.contains(queue)) {
                membership.keyQueue.blockingQueues.add(queue);
            }
        }
    }

    @Nullable
    BlockReason getSharedBlockReason() {
        return blockReason != null && requireNonNull(blockingQueue).wakeCount == wakeCountAtBlock ? blockReason : null;
    }

    /** Returns the known shared, key or run limit that blocks this flow itself, or null. */
    @Nullable
    BlockReason findOwnBlockReason() {
        BlockReason reason = getSharedBlockReason();
        for (int i = 0; reason == null && i < memberships.length; i++) {
            reason = memberships[i].getKeyBlockReason(this);
            reason = reason != null ? reason : memberships[i].getRunBlockReason(this);
        }
        return reason;
    }

    /**
     * Returns the latest block reason of a flow ahead of this one, if it was recorded at or after {@code sinceMicros}.
     */
    @Nullable
    BlockReason findBlockReasonAhead(long sinceMicros) {
        for (QueueMembership membership : memberships) {
            if (!membership.isSkipped
                    && membership.queue.lastBlockReason != null
                    && membership.queue.lastBlockedAt >= sinceMicros) {
                return membership.queue.lastBlockReason;
            }
        }
        return null;
    }

    /** Returns the limit that blocks this flow, else the one that last blocked a flow ahead of it, else null. */
    @Nullable
    BlockReason findLatestBlockReason() {
        BlockReason ownReason = findOwnBlockReason();
        if (ownReason != null) {
            return ownReason;
        }
        long lastBlockedAt = Long.MIN_VALUE;
        for (QueueMembership membership : memberships) {
            if (!membership.isSkipped && membership.queue.lastBlockReason != null) {
                lastBlockedAt = Math.max(lastBlockedAt, membership.queue.lastBlockedAt);
            }
        }
        return findBlockReasonAhead(lastBlockedAt);
    }

    /** Clears the block reason and rebuilds the entry in every queue, after the first waiter has changed or left. */
    void requeue(boolean wasIdle) {
        blockReason = null;
        if (parkedBy != null && !waiters.isEmpty()) {
            parkedBy.parkedFlows.add(this);
        }
        for (int i = 0; i < memberships.length; i++) {
            memberships[i].isSkipped = false;
            updateEntry(i, wasIdle);
        }
    }

    /** Counts one block by another quota, and returns the number of blocks in {@code pass}. */
    int incrementBlockedCount(long pass) {
        blockedCount = lastBlockedPass == pass ? blockedCount + 1 : 1;
        lastBlockedPass = pass;
        return blockedCount;
    }

    void setSkipped(QueueMembership membership, boolean isSkipped) {
        membership.isSkipped = isSkipped;
        updateEntry(List.of(memberships).indexOf(membership), true);
    }

    private void updateEntry(int index, boolean wasIdle) {
        QueueMembership membership = memberships[index];
        if (membership.entry != null) {
            requireNonNull(membership.fairQueue).remove(membership.entry);
            membership.entry = null;
        }
        boolean isWaiting = !waiters.isEmpty() && parkedBy == null;
        if (flowKey.isPartOfRunningCall()) {
            // Registered even while skipped, since it may bypass as soon as this queue has the capacity that it needs.
            membership.queue.bypassCandidates.setRegistered(this, isWaiting);
        }
        if (isWaiting && !membership.isSkipped) {
            Waiter first = getFirstWaiter();
            membership.fairQueue = membership.queue.getFairQueue(membership);
            membership.entry = membership.fairQueue.add(
                    this,
                    membership.keyQueue.key,
                    level,
                    first.plan.quotaPlans[index].policy().weight(),
                    first.getSchedulingParameters(),
                    wasIdle);
        }
    }

    /** Returns the fair-share state of the first waiter's keys in each queue that has shared limits. */
    List<FairShare> getFairShares() {
        List<FairShare> shares = new ArrayList<>(memberships.length);
        for (int i = 0; i < memberships.length; i++) {
            QueueMembership membership = memberships[i];
            if (membership.entry != null && membership.queue.hasSharedLimits()) {
                FairQueue.HeadState headState =
                        requireNonNull(membership.fairQueue).getHeadState(membership.entry);
                PriorityLevel.KeyShare<Flow> share = membership.entry.share;
                shares.add(new FairShare(
                        membership.queue.quota.name,
                        membership.keyQueue.key,
                        level + (membership.isBorrowing ? QuotaQueue.LEVEL_COUNT : 0),
                        headState.level(),
                        headState.minUsage(),
                        headState.virtualTime(),
                        estimateCost(getFirstWaiter(), i) / share.weight,
                        share.unreportedUsage,
                        share.isReactivated,
                        membership.queue.getKeyQueues().size() == 1,
                        countTopLevelCalls(headState, requireNonNull(membership.fairQueue))));
            }
        }
        return shares;
    }

    /**
     * Counts the calls waiting at the highest priority level in use. Each flow after the first {@value
     * #MAX_COUNTED_FLOWS} counts as one call.
     */
    private static int countTopLevelCalls(FairQueue.HeadState headState, FairQueue<Flow> fairQueue) {
        return headState.entryCount()
                + fairQueue
                        .values()
                        .limit(Math.min(MAX_COUNTED_FLOWS, headState.entryCount()))
                        .mapToInt(flow -> Math.max(0, flow.waiters.size() - 1))
                        .sum();
    }

    private double estimateCost(Waiter waiter, int index) {
        return waiter.plan.quotaPlans[index].computeDominantCost(
                Costs.NONE, memberships[index].queue.getMeanHoldMicros());
    }

    /** Removes the first waiter for dispatch, and charges its estimated cost in each queue. */
    Waiter dispatchFirstWaiter() {
        Waiter waiter = requireNonNull(waiters.pollFirst());
        List<FairQueue<Flow>.@Nullable PendingCharge> charges = new ArrayList<>(memberships.length);
        for (int i = 0; i < memberships.length; i++) {
            QueueMembership membership = memberships[i];

            charges.add(
                    membership.entry == null
                            ? null
                            : requireNonNull(membership.fairQueue)
                                    .dispatchEntry(membership.entry, estimateCost(waiter, i)));
            membership.entry = null;
        }
        waiter.fairShareCharges = new FairShareCharges(waiter.plan, memberships, charges);
        requeue(false);
        return waiter;
    }

    /** Returns a mask with a bit for each quota in which the flow may borrow. */
    long getBorrowMask() {
        long borrowMask = 0;
        for (int i = 0; i < memberships.length; i++) {
            borrowMask |= memberships[i].isBorrowing ? 1L << i : 0;
        }
        return borrowMask;
    }

    /**
     * Parks the flow if one of its keys is blocked, or moves it to the borrowers' queue if one is over its share.
     * Returns whether it moved.
     */
    boolean deferIfKeyIsBlocked() {
        for (QueueMembership membership : memberships) {
            KeyQueue keyQueue = membership.keyQueue;
            if (membership.getKeyBlockReason(this) != null || keyQueue.hasPrecedingCall(this)) {
                parkedBy = keyQueue;
            } else if (membership.getRunBlockReason(this) != null) {
                parkedBy = membership.runQueue;
            } else if (membership.isOverShare() && !membership.isBorrowing) {
                membership.isBorrowing = true;
                keyQueue.borrowingFlows.add(this);
            } else {
                continue;
            }
            requeue(true);
            return true;
        }
        return false;
    }
}
