package dev.agentquota.llm;

import java.net.URI;
import java.net.URISyntaxException;
import java.time.Duration;
import java.util.List;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * Another API key, host or model that can serve a model's requests in the same wire format. A component that is null
 * keeps the value of the original request.
 *
 * <pre>{@code
 * ModelQuotas.builder(quotas).alternatives("gpt-4.1",
 *         ModelAlternative.named("second").withApiKey(secondKey),
 *         ModelAlternative.ofModel("gpt-4.1-mini").withAfterWaiting(Duration.ofSeconds(5)));
 * }</pre>
 *
 * @param name the suffix after the model name in the name of this alternative's learned quota
 * @param model the model to request
 * @param baseUrl the URL to send the request to; the original API key is not sent there
 * @param apiKey the API key to send
 * @param credentials supplies a bearer token for each request, instead of {@code apiKey}. It must return quickly.
 * @param quotas the quotas charged in addition to those of all requests; null for the quotas of its model
 * @param afterWaiting how long a request waits for the preceding alternatives before this one becomes eligible
 * @param whenSpent the spent fraction of the tightest cost budget, above 0 and at most 1, from which new runs prefer
 *     this alternative
 */
public record ModelAlternative(
        @Nullable String name,
        @Nullable String model,
        @Nullable String baseUrl,
        @Nullable String apiKey,
        @Nullable Supplier<String> credentials,
        @Nullable List<String> quotas,
        Duration afterWaiting,
        @Nullable Double whenSpent) {
    private static final Pattern NAME_PATTERN = Pattern.compile("[\\w.-]{1,40}");
    private static final Pattern MODEL_PATTERN = Pattern.compile("[\\w.:/@+-]{1,200}");
    private static final Pattern API_KEY_PATTERN = Pattern.compile("\\p{Graph}+");

    /**
     * Validates the components. Error messages never include an API key or a URL.
     *
     * @throws IllegalArgumentException if a component is invalid
     */
    public ModelAlternative {
        apiKey = apiKey == null ? null : apiKey.strip();
        quotas = quotas == null ? null : List.copyOf(quotas);
        checkArgument(
                name == null || NAME_PATTERN.matcher(name).matches(),
                "name must consist of 1 to 40 letters, digits, dots, dashes and underscores");
        checkArgument(
                model == null || MODEL_PATTERN.matcher(model).matches(), "model must be the exact name of one model");
        checkArgument(
                baseUrl == null || isBaseUrl(baseUrl),
                "base-url must be an http or https URL with no user info and no query parameter except api-version");
        checkArgument(
                apiKey == null || API_KEY_PATTERN.matcher(apiKey).matches(),
                "api-key must be printable ASCII with no spaces, and not empty");
        checkArgument(apiKey == null || credentials == null, "api-key and credentials are mutually exclusive");
        checkArgument(!afterWaiting.isNegative(), "after-waiting must not be negative");
        checkArgument(
                whenSpent == null || (whenSpent > 0 && whenSpent <= 1), "when-spent must be above 0% and at most 100%");
    }

    private static void checkArgument(boolean condition, String message) {
        if (!condition) {
            throw new IllegalArgumentException(message);
        }
    }

    private static boolean isBaseUrl(String url) {
        try {
            return url.matches("(?i)https?://[^/?#@]+(/[^?#]*)?(\\?api-version=[\\w.-]+)?")
                    && new URI(url).isAbsolute();
        } catch (URISyntaxException e) {
            return false;
        }
    }

    /** Creates an alternative that has only a name. */
    public static ModelAlternative named(String name) {
        return new ModelAlternative(name, null, null, null, null, null, Duration.ZERO, null);
    }

    /** Creates an alternative that requests {@code model} with the original host and API key. */
    public static ModelAlternative ofModel(String model) {
        return new ModelAlternative(null, model, null, null, null, null, Duration.ZERO, null);
    }

    public ModelAlternative withModel(String model) {
        return new ModelAlternative(name, model, baseUrl, apiKey, credentials, quotas, afterWaiting, whenSpent);
    }

    public ModelAlternative withBaseUrl(String baseUrl) {
        return new ModelAlternative(name, model, baseUrl, apiKey, credentials, quotas, afterWaiting, whenSpent);
    }

    public ModelAlternative withApiKey(String apiKey) {
        return new ModelAlternative(name, model, baseUrl, apiKey, credentials, quotas, afterWaiting, whenSpent);
    }

    public ModelAlternative withCredentials(Supplier<String> credentials) {
        return new ModelAlternative(name, model, baseUrl, apiKey, credentials, quotas, afterWaiting, whenSpent);
    }

    public ModelAlternative withQuotas(String... quotas) {
        return new ModelAlternative(
                name, model, baseUrl, apiKey, credentials, List.of(quotas), afterWaiting, whenSpent);
    }

    public ModelAlternative withAfterWaiting(Duration afterWaiting) {
        return new ModelAlternative(name, model, baseUrl, apiKey, credentials, quotas, afterWaiting, whenSpent);
    }

    public ModelAlternative withWhenSpent(double whenSpent) {
        return new ModelAlternative(name, model, baseUrl, apiKey, credentials, quotas, afterWaiting, whenSpent);
    }

    /** Omits the API key and the base URL. */
    @Override
    public String toString() {
        return "ModelAlternative[name=" + name + ", model=" + model + "]";
    }
}
