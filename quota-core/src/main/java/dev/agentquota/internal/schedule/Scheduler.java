package dev.agentquota.internal.schedule;

import dev.agentquota.TimeSource;
import dev.agentquota.internal.adapt.AdaptationManager;
import dev.agentquota.internal.call.Run;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaLocal;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.Planner;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.internal.support.StoreClient;
import dev.agentquota.store.Costs;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.locks.ReentrantLock;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Decides the calls that cannot be admitted immediately. {@link FlowSelector} determines the dispatch order and {@link
 * WaiterManager} each waiter's outcome; this class does the locking and calls the store.
 *
 * <p>There is one lock and one timer, used only for waiting calls. Neither the store nor user code is called under the
 * lock. The thread that makes a change drains the queues: it selects a batch of waiters under the lock, acquires their
 * claims outside it, and applies the results under it. Each {@link SchedulerShard} has at most one batch in flight, and
 * the thread that completes it continues draining, so no change is missed.
 *
 * <p>A waiter is counted in its queues before its claim is attempted, and a release reads that count after freeing its
 * slot, so no wake-up is lost. A denial that raced with a wake-up is discarded.
 */
public final class Scheduler {

    /**
     * After this many batches and a further {@link #MAX_DRAIN_MICROS}, a caller's thread hands the draining over to the
     * timer thread.
     */
    private static final int MAX_BATCHES_PER_THREAD = 256;

    private static final long MAX_DRAIN_MICROS = 1000;

    private final TimeSource timeSource;
    private final StoreClient store;
    private final Planner planner;
    private final AdaptationManager adaptations;
    private final ReentrantLock lock = new ReentrantLock();
    private final QuotaLocal<QuotaQueue> queues =
            new QuotaLocal<>(quota -> new QuotaQueue(quota, getOrCreateShard(quota)));
    private final List<SchedulerShard> shards = new CopyOnWriteArrayList<>();
    private final DeadlineQueue deadlines;
    private final FlowManager flowManager;
    private final FlowSelector selector;
    private final PreemptionPolicy preemption;
    private final WaiterManager waiterManager;

    public Scheduler(
            TimeSource timeSource,
            StoreClient store,
            Planner planner,
            AdaptationManager adaptations,
            int maxBlockedThreads) {
        this.timeSource = timeSource;
        this.store = store;
        this.planner = planner;
        this.adaptations = adaptations;
        this.deadlines = new DeadlineQueue(timeSource, () -> updateAndDrain(this::runExpiredDeadlines));
        this.flowManager = new FlowManager(queues, deadlines);
        this.selector = new FlowSelector(flowManager);
        this.preemption = new PreemptionPolicy(queues, store, timeSource, lock);
        this.waiterManager = new WaiterManager(
                queues, planner, flowManager, deadlines, new QueueBounds(queues, maxBlockedThreads), preemption);
    }

    /**
     * Returns the shard of {@code quota}. A synchronous store has no round trips to isolate, so all its quotas share
     * one shard.
     */
    private synchronized SchedulerShard getOrCreateShard(Quota quota) {
        boolean isRemote = !store.isSynchronous();
        String name = isRemote ? quota.getConfig().totalScope.getShard() : "";
        return shards.stream()
                .filter(shard -> shard.name.equals(name))
                .findFirst()
                .orElseGet(() -> {
                    SchedulerShard shard = new SchedulerShard(name, isRemote);
                    shards.add(shard);
                    return shard;
                });
    }

    private void runExpiredDeadlines() {
        deadlines.runExpired(timeSource.nowMicros());
    }

