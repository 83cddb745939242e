package dev.agentquota.internal.keys;

import dev.agentquota.internal.config.KeyPolicy;
import dev.agentquota.internal.config.KeySettings;
import dev.agentquota.internal.config.PlanDependency;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** A key's cached settings at the time a call was planned. */
public final class KeySettingsSnapshot implements PlanDependency {

    private final KeySettingsCache cache;
    private final CachedKey key;
    private final @Nullable KeySettings settings;
    private final @Nullable KeyPolicy policy;
    private final @Nullable CompletableFuture<Void> pendingLookup;

    KeySettingsSnapshot(
            KeySettingsCache cache,
            CachedKey key,
            @Nullable KeySettings settings,
            @Nullable KeyPolicy policy,
            @Nullable CompletableFuture<Void> pendingLookup) {
        this.cache = cache;
        this.key = key;
        this.settings = settings;
        this.policy = policy;
        this.pendingLookup = pendingLookup;
    }

    /** Returns the key's policy, or null if no lookup has succeeded yet. */
    public @Nullable KeyPolicy getPolicy() {
        return policy;
    }

    @Override
    public @Nullable CompletableFuture<Void> getPendingLookup() {
        return pendingLookup;
    }

    @Override
    public boolean isSuperseded() {
        return key.settings != settings;
    }

    @Override
    public boolean isReusable() {
        return pendingLookup == null && !cache.needsLookup(key) && key.pendingLookup == null && !isSuperseded();
    }
}
