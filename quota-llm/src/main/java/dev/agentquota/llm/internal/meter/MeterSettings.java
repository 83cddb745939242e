package dev.agentquota.llm.internal.meter;

import static java.util.Objects.requireNonNullElse;

import dev.agentquota.llm.ModelAlternative;
import dev.agentquota.llm.ModelPrice;
import dev.agentquota.llm.internal.price.EndpointCosts;
import dev.agentquota.llm.internal.price.ModelNameMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The configuration that applies to all model requests.
 *
 * @param expectedOutputTokens null to learn the value
 */
public record MeterSettings(
        List<String> quotas,
        List<String> embeddingQuotas,
        ModelNameMap<List<String>> modelQuotas,
        ModelNameMap<List<ModelAlternative>> alternatives,
        ModelNameMap<String> pricedAs,
        ModelNameMap<ModelPrice> prices,
        EndpointCosts endpointCosts,
        @Nullable Integer expectedOutputTokens,
        int assumedMaxOutputTokens,
        boolean learnLimits,
        boolean finalAnswer) {
    public static final int DEFAULT_ASSUMED_MAX_OUTPUT_TOKENS = 32_768;

    public static final MeterSettings NONE = new MeterSettings(
            List.of(),
            List.of(),
            new ModelNameMap<>(Map.of()),
            new ModelNameMap<>(Map.of()),
            new ModelNameMap<>(Map.of()),
            new ModelNameMap<>(Map.of()),
            EndpointCosts.NONE,
            null,
            DEFAULT_ASSUMED_MAX_OUTPUT_TOKENS,
            false,
            false);

    public MeterSettings {
        if (expectedOutputTokens != null && expectedOutputTokens < 0) {
            throw new IllegalArgumentException("expected-output-tokens must not be negative: " + expectedOutputTokens);
        }
        alternatives.getEntries().forEach(ModelRoute::validateAlternatives);
        if (assumedMaxOutputTokens < 0) {
            throw new IllegalArgumentException(
                    "assumed-max-output-tokens must not be negative: " + assumedMaxOutputTokens);
        }
    }

    public MeterSettings withPrices(ModelNameMap<ModelPrice> newPrices) {
        return new MeterSettings(
                quotas,
                embeddingQuotas,
                modelQuotas,
                alternatives,
                pricedAs,
                newPrices,
                endpointCosts,
                expectedOutputTokens,
                assumedMaxOutputTokens,
                learnLimits,
                finalAnswer);
    }

    public MeterSettings withFinalAnswer(boolean enabled) {
        return new MeterSettings(
                quotas,
                embeddingQuotas,
                modelQuotas,
                alternatives,
                pricedAs,
                prices,
                endpointCosts,
                expectedOutputTokens,
                assumedMaxOutputTokens,
                learnLimits,
                enabled);
    }

    /** Returns the distinct names of all quotas that these settings reference. */
    public Stream<String> streamQuotaNames() {
        Stream<List<String>> alternativeQuotas = alternatives.getEntries().values().stream()
                .flatMap(List::stream)
                .map(alternative -> requireNonNullElse(alternative.quotas(), List.of()));
        return Stream.of(
                        Stream.of(quotas, embeddingQuotas),
                        modelQuotas.getEntries().values().stream(),
                        alternativeQuotas)
                .flatMap(lists -> lists)
                .flatMap(List::stream)
                .distinct();
    }

    boolean hasNoQuotas() {
        return quotas.isEmpty()
                && embeddingQuotas.isEmpty()
                && modelQuotas.getEntries().isEmpty()
                && alternatives.getEntries().isEmpty()
                && !learnLimits;
    }

    /** Returns the quotas of a request to {@code model} on {@code route}, excluding any learned quota. */
    Set<String> getConfiguredQuotas(ModelRoute route, @Nullable String model, boolean embedding) {
        Set<String> names = new LinkedHashSet<>(embedding ? embeddingQuotas : quotas);
        names.addAll(getRouteQuotas(route, model));
        return names;
    }

    List<String> getRouteQuotas(ModelRoute route, @Nullable String model) {
        List<String> alternativeQuotas = route.alternative().quotas();
        if (alternativeQuotas != null) {
            return alternativeQuotas;
        }
        List<List<String>> matches = modelQuotas.getAll(model);
        return matches.isEmpty()
                ? List.of()
                : matches.size() == 1
                        ? matches.getFirst()
                        : matches.stream().flatMap(List::stream).toList();
    }
}
