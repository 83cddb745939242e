package dev.agentquota.internal.adapt;

import dev.agentquota.ProviderError;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.QuotaSnapshot.Adaptation;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.autolimit.AdaptiveLimit;
import dev.agentquota.internal.call.Run;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.config.QuotaLocal;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallObserver;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.ClaimFactory;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.support.Micros;
import dev.agentquota.limit.ConcurrencySetting;
import dev.agentquota.store.Claim;
import dev.agentquota.store.Costs;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.ReservationRequest;
import dev.agentquota.store.SharedEntry;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The engine's facade for load shedding, the per-key breaker, provider backoff, the adaptive limit and the KV cache's limit. */
public final class AdaptationManager {
    /**
     * Notified when capacity may have become available in a quota's total and one key, or every key if {@code key} is
     * null.
     */
    @FunctionalInterface
    public interface CapacityListener {
        void onCapacityAvailable(Quota quota, @Nullable String key);
    }

    private final TimeSource timeSource;
    private final CapacityListener capacityListener;
    private final ProviderFailureAnalyzer failureAnalyzer;
    private final QuotaLocal<QuotaAdaptations> adaptationsByQuota;

    public AdaptationManager(
            QuotaStore store,
            TimeSource timeSource,
            LoadSignalRegistry signals,
            List<ProviderError.Classifier> classifiers,
            CapacityListener capacityListener) {
        this.timeSource = timeSource;
        this.capacityListener = capacityListener;
        this.failureAnalyzer = new ProviderFailureAnalyzer(classifiers);
        this.adaptationsByQuota = new QuotaLocal<>(quota -> new QuotaAdaptations(
                quota, store, signals, timeSource, () -> capacityListener.onCapacityAvailable(quota, null)));
    }

    /**
     * Returns the pause or the full KV cache that currently blocks the call, or null. Invokes user-supplied load signals.
     *
     * @param isQueued whether the call is in the scheduler's queue and stays there if it is blocked
     */
    public @Nullable BlockReason findPause(CallPlan plan, boolean isQueued, long now) {
        return findPause(plan, plan.run, isQueued, now);
    }

    /** Returns whether the call is paused. Unlike {@link #findPause}, this reserves no space in a KV cache. */
    public boolean isPaused(CallPlan plan, long now) {
        return findPause(plan, null, false, now) != null;
    }

    /** Frees the space in KV caches that was reserved for the run of a refused call. */
    public void onRefused(CallPlan plan) {
        for (int i = 0; plan.hasAdaptations && plan.run != null && i < plan.quotaPlans.length; i++) {
            if (plan.quotaPlans[i].config().kvCacheTokens > 0) {
                adaptationsByQuota.get(plan.quotaPlans[i].quota()).kvCache.cancelReservation(plan.run);
            }
        }
    }

    private @Nullable BlockReason findPause(CallPlan plan, @Nullable Run run, boolean isQueued, long now) {
        for (int i = 0; plan.hasAdaptations && plan.isNewCall && i < plan.quotaPlans.length; i++) {
            QuotaPlan quotaPlan = plan.quotaPlans[i];
            QuotaAdaptations adaptations = adaptationsByQuota.get(quotaPlan.quota());
            BlockReason pause = adaptations.findPause(quotaPlan, plan.priority, now);
            if (pause == null && run != null && quotaPlan.config().kvCacheTokens > 0 && quotaPlan.enforcesTotal()) {
                pause = adaptations.kvCache.findBlock(quotaPlan, run, plan.priority, isQueued, now);
            }
            if (pause != null) {
                return pause;
            }
        }
        return null;
    }

    /** Returns the observer of an admitted call, or null if none of its quotas depends on the server's load. */
    public @Nullable CallObserver observeCall(CallPlan plan, long now) {
        CallObserver observer = null;
        for (int i = 0; plan.hasAdaptations && plan.isNewCall && i < plan.quotaPlans.length; i++) {
            QuotaPlan quotaPlan = plan.quotaPlans[i];
            if (plan.run != null && quotaPlan.config().kvCacheTokens > 0) {
                adaptationsByQuota.get(quotaPlan.quota()).kvCache.markStarted(plan.run);
            }
            if (quotaPlan.enforcesTotal()) {
                observer = CallObserver.combine(
                        observer, adaptationsByQuota.get(quotaPlan.quota()).observeCall(plan, quotaPlan, now));
            }
        }
        return observer;
    }

    /** Returns whether {@code error} is a 503 or a timeout. */
    public boolean isOverload(Throwable error) {
        return failureAnalyzer.isOverload(error);
    }

    /** Returns {@code configured} with the adaptive limit in place of its unbounded maximum. */
    public List<QuotaSnapshot.Use> addAdaptiveLimit(Quota quota, List<QuotaSnapshot.Use> configured) {
        return !quota.getConfig().hasAdaptiveLimit
                ? configured
                : Stream.concat(
                                configured.stream()
                                        .filter(use ->
                                                !use.limit().equals(ConcurrencySetting.UNBOUNDED_CALLS.toString())),
                                Stream.of(adaptationsByQuota
                                        .get(quota)
                                        .adaptiveLimit
                                        .describeLimit()))
                        .toList();
    }

    public QuotaSnapshot.@Nullable QueueDelay describeQueueDelay(Quota quota) {
        QuotaConfig config = quota.getConfig();
        return !config.hasAdaptiveLimit
                ? null
                : new QuotaSnapshot.QueueDelay(
                        Micros.toDuration(adaptationsByQuota
                                .get(quota)
                                .adaptiveLimit
                                .getQueueDelayMicros(timeSource.nowMicros())),
                        Micros.toDuration(config.targetQueueDelayMicros));
    }

