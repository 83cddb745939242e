package dev.agentquota.internal.admission;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.permit.PermitManager;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.Planner;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.plan.SlotHolder;
import dev.agentquota.internal.schedule.AlternativeGroup;
import dev.agentquota.internal.stats.CallWait;
import dev.agentquota.internal.stats.RefusedAttempt;
import dev.agentquota.internal.support.Micros;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Resolves a call with alternatives to one permit or one refusal.
 *
 * <p>It first tries the eligible alternatives in order without waiting, so that the first with capacity is selected. It
 * then waits on all eligible alternatives at once, as an {@link AlternativeGroup}. An alternative with a delay becomes
 * eligible when the delay has elapsed, or when all earlier alternatives have refused the call. If the call's key is paused on any alternative, the call is refused.
 */
final class AlternativeSelector {

    /** The options of the call. Outcomes are completed on {@code executor}. */
    record CallOptions(
            boolean mayWait, boolean blocksBoundedPoolThread, List<SlotHolder> ancestors, Executor executor) {}

    /** Checks whether a plan would be refused even at the head of its queues. */
    interface Precheck {
        CompletableFuture<Optional<BlockReason>> checkPlan(CallPlan plan, long maxWaitMicros);
    }

    private static final class Alternative {
        final CallPlan plan;
        final long maxWaitMicros;
        final long delayMicros;
        final CompletableFuture<Permit> waitOutcome = new CompletableFuture<>();
        boolean isActive;

        @Nullable
        QuotaExceededException refusal;

        long refusedAtMicros;

        Alternative(CallPlan plan, boolean mayWait) {
            this.plan = plan;
            this.maxWaitMicros = mayWait ? plan.maxWaitMicros : 0;
            this.delayMicros = Micros.of(
                    requireNonNull(InternalFieldAccess.getOptions(plan.request).rank())
                            .eligibleAfter());
        }

        long getRetryAtMicros() {
            return requireNonNull(refusal)
                    .retryAfter()
                    .map(retryAfter -> refusedAtMicros + Micros.of(retryAfter))
                    .orElse(Long.MAX_VALUE);
        }
    }

    /** Cancels the remaining waits. It never reaches a caller, so one instance is shared. */
    @SuppressWarnings("StaticAssignmentOfThrowable")
    private static final CancellationException SELECTION_FINISHED = new CancellationException();

    private final WaitingCall.Dependencies dependencies;
    private final List<Alternative> alternatives;
    private final long waitStartMicros;
    private final CallOptions callOptions;
    private final Precheck precheck;
    private final Planner planner;
    private final CompletableFuture<Permit> outcome;
    private final AlternativeGroup alternativeGroup = new AlternativeGroup();
    private final List<CallPlan> plans;
    private final CallWait callWait;
    private boolean isRefused;

    AlternativeSelector(
            WaitingCall.Dependencies dependencies,
            List<CallPlan> plans,
            long waitStartMicros,
            CallOptions callOptions,
            Precheck precheck,
            Planner planner,
            CompletableFuture<Permit> outcome) {
        this.dependencies = dependencies;
        this.alternatives = plans.stream()
                .map(plan -> new Alternative(plan, callOptions.mayWait))
                .toList();
        this.waitStartMicros = waitStartMicros;
        this.callOptions = callOptions;
        this.precheck = precheck;
        this.planner = planner;
        this.outcome = outcome;
        this.plans = plans;
        this.callWait = new CallWait(dependencies.decisions(), plans.getFirst());
    }

    void start() {
        dependencies.decisions().recordPausedAlternatives(plans);
        refuseIfKeyPaused();
        tryAlternativesFrom(0);
    }

    /** Checks the current settings, because a key may be paused while its call waits. */
    private void refuseIfKeyPaused() {
        for (Alternative alternative : alternatives) {
            CallPlan plan = refreshIfValid(alternative.plan);
            for (QuotaPlan quotaPlan : plan.quotaPlans) {
                if (quotaPlan.isKeyPaused() && tryMarkRefused()) {
                    refuseCall(plan, BlockReason.ofPausedMode(quotaPlan).toException(Reason.PAUSED, plan, 0, 0, ""));
                }
            }
        }
    }

    private CallPlan refreshIfValid(CallPlan plan) {
        try {
            return planner.refreshPlan(plan);
        } catch (IllegalArgumentException | IllegalStateException _) {
            return plan; // The scheduler fails the call when it refreshes the same plan.
        }
    }

    private void refuseCall(CallPlan plan, QuotaExceededException refusal) {
        long waitedMicros = getWaitedMicros();
        dependencies
                .decisions()
                .recordCallRefusal(plan, new RefusedAttempt(refusal), waitedMicros, callWait.getTraceId());
        callWait.endWait(plan, false, waitedMicros, refusal);
        outcome.completeExceptionally(refusal);
    }

    private long getWaitedMicros() {
        return dependencies.timeSource().nowMicros() - waitStartMicros;
    }

