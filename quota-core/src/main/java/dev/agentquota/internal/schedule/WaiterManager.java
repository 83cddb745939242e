package dev.agentquota.internal.schedule;

import static java.util.Objects.requireNonNull;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.internal.call.Run;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaLocal;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.Planner;
import dev.agentquota.store.Costs;
import dev.agentquota.store.Grant;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.stream.Stream;

/**
 * Manages each waiter from its arrival to its outcome. Guarded by the scheduler's lock: anything that runs user code is
 * queued as a callback, to run after the lock is released.
 *
 * <p>A call that may not wait is treated as a waiter with a timeout of zero. New and timed-out waiters are
 * <i>reviewed</i> once no more flows can be dispatched, so each has a chance of admission before it is refused or
 * counted against the queue bounds.
 */
final class WaiterManager {
    /** If the queue never becomes idle, a waiter is reviewed after this many batches. */
    private static final int BATCHES_BEFORE_REVIEW = 16;

    private static final String BLOCKED_BY_ANCESTOR_HINT =
            "; it waited behind its own ancestor, which holds a slot of this quota and can free it with permit.releaseWhile(...)";

    record PendingReview(Waiter waiter, long batchCountAtEnqueue) {}

    private final QuotaLocal<QuotaQueue> queues;
    private final Planner planner;
    private final FlowManager flowManager;
    private final DeadlineQueue deadlines;
    private final QueueBounds bounds;
    private final PreemptionPolicy preemption;
    private final UnstartedRunWaiters unstartedRunWaiters = new UnstartedRunWaiters();

    private List<Runnable> callbacks = new ArrayList<>();

    private long arrivalCount;
    private boolean isDraining;

    WaiterManager(
            QuotaLocal<QuotaQueue> queues,
            Planner planner,
            FlowManager flowManager,
            DeadlineQueue deadlines,
            QueueBounds bounds,
            PreemptionPolicy preemption) {
        this.queues = queues;
        this.planner = planner;
        this.flowManager = flowManager;
        this.deadlines = deadlines;
        this.bounds = bounds;
        this.preemption = preemption;
    }

    boolean hasCallbacks() {
        return !callbacks.isEmpty();
    }

    List<Runnable> takeCallbacks() {
        List<Runnable> pendingCallbacks = callbacks;
        callbacks = new ArrayList<>();
        return pendingCallbacks;
    }

    void addWaiter(Waiter waiter, long now) {
        if (waiter.alternativeGroup != null && !waiter.alternativeGroup.tryAddWaiter(waiter)) {
            withdrawWaiter(waiter);
        }
        waiter.assignSequenceNumber(arrivalCount++);
        if (waiter.startsRun && !waiter.isFinished) {
            unstartedRunWaiters.add(waiter);
        }
        if (!waiter.isFinished && enqueueWaiter(waiter, now)) {
            scheduleReview(waiter);
            for (int i = 0; waiter.continuesRun() && i < waiter.plan.quotaPlans.length; i++) {
                unstartedRunWaiters
                        .takeWaitersToDemote(waiter.plan.quotaPlans[i].quota(), now)
                        .forEach(unstarted -> reorderWaiter(unstarted, Waiter.DEMOTED_SEQUENCE_OFFSET, now));
            }
        }
    }

    /** Restores the arrival order of the other waiters of a run that has now started. */
    void onRunStarted(Run run, long now) {
        run.setWaited(false);
        for (Waiter waiter : unstartedRunWaiters.getWaiters(run)) {
            unstartedRunWaiters.remove(waiter);
            waiter.startsRun = false;
            reorderWaiter(waiter, 0, now);
        }
    }

    /**
     * Changes the sequence offset of {@code waiter}. If its claim is in flight, the change takes effect when it returns
     * to its flow.
     */
    private void reorderWaiter(Waiter waiter, long offset, long now) {
        boolean isQueued = waiter.flow != null && waiter.fairShareCharges == null;
        if (isQueued) {
            dequeueWaiter(waiter);
        }
        waiter.sequenceNumber = waiter.sequenceNumber % Waiter.DEMOTED_SEQUENCE_OFFSET + offset;
        if (isQueued) {
            enqueueWaiter(waiter, now);
        }
    }

    void withdrawWaiter(Waiter waiter) {
        if (finishWaiter(waiter)) {
            callbacks.add(waiter::onWithdrawn);
        }
    }

    /**
     * Refuses a waiter that failed its precheck under {@code plan}. The times in {@code blockReason} are relative to 0.
     */
    void refuseEarly(Waiter waiter, CallPlan plan, BlockReason blockReason) {
        if (waiter.plan == plan && finishWaiter(waiter)) {
            addRefusalCallback(waiter, blockReason, blockReason.reason(), 0, "");
        }
    }

