package dev.agentquota.internal.permit;

import dev.agentquota.ProviderError;
import dev.agentquota.internal.adapt.AdaptationManager;
import dev.agentquota.internal.money.CallRecorder;
import dev.agentquota.internal.plan.CallObserver;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.schedule.FairShareCharges;
import dev.agentquota.internal.support.Micros;
import dev.agentquota.spi.CallTiming;
import dev.agentquota.store.Claim;
import dev.agentquota.store.Costs;
import dev.agentquota.store.Grant;
import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The permit of a call that holds a slot or an estimate, or whose outcome is reported to an adaptation. */
final class HeldPermit extends SuspendablePermit implements CallTiming.Source {
    enum CallOutcome {
        SUCCESS,
        FAILURE,
        NEUTRAL
    }

    private final @Nullable FairShareCharges fairShareCharges;
    private final long admittedAtMicros;
    private final @Nullable CallObserver observer;

    // Written under this permit's monitor.
    private Costs settled = Costs.NONE;
    private CallOutcome outcome = CallOutcome.SUCCESS;
    private boolean isDetached;

    /** Null if the call is not recorded in any ledger. */
    private @Nullable CallRecorder recorder;

    HeldPermit(
            PermitManager permits,
            CallPlan plan,
            Claim claim,
            Grant grant,
            @Nullable FairShareCharges fairShareCharges,
            long admittedAtMicros,
            long waitedMicros) {
        super(permits, plan, claim, grant);
        this.recorder = plan.isLedgerEnabled
                ? new CallRecorder(permits.ledger, plan, grant, admittedAtMicros, waitedMicros)
                : null;
        this.fairShareCharges = fairShareCharges;
        this.admittedAtMicros = admittedAtMicros;
        this.observer = permits.observeCall(plan, admittedAtMicros);
    }

    @Override
    public void settle(String unit, double actual) {

        // A unit that the plan has is canonical already.
        boolean isPlannedUnit = hasCostIn(unit);
        String normalizedUnit = isPlannedUnit ? unit : Costs.normalizeUnit(unit);
        boolean hasEstimate = isPlannedUnit || hasCostIn(normalizedUnit);
        if (!hasEstimate && plan.hasShadowQuota()) {
            return;
        }
        if (!hasEstimate) {
            throw AdmittedAttempt.createMissingEstimateException(unit);
        }
        if (actual >= 0 && !Double.isInfinite(actual)) {
            settle(Costs.of(normalizedUnit, actual));
        }
    }

    private boolean hasCostIn(String canonicalUnit) {
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            if (quotaPlan.costs().hasUnit(canonicalUnit)) {
                return true;
            }
        }
        return false;
    }

    /** Settles several units in one write, skipping those that are already settled. */
    void settle(Costs actual) {
        settleExpandedCosts(permits.ledger.getUnits().expandCosts(actual));
    }

    private void settleExpandedCosts(Costs actual) {
        synchronized (this) {
            boolean isFirstSettlement = settled.isEmpty();
            Costs newCosts = isFirstSettlement ? actual : settled.reduceUnits(actual, Costs::withoutUnit);
            if (newCosts.isEmpty() || isDetached) {
                return;
            }
            settled = isFirstSettlement ? newCosts : settled.mergeWith(newCosts);
            if (isClosed()) {
                settleAfterClose(newCosts);
            } else if (recorder != null) {
                recorder.settleUnits(newCosts, isFirstSettlement);
            } else {
                grant.settle(newCosts);
            }
        }
        permits.onSettled(plan);
        permits.exitFlusher.onSettlement();
    }

    private void settleAfterClose(Costs newCosts) {
        if (recorder != null) {
            recorder.chargeExcess(newCosts);
        } else {
            grant.chargeExcess(newCosts);
        }
        permits.onSettledAfterClose(plan, newCosts);
    }

    @Override
    public @Nullable String getReservationId() {
        return Objects.toString(grant.getReservationId(), null);
    }

    @Override
    public void recordQueueDelay(Duration delay) {
        super.recordQueueDelay(delay);
        if (observer != null) {
            observer.onQueueDelay(Micros.of(delay));
        }
    }

    @Override
    public CallTiming getTiming() {
        return observer == null ? CallTiming.NONE : observer;
    }

    private void reportIfOverload(Throwable error) {
        if (observer != null && permits.isOverload(error)) {
            observer.onOverload();
        }
    }

    @Override
    public int choice() {
        return plan.getAlternativeIndex();
    }

    synchronized void markEstimated() {
        if (recorder != null) {
            recorder.markEstimated();
        }
    }

    synchronized void setResponseId(String responseId) {
        if (recorder != null) {
            recorder.setResponseId(responseId);
        }
    }

    @Override
    public void fail(Throwable error) {
        CallOutcome errorOutcome = AdaptationManager.isNeutral(error) ? CallOutcome.NEUTRAL : CallOutcome.FAILURE;
        synchronized (this) {
            if (isClosed() || outcome != CallOutcome.SUCCESS) {
                return;
            }
            outcome = errorOutcome;
        }
        reportIfOverload(error);
        if (errorOutcome == CallOutcome.FAILURE) {
            permits.countFailure(plan);
        }
        permits.onFailed(plan.quotaPlans, error, admittedAtMicros);
    }

    Optional<ProviderError> failOnQuotas(Set<String> quotas, Throwable error) {
        synchronized (this) {
            outcome = CallOutcome.NEUTRAL;
        }
        reportIfOverload(error);
        permits.countFailure(plan);
        return permits.onFailed(
                Stream.of(plan.quotaPlans)
                        .filter(quotaPlan -> quotas.contains(quotaPlan.quota().name))
                        .toArray(QuotaPlan[]::new),
                error,
                admittedAtMicros);
    }

    /** Closes the permit of a call that will not run, and refunds its estimates. */
    void abandon() {
        synchronized (this) {
            outcome = CallOutcome.NEUTRAL;
            recorder = null;
        }
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            settleExpandedCosts(
                    quotaPlan.costs().reduceUnits(Costs.NONE, (zeroCosts, unit) -> zeroCosts.with(unit, 0)));
        }
        close();
    }

    @Override
    public void close() {
        endCall(null, false);
    }

    void closeAtFixedCost() {
        endCall(null, true);
    }

    /** Closes the permit, but leaves its reservation open under {@code responseId}, if it has one. */
    void detach(String responseId) {
        setResponseId(responseId);
        endCall(grant.getReservationId() == null ? null : responseId, false);
    }

    private void endCall(@Nullable String detachedResponseId, boolean isFixedCost) {
        Costs actual;
        CallOutcome finalOutcome;
        synchronized (this) {
            if (isClosed()) {
                return;
            }
            markClosed();
            actual = settled;
            finalOutcome = outcome;
            if (detachedResponseId != null) {
                isDetached = true;
                grant.detach(detachedResponseId);
            } else if (recorder != null) {
                recorder.closeCall(actual, isFixedCost);
            } else {
                grant.close(actual);
            }
        }
        if (observer != null) {
            observer.onClosed(actual, finalOutcome == CallOutcome.SUCCESS);
        }
        permits.onCallEnded(plan, actual, finalOutcome, admittedAtMicros);
        releaseReacquiredSlots();
        permits.onSlotsReleased(this, fairShareCharges, actual, admittedAtMicros);
        permits.exitFlusher.onSettlement();
        if (plan.share != null) {
            plan.share.admission().releaseShare(plan.share);
        }
        awaitEnclosingSlots();
    }
}
