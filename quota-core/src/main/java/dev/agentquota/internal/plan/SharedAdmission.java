package dev.agentquota.internal.plan;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.call.SharedCall;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.limit.Limit;
import dev.agentquota.spi.SharedPermit;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * An admitted call, the owner, that shares its permit with nested calls on any thread. On each of its quotas, its request
 * pays for one nested call, and its slot serves one nested call at a time.
 */
public final class SharedAdmission implements SharedPermit, SharedCall {
    private final Planner planner;
    private final Permit permit;
    private final QuotaRequest request;
    private final Caller ownerCaller;
    private final Caller caller;

    // Guarded by this.
    private final List<PermitShare> paidShares = new ArrayList<>(0);
    private final List<PermitShare> runningShares = new ArrayList<>(0);
    private boolean isClosed;

    public SharedAdmission(Planner planner, Permit permit, QuotaRequest request, Caller caller) {
        this.planner = planner;
        this.permit = permit;
        this.request = request;
        this.ownerCaller = caller;
        this.caller = InternalFieldAccess.withAncestors(
                caller, InternalFieldAccess.getAncestors(caller).withSharedCall(this));
    }

    @Override
    public Caller getCaller() {
        return caller;
    }

    /** Takes whatever is left for a call with {@code plan}, or returns null if nothing is. */
    synchronized @Nullable PermitShare takeShare(CallPlan plan, boolean isBlocking) {
        if (isClosed) {
            return null;
        }
        CallPlan ownerPlan = planner.getOrBuildPlan(request, ownerCaller);
        Set<Quota> paidQuotas = new HashSet<>();
        Set<Quota> slotQuotas = new HashSet<>();
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            Quota quota = quotaPlan.quota();
            if (ownerPlan.hasQuota(quota)
                    && !quotaPlan.costs().hasUnit(Limit.REQUESTS)
                    && paidShares.stream().noneMatch(share -> share.paidQuotas().contains(quota))) {
                paidQuotas.add(quota);
            }
            if (permit instanceof SlotHolder holder && holder.holdsSlotFor(quotaPlan)) {
                slotQuotas.add(quota);
            }
        }
        if (runningShares.stream().flatMap(share -> share.slotQuotas().stream()).anyMatch(slotQuotas::contains)) {
            slotQuotas.clear();
        }
        if (paidQuotas.isEmpty() && slotQuotas.isEmpty()) {
            return null;
        }
        SlotHolder holder = slotQuotas.isEmpty() ? null : (SlotHolder) permit;
        // A call on the owner's thread is within the owner's scope, which may release the slots before either ends.
        boolean retainsSlots = holder != null && !plan.slotHolders.contains(holder);
        PermitShare share = new PermitShare(this, ownerPlan, paidQuotas, slotQuotas, holder, retainsSlots, isBlocking);
        if (!paidQuotas.isEmpty()) {
            paidShares.add(share);
        }
        if (holder != null) {
            runningShares.add(share);
        }
        return share;
    }

    /** Takes back the share of a call that was not admitted. */
    public void cancelShare(PermitShare share) {
        synchronized (this) {
            paidShares.removeIf(other -> isSameShare(other, share));
        }
        releaseShare(share);
    }

    /** Takes back the slots of a call that has ended. Idempotent. */
    public void releaseShare(PermitShare share) {
        synchronized (this) {
            runningShares.removeIf(other -> isSameShare(other, share));
        }
        closePermitIfUnused();
    }

    @SuppressWarnings("ReferenceEquality") // two calls may take equal shares
    private static boolean isSameShare(PermitShare first, PermitShare second) {
        return first == second;
    }

    @Override
    public void close() {
        synchronized (this) {
            isClosed = true;
        }
        closePermitIfUnused();
    }

    private void closePermitIfUnused() {
        synchronized (this) {
            if (!isClosed || (!runningShares.isEmpty() && runningShares.stream().anyMatch(PermitShare::retainsSlots))) {
                return;
            }
        }
        permit.close();
    }
}
