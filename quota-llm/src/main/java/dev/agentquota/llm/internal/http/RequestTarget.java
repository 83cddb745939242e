package dev.agentquota.llm.internal.http;

import static java.util.Objects.requireNonNull;

import dev.agentquota.llm.internal.meter.ModelRoute;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import dev.agentquota.llm.internal.wire.ModelProvider;
import java.io.UncheckedIOException;
import java.net.ConnectException;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The URL and headers of a request on a route. The headers contain the API key, so this class has no {@code toString}.
 */
public final class RequestTarget {
    /** The headers and query parameters that are forwarded to another base URL. Any other may contain an API key. */
    private static final Pattern FORWARDABLE_NAMES = Pattern.compile(
            "content-type|accept(-encoding)?|user-agent|anthropic-(version|beta)|openai-beta|trace(parent|state)|api-version|alt|beta");

    /** Headers and query parameters that belong to one API key. A provider rejects them with a different key. */
    private static final Set<String> ACCOUNT_SPECIFIC_NAMES = Set.of("openai-organization", "openai-project", "key");

    private static final String VERSION_REGEX = "/v\\d\\w*|/deployments/[^/]+";
    private static final Pattern VERSION_PATTERN = Pattern.compile("(?:" + VERSION_REGEX + ")(?:/|$)");
    private static final Pattern OPERATION_PATTERN = Pattern.compile(
            "(" + VERSION_REGEX
                    + ")?(/chat/completions|/responses/[^/]+(?:/cancel)?|/interactions/[^/]+(?:/cancel)?|/(?:images|audio|model/[^/]+)/[^/]+|/api/(?:chat|generate|embed|embeddings)|/(?:models|tunedModels|endpoints)/[^/]+|/[^/]+)/?$");
    private static final Pattern MODEL_IN_PATH =
            Pattern.compile("(?<=/deployments/|/model/)[^/]+(?=/)|(?<=/models/)[^/:%]+(?=(?::|%3A)\\w+$)");
    private static final Pattern URL_PATTERN =
            Pattern.compile("(?<origin>[^/]*//[^/?]*)(?<path>[^?]*)\\??(?<query>.*)");

    private final String url;
    private final Map<String, List<String>> headers;

    private RequestTarget(String url, Map<String, List<String>> headers) {
        this.url = url;
        this.headers = headers;
    }

    public String getUrl() {
        return url;
    }

    /** Returns all headers except {@code Content-Length}. */
    public Map<String, List<String>> getHeaders() {
        return headers;
    }

    /** Returns the target of a request on {@code route}, given its original {@code url} and {@code headers}. {@code acceptEncoding} replaces that header unless it is null. */
    static RequestTarget resolveTarget(
            ModelRoute route,
            ModelProvider provider,
            String url,
            Map<String, List<String>> headers,
            @Nullable String acceptEncoding) {
        boolean changesBaseUrl = changesBaseUrl(route, url);
        Map<String, List<String>> targetHeaders = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
        targetHeaders.putAll(headers);
        String originalKeyHeader = changesBaseUrl
                ? null
                : ModelEndpoint.API_KEY_HEADERS.stream()
                        .filter(targetHeaders::containsKey)
                        .findFirst()
                        .orElse(null);
        targetHeaders
                .keySet()
                .removeIf(
                        name -> name.equalsIgnoreCase("content-length") || !shouldForward(name, route, changesBaseUrl));
        if (acceptEncoding != null) {
            targetHeaders.put("accept-encoding", List.of(acceptEncoding));
        }
        String targetUrl = route.isPrimary() ? url : resolveUrl(route, url);
        String apiKey = route.alternative().apiKey();
        if (route.alternative().credentials() != null) {
            targetHeaders.put(
                    "authorization",
                    List.of("Bearer " + fetchToken(route.alternative().credentials())));
        } else if (apiKey != null) {
            String header = originalKeyHeader != null ? originalKeyHeader : getApiKeyHeader(provider, targetUrl);
            targetHeaders.put(header, List.of(header.equals("authorization") ? "Bearer " + apiKey : apiKey));
        }
        return new RequestTarget(targetUrl, targetHeaders);
    }

