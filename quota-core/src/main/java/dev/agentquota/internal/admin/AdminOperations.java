package dev.agentquota.internal.admin;

import dev.agentquota.Quotas.Change;
import dev.agentquota.internal.adapt.AdaptationManager;
import dev.agentquota.internal.config.OverrideWriter;
import dev.agentquota.internal.config.Quota;
import java.time.Duration;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Audited changes to the settings and adaptations of running quotas. */
public record AdminOperations(AuditLog audit, OverrideWriter overrides, AdaptationManager adaptations) {

    public Change setOverride(String quota, String setting, String value, @Nullable Duration ttl) {
        Change change = audit.executeWrite(
                quota, "set " + setting + " to " + value, () -> overrides.setOverride(quota, setting, value, ttl));
        audit.recordOverrideSet(change, ttl);
        return change;
    }

    public Optional<Change> unsetOverride(String quota, String setting) {
        Optional<Change> change =
                audit.executeWrite(quota, "unset " + setting, () -> overrides.removeOverrides(quota, setting));
        change.ifPresent(audit::recordOverrideDropped);
        return change;
    }

    public void resetAdaptations(Quota quota) {
        audit.executeWrite(quota.name, "reset the adaptations", () -> {
            adaptations.resetAdaptations(quota);
            return quota;
        });
        audit.recordAdaptationsReset(quota.name);
    }
}
