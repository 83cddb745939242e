package dev.agentquota.internal.stats;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaListener;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.schedule.Waiter;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Attributes one call's wait to the limit that blocked it. A call with alternatives has several waiters and one wait.
 * It is created on the caller's thread, because the wait may end in another call's trace.
 */
public final class CallWait {
    private record Member(CallPlan plan, Waiter waiter) {}

    private final DecisionRecorder decisions;
    private final CallPlan firstPlan;
    private final @Nullable String traceId;
    private final List<Member> members = new ArrayList<>(1);

    /** Null before the wait starts and after it has ended. */
    private @Nullable List<QuotaListener> endListeners;

    public CallWait(DecisionRecorder decisions, CallPlan firstPlan) {
        this.decisions = decisions;
        this.firstPlan = firstPlan;
        this.traceId = decisions.findTraceId(firstPlan);
    }

    public @Nullable String getTraceId() {
        return traceId;
    }

    public void startWait() {
        List<QuotaListener> listeners = decisions.notifyCallWaitStarted(firstPlan);
        synchronized (this) {
            endListeners = listeners;
        }
    }

    public synchronized void addWaiter(CallPlan plan, Waiter waiter) {
        members.add(new Member(plan, waiter));
    }

    /** Ends the wait if it has started. Only the first call has an effect. */
    public void endWait(
            CallPlan plan, boolean isAdmitted, long waitedMicros, @Nullable QuotaExceededException refusal) {
        List<QuotaListener> listeners;
        CallPlan blockedPlan = plan;
        BlockReason blockReason = null;
        synchronized (this) {
            listeners = endListeners;
            endListeners = null;
            for (int i = 0; refusal == null && i < members.size(); i++) {
                Member member = members.get(i);
                BlockReason memberReason = member.waiter.getLatestBlockReason();
                if (memberReason != null && (blockReason == null || member.plan.equals(plan))) {
                    blockedPlan = member.plan;
                    blockReason = memberReason;
                }
            }
        }
        if (listeners == null) {
            return;
        }
        if (blockReason != null) {
            decisions.logWait(plan, blockReason, isAdmitted, waitedMicros, traceId);
        }
        String blockingQuota = refusal != null
                ? refusal.quota()
                : blockReason != null ? blockReason.getQuota().name : plan.quotaPlans[0].quota().name;
        for (QuotaListener listener : listeners) {
            DecisionRecorder.notifyListener(
                    listener, blockedPlan, blockedPlan.getQuotaPlan(blockingQuota), isAdmitted, waitedMicros, refusal);
        }
    }
}
