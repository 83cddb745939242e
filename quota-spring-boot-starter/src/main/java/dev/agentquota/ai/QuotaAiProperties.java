package dev.agentquota.ai;

import static java.util.Objects.requireNonNullElse;

import dev.agentquota.autoconfigure.RawProperty;
import dev.agentquota.llm.internal.meter.MeterSettings;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;

/**
 * The metering properties, except the per-model ones, which {@link ModelProperties} reads.
 *
 * @param quotas Quotas that every model request is charged to.
 * @param embeddingQuotas Quotas that embedding requests are charged to instead. May be empty.
 * @param expectedOutputTokens Expected output tokens of a request. A lower output cap in the request takes precedence.
 *     By default the value is learned.
 * @param assumedMaxOutputTokens Output tokens that budgets hold for a request with no output cap. Never sent to the
 *     provider.
 * @param unmeteredBeans Names of the model beans that may bypass a budget in usd because they cannot be metered.
 * @param learnLimits Whether each model, host and API key gets a quota that follows the provider's rate limit headers.
 * @param finalAnswer Whether a tool loop at its run's limit gets a last request that cannot call tools.
 */
@ConfigurationProperties("agent-quota.ai")
record QuotaAiProperties(
        @DefaultValue List<String> quotas,
        @Nullable List<String> embeddingQuotas,
        @Nullable Integer expectedOutputTokens,
        @DefaultValue("32768") int assumedMaxOutputTokens,
        @DefaultValue List<String> unmeteredBeans,
        @DefaultValue("false") boolean learnLimits,
        @DefaultValue("false") boolean finalAnswer) {

    MeterSettings toMeterSettings(ModelProperties models, BeanFactory beanFactory) {
        return new MeterSettings(
                RawProperty.parseNames(quotas.stream()),
                RawProperty.parseNames(requireNonNullElse(embeddingQuotas, quotas).stream()),
                models.quotas(),
                new AlternativePropertiesParser(beanFactory).parseByModel(models.alternatives()),
                models.pricedAs(),
                models.prices(),
                models.endpointCosts(),
                expectedOutputTokens,
                assumedMaxOutputTokens,
                learnLimits,
                finalAnswer);
    }
}
