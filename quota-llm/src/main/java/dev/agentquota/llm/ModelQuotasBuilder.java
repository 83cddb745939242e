package dev.agentquota.llm;

import static java.util.Objects.requireNonNullElse;

import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.Quotas;
import dev.agentquota.llm.internal.meter.MeterSettings;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.internal.price.EndpointCosts;
import dev.agentquota.llm.internal.price.ModelNameMap;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Builds {@link ModelQuotas}. Not thread-safe. Every model name may end in the wildcard {@code *}, and the longest
 * match applies, except that the quotas of all matches are charged.
 */
public final class ModelQuotasBuilder {
    private final Quotas quotas;
    private final Map<String, ModelPrice> prices = new HashMap<>();
    private final Map<String, List<String>> modelQuotas = new HashMap<>();
    private final Map<String, String> pricedAs = new HashMap<>();
    private final Map<String, List<ModelAlternative>> alternatives = new HashMap<>();
    private final Map<String, Double> endpointCosts = new HashMap<>();
    private List<String> quotaNames = List.of();
    private @Nullable List<String> embeddingQuotaNames;
    private @Nullable Integer expectedOutputTokens;
    private int assumedMaxOutputTokens = MeterSettings.DEFAULT_ASSUMED_MAX_OUTPUT_TOKENS;
    private boolean learnLimits;
    private boolean finalAnswer;

    ModelQuotasBuilder(Quotas quotas) {
        this.quotas = quotas;
    }

    /** Sets the quotas that every request is charged to. They are acquired atomically. */
    public ModelQuotasBuilder quotas(String... quotaNames) {
        this.quotaNames = List.of(quotaNames);
        return this;
    }

    /**
     * Sets the quotas that embedding requests are charged to instead of those of {@link #quotas(String...)}. May be
     * empty.
     */
    public ModelQuotasBuilder embeddingQuotas(String... quotaNames) {
        embeddingQuotaNames = List.of(quotaNames);
        return this;
    }

    /** Sets additional quotas for the requests to {@code model}. */
    public ModelQuotasBuilder modelQuotas(String model, String... quotaNames) {
        modelQuotas.put(model, List.of(quotaNames));
        return this;
    }

    /**
     * Sets the alternatives, in order of preference, that serve requests to {@code model} when it has no capacity or
     * fails.
     */
    public ModelQuotasBuilder alternatives(String model, ModelAlternative... modelAlternatives) {
        alternatives.put(model, List.of(modelAlternatives));
        return this;
    }

    /** Applies the price of {@code model} to a deployment or an alias. */
    public ModelQuotasBuilder pricedAs(String deployment, String model) {
        pricedAs.put(deployment, model);
        return this;
    }

    /** Sets the price of {@code model}, which overrides its built-in price. */
    public ModelQuotasBuilder price(String model, ModelPrice price) {
        prices.put(model, price);
        return this;
    }

    /**
     * Sets the cost of each request whose path ends in {@code path}, such as {@code /v1/batches}. It may be 0. Without it, a billable
     * endpoint whose response does not tell its cost throws where a quota limits {@code usd}. {@code *} matches within one segment.
     */
    public ModelQuotasBuilder endpointCost(String path, double usd) {
        endpointCosts.put(path, usd);
        return this;
    }

    /**
     * Sets the expected output tokens of a request. A lower output cap in the request takes precedence. By default the
     * value is learned.
     */
    public ModelQuotasBuilder expectedOutputTokens(int tokenCount) {
        expectedOutputTokens = tokenCount;
        return this;
    }

    /**
     * Sets the output tokens that budgets hold for a request with no output cap, 32,768 by default. The value is never
     * sent to the provider.
     */
    public ModelQuotasBuilder assumedMaxOutputTokens(int tokenCount) {
        assumedMaxOutputTokens = tokenCount;
        return this;
    }

    /**
     * Sets whether each combination of model, host and API key gets a quota with backoff, whose limits follow the
     * provider's rate limit headers.
     */
    public ModelQuotasBuilder learnLimits(boolean enabled) {
        learnLimits = enabled;
        return this;
    }

    /** Sets whether a tool loop at its run's limit gets a last request that cannot call tools. See {@link FinalAnswers}. */
    public ModelQuotasBuilder finalAnswer(boolean enabled) {
        finalAnswer = enabled;
        return this;
    }

    /**
     * Validates the quotas and builds the instance.
     *
     * @throws QuotaConfigurationException if a quota is unknown, or requires a unit or a key that model requests do not
     *     provide
     * @throws IllegalArgumentException if a token count is negative, a model name has a {@code *} before its end, or an
     *     alternative overrides nothing or has no price
     */
    public ModelQuotas build() {
        ModelMeter meter = new ModelMeter(
                quotas,
                new MeterSettings(
                        quotaNames,
                        requireNonNullElse(embeddingQuotaNames, quotaNames),
                        new ModelNameMap<>(modelQuotas),
                        new ModelNameMap<>(alternatives),
                        new ModelNameMap<>(pricedAs),
                        new ModelNameMap<>(prices),
                        new EndpointCosts(endpointCosts),
                        expectedOutputTokens,
                        assumedMaxOutputTokens,
                        learnLimits,
                        finalAnswer));
        meter.checkQuotas();
        return meter;
    }
}
