package dev.agentquota.spi;

import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.QuotaSpec;
import dev.agentquota.QuotasBuilder;
import java.time.Duration;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import java.util.function.Consumer;

/** Defines, validates and reconfigures quotas. */
public interface QuotaDefinitions {
    /**
     * Adds settings to the annotation layer, which the builder's settings override. Creates the quota if necessary.
     *
     * @throws QuotaConfigurationException if a setting is invalid, or was already defined with a different value
     */
    void define(String quota, Consumer<QuotaSpec> settings);

    /**
     * Like {@link #define}, but replaces the quota's previous definitions. Usage and overrides are preserved.
     *
     * @throws QuotaConfigurationException if a setting is invalid
     */
    void redefine(String quota, Consumer<QuotaSpec> settings);

    /**
     * Registers {@code owner} for a quota name for {@code ttl} unless it already has an owner, and returns the
     * resulting owner. This lets nodes that {@linkplain #define define} quotas dynamically agree on names. Returns
     * empty if the store is not shared.
     */
    CompletableFuture<Optional<String>> claimName(String quota, String owner, Duration ttl);

    /**
     * Returns the quota's descriptor, or {@link QuotaDescriptor#NONE} if it is unknown or quotas are disabled. Never
     * blocks.
     */
    QuotaDescriptor getDescriptor(String quota);

    /**
     * Declares the units that calls on {@code quota} will supply and whether they have a key. A mismatch then fails
     * early, and overrides cannot introduce a unit that those calls do not supply.
     *
     * @throws QuotaConfigurationException if the quota is unknown or requires a unit or a key that the calls lack
     */
    void expectCalls(String quota, Set<String> units, boolean keyed);

    /**
     * Runs the checks deferred by {@link QuotasBuilder#awaitingDefinitions}, after all quotas are {@linkplain #define
     * defined}.
     *
     * @throws QuotaConfigurationException if a setting has no effect because another one is missing
     */
    void checkDefinitions();

    /**
     * Replaces the configuration layer of all quotas with the {@link QuotasBuilder#quota} calls that {@code
     * configuration} makes on a new builder. Usage, overrides and {@linkplain #define definitions} are preserved.
     *
     * @throws QuotaConfigurationException if a setting is invalid, or known calls would become invalid; nothing changes
     */
    void reconfigure(Consumer<QuotasBuilder> configuration);

    /**
     * Sets a callback that receives each quota's durability requirements: immediately for the builder's settings, and
     * before later definitions and configurations take effect. Throwing from it rejects the change.
     */
    void setDurabilityValidator(BiConsumer<String, DurabilityRequirements> validator);
}
