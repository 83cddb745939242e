package dev.agentquota.internal.plan;

import dev.agentquota.Caller;
import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.internal.call.ContextFrame;
import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.call.RequestFields;
import dev.agentquota.internal.call.Run;
import dev.agentquota.internal.config.EnforcementMode;
import dev.agentquota.internal.config.ImportMarker;
import dev.agentquota.internal.config.PlanDependency;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.CallDetails;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import java.lang.ref.Reference;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.function.Predicate;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** A request resolved against a caller and one version of the settings. Immutable. */
public final class CallPlan {
    /** Identifies the planner and the settings version that produced this plan. */
    final Object epoch;

    public final QuotaRequest request;

    /** The enclosing caller, which the request's own caller attributes are combined with. */
    public final Caller outerCaller;

    /** The run that the call belongs to. */
    public final @Nullable Run run;

    /** The enclosing calls whose slots this one re-enters, outermost first. */
    public final List<SlotHolder> slotHolders;

    /**
     * False if a running call is reacquiring its slots. Such a call is not counted, paused or refused by a full queue.
     */
    public final boolean isNewCall;

    /** What an enclosing call has already acquired for this one, or null. */
    public final @Nullable PermitShare share;

    public final QuotaPlan[] quotaPlans;
    public final Priority priority;
    public final long maxWaitMicros;

    /** The reason why the call is refused regardless of usage, or null. */
    public final @Nullable BlockReason unconditionalBlock;

    /** The claim on the configured limits, without adaptations, for a call that is not queued. */
    public final Claim claim;

    /** Whether adaptations may pause the call or change its claim. */
    public final boolean hasAdaptations;

    /** Whether any of the call's limits are in shadow mode. */
    public final boolean hasShadow;

    /** Whether the call's cost is recorded in the ledger of any quota. */
    public final boolean isLedgerEnabled;

    /** The attributes of the call's records. */
    public final CallDetails details;

    /** The trace in which the call was requested; null if there is none, or if no ledger records the call. */
    final @Nullable String traceId;

    /** Whether the call needs no tracking after admission: it has no slot, estimate, ledger or adaptation. */
    public final boolean isStateless;

    /** Whether the plan depends on any {@linkplain PlanDependency lookup result}. */
    public final boolean dependsOnLookups;

    /** A quota with an enforced {@code per-run} limit, if the call has no tenant and so may have lost its caller. */
    final @Nullable Quota runLimitedQuota;

    CallPlan(
            Object epoch,
            QuotaRequest request,
            Caller outerCaller,
            List<SlotHolder> slotHolders,
            @Nullable PermitShare share,
            boolean isNewCall,
            QuotaPlan[] quotaPlans,
            Priority priority,
            long maxWaitMicros,
            Supplier<@Nullable String> traceIdSupplier,
            boolean closed) {
        this.epoch = epoch;
        this.request = request;
        this.outerCaller = outerCaller;
        this.run = InternalFieldAccess.getRun(outerCaller);
        this.slotHolders = slotHolders;
        this.share = share;
        this.isNewCall = isNewCall;
        this.quotaPlans = quotaPlans;
        this.priority = priority;
        this.maxWaitMicros = maxWaitMicros;
        BlockReason anyBlock = null;
        boolean anyAdaptation = false;
        boolean anyLookup = false;
        boolean anyLedger = false;
        boolean anyShadow = false;
        Quota anyRunLimited = null;
        boolean needsState = !slotHolders.isEmpty() || findAlternativeIndex(request) > 0;
        for (QuotaPlan quotaPlan : quotaPlans) {
            anyAdaptation |= quotaPlan.config().hasAdaptations();
            anyLookup |= quotaPlan.keyLookup() != null || quotaPlan.runLimitPlan() != null;

            anyLedger |= isNewCall && quotaPlan.isLedgerEnabled();
            needsState |= quotaPlan.hasCostsOrSlots();
            anyShadow |= !quotaPlan.enforcesKey();
            BlockReason quotaBlock = findUnconditionalBlock(quotaPlan, isNewCall, closed);
            anyBlock = quotaBlock != null ? quotaBlock : anyBlock;
            if (outerCaller.tenant() == null && hasEnforcedRunLimit(quotaPlan)) {
                anyRunLimited = quotaPlan.quota();
            }
        }
        this.runLimitedQuota = anyRunLimited;
        this.unconditionalBlock = anyBlock;
        this.traceId = anyLedger ? traceIdSupplier.get() : null;
        this.details = anyLedger ? ReservationPlanner.describeCall(request, outerCaller, traceId) : CallDetails.NONE;
        this.claim = ReservationPlanner.addReservation(
                ClaimFactory.createClaim(quotaPlans, priority, ClaimFactory.BORROW_ALL_MASK, Claim.NOT_WAITING, null),
                quotaPlans,
                details);
        this.hasAdaptations = anyAdaptation;
        this.dependsOnLookups = anyLookup;

        this.isLedgerEnabled = anyLedger;
        this.hasShadow = anyShadow;
        this.isStateless = !anyAdaptation && !needsState && !anyLedger;
    }

    private static boolean hasEnforcedRunLimit(QuotaPlan quotaPlan) {
        return (quotaPlan.config().hasRunLimits
                        || !quotaPlan.policy().runLimit().isUnlimited())
                && quotaPlan.config().mode != EnforcementMode.SHADOW;
    }

