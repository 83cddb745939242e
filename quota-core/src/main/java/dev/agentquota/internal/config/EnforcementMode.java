package dev.agentquota.internal.config;

import java.util.Locale;

/** Whether limits are enforced, are only monitored, or refuse all calls. */
public enum EnforcementMode {
    ENFORCE,
    SHADOW,
    PAUSED;

    @Override
    public String toString() {
        return name().toLowerCase(Locale.ROOT);
    }
}
