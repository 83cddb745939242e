package dev.agentquota.internal.admission;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Attempt;
import dev.agentquota.Permit;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.adapt.AdaptationManager;
import dev.agentquota.internal.config.EngineSettings;
import dev.agentquota.internal.config.QuotaLocal;
import dev.agentquota.internal.money.BudgetAlertMonitor;
import dev.agentquota.internal.money.UsageLedger;
import dev.agentquota.internal.permit.ExitFlusher;
import dev.agentquota.internal.permit.PermitManager;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.ClaimFactory;
import dev.agentquota.internal.plan.Planner;
import dev.agentquota.internal.plan.SlotHolder;
import dev.agentquota.internal.schedule.Scheduler;
import dev.agentquota.internal.stats.DecisionRecorder;
import dev.agentquota.internal.stats.QuotaActivity;
import dev.agentquota.internal.stats.RefusedAttempt;
import dev.agentquota.internal.support.StoreClient;
import dev.agentquota.store.AcquireResult;
import dev.agentquota.store.Claim;
import dev.agentquota.store.Denial;
import dev.agentquota.store.Grant;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Executor;
import java.util.concurrent.RejectedExecutionException;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Turns a planned call into a permit or a refusal. A call that would overtake no waiter goes directly to the store (the
 * fast path). Only a call that cannot be admitted immediately, and may wait, uses the {@link Scheduler} and its lock.
 */
public final class AdmissionController implements PermitManager.SlotAcquirer {
    private final TimeSource timeSource;
    private final StoreClient store;
    private final Planner planner;
    private final AdaptationManager adaptations;
    private final Scheduler scheduler;
    private final LookupAwaiter lookupAwaiter;
    private final DecisionRecorder decisions;
    private final PermitManager permits;
    private final WaitingCall.Dependencies waitDependencies;
    private final Executor executor;
    private final BooleanSupplier isBoundedPoolThread;
    private final boolean isStoreSynchronous;
    private final DeadlockDetector deadlockDetector = new DeadlockDetector();

    public AdmissionController(
            TimeSource timeSource,
            StoreClient store,
            Planner planner,
            AdaptationManager adaptations,
            Scheduler scheduler,
            LookupAwaiter lookupAwaiter,
            QuotaLocal<QuotaActivity> activity,
            UsageLedger ledger,
            BudgetAlertMonitor alerts,
            ExitFlusher exitFlusher,
            EngineSettings settings) {
        this.timeSource = timeSource;
        this.store = store;
        this.planner = planner;
        this.adaptations = adaptations;
        this.scheduler = scheduler;
        this.lookupAwaiter = lookupAwaiter;

        this.decisions = new DecisionRecorder(activity, alerts, settings.listeners(), settings.waitListeners());
        this.permits = new PermitManager(
                timeSource, store, planner, scheduler, adaptations, activity, decisions, ledger, exitFlusher, this);
        this.waitDependencies = new WaitingCall.Dependencies(timeSource, scheduler, decisions, permits, adaptations);
        this.executor = Objects.requireNonNullElseGet(settings.executor(), timeSource::executor);
        this.isBoundedPoolThread = settings.isBoundedPoolThread();
        this.isStoreSynchronous = store.isSynchronous();
    }

    Attempt admit(CallPlan plan, long maxWaitMicros) {
        CompletableFuture<Void> pendingLookups = plan.dependsOnLookups ? plan.getPendingLookups() : null;
        return pendingLookups == null
                ? admitResolvedPlan(plan, maxWaitMicros)
                : admitAfterLookups(plan, pendingLookups, maxWaitMicros);
    }

    private Attempt admitAfterLookups(CallPlan plan, CompletableFuture<Void> pendingLookups, long maxWaitMicros) {
        long startMicros = timeSource.nowMicros();
        lookupAwaiter.awaitLookups(pendingLookups, maxWaitMicros);
        return admitResolvedPlan(
                planner.replanAfterLookups(plan),
                Math.max(0, maxWaitMicros - lookupAwaiter.computeOverrunMicros(startMicros)));
    }

    private Attempt admitResolvedPlan(CallPlan plan, long maxWaitMicros) {
        // A round trip counts toward maxWaitMicros. With a synchronous store, the clock is read only if the call
        // queues.
        long requestedAtMicros = isStoreSynchronous ? 0 : timeSource.nowMicros();
        Claim claim = createFastPathClaim(plan, maxWaitMicros);
        AcquireResult acquireResult = claim == null ? null : store.tryAcquire(claim);
        return acquireResult instanceof Grant grant
                ? permits.issuePermit(plan, requireNonNull(claim), grant, null, 0)
                : refuseOrWait(plan, toBlockReason(plan, claim, acquireResult), maxWaitMicros, requestedAtMicros);
    }

