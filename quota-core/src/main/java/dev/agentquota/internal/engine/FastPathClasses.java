package dev.agentquota.internal.engine;

import dev.agentquota.internal.call.CallerLease;
import dev.agentquota.internal.call.RequestFields;
import dev.agentquota.internal.call.Run;
import dev.agentquota.internal.keys.KeySettingsSnapshot;
import dev.agentquota.internal.plan.CallObserver;
import dev.agentquota.internal.plan.PermitShare;
import dev.agentquota.internal.runs.RunLimitPlan;
import dev.agentquota.internal.schedule.FairShareCharges;
import dev.agentquota.store.ReservationRequest;
import java.util.List;

/**
 * The classes of optional features that appear in signatures on the fast path. HotSpot does not inline a method whose
 * signature has an unloaded class, so an application without those features would otherwise be slower.
 */
final class FastPathClasses {
    private FastPathClasses() {}

    static List<Class<?>> loadClasses() {
        return List.of(
                CallObserver.class,
                CallerLease.class,
                FairShareCharges.class,
                KeySettingsSnapshot.class,
                PermitShare.class,
                RequestFields.AlternativeRank.class,
                ReservationRequest.class,
                Run.class,
                RunLimitPlan.class);
    }
}
