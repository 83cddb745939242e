package dev.agentquota.store.remote.outage;

import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.store.AcquireResult;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Denial;
import dev.agentquota.store.Grant;
import dev.agentquota.store.UsageScope;
import dev.agentquota.store.local.LocalStore;
import dev.agentquota.store.remote.cache.UsageCache;
import dev.agentquota.store.remote.cache.UsageId;
import dev.agentquota.store.remote.cluster.ClusterMembership;
import dev.agentquota.store.remote.cluster.WaiterRegistrations;
import dev.agentquota.store.remote.protocol.ChargeReceipt;
import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.remote.runtime.NodeRuntime;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Decides a pipeline's claims according to {@code on-store-failure} while the store is unavailable, and tracks the
 * admitted usage to report after recovery. Guarded by the pipeline's lock.
 */
public final class OutageLimiter {
    private static final Limit UNLIMITED_SLOTS = Limit.ofConcurrency(Limit.SLOTS, Integer.MAX_VALUE);

    /** The pipeline's record of running calls. */
    public interface GrantRegistry {
        /** Returns the amount that this node holds under a concurrency limit, in the limit's unit. */
        double getHeldAmount(ClaimItem item, Limit limit);

        /** Returns the grant of a claim that was admitted by {@code localGrant}. */
        Grant createGrant(
                Claim claim,
                List<LimitCharge> charges,
                Grant localGrant,
                StoreOperation.@Nullable NewReservation reservation,
                boolean inDoubt);

        /** Returns false once so many settlements are unsent that further calls must be summed, to bound memory. */
        boolean acceptsReservation();
    }

    private final NodeRuntime runtime;
    private final UsageCache usageCache;
    private final GrantRegistry grants;
    private final ClusterMembership.NodePosition nodePosition;
    private final LocalStore localStore = new LocalStore();
    private final Map<String, UsageScope> scopesByQuota = new HashMap<>();
    private final Set<String> blockedQuotas = new HashSet<>();
    private final Set<UsageId> seededIds = new HashSet<>();
    private final Map<UsageId, OutageUsage> unreportedUsage = new HashMap<>();

    /** The usage that reservations will charge. It only adds to this node's estimates of usage. */
    private final Map<UsageId, OutageUsage> reservedUsage = new HashMap<>();

    public OutageLimiter(
            NodeRuntime runtime,
            ClusterMembership.NodePosition nodePosition,
            UsageCache usageCache,
            GrantRegistry grants) {
        this.runtime = runtime;
        this.nodePosition = nodePosition;
        this.usageCache = usageCache;
        this.grants = grants;
        localStore.open(runtime.host());
    }

    public boolean hasOtherNodes() {
        return nodePosition.nodeCount() > 1;
    }

    /** Wakes the calls that wait for the store. */
    public void wakeWaiters() {
        List<String> quotas = List.copyOf(blockedQuotas);
        blockedQuotas.clear();
        runtime.scheduleTask(0, () -> quotas.forEach(quota -> runtime.host().wakeWaiters(quota, null)));
    }

    /**
     * Decides {@code claim}. If {@code inDoubt}, its usage is not tracked, because the store may already have charged
     * it.
     */
    public AcquireResult decideClaim(
            Claim claim, StoreOperation.@Nullable NewReservation reservation, boolean inDoubt) {
        ClaimItem[] items = new ClaimItem[claim.size()];
        for (int i = 0; i < items.length; i++) {
            ClaimItem item = claim.getItem(i);
            UsageScope.FailurePolicy mode = item.getFailurePolicy();
            if (mode == UsageScope.FailurePolicy.DENY
                    || (mode == UsageScope.FailurePolicy.LOCAL && nodePosition.nodeCount() == 0)) {
                blockedQuotas.add(item.scope().getQuota());
                return Denial.ofUnavailable(i, "", WaiterRegistrations.POLL_INTERVAL_MICROS);
            }
            scopesByQuota.put(item.scope().getQuota(), item.scope());
            items[i] = mode == UsageScope.FailurePolicy.ALLOW ? toUnlimitedItem(item) : toLocalShareItem(item);
        }
        AcquireResult acquireResult =
                localStore.tryAcquire(new Claim(items, claim.getUrgency(), claim.getWaitingSince()));
        return acquireResult instanceof Denial denial
                ? toClusterDenial(denial, claim)
                : createGrant(
                        claim,
                        (Grant) acquireResult,
                        inDoubt || grants.acceptsReservation() ? reservation : null,
                        inDoubt);
    }