    private static @Nullable BlockReason findUnconditionalBlock(
            QuotaPlan quotaPlan, boolean isNewCall, boolean closed) {
        if (closed) {
            return BlockReason.ofPermanent(Reason.SHUTDOWN, quotaPlan, "");
        }
        if (quotaPlan.isPaused() && isNewCall) {
            return BlockReason.ofPausedMode(quotaPlan);
        }
        if (quotaPlan.config().awaitsImport() && isNewCall && quotaPlan.config().mode != EnforcementMode.SHADOW) {
            return BlockReason.ofPermanent(Reason.STORE_UNAVAILABLE, quotaPlan, ImportMarker.MESSAGE);
        }
        return quotaPlan.lacksSettings() && quotaPlan.enforcesTotal()
                ? BlockReason.ofPermanent(
                        Reason.STORE_UNAVAILABLE, quotaPlan, "key-settings " + quotaPlan.config().keySettings)
                : null;
    }

    boolean allLookupsMatch(Predicate<PlanDependency> predicate) {
        for (int i = 0; dependsOnLookups && i < quotaPlans.length; i++) {
            PlanDependency keyLookup = quotaPlans[i].keyLookup();
            PlanDependency runLimit = quotaPlans[i].runLimitPlan();
            if ((keyLookup != null && !predicate.test(keyLookup)) || (runLimit != null && !predicate.test(runLimit))) {
                return false;
            }
        }
        return true;
    }

    /**
     * Returns the lookups that the call should wait for, or null if there are none. It waits for none that only limits
     * in shadow mode need. This may query the store.
     */
    public @Nullable CompletableFuture<Void> getPendingLookups() {
        CompletableFuture<Void> combined = null;
        for (QuotaPlan quotaPlan : quotaPlans) {
            combined = combineLookups(combined, quotaPlan.enforcesTotal() ? quotaPlan.keyLookup() : null);
            combined = combineLookups(combined, quotaPlan.enforcesKey() ? quotaPlan.runLimitPlan() : null);
        }
        return combined;
    }

    private static @Nullable CompletableFuture<Void> combineLookups(
            @Nullable CompletableFuture<Void> combined, @Nullable PlanDependency lookupResult) {
        CompletableFuture<Void> next = lookupResult == null ? null : lookupResult.getPendingLookup();
        return combined == null ? next : next == null ? combined : CompletableFuture.allOf(combined, next);
    }

    /** Returns the key under which the scheduler blocks this call's run on a quota, or null if nothing there limits runs. */
    public @Nullable String getRunQueueKey(QuotaPlan quotaPlan) {
        String runKey = quotaPlan.getRunKey();
        return runKey != null || run == null || quotaPlan.config().kvCacheTokens == 0 ? runKey : "@run:" + run.getKey();
    }

    /** Returns whether this plan is one of several alternatives of its call. */
    public boolean isAlternative() {
        return InternalFieldAccess.getOptions(request).rank() != null;
    }

    /** Returns whether any of the call's quotas is in shadow mode as a whole. */
    public boolean hasShadowQuota() {
        return hasShadow && !Stream.of(quotaPlans).allMatch(QuotaPlan::enforcesTotal);
    }

    public int getAlternativeIndex() {
        return findAlternativeIndex(request);
    }

    private static int findAlternativeIndex(QuotaRequest request) {
        RequestFields.AlternativeRank rank =
                InternalFieldAccess.getOptions(request).rank();
        return rank == null ? 0 : rank.index();
    }

    public boolean acquiresRateLimits() {
        for (int i = 0; i < claim.size(); i++) {
            if (claim.getItem(i).limitFilter() != ClaimItem.LimitFilter.CONCURRENCY
                    && claim.getItem(i).limits().hasRates()) {
                return true;
            }
        }
        return false;
    }

    /**
     * Returns the permanent block reason for a cost that exceeds a limit's capacity, or null if there is no such cost.
     */
    public @Nullable BlockReason findOversizedCostBlock() {
        for (int i = 0; i < claim.size(); i++) {
            Limit limit = ClaimFactory.findOversizedLimit(claim.getItem(i));
            if (limit != null) {
                return BlockReason.ofPermanent(
                        limit.isRunLimit() ? Reason.RUN_LIMIT : Reason.TOO_LARGE,
                        getQuotaPlan(claim.getItem(i).scope().getQuota()),
                        limit.toString());
            }
        }
        return null;
    }

    /** Returns whether a cost exceeds the capacity of a limit, other than a run's limit or a prepaid budget of 0. */
    public boolean exceedsCapacity() {
        for (int i = 0; i < claim.size(); i++) {
            ClaimItem item = claim.getItem(i);
            for (int index = 0; index < item.limits().getNonLoanCount(); index++) {
                Limit limit = item.limits().get(index);
                if (!limit.isRunLimit() && limit.getAmount() > 0 && item.computeMaxUsage(index, false) < 0) {
                    return true;
                }
            }
        }
        return false;
    }

    boolean hasQuota(Quota quota) {
        return Stream.of(quotaPlans).anyMatch(quotaPlan -> quotaPlan.quota().equals(quota));
    }

    public QuotaPlan getQuotaPlan(String quota) {
        for (QuotaPlan quotaPlan : quotaPlans) {
            if (quotaPlan.quota().name.equals(quota)) {
                return quotaPlan;
            }
        }
        throw new IllegalArgumentException("The plan does not include quota " + quota);
    }

    /** Returns the enclosing calls that hold slots, both on this thread and where the caller was captured. */
    public List<SlotHolder> getAncestors() {
        List<SlotHolder> threadAncestors = ContextFrame.findSlotHolders(ContextFrame.getCurrent(), SlotHolder.class);
        return InternalFieldAccess.getSlotHoldingAncestors(outerCaller).isEmpty()
                ? threadAncestors
                : Stream.concat(
                                threadAncestors.stream(),
                                InternalFieldAccess.getSlotHoldingAncestors(outerCaller).stream()
                                        .map(Reference::get)
                                        .filter(Objects::nonNull)
                                        .map(SlotHolder.class::cast))
                        .toList();
    }
}
