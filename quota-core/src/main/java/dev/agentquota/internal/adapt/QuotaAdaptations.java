package dev.agentquota.internal.adapt;

import dev.agentquota.Priority;
import dev.agentquota.QuotaSnapshot.Adaptation;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.autolimit.AdaptiveLimit;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.kvcache.KvCacheLimit;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallObserver;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.QuotaStore;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Applies load shedding, the breaker and backoff to one quota. Each adds a claim item with scaled limits in a separate
 * scope, so the configured limits and their usage are unaffected when it ends.
 */
final class QuotaAdaptations {
    final ProviderBackoff backoff;
    final KeyBreakers breakers;

    final AdaptiveLimit adaptiveLimit;
    final KvCacheLimit kvCache;
    private final LoadShedding shedding;

    QuotaAdaptations(
            Quota quota, QuotaStore store, LoadSignalRegistry signals, TimeSource timeSource, Runnable wakeWaiters) {
        adaptiveLimit = new AdaptiveLimit(quota, store, timeSource, wakeWaiters);
        kvCache = new KvCacheLimit(quota, timeSource, store::getNodeCount, wakeWaiters);
        ScaledLimitsCache scaledLimits = new ScaledLimitsCache();
        backoff = new ProviderBackoff(quota, store, scaledLimits);
        breakers = new KeyBreakers(quota, scaledLimits);
        shedding = new LoadShedding(quota, store, signals, scaledLimits);
    }

    @Nullable
    BlockReason findPause(QuotaPlan quotaPlan, Priority priority, long now) {
        if (!quotaPlan.enforcesTotal()) {
            return null;
        }
        shedding.sampleLoad(quotaPlan.config(), now);
        BlockReason pause = backoff.findPause(quotaPlan, now);
        return pause != null ? pause : shedding.findPause(quotaPlan, priority, now);
    }

    /** Returns the call's claim items other than the one for its key's own limits. Unneeded items are null. */
    @Nullable
    ClaimItem[] createClaimItems(QuotaPlan quotaPlan, Priority priority, long now) {
        QuotaConfig config = quotaPlan.config();
        ClaimItem total = quotaPlan.createSharedItem(config.totalScope, backoff.getTotalLimits(config, now), priority);
        return new ClaimItem[] {
            total != null && config.hasAdaptiveLimit ? adaptiveLimit.addLimit(total, now) : total,
            backoff.createClaimItem(quotaPlan, priority, now),
            shedding.createClaimItem(quotaPlan, priority),
            breakers.createClaimItem(quotaPlan, now)
        };
    }

    /** Returns the observer of an admitted call, or null if no limit of this quota needs one. */
    @Nullable
    CallObserver observeCall(CallPlan plan, QuotaPlan quotaPlan, long now) {
        QuotaConfig config = quotaPlan.config();
        return CallObserver.combine(
                config.hasAdaptiveLimit && quotaPlan.totalLimitKinds().includesSlots()
                        ? adaptiveLimit.onCallAdmitted(quotaPlan.costs(), now)
                        : null,
                config.kvCacheTokens > 0 && plan.run != null
                        ? kvCache.onCallAdmitted(quotaPlan, plan.run, plan.priority)
                        : null);
    }

    void reset() {
        backoff.reset();
        shedding.reset();
        breakers.reset();
    }

    List<Adaptation> describeAdaptations(long now) {
        return Stream.of(
                        backoff.describeAdaptations(now),
                        shedding.describeAdaptations(now),
                        breakers.describeAdaptations(now))
                .flatMap(List::stream)
                .toList();
    }
}