    private static ClaimItem toUnlimitedItem(ClaimItem item) {
        return ClaimItem.of(item.scope(), null, LimitSet.of(List.of(UNLIMITED_SLOTS)));
    }

    /** Returns {@code item} with each limit scaled to this node's share. */
    private ClaimItem toLocalShareItem(ClaimItem item) {
        double[] localUsage = localStore.getCachedUsage(item);
        Iterator<Double> localUsageIterator = Arrays.stream(localUsage).iterator();
        LimitSet limits = item.limits().map(limit -> {
            // Calls that the store admitted count against this node's share of slots while they run.
            double preOutageSlots = grants.getHeldAmount(item, limit) - localUsageIterator.next();
            double slots = Math.max(0, computeNodeShare(limit, limit.getBurst()) - preOutageSlots);
            return limit.isConcurrency() ? limit.withAmount(slots, slots) : toLocalLimit(limit);
        });
        ClaimItem localItem = item.withLimits(limits);
        double[] used = usageCache.estimateUsage(item);
        if (Arrays.stream(used).anyMatch(amount -> amount > 0) && seededIds.add(UsageId.of(item))) {
            for (int i = 0; i < used.length; i++) {
                Limit limit = item.limits().get(i);
                used[i] = limits.get(i).getBurst() - computeNodeShare(limit, limit.getBurst() - used[i]);
            }
            localStore.raiseUsage(localItem, used);
        }
        return localItem;
    }

    private Limit toLocalLimit(Limit limit) {
        double burst = computeNodeShare(limit, limit.getBurst());
        return limit.withAmount(burst == 0 ? 0 : limit.getAmount() * (burst / limit.getBurst()), burst);
    }

    /**
     * Returns this node's share of {@code amount}. Call counts are divided as integers, and the lowest-ranked nodes get
     * the remainder.
     */
    private double computeNodeShare(Limit limit, double amount) {
        int nodeCount = Math.max(1, nodePosition.nodeCount());
        boolean isIntegral = limit.isRequestBased() && limit.getBurst() >= 1 && amount >= 0 && nodeCount > 1;
        return isIntegral ? Math.floor((amount + nodeCount - 1 - nodePosition.rank()) / nodeCount) : amount / nodeCount;
    }

    /**
     * Rewrites {@code denial} to name the configured limit. A cost that exceeds only this node's share is not reported
     * as permanently denied.
     */
    private static Denial toClusterDenial(Denial denial, Claim claim) {
        Limit localLimit = denial.limit();
        if (localLimit == null) {
            return denial;
        }
        Limit limit = claim.getItem(denial.itemIndex()).limits().getEnforced().stream()
                .filter(localLimit::isCompatibleWith)
                .findFirst()
                .orElseThrow();
        return new Denial(
                denial.kind(),
                denial.itemIndex(),
                limit,
                denial.used() + limit.getBurst() - localLimit.getBurst(),
                Math.min(denial.wakeAfterMicros(), WaiterRegistrations.POLL_INTERVAL_MICROS),
                denial.retryAfterMicros(),
                denial.minWaitMicros() == Limit.FOREVER ? 0 : denial.minWaitMicros(),
                null,
                "");
    }

