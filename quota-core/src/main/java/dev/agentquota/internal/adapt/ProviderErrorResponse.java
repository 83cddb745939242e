package dev.agentquota.internal.adapt;

import dev.agentquota.spi.ProviderResponseException;
import java.lang.reflect.Method;
import java.net.http.HttpHeaders;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * The HTTP response contained in a client's exception. Clients are identified by class name and read by reflection,
 * which happens only for failed calls.
 *
 * @param headers the values of the {@link #HEADER_NAMES} that the client retained
 */
record ProviderErrorResponse(int status, Map<String, String> headers, String body) {
    private static final List<String> HEADER_NAMES = List.of("retry-after-ms", "retry-after", "date");

    /** Error codes and retry delays appear early in a body, and a proxy's error page can be arbitrarily large. */
    private static final int MAX_BODY_LENGTH = 8192;

    private static final Pattern SPRING_AI_STATUS = Pattern.compile("(?:HTTP )?(\\d{3}) - ");
    private static final Pattern MCP_STATUS = Pattern.compile(
            "(?:Received unexpected status code|Sending message failed with a non-OK HTTP code): (\\d{3})");

    ProviderErrorResponse {
        body = body.substring(0, Math.min(body.length(), MAX_BODY_LENGTH));
    }

    /** The header's value, or the empty string. */
    String getHeader(String name) {
        return headers.getOrDefault(name, "").strip();
    }

    static Optional<ProviderErrorResponse> of(Throwable error) {
        if (error instanceof ProviderResponseException wrapper) {
            Map<String, String> headers = new HashMap<>();
            HEADER_NAMES.forEach(name -> headers.put(name, Objects.toString(wrapper.getHeader(name), "")));
            return Optional.of(new ProviderErrorResponse(wrapper.getStatus(), headers, wrapper.getBody()));
        }
        try {
            for (Class<?> type = error.getClass(); type != null; type = type.getSuperclass()) {
                ProviderErrorResponse response = extractResponse(error, type);
                if (response != null) {
                    return Optional.of(response);
                }
            }
            return Optional.empty();
        } catch (ReflectiveOperationException unsupportedVersion) {
            return Optional.empty();
        }
    }

    private static @Nullable ProviderErrorResponse extractResponse(Throwable error, Class<?> type)
            throws ReflectiveOperationException {
        ReflectedObject exception = new ReflectedObject(error, type);
        return switch (type.getName()) {
            case "org.springframework.web.client.RestClientResponseException" ->
                fromSpringException(exception, "getResponseHeaders");
            case "org.springframework.web.reactive.function.client.WebClientResponseException" ->
                fromSpringException(exception, "getHeaders");
            case "com.openai.errors.OpenAIServiceException", "com.anthropic.errors.AnthropicServiceException" ->
                new ProviderErrorResponse(
                        exception.invoke("statusCode").toInt(),
                        readHeaders(exception.invoke("headers"), "values"),
                        exception.invoke("body").toText());
            case "org.springframework.ai.retry.NonTransientAiException",
                    "org.springframework.ai.retry.TransientAiException" -> {
                Matcher statusMatcher = SPRING_AI_STATUS.matcher(String.valueOf(error.getMessage()));
                yield statusMatcher.lookingAt() ? fromMessage(Integer.parseInt(statusMatcher.group(1)), error) : null;
            }
            case "dev.langchain4j.exception.HttpException" ->
                fromMessage(exception.invoke("statusCode").toInt(), error);
            case "dev.langchain4j.exception.RateLimitException" -> fromMessage(429, error);
            case "dev.langchain4j.model.anthropic.internal.api.AnthropicStreamingException" ->
                new ProviderErrorResponse(
                        200, Map.of(), exception.invoke("type").toText());
            case "com.google.genai.errors.ApiException" ->
                fromMessage(exception.invoke("code").toInt(), error);
            // A throttling error within a stream has no HTTP status.
            case "software.amazon.awssdk.services.bedrockruntime.model.ThrottlingException" -> fromMessage(429, error);
            case "software.amazon.awssdk.awscore.exception.AwsServiceException" ->
                fromMessage(
                        exception.invoke("isThrottlingException").isTrue()
                                ? 429
                                : exception.invoke("statusCode").toInt(),
                        error);
            case "io.modelcontextprotocol.spec.McpTransportException" -> {
                Matcher statusMatcher = MCP_STATUS.matcher(String.valueOf(error.getMessage()));
                yield statusMatcher.lookingAt() ? fromMessage(Integer.parseInt(statusMatcher.group(1)), error) : null;
            }
            case "io.modelcontextprotocol.modern.client.transport.McpHttpStatusException" -> {
                HttpHeaders headers = (HttpHeaders) type.getMethod("headers").invoke(error);
                yield new ProviderErrorResponse(
                        exception.invoke("statusCode").toInt(),
                        HEADER_NAMES.stream()
                                .collect(Collectors.toMap(
                                        name -> name,
                                        name -> headers.firstValue(name).orElse(""))),
                        exception.invoke("body").toText());
            }
            case "com.azure.core.exception.HttpResponseException" -> {
                ReflectedObject response = exception.invoke("getResponse");
                yield new ProviderErrorResponse(
                        response.invoke("getStatusCode").toInt(),
                        readHeaders(response, "getHeaderValue"),
                        String.valueOf(error.getMessage()));
            }
            default -> null;
        };
    }

    private static ProviderErrorResponse fromSpringException(ReflectedObject exception, String headersGetter)
            throws ReflectiveOperationException {
        return new ProviderErrorResponse(
                exception.invoke("getStatusCode").invoke("value").toInt(),
                readHeaders(exception.invoke(headersGetter), "getFirst"),
                exception.invoke("getResponseBodyAsString").toText());
    }

    private static ProviderErrorResponse fromMessage(int status, Throwable error) {
        return new ProviderErrorResponse(status, Map.of(), String.valueOf(error.getMessage()));
    }

    private static Map<String, String> readHeaders(ReflectedObject headers, String getter)
            throws ReflectiveOperationException {
        Map<String, String> headerValues = new HashMap<>();
        for (String name : HEADER_NAMES) {
            headerValues.put(name, headers.invoke(getter, name).toText());
        }
        return headerValues;
    }

    /**
     * An object and its declared type. Methods are resolved on the declared type, because the runtime class may not be
     * public.
     */
    private record ReflectedObject(@Nullable Object object, Class<?> type) {
        ReflectedObject invoke(String methodName, String... arguments) throws ReflectiveOperationException {
            Method method =
                    arguments.length == 0 ? type.getMethod(methodName) : type.getMethod(methodName, String.class);
            return new ReflectedObject(
                    object == null ? null : method.invoke(object, (Object[]) arguments), method.getReturnType());
        }

        boolean isTrue() {
            return Boolean.TRUE.equals(object);
        }

        int toInt() {
            return object instanceof Integer number ? number : 0;
        }

        /** Returns the object as text or, for a list, its first element. */
        String toText() {
            Object first =
                    object instanceof List<?> list ? list.stream().findFirst().orElse(null) : object;
            return Objects.toString(first, "");
        }
    }
}
