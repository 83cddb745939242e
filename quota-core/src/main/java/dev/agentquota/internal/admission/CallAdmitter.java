package dev.agentquota.internal.admission;

import dev.agentquota.Attempt;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.internal.call.ContextFrame;
import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.PermitShare;
import dev.agentquota.internal.plan.Planner;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiFunction;
import org.jspecify.annotations.Nullable;

/** Plans a request for the current caller, and passes it to the {@link AdmissionController}. */
public record CallAdmitter(Planner planner, AdmissionController admission) {
    public Permit acquire(QuotaRequest request) {
        if (hasAlternatives(request)) {
            return admission
                    .admitAlternatives(planAlternatives(request, planner::planCall), true)
                    .permit();
        }
        CallPlan plan = planner.planCall(request, ContextFrame.getCurrent());
        return admission.admit(plan, plan.maxWaitMicros).permit();
    }

    public Permit acquireNested(QuotaRequest request) {
        if (hasAlternatives(request)) {
            return admission
                    .admitAlternatives(planAlternatives(request, planner::planNested), true)
                    .permit();
        }
        CallPlan plan = planner.planNested(request, ContextFrame.getCurrent());
        return admission.admit(plan, plan.maxWaitMicros).permit();
    }

    public Permit acquireForMethod(QuotaRequest request) {
        CallPlan plan = planner.applyPermitShare(planner.planNested(request, ContextFrame.getCurrent()), true);
        PermitShare share = plan.share;
        return share == null ? admission.admit(plan, plan.maxWaitMicros).permit() : acquireWithShare(plan, share);
    }

    private Permit acquireWithShare(CallPlan plan, PermitShare share) {
        try {
            return admission.admit(plan, plan.maxWaitMicros).permit();
        } catch (RuntimeException e) {
            share.admission().cancelShare(share);
            throw e;
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored") // the stage only cancels the share
    public CompletableFuture<Permit> acquireForMethodAsync(QuotaRequest request) {
        CallPlan plan = planner.applyPermitShare(planner.planCall(request, ContextFrame.getCurrent()), false);
        CompletableFuture<Permit> outcome = admission.admitAsync(plan);
        PermitShare share = plan.share;
        if (share != null) {
            outcome.whenComplete((_, error) -> {
                if (error != null) {
                    share.admission().cancelShare(share);
                }
            });
        }
        return outcome;
    }

    public Attempt tryAcquire(QuotaRequest request) {
        return hasAlternatives(request)
                ? admission.admitAlternatives(planAlternatives(request, planner::planCall), false)
                : admission.admit(planner.planCall(request, ContextFrame.getCurrent()), 0);
    }

    public CompletableFuture<Permit> acquireAsync(QuotaRequest request) {
        return hasAlternatives(request)
                ? admission.admitAlternativesAsync(planAlternatives(request, planner::planCall))
                : admission.admitAsync(planner.planCall(request, ContextFrame.getCurrent()));
    }

    private static boolean hasAlternatives(QuotaRequest request) {
        return InternalFieldAccess.getOptions(request).rank() != null;
    }

    private static List<CallPlan> planAlternatives(
            QuotaRequest request, BiFunction<QuotaRequest, @Nullable ContextFrame, CallPlan> planFunction) {
        List<CallPlan> plans = InternalFieldAccess.getAlternatives(request).stream()
                .map(alternative -> planFunction.apply(alternative, ContextFrame.getCurrent()))
                .toList();
        Planner.checkAlternatives(plans);
        return plans;
    }
}
