package dev.agentquota;

import dev.agentquota.internal.call.CallerLease;
import dev.agentquota.internal.call.ContextFrame;
import dev.agentquota.internal.call.OrphanState;
import org.jspecify.annotations.Nullable;

/** Exposes a {@link ContextFrame} as a public {@link Scope}. */
final class ThreadScope extends ContextFrame implements Scope {
    private ThreadScope(
            @Nullable ContextFrame outer,
            Caller caller,
            @Nullable CallerLease inheritedLease,
            @Nullable Caller ownCaller) {
        super(outer, caller.bindRunToTenant(), inheritedLease, ownCaller, false);
    }

    private ThreadScope(@Nullable ContextFrame outer, Caller restoredCaller) {
        super(outer, restoredCaller.bindRunToTenant(), null, null, true);
    }

    private ThreadScope(Permit permit) {
        super(permit, Caller.none());
    }

    static Scope enter(Permit permit) {
        return new ThreadScope(permit);
    }

    static Scope enter(Caller caller) {
        ContextFrame outer = getCurrent();
        CallerLease lease = getInheritedLease(outer);
        if (outer == null || lease == null) {
            return new ThreadScope(outer, caller.mergeWithOuter(getCaller(outer, Caller.none())), null, null);
        }
        Caller ownCaller =
                caller.mergeWithOuter(getOwnCaller(outer, Caller.none())).bindRunToTenant();
        return lease.isReplacedBy(caller.tenant())
                ? new ThreadScope(outer, ownCaller.withOrphanState(OrphanState.NONE), null, null)
                : new ThreadScope(outer, caller.mergeWithOuter(getCaller(outer, Caller.none())), lease, ownCaller);
    }

    static Scope restore(Caller caller) {
        return new ThreadScope(getCurrent(), caller);
    }
}