    static String resolveUrl(ModelRoute route, String url) {
        boolean changesBaseUrl = changesBaseUrl(route, url);
        String baseUrl = route.alternative().baseUrl();
        String model = route.alternative().model();
        String path = baseUrl == null ? removeQuery(url) : rebaseUrl(baseUrl, url);
        String baseQuery = baseUrl == null ? "" : parseUrl(baseUrl).group("query");
        String query = Stream.concat(
                        Stream.of(baseQuery),
                        Stream.of(parseUrl(url).group("query").split("&", -1))
                                .filter(pair -> shouldForward(pair.split("=", 2)[0], route, changesBaseUrl))
                                .filter(pair -> baseQuery.isEmpty() || !pair.startsWith("api-version=")))
                .filter(pair -> !pair.isEmpty())
                .collect(Collectors.joining("&"));
        return (model == null ? path : MODEL_IN_PATH.matcher(path).replaceFirst(model))
                + (query.isEmpty() ? "" : "?" + query);
    }

    private static boolean changesBaseUrl(ModelRoute route, String url) {
        String baseUrl = route.alternative().baseUrl();
        return baseUrl != null && !rebaseUrl(baseUrl, url).equals(removeQuery(url));
    }

    private static boolean shouldForward(String headerOrParameter, ModelRoute route, boolean changesBaseUrl) {
        String name = headerOrParameter.toLowerCase(Locale.ROOT);
        return changesBaseUrl
                ? FORWARDABLE_NAMES.matcher(name).matches()
                : !route.hasCredentials()
                        || !(ModelEndpoint.API_KEY_HEADERS.contains(name) || ACCOUNT_SPECIFIC_NAMES.contains(name));
    }

    /**
     * Appends the operation path of {@code url} to {@code baseUrl}. Clients differ on whether a base URL includes the
     * API version, so the version is added if it is missing.
     */
    private static String rebaseUrl(String baseUrl, String url) {
        String base = removeQuery(baseUrl).replaceFirst("/+$", "");
        String basePath = parseUrl(base).group("path");
        String path = parseUrl(url).group("path");
        Matcher operation = OPERATION_PATTERN.matcher(path);
        if (basePath.isEmpty() || !operation.find()) {
            return base + path;
        }
        return base + (VERSION_PATTERN.matcher(basePath).find() ? operation.group(2) : operation.group());
    }

    private static String removeQuery(String url) {
        return url.split("\\?", 2)[0];
    }

    private static Matcher parseUrl(String url) {
        Matcher matcher = URL_PATTERN.matcher(url);
        if (!matcher.matches()) {
            throw new IllegalArgumentException("The URL of a request to a model with alternatives must be absolute");
        }
        return matcher;
    }

    private static String getApiKeyHeader(ModelProvider provider, String url) {
        return switch (provider) {
            case ANTHROPIC -> "x-api-key";
            case GEMINI -> "x-goog-api-key";
            default -> url.contains("/deployments/") ? "api-key" : "authorization";
        };
    }

    /** Nothing is sent without a token, so a failure is reported as a connection failure. */
    private static String fetchToken(Supplier<String> credentials) {
        try {
            String token =
                    requireNonNull(credentials.get(), "The token is null").strip();
            if (!token.matches("\\p{Graph}+")) {
                // A client would include the invalid token in its own exception message.
                throw new IllegalArgumentException(
                        "The token is empty or contains characters other than printable ASCII");
            }
            return token;
        } catch (RuntimeException e) {
            ConnectException failure =
                    new ConnectException("The credentials supplier of an alternative returned no token");
            failure.initCause(e);
            throw new UncheckedIOException(failure);
        }
    }
}
