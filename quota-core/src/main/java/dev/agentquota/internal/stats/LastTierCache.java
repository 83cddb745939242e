package dev.agentquota.internal.stats;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * The tier of each key's latest call on this node. The store records it cluster-wide, but only while the key has usage.
 */
public final class LastTierCache {
    private static final int MAX_KEY_COUNT = 100_000;

    /** Created lazily, since most quotas have no tiers. */
    private volatile @Nullable Cache<String, String> tiers;

    void recordTier(String key, @Nullable String tier) {
        if (!Objects.equals(tier, getTier(key))) {
            getOrCreateCache().asMap().compute(key, (_, previous) -> tier);
        }
    }

    @Nullable
    public String getTier(String key) {
        Cache<String, String> cache = tiers;
        return cache == null ? null : cache.getIfPresent(key);
    }

    /** Returns whether any caller on this node has had a tier. */
    public boolean hasSeenTier() {
        return tiers != null;
    }

    private synchronized Cache<String, String> getOrCreateCache() {
        if (tiers == null) {
            tiers = Caffeine.newBuilder()
                    .maximumSize(MAX_KEY_COUNT)
                    .executor(Runnable::run)
                    .build();
        }
        return tiers;
    }
}
