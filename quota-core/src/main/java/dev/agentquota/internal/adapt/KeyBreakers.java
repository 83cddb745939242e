package dev.agentquota.internal.adapt;

import static java.util.Objects.requireNonNull;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.QuotaSnapshot.Adaptation;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.config.QuotaConfig.BreakerRule;
import dev.agentquota.internal.plan.LimitKinds;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.store.ClaimItem;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Keeps a {@link Breaker} for each key of a quota, and scales the key's limits by its factor. */
final class KeyBreakers {
    private static final String KIND = "breaker";
    private static final int MAX_KEY_COUNT = 10_000;
    private static final int MAX_LISTED_COUNT = 20;

    private final Quota quota;

    private final ScaledLimitsCache scaledLimits;

    /** Created lazily, because most quotas have no breaker. */
    private volatile @Nullable Cache<String, Breaker> breakers;

    KeyBreakers(Quota quota, ScaledLimitsCache scaledLimits) {
        this.quota = quota;

        this.scaledLimits = scaledLimits;
    }

    /** Records a finished call and returns whether its key's limits changed. */
    boolean recordCall(QuotaPlan quotaPlan, boolean failed, long admittedAt, long now) {
        return requireNonNull(getOrCreateCache().get(quotaPlan.getKeyOrAnonymous(), key -> new Breaker()))
                .recordCall(requireNonNull(quotaPlan.config().breaker), failed, admittedAt, now);
    }

    private synchronized Cache<String, Breaker> getOrCreateCache() {
        Cache<String, Breaker> cache = breakers;
        if (cache == null) {
            cache = Caffeine.newBuilder()
                    .maximumSize(MAX_KEY_COUNT)
                    .executor(Runnable::run)
                    .build();
            breakers = cache;
        }
        return cache;
    }

    private @Nullable Breaker findBreaker(QuotaConfig config, String key) {
        Cache<String, Breaker> cache = breakers;
        return config.breaker == null || cache == null ? null : cache.getIfPresent(key);
    }

    /** Scales the key's own limits or, if it has none, applies the scaled total limits to the key. */
    @Nullable
    ClaimItem createClaimItem(QuotaPlan quotaPlan, long now) {
        QuotaConfig config = quotaPlan.config();
        Breaker breaker = quotaPlan.enforcesKey() ? findBreaker(config, quotaPlan.getKeyOrAnonymous()) : null;
        double factor = breaker == null ? 1 : breaker.getFactorAndMarkActive(now);
        if (factor == 1) {
            return null;
        }
        LimitSet keyLimits = scaledLimits.scaleLimits(quotaPlan.policy().limits(), factor);
        // A call that re-enters a key slot or a total slot needs no slot here.
        LimitKinds limitKinds =
                quotaPlan.keyLimitKinds().includesSlots() ? quotaPlan.totalLimitKinds() : quotaPlan.keyLimitKinds();
        return quotaPlan.createKeyItem(
                config.getScope(KIND, quotaPlan.policy()),
                keyLimits.isEmpty() ? scaledLimits.scaleLimits(config.total, factor) : keyLimits,
                limitKinds,
                false);
    }

    void reset() {
        breakers = null;
    }

    List<Adaptation> describeAdaptations(long now) {
        Cache<String, Breaker> cache = breakers;
        return cache == null
                ? List.of()
                : cache.asMap().entrySet().stream()
                        .flatMap(entry -> describeAdaptations(entry.getKey(), entry.getValue(), now).stream())
                        .limit(MAX_LISTED_COUNT)
                        .toList();
    }

    List<Adaptation> describeAdaptations(String key, long now) {
        return describeAdaptations(key, findBreaker(quota.getConfig(), key), now);
    }

    private List<Adaptation> describeAdaptations(String key, @Nullable Breaker breaker, long now) {
        BreakerRule rule = quota.getConfig().breaker;
        double factor = breaker == null ? 1 : breaker.getFactor(now);
        if (rule == null || factor == 1) {
            return List.of();
        }
        String cause = "At least " + MessageText.formatNumber(100 * rule.failureRate()) + "% of its calls failed";
        return List.of(new Adaptation(KIND, key, factor, cause, null));
    }
}
