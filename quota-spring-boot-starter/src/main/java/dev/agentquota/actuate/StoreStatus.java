package dev.agentquota.actuate;

import dev.agentquota.QuotaSnapshot;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.file.FileStore;
import dev.agentquota.store.local.LocalStore;
import dev.agentquota.store.remote.RemoteStore;
import org.jspecify.annotations.Nullable;

/**
 * The status of this node's store.
 *
 * @param nodes the last known number of nodes that share the store, or null for a single-process store
 * @param failure the cause of the current failure, or null if the store is healthy
 */
record StoreStatus(
        String name,
        @Nullable Integer nodes,
        long outages,
        @Nullable String failure) {
    static StoreStatus of(QuotaStore store) {
        if (store instanceof RemoteStore remote) {
            RemoteStore.Health health = remote.health();
            return new StoreStatus(remote.name(), health.nodes(), health.outages(), health.failure());
        }
        if (store instanceof FileStore file) {
            return new StoreStatus(
                    file.isStarted() ? "File" : "Memory",
                    null,
                    0,
                    file.failure().map(Throwable::getMessage).orElse(null));
        }
        return new StoreStatus(
                store instanceof LocalStore ? "Memory" : store.getClass().getSimpleName(), null, 0, null);
    }

    static boolean isReachable(QuotaStore store, QuotaSnapshot quota) {
        return !(store instanceof RemoteStore remote)
                || remote.reaches(quota.settings().getOrDefault("shard", "").strip());
    }
}
