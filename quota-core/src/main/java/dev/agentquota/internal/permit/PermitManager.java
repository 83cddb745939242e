package dev.agentquota.internal.permit;

import dev.agentquota.Permit;
import dev.agentquota.ProviderError;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.adapt.AdaptationManager;
import dev.agentquota.internal.config.QuotaLocal;
import dev.agentquota.internal.money.UsageLedger;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallObserver;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.ClaimFactory;
import dev.agentquota.internal.plan.LedgerCosts;
import dev.agentquota.internal.plan.Planner;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.plan.ReservationPlanner;
import dev.agentquota.internal.schedule.FairShareCharges;
import dev.agentquota.internal.schedule.RunningCall;
import dev.agentquota.internal.schedule.Scheduler;
import dev.agentquota.internal.stats.CallCounters;
import dev.agentquota.internal.stats.DecisionRecorder;
import dev.agentquota.internal.stats.QuotaActivity;
import dev.agentquota.internal.support.StoreClient;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.AcquireResult;
import dev.agentquota.store.Claim;
import dev.agentquota.store.Costs;
import dev.agentquota.store.Denial;
import dev.agentquota.store.Grant;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** Creates permits from grants, and forwards their settlements, failures and releases to the other components. */
public final class PermitManager {
    /** Reacquires the slots that a running call has released. */
    public interface SlotAcquirer {
        Permit reacquireSlots(CallPlan admittedPlan);

        CompletableFuture<Permit> reacquireSlotsAsync(CallPlan admittedPlan);

        boolean isClosed();
    }

    final SlotAcquirer slotAcquirer;
    final UsageLedger ledger;
    final ExitFlusher exitFlusher;
    private final TimeSource timeSource;
    private final StoreClient store;
    private final Planner planner;
    private final Scheduler scheduler;
    private final AdaptationManager adaptations;
    private final QuotaLocal<QuotaActivity> activity;
    private final DecisionRecorder decisions;
    private final StatelessPermit statelessPermit;
    private final StatelessPermit unlimitedPermit;

    public PermitManager(
            TimeSource timeSource,
            StoreClient store,
            Planner planner,
            Scheduler scheduler,
            AdaptationManager adaptations,
            QuotaLocal<QuotaActivity> activity,
            DecisionRecorder decisions,
            UsageLedger ledger,
            ExitFlusher exitFlusher,
            SlotAcquirer slotAcquirer) {
        this.exitFlusher = exitFlusher;
        this.ledger = ledger;
        this.timeSource = timeSource;
        this.store = store;
        this.planner = planner;
        this.scheduler = scheduler;
        this.adaptations = adaptations;
        this.activity = activity;
        this.decisions = decisions;
        this.slotAcquirer = slotAcquirer;
        this.statelessPermit = new StatelessPermit(adaptations, true);
        this.unlimitedPermit = new StatelessPermit(adaptations, false);
    }

    /**
     * Issues the permit of an admitted call. {@code fairShareCharges} is null unless the call went through the queue.
     */
    public AdmittedAttempt issuePermit(
            CallPlan plan, Claim claim, Grant grant, @Nullable FairShareCharges fairShareCharges, long waitedMicros) {
        decisions.recordAdmission(plan, claim, grant, waitedMicros);
        if (plan.run != null) {
            planner.recordAdmission(plan, plan.run);
            scheduler.onRunStarted(plan.run);
        }
        Grant combinedGrant = grant;
        for (int i = 0; plan.hasShadow && i < plan.quotaPlans.length; i++) {
            QuotaPlan quotaPlan = plan.quotaPlans[i];
            if (!quotaPlan.enforcesKey()) {
                combinedGrant = new ShadowGrant(combinedGrant, acquireShadowGrant(plan, quotaPlan, waitedMicros));
            }
        }
        return plan.isStateless
                ? (plan.quotaPlans.length > 0 && !plan.hasShadowQuota() ? statelessPermit : unlimitedPermit)
                : new HeldPermit(
                        this,
                        plan,
                        claim,
                        combinedGrant,
                        fairShareCharges,
                        fairShareCharges != null || plan.hasAdaptations || plan.isLedgerEnabled
                                ? timeSource.nowMicros()
                                : 0,
                        waitedMicros);
    }

