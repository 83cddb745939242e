package dev.agentquota.internal.permit;

import dev.agentquota.internal.adapt.AdaptationManager;
import dev.agentquota.internal.plan.QuotaPlan;

/** The permit of a call that holds no slot and no estimate. It has no state, so all such calls share one. */
final class StatelessPermit implements AdmittedAttempt {
    private static final QuotaPlan[] NO_QUOTA_PLANS = {};

    private final AdaptationManager adaptations;
    private final boolean hasQuotas;

    StatelessPermit(AdaptationManager adaptations, boolean hasQuotas) {
        this.adaptations = adaptations;
        this.hasQuotas = hasQuotas;
    }

    @Override
    public void settle(String unit, double actual) {
        if (hasQuotas) {
            throw AdmittedAttempt.createMissingEstimateException(unit);
        }
    }

    @Override
    public void fail(Throwable error) {
        // This call's quotas have no backoff, but the error must be marked so that an enclosing call's quotas ignore
        // it.
        adaptations.recordFailure(NO_QUOTA_PLANS, error, 0);
    }

    @Override
    public void close() {}
}