    /** Replans the waiters of {@code quota} under its new settings. */
    void replanWaiters(Quota quota, long now) {
        QuotaQueue queue = queues.get(quota);
        queue.flows.stream()
                .flatMap(flow -> flow.waiters.stream())
                .toList()
                .forEach(waiter -> replanIfStale(waiter, now));
        flowManager.wakeQuota(quota, null);
        queue.flows.forEach(flow -> flow.requeue(false));
    }

    /** From now on, only the calls of work that has already started may wait. */
    void startDraining(List<Quota> quotas) {
        isDraining = true;
        quotas.stream()
                .flatMap(quota -> Stream.ofNullable(queues.find(quota)))
                .flatMap(queue -> queue.flows.stream())
                .flatMap(flow -> flow.waiters.stream())
                .forEach(WaiterManager::scheduleReview);
    }

    /** Applies the store's results to the waiters of {@code batch}. */
    void applyBatchResults(ClaimBatch batch, long now) {

        for (int i = batch.size() - 1; i >= 0; i--) {
            ClaimBatch.Dispatch dispatch = batch.dispatches.get(i);
            dispatch.markCompleted();
            if (dispatch.grant == null) {
                requireNonNull(dispatch.waiter.fairShareCharges).undo();
                dispatch.waiter.fairShareCharges = null;
                if (!dispatch.waiter.isFinished) {
                    flowManager.returnWaiter(dispatch.waiter);
                    if (isDraining) {
                        // Its claim may have been in flight when draining started.
                        scheduleReview(dispatch.waiter);
                    }
                }
            }
        }
        for (ClaimBatch.Dispatch dispatch : batch.dispatches) {
            if (dispatch.grant != null) {
                handleGrant(dispatch, dispatch.grant);
            } else if (!dispatch.waiter.isFinished) {
                handleDenial(dispatch, now);
            }
        }
    }

    private void handleGrant(ClaimBatch.Dispatch dispatch, Grant grant) {
        Waiter waiter = dispatch.waiter;
        finishWaiter(waiter);
        flowManager.onGranted(dispatch.flow, dispatch.plan);
        if (waiter.alternativeGroup != null) {
            waiter.alternativeGroup.markDecided().forEach(this::withdrawWaiter);
        }
        if (dispatch.flow.getShard().isRemote) {
            requireNonNull(waiter.fairShareCharges).applyClusterUsage(grant.getClusterUsage());
        }
        if (dispatch.plan.isStateless) {
            requireNonNull(waiter.fairShareCharges).settle(Costs.NONE, 0);
        }
        callbacks.add(
                () -> waiter.onAdmitted(dispatch.plan, requireNonNull(dispatch.claim), grant, waiter.fairShareCharges));
    }

    @SuppressWarnings("ReferenceEquality") // compares identity
    private void handleDenial(ClaimBatch.Dispatch dispatch, long now) {
        Waiter waiter = dispatch.waiter;
        BlockReason blockReason = dispatch.blockReason;
        if (replanIfStale(waiter, now) || blockReason == null) {
            return;
        }
        waiter.recordLastDenial(blockReason);
        dispatch.flow.recordDenial(blockReason);
        if (blockReason.scope() != BlockReason.BlockScope.KEY_SHARE
                && (blockReason.exceedsDeadline(waiter.deadlineMicros) || now >= waiter.deadlineMicros)) {
            refuseWaiter(waiter, blockReason, now);
        } else if (!dispatch.racedWithWake(blockReason) && dispatch.flow.getFirstWaiter() == waiter) {
            flowManager.blockFlow(dispatch.flow, blockReason, now);
        }
    }

    private static void scheduleReview(Waiter waiter) {
        SchedulerShard shard = requireNonNull(waiter.flow).getShard();
        shard.pendingReviews.add(new PendingReview(waiter, shard.completedBatchCount));
    }

    /** Refuses or accepts the waiters that are due for review. If {@code isIdle} is true, all of them are due. */
    void reviewWaiters(SchedulerShard shard, boolean isIdle, long now) {
        Deque<PendingReview> reviews = shard.pendingReviews;
        while (!reviews.isEmpty()
                && (isIdle
                        || reviews.getFirst().batchCountAtEnqueue
                                <= shard.completedBatchCount - BATCHES_BEFORE_REVIEW)) {
            Waiter waiter = reviews.removeFirst().waiter;
            Flow flow = waiter.flow;
            if (flow == null) {
                continue;
            }
            BlockReason ownBlockReason = flow.findOwnBlockReason();
            boolean isRefusedByDrain = isDraining && waiter.mayWait() && !waiter.continuesStartedWork();
            if (!isIdle
                    && (!waiter.mayWait() || isRefusedByDrain)
                    && ownBlockReason == null
                    && flow.findBlockReasonAhead(waiter.waitStartMicros) == null) {
                // The calls ahead of it are all being admitted, so there may be capacity for it too.
                scheduleReview(waiter);
                if (shard.isRemote) {
                    shard.overdueFlows.add(flow);
                }
            } else if (now >= waiter.deadlineMicros
                    || (ownBlockReason != null && ownBlockReason.exceedsDeadline(waiter.deadlineMicros))) {
                BlockReason knownBlockReason = flow.findLatestBlockReason();
                refuseWaiter(
                        waiter,
                        knownBlockReason != null
                                ? knownBlockReason
                                : BlockReason.ofQueueBacklog(waiter.plan.quotaPlans[0]),
                        now);
            } else if (isRefusedByDrain) {
                refuseWaiter(waiter, BlockReason.ofPermanent(Reason.SHUTDOWN, waiter.plan.quotaPlans[0], ""), now);
            } else if (!waiter.isAccepted) {
                if (waiter.latestBlockReason == null) {
                    waiter.latestBlockReason = flow.findLatestBlockReason();
                }
                acceptWaiter(waiter, now);
            }
        }
    }