    private Attempt refuseOrWait(
            CallPlan plan, @Nullable BlockReason knownBlockReason, long maxWaitMicros, long requestedAtMicros) {
        if (shouldRefuseImmediately(knownBlockReason, maxWaitMicros)) {
            return refuseCall(plan, requireNonNull(knownBlockReason));
        }
        CompletableFuture<Optional<BlockReason>> precheck = precheckClaim(plan, knownBlockReason, maxWaitMicros);
        if ((maxWaitMicros == 0 || precheck.isDone()) && precheck.join().isPresent()) {
            return refuseCall(plan, precheck.join().get());
        }
        if (plan.slotHolders.isEmpty() || !plan.isNewCall) {
            return awaitAdmission(plan, knownBlockReason, precheck, maxWaitMicros, requestedAtMicros);
        }
        BlockReason deadlock = deadlockDetector.registerWaiter(plan);
        try {
            return deadlock != null
                    ? refuseCall(plan, deadlock)
                    : awaitAdmission(plan, knownBlockReason, precheck, maxWaitMicros, requestedAtMicros);
        } finally {
            deadlockDetector.unregisterWaiter(plan);
        }
    }

    private Attempt awaitAdmission(
            CallPlan plan,
            @Nullable BlockReason knownBlockReason,
            CompletableFuture<Optional<BlockReason>> precheck,
            long maxWaitMicros,
            long requestedAtMicros) {
        boolean blocksBoundedPoolThread = maxWaitMicros > 0 && isBoundedPoolThread.getAsBoolean();
        WaitingCall waiter = new WaitingCall(
                waitDependencies,
                plan,
                isStoreSynchronous ? timeSource.nowMicros() : requestedAtMicros,
                maxWaitMicros,
                blocksBoundedPoolThread,
                plan.getAncestors(),
                null,
                new CompletableFuture<>(),
                Runnable::run);
        waiter.recordLastDenial(knownBlockReason);
        waiter.enqueue(precheck);
        return waiter.awaitOutcome();
    }

    /** Like {@link #admit}, for a call with alternatives. */
    Attempt admitAlternatives(List<CallPlan> plans, boolean mayWait) {
        long startMicros = timeSource.nowMicros();
        long maxWaitMicros = mayWait ? getLongestMaxWait(plans) : 0;
        CompletableFuture<Void> pendingLookups = combineLookups(plans);
        if (!pendingLookups.isDone()) {
            lookupAwaiter.awaitLookups(pendingLookups, maxWaitMicros);
        }
        CompletableFuture<Permit> outcome = new CompletableFuture<>();
        boolean blocksBoundedPoolThread = maxWaitMicros > 0 && isBoundedPoolThread.getAsBoolean();
        selectAlternative(
                plans,
                startMicros,
                new AlternativeSelector.CallOptions(
                        mayWait, blocksBoundedPoolThread, plans.get(0).getAncestors(), Runnable::run),
                outcome);
        return WaitingCall.awaitOutcome(plans.get(0), outcome, maxWaitMicros > 0, () -> {});
    }

    CompletableFuture<Permit> admitAlternativesAsync(List<CallPlan> plans) {
        long startMicros = timeSource.nowMicros();
        CompletableFuture<Permit> outcome = new CompletableFuture<>();
        AlternativeSelector.CallOptions options =
                new AlternativeSelector.CallOptions(true, false, plans.get(0).getAncestors(), this::executeOrRunInline);
        CompletableFuture<Void> pendingLookups = combineLookups(plans);
        continueWith(
                pendingLookups.isDone()
                        ? pendingLookups
                        : lookupAwaiter.withTimeout(pendingLookups, getLongestMaxWait(plans)),
                outcome,
                _ -> selectAlternative(plans, startMicros, options, outcome));
        return outcome;
    }

    private void selectAlternative(
            List<CallPlan> plans,
            long startMicros,
            AlternativeSelector.CallOptions options,
            CompletableFuture<Permit> outcome) {
        long waitStartMicros = timeSource.nowMicros() - lookupAwaiter.computeOverrunMicros(startMicros);
        new AlternativeSelector(
                        waitDependencies,
                        plans.stream().map(planner::replanAfterLookups).toList(),
                        waitStartMicros,
                        options,
                        (plan, maxWaitMicros) -> precheckClaim(plan, null, maxWaitMicros),
                        planner,
                        outcome)
                .start();
    }

    private static long getLongestMaxWait(List<CallPlan> plans) {
        return plans.stream().mapToLong(plan -> plan.maxWaitMicros).max().orElseThrow();
    }

