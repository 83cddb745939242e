package dev.agentquota.llm.internal.price;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.llm.ModelPrice;
import dev.agentquota.llm.internal.wire.BillableUsage;
import dev.agentquota.llm.internal.wire.ModelOperation;
import dev.agentquota.llm.internal.wire.ModelProvider;
import dev.agentquota.llm.internal.wire.ModelRequest;
import dev.agentquota.llm.internal.wire.PriceTiers;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Finds the price list of a request among the configured and the built-in prices. Thread-safe. */
public final class PriceResolver {
    private static final String OLLAMA_PORT = ":11434";
    private static final Pattern OLLAMA_CLOUD_MODEL = Pattern.compile(".*[:-]cloud");
    private static final long MICROS_PER_MINUTE = TimeUnit.MINUTES.toMicros(1);

    /** The model of an image tool that names none, and the one assumed for an image request until its response arrives. */
    private static final String DEFAULT_IMAGE_MODEL = "gpt-image-1";

    private record PriceKey(String url, ModelProvider format, String model) {}

    /** A price list, which is rebuilt each minute if it has rows for certain days or hours. */
    private static final class CachedPrice {
        private record Snapshot(long minute, PriceList price) {}

        private final BuiltInPrices.ModelRows rows;
        private final @Nullable ModelPrice configured;
        private final boolean dependsOnTime;
        private volatile @Nullable Snapshot snapshot;

        CachedPrice(BuiltInPrices.ModelRows rows, @Nullable ModelPrice configured) {
            this.rows = rows;
            this.configured = configured;
            dependsOnTime = rows.dependsOnTime();
        }

        PriceList getPriceAt(long nowMicros) {
            long minute = dependsOnTime ? nowMicros / MICROS_PER_MINUTE : 0;
            Snapshot current = snapshot;
            if (current == null || current.minute != minute) {
                current = new Snapshot(minute, rows.createPriceList(configured, nowMicros));
                snapshot = current;
            }
            return current.price;
        }
    }

    private final ModelNameMap<ModelPrice> configuredPrices;
    private final ModelNameMap<String> pricedAs;
    private final EndpointCosts endpointCosts;
    private final Cache<PriceKey, CachedPrice> cachedPrices =
            Caffeine.newBuilder().maximumSize(1000).executor(Runnable::run).build();

    public PriceResolver(
            ModelNameMap<ModelPrice> configuredPrices, ModelNameMap<String> pricedAs, EndpointCosts endpointCosts) {
        this.configuredPrices = configuredPrices;
        this.pricedAs = pricedAs;
        this.endpointCosts = endpointCosts;
    }

    /** Returns the price of the requested model, or null if it has none. A chat request that names no model gets the highest price. */
    public @Nullable PriceList findRequestPrice(ModelRequest request, BillableUsage estimate, long nowMicros) {
        PriceList fixedCost = endpointCosts.findPrice(request.url());
        if (fixedCost != null || request.operation() == ModelOperation.UNPRICED) {
            return fixedCost;
        }
        String model = resolvePricedName(request.model());
        if (isFreeOllamaRequest(request) && configuredPrices.get(model) == null) {
            return PriceList.FREE;
        }
        if (model != null) {
            return findPrice(request, model, request.operation(), nowMicros);
        }
        return switch (request.operation()) {
            case IMAGE -> findPrice(request, DEFAULT_IMAGE_MODEL, ModelOperation.IMAGE, nowMicros);
            case SPEECH -> findPrice(request, "tts-1-hd", ModelOperation.SPEECH, nowMicros);
            case TRANSCRIPTION -> findPrice(request, "whisper-1", ModelOperation.TRANSCRIPTION, nowMicros);
            default -> findHighestPrice(request, estimate, nowMicros);
        };
    }