    @SuppressWarnings("FutureReturnValueIgnored") // each stage propagates both success and failure
    private void tryAlternativesFrom(int index) {
        if (outcome.isDone()) {
            return;
        }
        if (index == alternatives.size()) {
            startWaiting();
            return;
        }
        Alternative alternative = alternatives.get(index);
        if (!isDue(alternative, waitStartMicros)) {
            tryAlternativesFrom(index + 1);
            return;
        }
        CompletableFuture<Permit> attempt = new CompletableFuture<>();
        handleAttempt(attempt, refusal -> {
            if (alternative.maxWaitMicros == 0) {
                recordRefusal(alternative, refusal);
            }
            tryAlternativesFrom(index + 1);
        });
        new WaitingCall(
                        dependencies,
                        alternative.plan,
                        waitStartMicros,
                        0,
                        false,
                        callOptions.ancestors,
                        null,
                        attempt,
                        callOptions.executor)
                .enqueueAlternative(precheck.checkPlan(alternative.plan, 0));
    }

    @SuppressWarnings("FutureReturnValueIgnored") // the stage only cleans up
    private void startWaiting() {
        long longestWaitMicros = alternatives.stream()
                .mapToLong(alternative -> alternative.maxWaitMicros)
                .max()
                .orElseThrow();
        List<Runnable> timerCancellations = alternatives.stream()
                .filter(alternative -> alternative.delayMicros > 0 && alternative.delayMicros < longestWaitMicros)
                .map(alternative -> dependencies
                        .timeSource()
                        .schedule(
                                waitStartMicros + alternative.delayMicros,
                                () -> callOptions.executor.execute(this::activateDueAlternatives)))
                .toList();
        if (longestWaitMicros > 0) {
            callWait.startWait();
        }
        outcome.whenComplete((permit, error) -> {
            callWait.endWait(plans.getFirst(), false, getWaitedMicros(), null);
            timerCancellations.forEach(Runnable::run);
            alternatives.forEach(alternative -> alternative.waitOutcome.completeExceptionally(SELECTION_FINISHED));
        });
        activateDueAlternatives();
    }

    private void activateDueAlternatives() {
        refuseIfKeyPaused();
        for (Alternative alternative : alternatives) {
            if (!outcome.isDone() && tryActivate(alternative)) {
                handleAttempt(alternative.waitOutcome, refusal -> {
                    recordRefusal(alternative, refusal);
                    activateDueAlternatives();
                });
                WaitingCall waiter = new WaitingCall(
                        dependencies,
                        alternative.plan,
                        waitStartMicros,
                        alternative.maxWaitMicros,
                        callOptions.blocksBoundedPoolThread,
                        callOptions.ancestors,
                        alternativeGroup,
                        alternative.waitOutcome,
                        callOptions.executor);
                callWait.addWaiter(alternative.plan, waiter);
                waiter.enqueueAlternative(precheck.checkPlan(
                        alternative.plan,
                        Math.max(
                                1,
                                waitStartMicros
                                        + alternative.maxWaitMicros
                                        - dependencies.timeSource().nowMicros())));
                waiter.withdrawWhenDone();
            }
        }
        Alternative earliestRetry = takeEarliestRetryIfAllRefused();
        if (earliestRetry != null) {
            refuseCall(earliestRetry.plan, requireNonNull(earliestRetry.refusal));
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored") // both outcomes are handled
    private void handleAttempt(CompletableFuture<Permit> attempt, Consumer<QuotaExceededException> onRefusal) {
        attempt.handle((permit, error) -> {
            if (error == null) {
                CallPlan selectedPlan = plans.get(permit.choice());
                dependencies.decisions().recordSelectedAlternative(plans, selectedPlan);
                callWait.endWait(selectedPlan, true, getWaitedMicros(), null);
                PermitManager.deliverPermit(permit, outcome);
            } else if (error instanceof QuotaExceededException refusal) {
                onRefusal.accept(refusal);
            } else {
                outcome.completeExceptionally(error);
            }
            return null;
        });
    }

    private synchronized boolean isDue(Alternative alternative, long now) {
        return now - waitStartMicros >= alternative.delayMicros
                || alternatives.stream()
                        .takeWhile(other -> other != alternative)
                        .allMatch(other -> other.refusal != null);
    }

    /** Activates {@code alternative} if it is due, and returns whether this call activated it. */
    private synchronized boolean tryActivate(Alternative alternative) {
        boolean isActivated = !alternative.isActive
                && isDue(alternative, dependencies.timeSource().nowMicros());
        alternative.isActive |= isActivated;
        return isActivated;
    }

    private synchronized void recordRefusal(Alternative alternative, QuotaExceededException refusal) {
        alternative.isActive = true;
        alternative.refusal = refusal;
        alternative.refusedAtMicros = dependencies.timeSource().nowMicros();
    }

    private synchronized boolean tryMarkRefused() {
        boolean isFirstRefusal = !isRefused && !outcome.isDone();
        isRefused = true;
        return isFirstRefusal;
    }

    private synchronized @Nullable Alternative takeEarliestRetryIfAllRefused() {
        if (isRefused || alternatives.stream().anyMatch(alternative -> alternative.refusal == null)) {
            return null;
        }
        isRefused = true;
        return Collections.min(alternatives, Comparator.comparingLong(Alternative::getRetryAtMicros));
    }
}
