package dev.agentquota.internal.adapt;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Priority;
import dev.agentquota.ProviderError;
import dev.agentquota.QuotaSnapshot.Adaptation;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.config.Setting;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.internal.support.Micros;
import dev.agentquota.internal.support.StoreClient;
import dev.agentquota.limit.Algorithm;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.SharedEntry;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import org.jspecify.annotations.Nullable;

/** Holds a quota's {@link BackoffState}, shares it with other nodes, and uses it to pause and scale the total limits. */
final class ProviderBackoff {
    static final String ENTRY_NAME = "@backoff";

    private static final String KIND = "backoff";

    final ThrottlingTracker throttlingTracker = new ThrottlingTracker();

    private final Quota quota;
    private final QuotaStore store;
    private final ScaledLimitsCache scaledLimits;
    private final AtomicReference<@Nullable BackoffState> currentState = new AtomicReference<>();
    private final AtomicLong lastResumedThrottleTime = new AtomicLong();
    private @Nullable BackoffState lastReceived;

    ProviderBackoff(Quota quota, QuotaStore store, ScaledLimitsCache scaledLimits) {
        this.quota = quota;
        this.store = store;
        this.scaledLimits = scaledLimits;
    }

    void recordThrottling(ProviderError error, long admittedAt, long now) {
        throttlingTracker.recordThrottled(error.status(), now);
        long retryAfterMicros = error.retryAfter() == null ? -1 : Math.max(0, Micros.of(error.retryAfter()));
        BackoffState previous = currentState.get();
        BackoffState next = requireNonNull(currentState.updateAndGet(
                current -> BackoffState.computeNext(current, error.status(), retryAfterMicros, admittedAt, now)));
        if (!next.equals(previous)) {
            store.getSharedEntryStore()
                    .putEntry(quota.name, ENTRY_NAME, new SharedEntry(next.encode(), next.getEndTime()))
                    .exceptionally(failure -> {
                        EngineLog.warn(
                                "The backoff of quota " + MessageText.quote(quota.name)
                                        + " could not be published and applies to this node only",
                                failure);
                        return null;
                    });
        }
    }

    /**
     * Adopts a published backoff if its pause ends later than the local one, and clears one that was withdrawn.
     *
     * @return whether a backoff was cleared, so that waiting calls may proceed
     */
    synchronized boolean onSharedEntry(@Nullable SharedEntry sharedEntry, long now) {
        BackoffState received = sharedEntry == null
                ? null
                : BackoffState.decode(sharedEntry.getLatestValue(), sharedEntry.getExpiryTime());
        BackoffState previous = lastReceived;
        lastReceived = received;
        if (received != null && !received.equals(previous)) {
            currentState.updateAndGet(
                    local -> local == null || received.resumeAt() > local.resumeAt() ? received : local);
        } else if (received == null && previous != null && now < previous.getEndTime()) {
            currentState.set(null);
            return true;
        }
        return false;
    }

    void reportRemaining(String unit, double remaining, long now) {
        QuotaConfig config = quota.getConfig();
        if (config.backoff && remaining >= 0 && config.total.hasRates()) {
            LimitSet total = getTotalLimits(config, now);
            store.lowerRemaining(ClaimItem.of(config.totalScope, null, total), Costs.normalizeUnit(unit), remaining);
        }
    }

    private @Nullable BackoffState findActiveState(QuotaConfig config, long now) {
        BackoffState backoff = currentState.get();
        return config.backoff && backoff != null && now < backoff.getEndTime() ? backoff : null;
    }

    @Nullable
    BlockReason findPause(QuotaPlan quotaPlan, long now) {
        BackoffState backoff = findActiveState(quotaPlan.config(), now);
        return backoff != null && now < backoff.resumeAt()
                ? BlockReason.ofPause(quotaPlan, "backoff after a " + backoff.status(), backoff.resumeAt())
                : null;
    }

    /** Returns the total limits with the concurrency limit scaled by the backoff factor. */
    LimitSet getTotalLimits(QuotaConfig config, long now) {
        BackoffState backoff = findActiveState(config, now);
        return backoff == null ? config.total : scaledLimits.scaleConcurrency(config.total, backoff.getFactor(now));
    }

    /** Returns the claim item for the reduced total rates, or null if none applies. */
    @Nullable
    ClaimItem createClaimItem(QuotaPlan quotaPlan, Priority priority, long now) {
        QuotaConfig config = quotaPlan.config();
        BackoffState backoff = findActiveState(config, now);
        if (backoff == null) {
            finishIfExpired(config, now);
            return null;
        }
        ClaimItem item =
                quotaPlan.createSharedItem(config.getScope(KIND), getReducedRates(config, backoff, now), priority);
        if (item != null
                && now >= backoff.resumeAt()
                && lastResumedThrottleTime.getAndSet(backoff.throttledAt()) != backoff.throttledAt()) {
            // After a pause, leave capacity for one call; the others follow at the reduced rate.
            item.limits()
                    .getEnforced()
                    .forEach(limit -> store.lowerRemaining(item, limit.getUnit(), item.getCost(limit)));
        }
        return item;
    }

    /** The burst is small and constant during recovery, because each increase would admit several calls at once. */
    private LimitSet getReducedRates(QuotaConfig config, BackoffState backoff, long now) {
        return scaledLimits.scaleRates(config.total, backoff.getFactor(now), backoff.resumeFactor() / 2);
    }

    /**
     * During backoff the total's token buckets refill, but the provider's do not. If calls are still arriving when
     * backoff ends, this lowers the buckets to the remaining capacity of the reduced limits.
     */
    private void finishIfExpired(QuotaConfig config, long now) {
        BackoffState expired = currentState.get();
        if (expired == null
                || now < expired.getEndTime()
                || !currentState.compareAndSet(expired, null)
                || now - expired.getEndTime() > BlockReason.RECHECK_INTERVAL_MICROS) {
            return;
        }
        LimitSet reducedRates = getReducedRates(config, expired, now);
        double[] used = reducedRates.isEmpty()
                ? new double[0]
                : store.getCachedUsage(ClaimItem.of(config.getScope(KIND), null, reducedRates));
        for (int i = 0; i < used.length; i++) {
            Limit limit = reducedRates.get(i);
            if (hasOnlyTokenBuckets(config.total, limit.getUnit())) {
                store.lowerRemaining(
                        config.createTotalItem(), limit.getUnit(), Math.max(0, limit.getBurst() - used[i]));
            }
        }
    }

    private static boolean hasOnlyTokenBuckets(LimitSet limits, String unit) {
        return limits.getEnforced().stream()
                .filter(limit -> limit.getUnit().equals(unit) && !limit.isBudget())
                .allMatch(limit -> limit.getAlgorithm() == Algorithm.TOKEN_BUCKET);
    }

    void reset() {
        StoreClient.awaitWrite(store.getSharedEntryStore().putEntry(quota.name, ENTRY_NAME, null));
        currentState.set(null);
        throttlingTracker.reset();
    }

    List<Adaptation> describeAdaptations(long now) {
        BackoffState backoff = findActiveState(quota.getConfig(), now);
        if (backoff == null) {
            return List.of();
        }
        boolean paused = now < backoff.resumeAt();
        return List.of(new Adaptation(
                KIND,
                Setting.TOTAL,
                paused ? 0 : backoff.getFactor(now),
                "The provider answered " + backoff.status(),
                paused ? Micros.toInstant(backoff.resumeAt()) : null));
    }
}
