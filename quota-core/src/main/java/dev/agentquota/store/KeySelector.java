package dev.agentquota.store;

import org.jspecify.annotations.Nullable;

/** Selects a key, and if {@code includesSubkeys} also every key that starts with it and a slash. */
public record KeySelector(String key, boolean includesSubkeys) {
    public String getSubkeyPrefix() {
        return key + "/";
    }

    public boolean matches(@Nullable String candidate) {
        return candidate != null
                && (candidate.equals(key) || (includesSubkeys && candidate.startsWith(getSubkeyPrefix())));
    }
}
