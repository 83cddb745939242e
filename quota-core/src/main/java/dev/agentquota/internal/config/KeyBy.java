package dev.agentquota.internal.config;

import dev.agentquota.Caller;
import dev.agentquota.internal.call.QuotaKeys;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** The caller attribute that is used as the key when a call specifies none. */
public enum KeyBy {
    AGENT,
    TENANT,
    USER;

    public @Nullable String resolveKey(Caller caller) {
        return switch (this) {
            case AGENT -> caller.agent();
            case TENANT -> caller.tenant();
            case USER ->
                caller.user() == null && caller.tenant() == null
                        ? null
                        : QuotaKeys.qualifyWithTenant(caller.tenant(), Objects.requireNonNullElse(caller.user(), ""));
        };
    }
}