    public QuotaSnapshot.@Nullable KvCache describeKvCache(Quota quota) {
        return quota.getConfig().kvCacheTokens == 0
                ? null
                : adaptationsByQuota.get(quota).kvCache.describeCache(timeSource.nowMicros());
    }

    /**
     * Builds the call's claim with the current adaptations. {@code borrowMask} has one bit for each quota plan that may
     * borrow.
     */
    public Claim createClaim(CallPlan plan, long borrowMask, long waitingSince, long now) {
        Claim claim = ClaimFactory.createClaim(
                plan.quotaPlans,
                plan.priority,
                borrowMask,
                waitingSince,
                plan.hasAdaptations
                        ? (quotaPlan, priority) ->
                                adaptationsByQuota.get(quotaPlan.quota()).createClaimItems(quotaPlan, priority, now)
                        : null);
        ReservationRequest reservation = plan.claim.getReservationRequest();
        return reservation == null ? claim : claim.withReservation(reservation);
    }

    /** Returns whether {@code error} is a refusal or a cancellation, which counts as neither failure nor success. */
    public static boolean isNeutral(Throwable error) {
        return ProviderFailureAnalyzer.isNeutral(error);
    }

    /**
     * Starts backoff on the call's quotas if {@code error} is provider throttling that no nested call has already
     * reported.
     */
    public Optional<ProviderError> recordFailure(QuotaPlan[] quotaPlans, Throwable error, long admittedAt) {
        long now = timeSource.nowMicros();
        Optional<ProviderError> providerError = failureAnalyzer.findThrottlingError(quotaPlans, error, admittedAt, now);
        providerError.ifPresent(throttling -> Stream.of(quotaPlans)
                .filter(quotaPlan -> quotaPlan.config().backoff)
                .forEach(quotaPlan -> adaptationsByQuota
                        .get(quotaPlan.quota())
                        .backoff
                        .recordThrottling(throttling, admittedAt, now)));
        return providerError;
    }

    public static int getHttpStatus(Throwable error) {
        return ProviderFailureAnalyzer.getHttpStatus(error);
    }

    public void markReported(Throwable error) {
        failureAnalyzer.markReported(error, timeSource.nowMicros());
    }

    /** Records a finished call in its key's breaker and in the estimate of the provider's limit. */
    public void recordCompletion(QuotaPlan quotaPlan, Costs settled, boolean failed, long admittedAt) {
        if (quotaPlan.config().backoff && !failed) {
            adaptationsByQuota
                    .get(quotaPlan.quota())
                    .backoff
                    .throttlingTracker
                    .recordAccepted(quotaPlan, settled, timeSource);
        }
        if (quotaPlan.config().breaker != null
                && adaptationsByQuota
                        .get(quotaPlan.quota())
                        .breakers
                        .recordCall(quotaPlan, failed, admittedAt, timeSource.nowMicros())) {
            capacityListener.onCapacityAvailable(quotaPlan.quota(), quotaPlan.getKeyOrAnonymous());
        }
    }

    public void reportRemaining(Quota quota, String unit, double remaining) {
        adaptationsByQuota.get(quota).backoff.reportRemaining(unit, remaining, timeSource.nowMicros());
    }

    /** Applies the backoff state and the adaptive limit published by any node. */
    public void onControlEntries(Quota quota, Map<String, SharedEntry> controlEntries) {
        if (AdaptiveLimit.hasSharedLimit(controlEntries)) {
            adaptationsByQuota.get(quota).adaptiveLimit.onControlEntries(controlEntries, timeSource.nowMicros());
        }
        SharedEntry backoffEntry = controlEntries.get(ProviderBackoff.ENTRY_NAME);
        QuotaAdaptations adaptations =
                backoffEntry == null ? adaptationsByQuota.find(quota) : adaptationsByQuota.get(quota);
        if (adaptations != null && adaptations.backoff.onSharedEntry(backoffEntry, timeSource.nowMicros())) {
            capacityListener.onCapacityAvailable(quota, null);
        }
    }

    public void resetAdaptations(Quota quota) {
        adaptationsByQuota.get(quota).reset();
        if (quota.getConfig().hasAdaptiveLimit) {
            adaptationsByQuota.get(quota).adaptiveLimit.reset(timeSource.nowMicros());
        }
        capacityListener.onCapacityAvailable(quota, null);
    }

    /** Lists the quota's active adaptations, including a bounded number of key breakers. */
    public List<Adaptation> describeAdaptations(Quota quota) {
        return quota.getConfig().hasAdaptations()
                ? adaptationsByQuota.get(quota).describeAdaptations(timeSource.nowMicros())
                : List.of();
    }

    public List<Adaptation> describeAdaptations(Quota quota, String key) {
        return adaptationsByQuota.get(quota).breakers.describeAdaptations(key, timeSource.nowMicros());
    }

    public Optional<Adaptation> describeBackoff(Quota quota) {
        return adaptationsByQuota.get(quota).backoff.describeAdaptations(timeSource.nowMicros()).stream()
                .findFirst();
    }

    public QuotaSnapshot.@Nullable Pushback describeThrottling(Quota quota) {
        return quota.getConfig().backoff
                ? adaptationsByQuota.get(quota).backoff.throttlingTracker.describeThrottling(timeSource.nowMicros())
                : null;
    }
}