    private CompletableFuture<Grant> acquireShadowGrant(CallPlan plan, QuotaPlan quotaPlan, long waitedMicros) {
        Claim claim = ClaimFactory.createShadowClaim(quotaPlan, plan.priority);
        return store.acquireAsync(ReservationPlanner.addShadowReservation(claim, quotaPlan))
                .thenCompose(acquireResult -> {
                    decisions.recordShadowDecision(
                            plan, quotaPlan, waitedMicros, findShadowRefusal(plan, quotaPlan, claim, acquireResult));
                    // The call runs despite a shadow denial, so its spend must still be counted.
                    return acquireResult instanceof Grant
                            ? CompletableFuture.completedFuture(acquireResult)
                            : store.acquireAsync(ReservationPlanner.addShadowReservation(
                                    ClaimFactory.createBudgetOnlyClaim(claim), quotaPlan));
                })
                .thenApply(acquireResult -> acquireResult instanceof Grant grant ? grant : Grant.NO_OP);
    }

    private @Nullable QuotaExceededException findShadowRefusal(
            CallPlan plan, QuotaPlan quotaPlan, Claim claim, AcquireResult acquireResult) {
        if (quotaPlan.isKeyPausedInShadow()) {
            return BlockReason.ofPausedMode(quotaPlan).toException(Reason.PAUSED, plan, 0, 0, "");
        }
        if (!(acquireResult instanceof Denial denial)) {
            return null;
        }
        BlockReason blockReason = BlockReason.of(plan, claim, denial, 0);
        Limit oversizedLimit = ClaimFactory.findOversizedLimit(claim.getItem(denial.itemIndex()));
        Reason reason =
                oversizedLimit != null && !oversizedLimit.isRunLimit() ? Reason.TOO_LARGE : blockReason.reason();
        return blockReason.toException(
                reason, plan, 0, scheduler.getQueueView(blockReason.getQuota()).size(), "");
    }

    /**
     * Completes {@code outcome} with {@code permit}. If the caller has cancelled, closes the permit and refunds its
     * estimates.
     */
    public static void deliverPermit(Permit permit, CompletableFuture<Permit> outcome) {
        if (!outcome.complete(permit) && permit instanceof HeldPermit heldPermit) {
            heldPermit.abandon();
        }
    }

    @Nullable
    CallObserver observeCall(CallPlan plan, long admittedAtMicros) {
        return adaptations.observeCall(plan, admittedAtMicros);
    }

    boolean isOverload(Throwable error) {
        return adaptations.isOverload(error);
    }

    void onSettled(CallPlan plan) {
        scheduler.wakeWaiters(plan);
    }

    void onSettledAfterClose(CallPlan plan, Costs actual) {
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            LedgerCosts.computeExcessAmounts(quotaPlan, actual)
                    .forEach(excess -> countSpent(
                            plan,
                            quotaPlan,
                            Costs.of(excess.unit(), excess.amount().doubleValue())));
        }
    }

    Optional<ProviderError> onFailed(QuotaPlan[] quotaPlans, Throwable error, long admittedAtMicros) {
        return adaptations.recordFailure(quotaPlans, error, admittedAtMicros);
    }

    void onCallEnded(CallPlan plan, Costs settled, HeldPermit.CallOutcome outcome, long admittedAtMicros) {
        for (int i = 0; plan.isNewCall && i < plan.quotaPlans.length; i++) {
            QuotaPlan quotaPlan = plan.quotaPlans[i];

            if (!quotaPlan.costs().isEmpty()) {
                countSpent(plan, quotaPlan, quotaPlan.costs().applySettlement(settled));
            }
            getCounters(quotaPlan).countCompletion();
            if (quotaPlan.runLimitPlan() != null) {
                quotaPlan.runLimitPlan().recordCompletion(settled);
            }
            if (outcome != HeldPermit.CallOutcome.NEUTRAL) {
                adaptations.recordCompletion(
                        quotaPlan, settled, outcome == HeldPermit.CallOutcome.FAILURE, admittedAtMicros);
            }
        }
    }

    void onSlotsReleased(
            RunningCall call, @Nullable FairShareCharges fairShareCharges, Costs settled, long admittedAtMicros) {
        scheduler.onSlotsReleased(call, fairShareCharges, settled, admittedAtMicros);
    }

    boolean isPreemptionRequested(RunningCall call) {
        return scheduler.shouldYield(call);
    }

    void countFailure(CallPlan plan) {
        if (plan.isAlternative()) {
            activity.get(plan.quotaPlans[0].quota()).alternatives().countFailure(plan);
        }
    }

    void countYield(CallPlan plan) {
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            getCounters(quotaPlan).yielded.increment();
        }
    }

    private void countSpent(CallPlan plan, QuotaPlan quotaPlan, Costs costs) {
        activity.get(quotaPlan.quota()).recordSpend(plan, costs);
    }

    private CallCounters getCounters(QuotaPlan quotaPlan) {
        return activity.get(quotaPlan.quota()).counters();
    }
}
