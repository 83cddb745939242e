package dev.agentquota.internal.call;

import dev.agentquota.store.Costs;
import dev.agentquota.store.RecordQuery;
import dev.agentquota.store.UsageScope;
import java.lang.ref.WeakReference;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Gives the engine access to request and caller fields without exposing accessors in the public API. */
public final class InternalFieldAccess {
    private InternalFieldAccess() {}

    public static String getQuota(RequestFields<?, ?> request) {
        return request.quota;
    }

    public static @Nullable String getKey(RequestFields<?, ?> request) {
        return request.key;
    }

    public static Costs getCosts(RequestFields<?, ?> request) {
        return request.costs;
    }

    public static <R> @Nullable R getNext(RequestFields<R, ?> request) {
        return request.next;
    }

    public static <C> RequestFields.RequestOptions<C> getOptions(RequestFields<?, C> request) {
        return request.options;
    }

    public static <R> List<R> getAlternatives(RequestFields<R, ?> request) {
        return request.alternatives;
    }

    public static @Nullable Object getCachedPlan(RequestFields<?, ?> request) {
        return request.cachedPlan;
    }

    public static void setCachedPlan(RequestFields<?, ?> request, Object plan) {
        request.cachedPlan = plan;
    }

    public static List<WeakReference<OpenCall>> getSlotHoldingAncestors(CallerFields caller) {
        return caller.ancestors.slotHolders();
    }

    public static List<WeakReference<OpenCall>> getCostBearingAncestors(CallerFields caller) {
        return caller.ancestors.costBearers();
    }

    public static AncestorCalls getAncestors(CallerFields caller) {
        return caller.ancestors;
    }

    @SuppressWarnings("unchecked") // Caller is the only subclass of CallerFields
    public static <C extends CallerFields> C withAncestors(C caller, AncestorCalls ancestors) {
        return (C) caller.withAncestors(ancestors);
    }

    public static OrphanState getOrphanState(CallerFields caller) {
        return caller.orphanState;
    }

    @SuppressWarnings("unchecked") // Caller is the only subclass of CallerFields
    public static <C extends CallerFields> C withOrphanState(C caller, OrphanState orphanState) {
        return (C) caller.withOrphanState(orphanState);
    }

    @SuppressWarnings("unchecked") // Caller is the only subclass of CallerFields
    public static <C extends CallerFields> C withImplicitRun(C caller) {
        return (C) caller.withImplicitRun();
    }

    public static @Nullable Run getRun(CallerFields caller) {
        return caller.run;
    }

    public static RecordQuery toRecordQuery(UsageQueryFields query, UsageScope scope) {
        UsageQueryFields.Filter filter = query.filter;
        return new RecordQuery(
                scope,
                filter.key(),
                filter.run(),
                filter.kinds(),
                filter.fromMicros(),
                filter.toMicros(),
                query.cursor,
                query.isNewestFirst,
                query.pageSize);
    }
}
