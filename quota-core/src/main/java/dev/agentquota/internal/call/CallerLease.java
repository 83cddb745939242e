package dev.agentquota.internal.call;

import org.jspecify.annotations.Nullable;

/**
 * The right of other threads to use a scope's caller, revoked when that scope closes. A revoked lease references
 * neither the caller nor its run, so a long-lived thread does not retain them.
 */
public final class CallerLease {
    private final @Nullable String tenant;
    private final boolean hasRun;
    private volatile @Nullable CallerFields caller;

    /** The lease that the scope's own thread inherited. Revoking it also invalidates this one. */
    private volatile @Nullable CallerLease parent;

    private CallerLease(@Nullable String tenant, boolean hasRun) {
        this.tenant = tenant;
        this.hasRun = hasRun;
    }

    CallerLease(CallerFields caller, @Nullable CallerLease parent) {
        this.tenant = caller.tenant();
        this.hasRun = caller.run != null;
        this.caller = caller;
        this.parent = parent;
    }

    /** Returns the caller, or null if this lease or one of its ancestors is revoked. */
    @Nullable
    CallerFields getCaller() {
        for (CallerLease ancestor = parent; ancestor != null; ) {
            CallerLease next = ancestor.parent; // read first, because revoke() clears it last
            if (ancestor.caller == null) {
                return null;
            }
            ancestor = next;
        }
        return caller;
    }

    boolean isValidForRun() {
        return hasRun && getCaller() != null;
    }

    CallerLease createRevokedCopy() {
        return new CallerLease(tenant, hasRun);
    }

    void revoke() {
        caller = null;
        parent = null;
    }

    /** Whether a scope that sets {@code newTenant} is unrelated to the inherited caller, and so replaces it. */
    public boolean isReplacedBy(@Nullable String newTenant) {
        if (newTenant == null) {
            return false;
        }
        boolean isSameTenant = newTenant.equals(tenant);
        return getCaller() != null ? tenant != null && !isSameTenant : !(isSameTenant && hasRun);
    }
}