    private @Nullable PriceList findHighestPrice(ModelRequest request, BillableUsage estimate, long nowMicros) {
        if (configuredPrices.get(null) != null) {
            return findPrice(request, "", request.operation(), nowMicros);
        }
        List<PriceList> candidates = configuredPrices.getEntries().values().stream()
                .map(price -> new PriceList(price, Map.of(), false))
                .filter(price -> price.canPrice(request.operation()))
                .toList();
        return Collections.max(
                candidates.isEmpty() ? BuiltInPrices.INSTANCE.getMaxPriceCandidates(request.embedding()) : candidates,
                Comparator.comparingDouble(price -> price.computeCost(estimate, PriceTiers.STANDARD)));
    }

    private @Nullable PriceList findPrice(
            ModelRequest request, String model, ModelOperation operation, long nowMicros) {
        PriceList price = cachedPrices
                .get(
                        new PriceKey(request.url(), request.provider(), model),
                        key -> new CachedPrice(
                                BuiltInPrices.INSTANCE.findRows(key.url, key.format, key.model),
                                configuredPrices.get(key.model)))
                .getPriceAt(nowMicros);
        return price.canPrice(operation) ? price : null;
    }

    /**
     * Returns the price of {@code responseModel}, which a router or an alias answered with. Returns null if the price of the
     * requested model applies instead.
     */
    public @Nullable PriceList findResponsePrice(ModelRequest request, String responseModel, long nowMicros) {
        // Bedrock reports the bare model, but bills the requested inference profile.
        if (responseModel.equals(request.model())
                || pricedAs.get(request.model()) != null
                || hasFixedCost(request)
                || request.host().startsWith("bedrock-")) {
            return null;
        }
        boolean keepsRequestPrice = configuredPrices.get(request.model()) != null || isFreeOllamaRequest(request);
        return keepsRequestPrice && configuredPrices.getIgnoringWildcards(responseModel) == null
                ? null
                : findPrice(request, requireNonNull(resolvePricedName(responseModel)), request.operation(), nowMicros);
    }

    /** Returns the price of a model that the provider called while it served {@code request}, or null if it has none. */
    public @Nullable PriceList findToolModelPrice(
            ModelRequest request, @Nullable String model, ModelOperation operation, long nowMicros) {
        return findPrice(
                request, requireNonNullElse(resolvePricedName(model), DEFAULT_IMAGE_MODEL), operation, nowMicros);
    }

    public boolean hasFixedCost(ModelRequest request) {
        return endpointCosts.findPrice(request.url()) != null;
    }

    /** Returns whether the application has priced either model, which overrides a cost that the provider reports. */
    public boolean isPricedByApplication(ModelRequest request, @Nullable String responseModel) {
        return hasFixedCost(request)
                || pricedAs.get(request.model()) != null
                || configuredPrices.get(request.model()) != null
                || configuredPrices.get(responseModel) != null;
    }

    /** Returns whether a chat model has a price at any host. */
    public boolean hasPrice(String model) {
        String name = requireNonNull(resolvePricedName(model));
        return configuredPrices.get(name) != null || BuiltInPrices.INSTANCE.hasPriceAtAnyHost(name);
    }

    /** Returns the properties that would give {@code model} a price. */
    public String formatMissingPriceHint(String model, ModelOperation operation) {
        return ("Set agent-quota.ai.prices[%s].%s, to 0 if it is free, or name the underlying model in"
                        + " agent-quota.ai.models[%s].priced-as. The built-in prices are dated %s.")
                .formatted(
                        resolvePricedName(model),
                        operation.isMedia() ? operation.getPrimaryItem().getPropertyName() : "input and .output",
                        model,
                        BuiltInPrices.INSTANCE.getDate());
    }

    private @Nullable String resolvePricedName(@Nullable String model) {
        String underlyingModel = pricedAs.get(model);
        return underlyingModel != null ? underlyingModel : model;
    }

    /** Returns whether {@code request} is free unless its model has a configured price. Ollama's cloud is not free. */
    public boolean isFreeOllamaRequest(ModelRequest request) {
        return (request.provider() == ModelProvider.OLLAMA || request.host().endsWith(OLLAMA_PORT))
                && pricedAs.get(request.model()) == null
                && !request.host().equals("ollama.com")
                && !OLLAMA_CLOUD_MODEL
                        .matcher(requireNonNullElse(request.model(), ""))
                        .matches();
    }
}
