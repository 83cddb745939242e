package dev.agentquota.internal.stats;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaListener;
import dev.agentquota.QuotaListener.Decision;
import dev.agentquota.Scope;
import dev.agentquota.internal.config.QuotaLocal;
import dev.agentquota.internal.money.BudgetAlertMonitor;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.internal.support.Micros;
import dev.agentquota.limit.BudgetStatus;
import dev.agentquota.spi.CallWaitListener;
import dev.agentquota.spi.LoggedDecision;
import dev.agentquota.spi.LoggedDecision.Outcome;
import dev.agentquota.store.Claim;
import dev.agentquota.store.Grant;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Counts each decision on a new call and notifies the listeners. It runs user code, so callers must hold no lock. */
public final class DecisionRecorder {
    private final QuotaLocal<QuotaActivity> activity;

    /** The counters of {@link #activity}, indexed directly to save one cache miss. */
    private final QuotaLocal<CallCounters> counters;

    private final BudgetAlertMonitor alerts;
    private final QuotaListener[] listeners;
    private final List<QuotaListener.Waits> waitListeners;
    private final List<QuotaListener.Waits> callWaitListeners;

    public DecisionRecorder(
            QuotaLocal<QuotaActivity> activity,
            BudgetAlertMonitor alerts,
            List<QuotaListener> listeners,
            List<QuotaListener.Waits> waitListeners) {
        this.alerts = alerts;
        this.activity = activity;
        this.counters = new QuotaLocal<>(quota -> activity.get(quota).counters());
        this.listeners = listeners.toArray(QuotaListener[]::new);
        this.waitListeners = waitListeners.stream()
                .filter(listener -> !(listener instanceof CallWaitListener))
                .toList();
        this.callWaitListeners = waitListeners.stream()
                .filter(CallWaitListener.class::isInstance)
                .toList();
    }

