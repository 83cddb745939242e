package dev.agentquota.internal.config;

import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.internal.support.MessageText;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.SharedEntry;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * Records the shard of each quota that has durable usage, on a store that {@linkplain QuotaStore#partitionsByShard
 * partitions by shard}. In another shard such a quota would start with no spend, credit or ledger, so a different {@code
 * shard} is a configuration error. If the store is unreachable at startup, the quota's calls throw that error later.
 */
public final class ShardAssignments {
    private static final String ENTRY_NAME = "@shard";
    private static final String VALUE_PREFIX = "shard=";

    private final QuotaStore store;
    private final Map<String, String> storedShards = new ConcurrentHashMap<>();
    private final Set<String> pendingWrites = ConcurrentHashMap.newKeySet();
    private final Set<String> exemptQuotas = ConcurrentHashMap.newKeySet();
    private volatile boolean isLoaded;

    public ShardAssignments(QuotaStore store) {
        this.store = store;
    }

    /** Excludes a quota whose limits are learned at run time, and whose shard follows that of other quotas. */
    public void exemptQuota(String quota) {
        exemptQuotas.add(quota);
    }

    /**
     * Receives the changed shared entries, after {@code catalog} has applied them. The store's first delivery has all of
     * them. Returns whether a quota's {@linkplain Quota#getShardConflict conflict} changed.
     */
    public boolean onSharedEntries(Map<String, Map<String, SharedEntry>> entriesByQuota, QuotaCatalog catalog) {
        if (!store.partitionsByShard()) {
            return false;
        }
        boolean needsCheck = !isLoaded;
        for (Map.Entry<String, Map<String, SharedEntry>> entries : entriesByQuota.entrySet()) {
            SharedEntry entry = entries.getValue().get(ENTRY_NAME);
            if (entry != null && entry.getLatestValue().startsWith(VALUE_PREFIX)) {
                storedShards.put(entries.getKey(), entry.getLatestValue().substring(VALUE_PREFIX.length()));
                needsCheck = true;
            }
        }
        isLoaded = true;
        boolean isChanged = false;
        if (needsCheck) {
            for (String name : catalog.getNames()) {
                isChanged |= updateConflict(catalog.getQuota(name));
            }
        }
        return isChanged;
    }

    /** Updates the conflict of {@code quota}, records its shard if it has none, and returns whether the conflict changed. */
    public synchronized boolean updateConflict(Quota quota) {
        QuotaConfig config = quota.getConfig();
        String conflict = findConflict(quota.name, config);
        boolean isChanged = !Objects.equals(conflict, quota.getShardConflict());
        quota.setShardConflict(conflict);
        if (isLoaded
                && hasDurableUsage(quota.name, config)
                && !storedShards.containsKey(quota.name)
                && pendingWrites.add(quota.name)) {
            recordShard(quota.name, config.totalScope.getShard());
        }
        return isChanged;
    }

    /** Throws {@link QuotaConfigurationException} if {@code config} would separate the quota from its stored usage. */
    public void checkShard(String quota, QuotaConfig config) {
        String conflict = findConflict(quota, config);
        if (conflict != null) {
            throw new QuotaConfigurationException(quota, "shard", conflict);
        }
    }

    private @Nullable String findConflict(String quota, QuotaConfig config) {
        String storedShard = storedShards.get(quota);
        String shard = config.totalScope.getShard();
        return storedShard == null || storedShard.equals(shard) || !hasDurableUsage(quota, config)
                ? null
                : "its spend, credit and ledger are stored in " + describeShard(storedShard)
                        + ", and would start empty in "
                        + describeShard(shard)
                        + ". Restore the previous value. To move the quota, call exportState with"
                        + " the previous value, then importState with the new value and a new agent-quota.redis.prefix";
    }

    private static String describeShard(String shard) {
        return shard.isEmpty() ? "the default shard" : "shard " + MessageText.quote(shard);
    }

    private boolean hasDurableUsage(String quota, QuotaConfig config) {
        return config.hasDurableUsage() && !exemptQuotas.contains(quota);
    }

    @SuppressWarnings("FutureReturnValueIgnored") // a failure is retried at the next check
    private void recordShard(String quota, String shard) {
        store.getSharedEntryStore()
                .updateEntry(
                        quota,
                        ENTRY_NAME,
                        Optional.empty(),
                        stored -> stored.or(() -> Optional.of(new SharedEntry(VALUE_PREFIX + shard, Limit.FOREVER))))
                .exceptionally(error -> {
                    pendingWrites.remove(quota);
                    EngineLog.warn("Could not record the shard of quota " + MessageText.quote(quota), error);
                    return Optional.empty();
                });
    }
}
