package dev.agentquota.autoconfigure;

import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.aop.QuotaMethodPostProcessor;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.store.QuotaStore;
import java.util.Set;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.core.env.ConfigurableEnvironment;

/**
 * Builds and reconfigures the starter's {@link Quotas}. Customizers override properties, which override annotations.
 */
final class QuotasFactory {
    private final ConfigurableEnvironment environment;
    private final ObjectProvider<QuotaMethodPostProcessor> methods;
    private final ObjectProvider<QuotasCustomizer> customizers;

    /** Null if the application defines its own {@link Quotas} bean, to which no property applies. */
    private volatile @Nullable Quotas builtQuotas;

    QuotasFactory(
            ConfigurableEnvironment environment,
            ObjectProvider<QuotaMethodPostProcessor> methods,
            ObjectProvider<QuotasCustomizer> customizers) {
        this.environment = environment;
        this.methods = methods;
        this.customizers = customizers;
    }

    Quotas build(QuotasBuilder builder, QuotaProperties properties, ObjectProvider<QuotaStore> store) {
        ConfiguredQuotas configured = readProperties();
        PropertyValidator.checkValues(properties);
        builder.enabled(properties.enabled()).zone(properties.zone()).maxKeys(properties.maxKeys());
        EmbeddedStoreSelector storeSelector = new EmbeddedStoreSelector(environment, properties);
        storeSelector.addTo(builder);
        store.ifAvailable(builder::store);
        LedgerProperties.applyTo(builder, properties.ledger(), environment);
        applySettings(builder, configured);
        Quotas quotas;
        try {
            quotas = builder.awaitingDefinitions().build();
        } catch (QuotaConfigurationException e) {
            throw configured.translateException(e);
        }
        try {
            storeSelector.watchDurability(QuotaIntegration.of(quotas));
            methods.ifAvailable(limitedMethods -> limitedMethods.defineQuotas(quotas));
            EnvironmentVariableParser.checkNoMisplacedVariables(environment, quotas.names());
        } catch (RuntimeException e) {
            quotas.close();
            throw e;
        }
        builtQuotas = quotas;
        return quotas;
    }

    /** Applies the current property values. If they are invalid, throws and changes nothing. */
    void reconfigure() {
        Quotas quotas = builtQuotas;
        if (quotas == null) {
            return;
        }
        ConfiguredQuotas configured = readProperties();
        methods.ifAvailable(limitedMethods -> configured.validateSettings(limitedMethods::checkOverride));
        try {
            QuotaIntegration.of(quotas).reconfigure(builder -> applySettings(builder, configured));
        } catch (QuotaConfigurationException e) {
            throw configured.translateException(e);
        }
    }

    private ConfiguredQuotas readProperties() {
        PropertyValidator.checkNames(environment);
        QuotaMethodPostProcessor limitedMethods = methods.getIfAvailable();
        return ConfiguredQuotas.read(environment, limitedMethods == null ? Set.of() : limitedMethods.getQuotaNames());
    }

    private void applySettings(QuotasBuilder builder, ConfiguredQuotas configured) {
        configured.addTo(builder);
        customizers.orderedStream().forEach(customizer -> customizer.customize(builder));
    }
}