    @SuppressWarnings("ReferenceEquality") // compares identity
    private void acceptWaiter(Waiter waiter, long now) {
        while (waiter.isSubjectToBounds()) {
            QueueBounds.Eviction eviction = bounds.findEviction(waiter);
            if (eviction == null) {
                bounds.add(waiter);
                break;
            }
            refuseWaiter(
                    eviction.waiter(),
                    BlockReason.ofPermanent(Reason.QUEUE_FULL, eviction.quotaPlan(), eviction.bound()),
                    now);
            if (eviction.waiter() == waiter) {
                return;
            }
        }
        waiter.isAccepted = true;
        waiter.timeoutTask = deadlines.schedule(waiter.deadlineMicros, () -> scheduleReview(waiter));
    }

    /**
     * Adds {@code waiter} to the flow for its plan under the current settings. Returns false if its wait ends instead.
     */
    private boolean enqueueWaiter(Waiter waiter, long now) {
        CallPlan plan;
        try {
            plan = planner.refreshPlan(waiter.plan);
        } catch (IllegalArgumentException e) {
            finishWaiter(waiter);
            callbacks.add(() -> waiter.onFailed(e));
            return false;
        }
        waiter.plan = plan;
        if (plan.quotaPlans.length == 0) {
            // It was reacquiring a slot, but none of its quotas limits concurrency any more.
            finishWaiter(waiter);
            callbacks.add(() -> waiter.onAdmitted(plan, plan.claim, Grant.NO_OP, null));
            return false;
        }
        BlockReason permanentBlock =
                plan.unconditionalBlock != null ? plan.unconditionalBlock : plan.findOversizedCostBlock();
        if (permanentBlock != null) {
            refuseWaiter(waiter, permanentBlock, now);
            return false;
        }
        flowManager.addWaiter(waiter);
        if (waiter.countsAgainstBounds()) {
            bounds.add(waiter);
        }
        return true;
    }

    /** Requeues a queued waiter if its plan is stale, and returns whether it was. */
    private boolean replanIfStale(Waiter waiter, long now) {
        if (planner.isCurrent(waiter.plan)) {
            return false;
        }
        dequeueWaiter(waiter);
        enqueueWaiter(waiter, now);
        return true;
    }

    private void dequeueWaiter(Waiter waiter) {
        if (waiter.flow != null) {
            flowManager.removeWaiter(waiter);
            if (waiter.countsAgainstBounds()) {
                bounds.remove(waiter);
            }
        }
    }

    /** Removes {@code waiter} from the scheduler. Returns false if it had already finished. */
    private boolean finishWaiter(Waiter waiter) {
        if (waiter.isFinished) {
            return false;
        }
        waiter.isFinished = true;
        if (waiter.startsRun) {
            unstartedRunWaiters.remove(waiter);
        }
        Flow flow = waiter.flow;
        dequeueWaiter(waiter);
        if (flow != null) {
            preemption.cancelPreemptionFor(flow, waiter.fairShareCharges != null);
        }
        deadlines.cancel(waiter.timeoutTask);
        return true;
    }

    private void refuseWaiter(Waiter waiter, BlockReason blockReason, long now) {
        finishWaiter(waiter);
        boolean hasWaited = waiter.isAccepted || (waiter.mayWait() && now >= waiter.deadlineMicros);
        boolean isBlockedByAncestor = blockReason.isSlotLimit()
                && waiter.ancestors.stream()
                        .anyMatch(ancestor ->
                                ancestor.holdsSlotFor(waiter.plan.getQuotaPlan(blockReason.getQuota().name)));
        addRefusalCallback(
                waiter,
                blockReason,
                hasWaited && blockReason.reason() == Reason.LIMIT ? Reason.TIMEOUT : blockReason.reason(),
                now,
                isBlockedByAncestor ? BLOCKED_BY_ANCESTOR_HINT : "");
    }

    private void addRefusalCallback(Waiter waiter, BlockReason blockReason, Reason reason, long now, String hint) {
        CallPlan plan = waiter.plan;
        QuotaExceededException refusal = blockReason.toException(
                reason, plan, now, queues.get(blockReason.getQuota()).getCallCount(), hint);
        callbacks.add(() -> waiter.onRefused(plan, blockReason, refusal));
    }
}
