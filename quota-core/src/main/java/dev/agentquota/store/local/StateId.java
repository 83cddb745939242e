package dev.agentquota.store.local;

import dev.agentquota.store.ClaimItem;
import org.jspecify.annotations.Nullable;

/** Identifies the limiter states of one key, or with a null key of a total, in one scope. */
public record StateId(String quota, String scope, @Nullable String key) {
    static StateId of(ClaimItem item) {
        return new StateId(item.scope().getQuota(), item.scope().getName(), item.key());
    }
}