    private static CompletableFuture<Void> combineLookups(List<CallPlan> plans) {
        return CompletableFuture.allOf(plans.stream()
                .flatMap(plan -> Stream.ofNullable(plan.getPendingLookups()))
                .toArray(CompletableFuture<?>[]::new));
    }

    CompletableFuture<Permit> admitAsync(CallPlan plan) {
        CompletableFuture<Void> pendingLookups = plan.dependsOnLookups ? plan.getPendingLookups() : null;
        if (pendingLookups != null) {
            return admitAfterLookups(plan, pendingLookups);
        }
        long requestedAtMicros = isStoreSynchronous ? 0 : timeSource.nowMicros();
        Claim claim = createFastPathClaim(plan, plan.maxWaitMicros);
        if (claim != null && (!isStoreSynchronous || store.mayBlock(claim))) {
            CompletableFuture<Permit> outcome = new CompletableFuture<>();
            admitAfterRoundTrip(
                    plan,
                    claim,
                    outcome,
                    plan.getAncestors(),
                    isStoreSynchronous ? timeSource.nowMicros() : requestedAtMicros);
            return outcome;
        }
        AcquireResult acquireResult = claim == null ? null : store.tryAcquire(claim);
        if (acquireResult instanceof Grant grant) {
            return CompletableFuture.completedFuture(permits.issuePermit(plan, requireNonNull(claim), grant, null, 0));
        }
        CompletableFuture<Permit> outcome = new CompletableFuture<>();
        refuseOrQueue(
                plan,
                toBlockReason(plan, claim, acquireResult),
                outcome,
                plan.getAncestors(),
                isStoreSynchronous ? timeSource.nowMicros() : requestedAtMicros);
        return outcome;
    }

    private CompletableFuture<Permit> admitAfterLookups(CallPlan initialPlan, CompletableFuture<Void> pendingLookups) {
        CompletableFuture<Permit> outcome = new CompletableFuture<>();
        List<SlotHolder> ancestors = initialPlan.getAncestors();
        long startMicros = timeSource.nowMicros();
        continueWith(lookupAwaiter.withTimeout(pendingLookups, initialPlan.maxWaitMicros), outcome, _ -> {
            if (outcome.isDone()) {
                return;
            }
            CallPlan plan = planner.replanAfterLookups(initialPlan);
            long waitStartMicros = timeSource.nowMicros() - lookupAwaiter.computeOverrunMicros(startMicros);
            Claim claim = createFastPathClaim(plan, plan.maxWaitMicros);
            if (claim == null) {
                refuseOrQueue(plan, plan.unconditionalBlock, outcome, ancestors, waitStartMicros);
            } else {
                admitAfterRoundTrip(plan, claim, outcome, ancestors, waitStartMicros);
            }
        });
        return outcome;
    }

    private void admitAfterRoundTrip(
            CallPlan plan,
            Claim claim,
            CompletableFuture<Permit> outcome,
            List<SlotHolder> ancestors,
            long waitStartMicros) {
        continueWith(store.acquireAsync(claim), outcome, acquireResult -> {
            if (acquireResult instanceof Grant grant) {
                PermitManager.deliverPermit(permits.issuePermit(plan, claim, grant, null, 0), outcome);
            } else {
                refuseOrQueue(plan, toBlockReason(plan, claim, acquireResult), outcome, ancestors, waitStartMicros);
            }
        });
    }

    private void refuseOrQueue(
            CallPlan plan,
            @Nullable BlockReason knownBlockReason,
            CompletableFuture<Permit> outcome,
            List<SlotHolder> ancestors,
            long waitStartMicros) {
        CompletableFuture<Optional<BlockReason>> precheck =
                shouldRefuseImmediately(knownBlockReason, plan.maxWaitMicros)
                        ? CompletableFuture.completedFuture(Optional.ofNullable(knownBlockReason))
                        : precheckClaim(plan, knownBlockReason, plan.maxWaitMicros);
        Runnable enqueue = () -> {
            WaitingCall waiter = new WaitingCall(
                    waitDependencies,
                    plan,
                    waitStartMicros,
                    plan.maxWaitMicros,
                    false,
                    ancestors,
                    null,
                    outcome,
                    this::executeOrRunInline);
            waiter.recordLastDenial(knownBlockReason);
            waiter.enqueue(precheck);
            waiter.withdrawWhenDone();
        };
        // A call that may wait is queued before the precheck completes, to preserve arrival order.
        if (!precheck.isDone() && plan.maxWaitMicros > 0) {
            enqueue.run();
        } else {
            continueWith(
                    precheck,
                    outcome,
                    blockReason -> blockReason.ifPresentOrElse(
                            reason -> outcome.completeExceptionally(
                                    refuseCall(plan, reason).getException()),
                            enqueue));
        }
    }

