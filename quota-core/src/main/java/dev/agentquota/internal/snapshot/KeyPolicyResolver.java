package dev.agentquota.internal.snapshot;

import dev.agentquota.Caller;
import dev.agentquota.internal.admission.LookupAwaiter;
import dev.agentquota.internal.call.ContextFrame;
import dev.agentquota.internal.config.KeyPolicy;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.config.QuotaLocal;
import dev.agentquota.internal.keys.KeySettingsManager;
import dev.agentquota.internal.keys.KeySettingsSnapshot;
import dev.agentquota.internal.stats.LastTierCache;
import dev.agentquota.internal.stats.QuotaActivity;
import org.jspecify.annotations.Nullable;

/** Resolves a key's policy outside a call, for snapshots and balances. */
public final class KeyPolicyResolver {

    private final KeySettingsManager keySources;
    private final LookupAwaiter lookupAwaiter;
    private final QuotaLocal<QuotaActivity> activity;

    public KeyPolicyResolver(
            KeySettingsManager keySources, LookupAwaiter lookupAwaiter, QuotaLocal<QuotaActivity> activity) {
        this.keySources = keySources;
        this.lookupAwaiter = lookupAwaiter;
        this.activity = activity;
    }

    /** Waits for the settings lookup that a call with {@code key} would wait for. */
    void awaitLookup(Quota quota, String key) {
        KeySettingsSnapshot lookupResult = keySources.getSnapshot(quota, quota.getConfig(), key, null);
        if (lookupResult != null && lookupResult.getPendingLookup() != null) {
            lookupAwaiter.awaitLookups(lookupResult.getPendingLookup(), 0);
        }
    }

    /**
     * Returns the policy that a call would get now. The tier is the key's own, else the current caller's if it has this
     * key, else that of the key's last call.
     */
    KeyPolicy resolvePolicy(Quota quota, QuotaConfig config, String key, @Nullable String storedTier) {
        Caller caller = ContextFrame.getCaller(ContextFrame.getCurrent(), Caller.none());
        boolean isCallerKey = caller.tier() != null && key.equals(config.resolveDefaultKey(caller));
        LastTierCache lastTiers = activity.get(quota).lastTiers();
        // With a source, the stored tier is one that the source may have withdrawn, unless callers are known to have
        // tiers.
        boolean usesStoredTier = storedTier != null && (config.keySettings == null || lastTiers.hasSeenTier());
        String tier = isCallerKey ? caller.tier() : usesStoredTier ? storedTier : lastTiers.getTier(key);
        return keySources.findCachedPolicy(quota, config, key, tier).orElseGet(() -> config.resolvePolicy(key, tier));
    }

    /** Returns whether the key's calls are refused because no lookup of its settings has succeeded yet. */
    boolean lacksSettings(Quota quota, QuotaConfig config, String key) {
        return config.keySettings != null
                && keySources.findCachedPolicy(quota, config, key, null).isEmpty();
    }
}
