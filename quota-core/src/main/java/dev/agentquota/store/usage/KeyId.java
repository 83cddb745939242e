package dev.agentquota.store.usage;

import dev.agentquota.store.ClaimItem;
import org.jspecify.annotations.Nullable;

/** Identifies one {@link KeyState}: that of a quota's key, or of its total if {@code key} is null. */
public record KeyId(String quota, @Nullable String key) {
    public static KeyId of(ClaimItem item) {
        return new KeyId(item.scope().getQuota(), item.key());
    }
}
