package dev.agentquota.store.remote.cache;

import dev.agentquota.store.ClaimItem;
import org.jspecify.annotations.Nullable;

/** Identifies one key of a scope, or its total if {@code key} is null. */
public record UsageId(String quota, String scope, @Nullable String key) {
    public static UsageId of(ClaimItem item) {
        return new UsageId(item.scope().getQuota(), item.scope().getName(), item.key());
    }
}
