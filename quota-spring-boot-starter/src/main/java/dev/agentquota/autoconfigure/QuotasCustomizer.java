package dev.agentquota.autoconfigure;

import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;

/** A bean that changes the builder of the {@link Quotas} bean, after the properties have been applied. */
@FunctionalInterface
public interface QuotasCustomizer {
    void customize(QuotasBuilder builder);
}
