package dev.agentquota.llm.internal.wire;

import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * The properties of a request that metering needs. Only the size and hashes of the prompt are stored.
 *
 * @param url the URL without its API key, or empty if unknown
 * @param host the host, with its port if it has one, or empty if unknown
 * @param model null if the request specifies no model
 * @param outputCap the maximum output tokens of one choice, or 0 if the request sets none
 * @param quantity the number of choices, or for media the images, characters or seconds
 * @param tiers those that the request asks for. The response decides which apply.
 * @param accountReferences the latest IDs and encrypted values that bind the request to the account that created them
 * @param containerSize the multiple of the {@code container} price that a session costs: its memory in GB, or 0 if it is free
 * @param background whether the response continues after its connection has closed
 */
public record ModelRequest(
        ModelProvider provider,
        ModelOperation operation,
        String url,
        String host,
        @Nullable String model,
        PromptDigest prompt,
        long outputCap,
        long quantity,
        PriceTiers tiers,
        List<String> accountReferences,
        long containerSize,
        boolean background) {
    /** About a thousand tokens. */
    public static final int ATTACHMENT_BYTES = 4000;

    /** The hash and size of a prefix of the input. */
    public record Prefix(long hash, long byteCount) {}

    /**
     * The size and hashes of a request's input.
     *
     * @param byteCount the size of the input, counting {@link ModelRequest#ATTACHMENT_BYTES} for each attachment
     * @param textOnly whether {@code byteCount} predicts the input tokens, which is false with attachments or provider-side input
     * @param writesCache whether the request asks the provider to cache its input
     * @param prefixes the input up to each of its last messages, shortest first; the last element is the whole input
     */
    public record PromptDigest(long byteCount, boolean textOnly, boolean writesCache, List<Prefix> prefixes) {}

    /** Creates a request that is metered above its HTTP client, where only the prompt size is known. */
    public static ModelRequest ofPromptSize(
            ModelProvider provider, boolean embedding, @Nullable String model, long byteCount, long outputCap) {
        return new ModelRequest(
                provider,
                embedding ? ModelOperation.EMBEDDING : ModelOperation.CHAT,
                "",
                "",
                model,
                new PromptDigest(byteCount, true, false, List.of()),
                outputCap,
                1,
                PriceTiers.STANDARD,
                List.of(),
                1,
                false);
    }

    public boolean embedding() {
        return operation == ModelOperation.EMBEDDING;
    }

    /** Returns a copy for {@code newModel}, and for {@code baseUrl} unless that is null. */
    public ModelRequest withTarget(@Nullable String baseUrl, @Nullable String newModel) {
        // Each model has its own prompt cache.
        long salt = Objects.equals(model, newModel) ? 0 : Objects.hashCode(newModel);
        List<Prefix> prefixes = prompt.prefixes.stream()
                .map(prefix -> new Prefix(prefix.hash ^ salt, prefix.byteCount))
                .toList();
        // The path is repeated after the base URL, because prices depend on how a URL starts and ends.
        String newUrl =
                baseUrl == null ? url : baseUrl.replaceFirst("/*(\\?.*)?$", "") + ModelEndpoint.toPathTemplate(url);
        return new ModelRequest(
                provider,
                operation,
                newUrl,
                baseUrl == null ? host : ModelEndpoint.parseHost(baseUrl),
                newModel,
                new PromptDigest(prompt.byteCount, prompt.textOnly, prompt.writesCache, prefixes),
                outputCap,
                quantity,
                tiers,
                accountReferences,
                containerSize,
                background);
    }

    /** Returns whether the URL selects a region that may have a surcharge. */
    public boolean hasRegionalUrl() {
        return ModelEndpoint.isRegionalUrl(provider, url);
    }
}