    /** Returns whether a call may go directly to the store without overtaking a waiter. */
    public boolean allowsFastPath(CallPlan plan) {
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            QuotaQueue queue = queues.find(quotaPlan.quota());
            if (queue != null && !queue.allowsFastPath(quotaPlan)) {
                return false;
            }
        }
        return true;
    }

    public QueueView getQueueView(Quota quota) {
        return new QueueView(queues.find(quota));
    }

    /** Returns the longest-waiting call of each key. */
    public Map<String, QueueView.WaiterInfo> getOldestWaiterByKey(Quota quota) {
        QuotaQueue queue = queues.find(quota);
        if (queue == null || queue.size() == 0) {
            return Map.of();
        }
        lock.lock();
        try {
            return queue.flows.stream()
                    .filter(flow -> !flow.waiters.isEmpty())
                    .map(Flow::getFirstWaiter)
                    .collect(Collectors.toMap(
                            waiter -> waiter.plan.getQuotaPlan(quota.name).getKeyOrAnonymous(),
                            waiter -> new QueueView.WaiterInfo(
                                    waiter.plan.priority, waiter.waitStartMicros, waiter.findCurrentBlockReason()),
                            (first, second) -> first.waitStartMicros() <= second.waitStartMicros() ? first : second));
        } finally {
            lock.unlock();
        }
    }

    public void submit(Waiter waiter) {
        updateAndDrain(() -> waiterManager.addWaiter(waiter, timeSource.nowMicros()));
    }

    /** Removes a waiter whose caller has cancelled. */
    public void withdraw(Waiter waiter) {
        if (!waiter.isFinished) {
            updateAndDrain(() -> waiterManager.withdrawWaiter(waiter));
        }
    }

    /**
     * Refuses a waiter that failed its precheck under {@code plan}. The times in {@code blockReason} are relative to 0.
     */
    public void refuseEarly(Waiter waiter, CallPlan plan, BlockReason blockReason) {
        updateAndDrain(() -> waiterManager.refuseEarly(waiter, plan, blockReason));
    }

    /**
     * Signals that a call of {@code run} has been admitted. Takes the lock only if a call was queued before the run
     * started.
     */
    public void onRunStarted(Run run) {
        if (run.hasWaited()) {
            updateAndDrain(() -> waiterManager.onRunStarted(run, timeSource.nowMicros()));
        }
    }

    public boolean shouldYield(RunningCall holder) {
        return preemption.shouldYield(holder);
    }

    /** Signals that a call has released capacity. Takes the lock only if one of its quotas has waiters. */
    public void wakeWaiters(CallPlan plan) {
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            if (hasWaiters(quotaPlan.quota())) {
                updateAndDrain(() -> wakePlanQueues(plan));
                return;
            }
        }
    }

    /**
     * Signals that capacity may be available in the total of {@code quota} and in {@code key}, or in every key if
     * {@code key} is null.
     */
    public void wakeQuota(Quota quota, @Nullable String key) {
        if (hasWaiters(quota)) {
            updateAndDrain(() -> flowManager.wakeQuota(quota, key));
        }
    }

    /**
     * Signals that a call has released its slots.
     *
     * @param fairShareCharges the charges to settle, if the call was queued and has now ended
     */
    public void onSlotsReleased(
            RunningCall call, @Nullable FairShareCharges fairShareCharges, Costs settled, long admittedAtMicros) {
        if (fairShareCharges == null && !call.isPreempted) {
            wakeWaiters(call.plan);
            return;
        }
        updateAndDrain(() -> {
            if (fairShareCharges != null) {
                fairShareCharges.settle(settled, timeSource.nowMicros() - admittedAtMicros);
            }
            preemption.removeHolder(call);
            wakePlanQueues(call.plan);
        });
    }

    /** Refuses the waiters of {@code quotas}, and all later ones, unless they continue work that has started. */
    public void startDraining(List<Quota> quotas) {
        updateAndDrain(() -> waiterManager.startDraining(quotas));
    }

    public void onReconfigured(Quota quota) {
        updateAndDrain(() -> {
            if (queues.find(quota) != null) {
                queues.get(quota).shard = getOrCreateShard(quota);
                waiterManager.replanWaiters(quota, timeSource.nowMicros());
            }
        });
    }

    private boolean hasWaiters(Quota quota) {
        QuotaQueue queue = queues.find(quota);
        return queue != null && queue.size() > 0;
    }

    private void wakePlanQueues(CallPlan plan) {
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            flowManager.wakeQuota(quotaPlan.quota(), quotaPlan.getKeyOrAnonymous());
            if (quotaPlan.getRunKey() != null) {
                flowManager.wakeQuota(quotaPlan.quota(), quotaPlan.getRunKey());
            }
        }
    }

    /** Runs {@code update} under the lock, then drains the queues. */
    private void updateAndDrain(Runnable update) {
        ClaimBatch batch = updateAndSelectBatch(update, true);
        long drainStartMicros = 0;
        for (int batchCount = 1; batch != null; batchCount++) {
            ClaimBatch inFlightBatch = batch;
            CompletableFuture<Void> acquisition = inFlightBatch.acquireClaims(adaptations, store, timeSource);
            if (!acquisition.isDone()) {
                acquisition
                        .thenRun(() -> updateAndDrain(() -> applyBatchResults(inFlightBatch)))
                        .exceptionally(Scheduler::logFailure);
                batch = shards.size() > 1 ? updateAndSelectBatch(() -> {}, true) : null;
                continue;
            }
            drainStartMicros = batchCount == MAX_BATCHES_PER_THREAD ? timeSource.nowMicros() : drainStartMicros;
            boolean shouldContinue = batchCount <= MAX_BATCHES_PER_THREAD
                    || timeSource.nowMicros() - drainStartMicros < MAX_DRAIN_MICROS
                    || planner.isClosed();
            batch = updateAndSelectBatch(() -> applyBatchResults(inFlightBatch), shouldContinue);
            if (!shouldContinue) {
                timeSource.schedule(timeSource.nowMicros(), () -> updateAndDrain(() -> {}));
            }
        }
    }

    private static @Nullable Void logFailure(Throwable error) {
        EngineLog.warn("The scheduler failed to apply the results of a claim batch", error);
        return null;
    }

    /**
     * Runs {@code update} under the lock and the resulting callbacks outside it. Returns the next batch for this thread
     * to acquire, or null.
     */
    private @Nullable ClaimBatch updateAndSelectBatch(Runnable update, boolean maySelectBatch) {
        for (Runnable pendingUpdate = update; ; pendingUpdate = null) {
            List<Runnable> callbacks;
            lock.lock();
            try {
                if (pendingUpdate != null) {
                    pendingUpdate.run();
                }
                // Pending callbacks run before a batch is selected, because user code in them may itself wait for the
                // queue.
                ClaimBatch batch = maySelectBatch ? selectBatch() : null;
                if (batch != null || !waiterManager.hasCallbacks()) {
                    return batch;
                }
                callbacks = waiterManager.takeCallbacks();
            } finally {
                lock.unlock();
            }
            callbacks.forEach(Runnable::run);
        }
    }

    private @Nullable ClaimBatch selectBatch() {
        ClaimBatch batch = null;
        for (int i = 0; i < shards.size() && batch == null && !waiterManager.hasCallbacks(); i++) {
            batch = shards.get(i).hasBatchInFlight ? null : selectBatch(shards.get(i));
        }
        return batch;
    }

    private @Nullable ClaimBatch selectBatch(SchedulerShard shard) {
        long now = timeSource.nowMicros();
        waiterManager.reviewWaiters(shard, false, now);
        Flow flow = waiterManager.hasCallbacks() ? null : selector.selectNextFlow(shard, now);
        if (flow == null) {
            shard.markIdle();
            // A waiter that is refused here adds a callback, which makes this thread loop again.
            waiterManager.reviewWaiters(shard, !waiterManager.hasCallbacks(), now);
            return null;
        }
        ClaimBatch batch = new ClaimBatch(shard);
        while (flow != null) {
            batch.addFlowHead(flow);
            flow = batch.size() < shard.batchSize && !batch.endsWithAlternative()
                    ? selector.selectNextFlow(shard, now)
                    : null;
        }
        shard.hasBatchInFlight = true;
        if (shard.isRemote) {
            shard.batchSentAtMicros = now;
        }
        return batch;
    }

    private void applyBatchResults(ClaimBatch batch) {
        batch.shard.onBatchCompleted(batch);
        waiterManager.applyBatchResults(batch, timeSource.nowMicros());
    }
}
