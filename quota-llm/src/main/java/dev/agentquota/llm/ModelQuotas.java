package dev.agentquota.llm;

import dev.agentquota.Caller;
import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.Quotas;

/**
 * The quotas that model requests are charged to, and the models' prices. A client adapter, such as {@code
 * MeteredOpenAi}, admits each attempt of each request for the current {@link Caller}, and settles it with the usage
 * that the provider reports.
 *
 * <pre>{@code
 * ModelQuotas models = ModelQuotas.builder(quotas).quotas("budget").learnLimits(true).build();
 * OpenAIClient client = MeteredOpenAi.client(models, OpenAIOkHttpClient.fromEnv());
 * }</pre>
 *
 * <p>A request is charged in {@code requests}, {@code tokens}, {@code input-tokens}, {@code cached-input-tokens},
 * {@code output-tokens} and {@code
 * usd}. It fails with {@link QuotaExceededException} if it is refused, and with {@link IllegalArgumentException} if a
 * quota limits {@code usd} and the model has no price. Instances are thread-safe, and only the builder creates them.
 */
public interface ModelQuotas {

    /** Returns a builder with the built-in prices and no quotas. */
    static ModelQuotasBuilder builder(Quotas quotas) {
        return new ModelQuotasBuilder(quotas);
    }

    /**
     * Returns a view for one client, whose requests are also charged to {@code quotas}.
     *
     * @throws QuotaConfigurationException if a quota is unknown, or requires a unit or a key that model requests do not
     *     provide
     */
    ModelQuotas with(String... quotas);
}