    private Grant createGrant(
            Claim claim, Grant localGrant, StoreOperation.@Nullable NewReservation reservation, boolean inDoubt) {
        List<LimitCharge> charges = new ArrayList<>();
        for (int itemIndex = 0; itemIndex < claim.size(); itemIndex++) {
            ClaimItem item = claim.getItem(itemIndex);
            for (int i = 0; i < item.limits().getNonLoanCount(); i++) {
                Limit limit = item.limits().get(i);
                boolean isReserved = reservation != null && isReservable(item, limit);
                OutageUsage outageUsage =
                        inDoubt ? null : getOrCreateUsage(isReserved ? reservedUsage : unreportedUsage, item);
                boolean isCharged = !limit.isConcurrency() && item.getCost(limit) > 0;
                long reservationId = isCharged && outageUsage != null
                        ? outageUsage.chargeCost(i, item.getCost(limit), item.needsReservation(limit))
                        : 0;
                // If the store has granted an in-doubt reservation, that settles the rates too.
                if (item.needsReservation(limit)
                        && (isReserved || limit.isConcurrency() || !inDoubt || reservation == null)) {
                    int limitIndex = limit.isConcurrency() && localGrant.isBorrowed(itemIndex, true)
                            ? item.limits().getLoanIndex(i)
                            : i;
                    charges.add(new LimitCharge(
                            item,
                            new ChargeReceipt(itemIndex, limitIndex, 0, reservationId, null),
                            outageUsage,
                            isReserved));
                }
            }
        }
        return grants.createGrant(claim, charges, localGrant, reservation, inDoubt);
    }

    /** Returns whether the reservation of a call that is admitted in an outage charges {@code limit}. */
    public static boolean isReservable(ClaimItem item, Limit limit) {
        return limit.isCostBudget() && item.needsReservation(limit);
    }

    private @Nullable OutageUsage getOrCreateUsage(Map<UsageId, OutageUsage> usages, ClaimItem item) {
        boolean hasCapacity = item.key() == null
                || usages.size() - UsageCache.MAX_ENTRY_COUNT < item.scope().getMaxKeys();
        OutageUsage outageUsage = usages.computeIfAbsent(
                UsageId.of(item),
                id -> hasCapacity
                        ? new OutageUsage(runtime.host(), item, this::toLocalLimit, usageCache.estimateUsage(item))
                        : null);
        if (outageUsage != null) {
            outageUsage.updateItem(item);
        }
        return outageUsage;
    }

    public void addLocalUsage(ClaimItem item, double[] usage) {
        double[] used = getUnreportedUsage(unreportedUsage, item);
        double[] reserved = getUnreportedUsage(reservedUsage, item);
        for (int i = 0; i < usage.length; i++) {
            Limit limit = item.limits().get(i);
            usage[i] = limit.isConcurrency() ? grants.getHeldAmount(item, limit) : usage[i] + used[i] + reserved[i];
        }
    }

    private static double[] getUnreportedUsage(Map<UsageId, OutageUsage> usages, ClaimItem item) {
        OutageUsage outageUsage = usages.get(UsageId.of(item));
        return outageUsage == null ? new double[item.limits().size()] : outageUsage.getUnreportedUsage(item.limits());
    }

    /** Returns the operations that charge the usage since the last report. */
    public List<StoreOperation.AddUsage> createReportOperations() {
        reservedUsage.clear();
        return unreportedUsage.values().stream()
                .map(OutageUsage::createReportOperation)
                .flatMap(Optional::stream)
                .toList();
    }

    public Stream<String> describeUnreportedSpend() {
        return unreportedUsage.values().stream().flatMap(OutageUsage::describeUnreportedSpend);
    }

    /** Stops tracking usage, so that the store settles the calls that are still running. */
    public void stopTracking() {
        unreportedUsage.values().forEach(OutageUsage::close);
        unreportedUsage.clear();
    }

    /**
     * Clears the local state after the pipeline has released this object. The local store's sweeper would otherwise
     * retain a used budget for its whole period.
     */
    @SuppressWarnings("FutureReturnValueIgnored") // a local reset completes synchronously
    public void resetLocalShares() {
        scopesByQuota.values().forEach(scope -> localStore.resetUsage(scope, null));
    }
}