    /**
     * Records an admission. For a quota in shadow mode, the listeners are notified later by {@link
     * #recordShadowDecision}.
     */
    @SuppressWarnings("ReferenceEquality") // compares identity
    public void recordAdmission(CallPlan plan, Claim claim, Grant grant, long waitedMicros) {
        if (!plan.isNewCall) {
            return;
        }
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            counters.get(quotaPlan.quota()).countAdmission(plan.priority, !plan.isStateless);
            if (quotaPlan.key() != null || plan.run != null) {
                activity.get(quotaPlan.quota()).recordDecision(plan, quotaPlan, false, waitedMicros);
            }
            if (listeners.length > 0 && quotaPlan.enforcesKey()) {
                notifyListeners(plan, quotaPlan, true, waitedMicros, null);
            }
        }
        if (grant != Grant.NO_OP) {
            countLoans(plan, claim, grant);
        }
    }

    private void countLoans(CallPlan plan, Claim claim, Grant grant) {
        for (int i = 0; i < claim.size(); i++) {
            if (claim.getItem(i).limits().hasLoans() && grant.isBorrowed(i, false)) {
                activity.get(plan.getQuotaPlan(claim.getItem(i).scope().getQuota())
                                .quota())
                        .counters()
                        .borrowed
                        .increment();
            }
        }
    }

    /** Records the decision that shadow-mode limits would have made on an admitted call. */
    public void recordShadowDecision(
            CallPlan plan, QuotaPlan quotaPlan, long waitedMicros, @Nullable QuotaExceededException refusal) {
        if (plan.isNewCall) {
            if (refusal != null) {
                activity.get(quotaPlan.quota()).counters().countRefusal(plan.priority, refusal.reason(), true);
                if (quotaPlan.key() != null) {
                    activity.get(quotaPlan.quota()).busyKeys().recordShadowRefusal(quotaPlan.key(), plan.priority);
                }
            }
            notifyListeners(plan, quotaPlan, true, waitedMicros, refusal);
        }
    }

    /** Records a refusal on the thread that requested the call. */
    public void recordRefusal(CallPlan plan, BlockReason blockReason, RefusedAttempt refusal, long waitedMicros) {
        recordRefusal(plan, blockReason, refusal, waitedMicros, findTraceId(plan));
    }

    /** Records the refusal of a plan. A refused alternative does not count as a refused call. */
    public void recordRefusal(
            CallPlan plan,
            BlockReason blockReason,
            RefusedAttempt refusal,
            long waitedMicros,
            @Nullable String traceId) {
        BudgetStatus budgetStatus = blockReason.budgetStatus();
        // An alternative that is blocked by holds may still be admitted after waiting, so it raises no alert.
        if (budgetStatus != null && !(plan.isAlternative() && budgetStatus.getHeldAmount() > 0)) {
            alerts.onBudgetRefusal(blockReason, budgetStatus);
        }
        if (!plan.isAlternative()) {
            recordCallRefusal(plan, refusal, waitedMicros, traceId);
        }
    }

    /** Counts a refused call against the quota that refused it. */
    public void recordCallRefusal(CallPlan plan, RefusedAttempt refusal, long waitedMicros, @Nullable String traceId) {
        if (plan.isNewCall) {
            QuotaPlan refusingPlan = plan.getQuotaPlan(refusal.quota);
            QuotaActivity quotaActivity = activity.get(refusingPlan.quota());
            quotaActivity.counters().countRefusal(plan.priority, refusal.reason, false);
            quotaActivity.recordDecision(plan, refusingPlan, true, waitedMicros);
            if (refusal.reason == Reason.RUN_LIMIT && plan.run != null) {
                quotaActivity.runCosts().recordLimitReached(plan.run, plan, refusingPlan);
            }
            logDecision(
                    plan, Outcome.REFUSED, refusal.reason, refusal.getLimit(), refusal.quota, waitedMicros, traceId);
            if (listeners.length > 0) {
                notifyListeners(plan, refusingPlan, false, waitedMicros, refusal.getException());
            }
        }
    }

    /** Returns the trace of a call with a key. It must be called on the thread that requested the call. */
    @Nullable
    String findTraceId(CallPlan plan) {
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            if (quotaPlan.key() != null) {
                if (!plan.isLedgerEnabled) {
                    return activity.get(quotaPlan.quota()).traceIdSupplier().get();
                }
                return plan.details.traceId().isEmpty() ? null : plan.details.traceId();
            }
        }
        return null;
    }

    void logWait(
            CallPlan plan, BlockReason blockReason, boolean isAdmitted, long waitedMicros, @Nullable String traceId) {
        if (plan.isNewCall) {
            logDecision(
                    plan,
                    isAdmitted ? Outcome.ADMITTED : Outcome.WITHDRAWN,
                    blockReason.reason(),
                    blockReason.limit(),
                    blockReason.getQuota().name,
                    waitedMicros,
                    traceId);
        }
    }

    /** Logs the decision under the call's key on each of its quotas, so that any of them explains the call. */
    private void logDecision(
            CallPlan plan,
            Outcome outcome,
            Reason reason,
            String limit,
            String blockingQuota,
            long waitedMicros,
            @Nullable String traceId) {
        LoggedDecision decision = null;
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            if (quotaPlan.key() != null) {
                QuotaActivity quotaActivity = activity.get(quotaPlan.quota());
                if (decision == null) {
                    decision = new LoggedDecision(
                            quotaActivity.timeSource().nowMicros(),
                            outcome,
                            reason,
                            limit,
                            blockingQuota,
                            waitedMicros,
                            plan.run == null ? null : plan.run.getId(),
                            traceId);
                }
                quotaActivity.decisionLog().appendDecision(quotaPlan.key(), decision);
            }
        }
    }

    /** Records, for each paused quota of a call's alternatives, the quotas that its calls go to instead. */
    public void recordPausedAlternatives(List<CallPlan> plans) {
        for (CallPlan plan : plans) {
            for (QuotaPlan quotaPlan : plan.quotaPlans) {
                if (quotaPlan.isPaused() && !quotaPlan.isKeyPaused()) {
                    activity.get(quotaPlan.quota()).alternatives().recordFallbacks(plan, plans);
                }
            }
        }
    }

    /** Counts the selected alternative on the quotas of all the call's alternatives. */
    public void recordSelectedAlternative(List<CallPlan> plans, CallPlan selectedPlan) {
        AlternativeCounters failureCounters =
                activity.get(selectedPlan.quotaPlans[0].quota()).alternatives();
        plans.stream()
                .flatMap(plan -> Stream.of(plan.quotaPlans))
                .map(QuotaPlan::quota)
                .distinct()
                .forEach(quota -> activity.get(quota).alternatives().countAdmission(selectedPlan, failureCounters));
    }

    private void notifyListeners(
            CallPlan plan,
            QuotaPlan quotaPlan,
            boolean isAdmitted,
            long waitedMicros,
            @Nullable QuotaExceededException refusal) {
        for (QuotaListener listener : listeners) {
            notifyListener(listener, plan, quotaPlan, isAdmitted, waitedMicros, refusal);
        }
    }

    static void notifyListener(
            QuotaListener listener,
            CallPlan plan,
            QuotaPlan quotaPlan,
            boolean isAdmitted,
            long waitedMicros,
            @Nullable QuotaExceededException refusal) {
        try {
            listener.onDecision(new Decision(
                    quotaPlan.quota().name,
                    quotaPlan.key(),
                    plan.priority,
                    isAdmitted,
                    Micros.toDuration(waitedMicros),
                    refusal));
        } catch (RuntimeException | Error e) {
            EngineLog.warn("QuotaListener " + listener.getClass().getName() + " threw an exception in onDecision", e);
        }
    }

    /** Called when a wait ends, before the caller receives the outcome. */
    public interface WaitEndCallback {
        void onWaitEnded(boolean isAdmitted, long waitedMicros, @Nullable QuotaExceededException refusal);
    }

    /** Notifies each {@link CallWaitListener}, and returns the listeners for the end of the wait. */
    List<QuotaListener> notifyCallWaitStarted(CallPlan plan) {
        return callWaitListeners.isEmpty() || plan.quotaPlans.length == 0
                ? List.of()
                : callWaitListeners.stream()
                        .flatMap(listener -> Stream.ofNullable(notifyWaitListener(listener, plan, plan.quotaPlans[0])))
                        .toList();
    }

    private static @Nullable QuotaListener notifyWaitListener(
            QuotaListener.Waits listener, CallPlan plan, QuotaPlan quotaPlan) {
        try (Scope callerScope = plan.outerCaller.restore()) {
            return listener.onWait(quotaPlan.quota().name, quotaPlan.key(), plan.priority);
        } catch (RuntimeException | Error e) {
            EngineLog.warn("Wait listener " + listener.getClass().getName() + " threw an exception in onWait", e);
            return null;
        }
    }

    /** Notifies the wait listeners that a call is being queued, and returns the callbacks for the end of the wait. */
    public List<WaitEndCallback> notifyWaitStarted(CallPlan plan) {
        List<WaitEndCallback> callbacks = waitListeners.isEmpty() ? List.of() : new ArrayList<>(plan.quotaPlans.length);
        for (QuotaListener.Waits listener : waitListeners) {
            for (QuotaPlan quotaPlan : plan.quotaPlans) {
                QuotaListener endListener = notifyWaitListener(listener, plan, quotaPlan);
                if (endListener != null) {
                    callbacks.add((isAdmitted, waitedMicros, refusal) ->
                            notifyListener(endListener, plan, quotaPlan, isAdmitted, waitedMicros, refusal));
                }
            }
        }
        return callbacks;
    }
}
