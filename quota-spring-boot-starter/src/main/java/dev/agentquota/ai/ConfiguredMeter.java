package dev.agentquota.ai;

import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.Refreshable;
import dev.agentquota.llm.internal.meter.MeterSettings;
import dev.agentquota.llm.internal.meter.ModelMeter;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.boot.context.properties.source.InvalidConfigurationPropertyValueException;
import org.springframework.core.env.ConfigurableEnvironment;

/** The meter configured by {@code agent-quota.ai}, with the prices from startup or from the last successful refresh. */
final class ConfiguredMeter implements Refreshable, SmartInitializingSingleton {
    final ModelMeter meter;
    private final MeterSettings initialSettings;

    ConfiguredMeter(
            Quotas quotas,
            QuotaAiProperties properties,
            ConfigurableEnvironment environment,
            BeanFactory beanFactory,
            boolean enabled) {
        MeterSettings configuredSettings =
                properties.toMeterSettings(ModelProperties.readFrom(environment), beanFactory);
        initialSettings = enabled ? configuredSettings : MeterSettings.NONE;
        meter = new ModelMeter(quotas, initialSettings);
    }

    /** Runs after all beans exist, because an annotation may define a quota. */
    @Override
    public void afterSingletonsInstantiated() {
        try {
            meter.checkQuotas();
        } catch (QuotaConfigurationException error) {
            throw new InvalidConfigurationPropertyValueException(
                    "agent-quota.ai",
                    initialSettings.streamQuotaNames().toList(),
                    error.getMessage()
                            + ". A model request pays requests, tokens, input-tokens, cached-input-tokens, output-tokens and usd.");
        }
    }

    @Override
    public boolean supportsProperty(String property) {
        return property.startsWith("ai.prices");
    }

    @Override
    public Runnable prepareRefresh(ConfigurableEnvironment environment) {
        MeterSettings newSettings = meter.getSettings()
                .withPrices(ModelProperties.readFrom(environment).prices());
        return () -> meter.applySettings(newSettings);
    }
}
