package dev.agentquota.internal.call;

import org.jspecify.annotations.Nullable;

/** Validates and composes keys. */
public final class QuotaKeys {
    public static final int MAX_LENGTH = 1024;

    private QuotaKeys() {}

    /** Returns {@code key}, or null if it is blank. Throws if it is longer than {@link #MAX_LENGTH}. */
    public static @Nullable String normalizeKey(@Nullable String key) {
        if (key != null && key.length() > MAX_LENGTH) {
            throw new IllegalArgumentException(
                    "A key has at most " + MAX_LENGTH + " characters, but this one has " + key.length());
        }
        return key == null || key.isBlank() ? null : key;
    }

    public static String requireKey(String key) {
        if (normalizeKey(key) == null) {
            throw new IllegalArgumentException("The key is blank");
        }
        return key;
    }

    /** Returns {@code TENANT/NAME}. Slashes in the tenant are escaped, so the first slash is always the separator. */
    public static String qualifyWithTenant(@Nullable String tenant, String name) {
        return (tenant == null ? "" : tenant.replace("%", "%25").replace("/", "%2F")) + "/" + name;
    }
}