    /**
     * Runs {@code continuation} inline if {@code future} is done, otherwise on the executor: user callbacks must not
     * run on the store's thread.
     */
    private <T> void continueWith(
            CompletableFuture<T> future, CompletableFuture<Permit> outcome, Consumer<T> continuation) {
        if (future.isDone()) {
            continuation.accept(future.join());
            return;
        }
        future.thenAcceptAsync(continuation, this::executeOrRunInline).exceptionally(error -> {
            outcome.completeExceptionally(error instanceof CompletionException ? error.getCause() : error);
            return null;
        });
    }

    /** Runs {@code task} inline if the executor rejects it, so that callers get their outcome even after shutdown. */
    private void executeOrRunInline(Runnable task) {
        try {
            executor.execute(task);
        } catch (RejectedExecutionException e) {
            task.run();
        }
    }

    /**
     * Returns the call's claim, or null if the call is refused unconditionally, is paused, or would overtake a waiter.
     */
    private @Nullable Claim createFastPathClaim(CallPlan plan, long maxWaitMicros) {
        Claim claim = createClaimIfUncontended(plan);
        return claim == null || isStoreSynchronous || maxWaitMicros == 0 ? claim : claim.withWaitingAllowed();
    }

    private @Nullable Claim createClaimIfUncontended(CallPlan plan) {
        if (plan.unconditionalBlock != null || !scheduler.allowsFastPath(plan)) {
            return null;
        }
        if (!plan.hasAdaptations) {
            return plan.claim;
        }
        long now = timeSource.nowMicros();
        return adaptations.findPause(plan, false, now) != null
                ? null
                : adaptations.createClaim(plan, ClaimFactory.BORROW_ALL_MASK, Claim.NOT_WAITING, now);
    }

    /**
     * Returns why the fast path failed, if known. Only durations matter before queuing, so its times are relative to 0.
     */
    private static @Nullable BlockReason toBlockReason(
            CallPlan plan, @Nullable Claim claim, @Nullable AcquireResult acquireResult) {
        return claim != null && acquireResult instanceof Denial denial
                ? BlockReason.of(plan, claim, denial, 0)
                : plan.unconditionalBlock;
    }

    private static boolean shouldRefuseImmediately(@Nullable BlockReason knownBlockReason, long maxWaitMicros) {
        return knownBlockReason != null && (maxWaitMicros == 0 || knownBlockReason.exceedsDeadline(maxWaitMicros));
    }

    /**
     * Checks whether an untried call would be refused even at the head of the queue, so that it can be refused without
     * waiting.
     */
    private CompletableFuture<Optional<BlockReason>> precheckClaim(
            CallPlan plan, @Nullable BlockReason knownBlockReason, long maxWaitMicros) {
        if (knownBlockReason != null
                || !plan.acquiresRateLimits()
                || (plan.hasAdaptations && adaptations.isPaused(plan, timeSource.nowMicros()))) {
            return CompletableFuture.completedFuture(Optional.empty());
        }
        return store.checkClaim(plan.claim)
                .thenApply(precheck -> precheck.filter(denial ->
                                denial.kind() == Denial.Kind.LIMIT_EXCEEDED && denial.minWaitMicros() > maxWaitMicros)
                        .map(denial -> BlockReason.of(plan, plan.claim, denial, 0))
                        .filter(blockReason -> maxWaitMicros > 0 || !hasWaitersOnLimit(blockReason)));
    }

    /**
     * Returns whether other calls may be queued for the same limit. If so, the scheduler computes a more accurate retry
     * time.
     */
    private boolean hasWaitersOnLimit(BlockReason blockReason) {
        if (blockReason.scope() == BlockReason.BlockScope.PERMANENT) {
            return false;
        }
        return !blockReason.isKeyScoped()
                || scheduler
                                .getQueueView(blockReason.getQuota())
                                .size(blockReason.quotaPlan().getKeyOrAnonymous())
                        > 0;
    }

    private RefusedAttempt refuseCall(CallPlan plan, BlockReason blockReason) {
        RefusedAttempt refusal = new RefusedAttempt(
                plan,
                blockReason,
                scheduler.getQueueView(blockReason.getQuota()).size());
        adaptations.onRefused(plan);
        decisions.recordRefusal(plan, blockReason, refusal, 0);
        return refusal;
    }

    @Override
    public Permit reacquireSlots(CallPlan admittedPlan) {
        CallPlan plan = planner.planResume(admittedPlan);
        return admit(plan, plan.maxWaitMicros).permit();
    }

    @Override
    public CompletableFuture<Permit> reacquireSlotsAsync(CallPlan admittedPlan) {
        return admitAsync(planner.planResume(admittedPlan));
    }

    @Override
    public boolean isClosed() {
        return planner.isClosed();
    }
}
