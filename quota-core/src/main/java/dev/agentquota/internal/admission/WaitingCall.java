package dev.agentquota.internal.admission;

import dev.agentquota.Attempt;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.adapt.AdaptationManager;
import dev.agentquota.internal.permit.AdmittedAttempt;
import dev.agentquota.internal.permit.PermitManager;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.SlotHolder;
import dev.agentquota.internal.schedule.AlternativeGroup;
import dev.agentquota.internal.schedule.FairShareCharges;
import dev.agentquota.internal.schedule.Scheduler;
import dev.agentquota.internal.schedule.Waiter;
import dev.agentquota.internal.stats.CallWait;
import dev.agentquota.internal.stats.DecisionRecorder;
import dev.agentquota.internal.stats.RefusedAttempt;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.store.Claim;
import dev.agentquota.store.Grant;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import org.jspecify.annotations.Nullable;

/**
 * The caller's side of a wait. It converts the scheduler's decision into a permit or a refusal, and completes the
 * outcome once.
 */
final class WaitingCall extends Waiter {
    /** The components that all waiting calls share. */
    record Dependencies(
            TimeSource timeSource,
            Scheduler scheduler,
            DecisionRecorder decisions,
            PermitManager permits,
            AdaptationManager adaptations) {}

    private final Dependencies dependencies;
    private final CallPlan initialPlan;
    private final CompletableFuture<Permit> outcome;

    /** Completes the outcome, since completion may run user code. */
    private final Executor executor;

    /** The thread that is still enqueuing this call, which may complete it without the executor. */
    private volatile @Nullable Thread submittingThread = Thread.currentThread();

    private volatile List<DecisionRecorder.WaitEndCallback> waitEndCallbacks = List.of();

    /** Null for one of a call's alternatives. */
    private volatile @Nullable CallWait callWait;

    WaitingCall(
            Dependencies dependencies,
            CallPlan plan,
            long waitStartMicros,
            long maxWaitMicros,
            boolean blocksBoundedPoolThread,
            List<SlotHolder> ancestors,
            @Nullable AlternativeGroup alternativeGroup,
            CompletableFuture<Permit> outcome,
            Executor executor) {
        super(plan, waitStartMicros, maxWaitMicros, blocksBoundedPoolThread, ancestors, alternativeGroup);
        this.dependencies = dependencies;
        this.initialPlan = plan;
        this.outcome = outcome;
        this.executor = executor;
    }

    /** Submits the call to the scheduler, and refuses it early if {@code precheck} yields a block reason. */
    void enqueue(CompletableFuture<Optional<BlockReason>> precheck) {
        CallWait wait = new CallWait(dependencies.decisions, initialPlan);
        callWait = wait;
        if (mayWait()) {
            wait.addWaiter(initialPlan, this);
            wait.startWait();
        }
        enqueueAlternative(precheck);
    }

    /** Like {@link #enqueue}, but leaves the call's {@link CallWait} to the {@link AlternativeSelector}. */
    @SuppressWarnings("FutureReturnValueIgnored") // if the precheck fails, the call is decided when it is dispatched
    void enqueueAlternative(CompletableFuture<Optional<BlockReason>> precheck) {
        if (mayWait()) {
            waitEndCallbacks = dependencies.decisions.notifyWaitStarted(initialPlan);
        }
        dependencies.scheduler.submit(this);
        precheck.thenAccept(blockReason ->
                blockReason.ifPresent(reason -> dependencies.scheduler.refuseEarly(this, initialPlan, reason)));
        submittingThread = null;
    }

    @SuppressWarnings("FutureReturnValueIgnored") // the stage only cleans up
    void withdrawWhenDone() {
        outcome.handle((permit, error) -> {
            dependencies.scheduler.withdraw(this);
            return null;
        });
    }

    /** Blocks until the wait has ended. */
    Attempt awaitOutcome() {
        return awaitOutcome(initialPlan, outcome, mayWait(), () -> dependencies.scheduler.withdraw(this));
    }

    /** Blocks until {@code outcome} completes. If {@code mayWait} is true, an interrupt withdraws the call. */
    static Attempt awaitOutcome(
            CallPlan initialPlan, CompletableFuture<Permit> outcome, boolean mayWait, Runnable withdraw) {
        // Returning the error as a value avoids a wrapper exception and its stack trace.
        CompletableFuture<Object> resultFuture = outcome.handle((permit, error) -> error != null ? error : permit);
        try {
            if (mayWait) {
                resultFuture.get();
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            CancellationException cancelled = new CancellationException(
                    "Interrupted while waiting for " + MessageText.quote(initialPlan.request.toString()));
            cancelled.initCause(e);
            if (outcome.completeExceptionally(cancelled)) {
                withdraw.run();
            }
        } catch (ExecutionException e) {
            throw new AssertionError("Errors are returned as values", e);
        }
        Object result = resultFuture.join();
        if (result instanceof AdmittedAttempt admitted) {
            return admitted;
        }
        if (result instanceof QuotaExceededException refusal) {
            return new RefusedAttempt(refusal);
        }
        throw (RuntimeException) result;
    }

    @Override
    protected void onAdmitted(CallPlan plan, Claim claim, Grant grant, @Nullable FairShareCharges fairShareCharges) {
        Permit permit = dependencies.permits.issuePermit(plan, claim, grant, fairShareCharges, getWaitedMicros());
        finishWait(!outcome.isDone(), null, () -> PermitManager.deliverPermit(permit, outcome));
    }

    @Override
    protected void onRefused(CallPlan plan, BlockReason blockReason, QuotaExceededException refusal) {
        dependencies.adaptations.onRefused(plan);
        CallWait wait = callWait;
        dependencies.decisions.recordRefusal(
                plan,
                blockReason,
                new RefusedAttempt(refusal),
                getWaitedMicros(),
                wait == null ? null : wait.getTraceId());
        finishWait(false, refusal, () -> outcome.completeExceptionally(refusal));
    }

    @Override
    protected void onFailed(IllegalArgumentException error) {
        finishWait(false, null, () -> outcome.completeExceptionally(error));
    }

    @Override
    protected void onWithdrawn() {
        finishWait(false, null, () -> {});
    }

    private void finishWait(boolean isAdmitted, @Nullable QuotaExceededException refusal, Runnable completion) {
        CallWait wait = callWait;
        if (wait != null) {
            wait.endWait(initialPlan, isAdmitted, getWaitedMicros(), refusal);
        }
        takeWaitEndCallbacks().forEach(callback -> callback.onWaitEnded(isAdmitted, getWaitedMicros(), refusal));
        if (submittingThread == Thread.currentThread() || outcome.isDone()) {
            completion.run();
        } else {
            executor.execute(completion);
        }
    }

    /** Returns the callbacks at most once, because a withdrawn call may still be admitted afterwards. */
    private synchronized List<DecisionRecorder.WaitEndCallback> takeWaitEndCallbacks() {
        List<DecisionRecorder.WaitEndCallback> callbacks = waitEndCallbacks;
        waitEndCallbacks = List.of();
        return callbacks;
    }

    private long getWaitedMicros() {
        return Math.max(0, dependencies.timeSource.nowMicros() - waitStartMicros);
    }
}
