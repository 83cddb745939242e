package dev.agentquota.llm.internal.sdk;

import dev.agentquota.llm.internal.wire.HeaderLookup;
import dev.agentquota.llm.internal.wire.RepeatableBody;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.function.LongSupplier;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * The parts of an SDK's request, in types that both SDKs share.
 *
 * @param baseUrl null if the SDK's backend adds it
 * @param fullUrl encodes each part, which is slow
 */
public record SdkRequest(
        String method,
        @Nullable String baseUrl,
        List<String> pathSegments,
        List<String> apiVersion,
        Supplier<String> fullUrl,
        Supplier<Set<String>> headerNames,
        Function<String, List<String>> headerValues,
        @Nullable Body body) {

    /** A request body. {@code source} is the SDK's own object. */
    public record Body(
            AutoCloseable source, @Nullable String contentType, LongSupplier length, RepeatableBody writer) {}

    /** Returns only the URL parts that identify the endpoint. */
    public String getEndpointUrl() {
        String root = baseUrl == null ? "https://" : baseUrl;
        return root
                + (root.endsWith("/") && baseUrl != null ? "" : "/")
                + String.join("/", pathSegments)
                + (apiVersion.isEmpty() ? "" : "?api-version=" + apiVersion.getFirst());
    }

    public HeaderLookup getHeaders() {
        return HeaderLookup.ofValues(headerValues);
    }

    Map<String, List<String>> copyHeaders() {
        return headerNames.get().stream().collect(Collectors.toMap(name -> name, headerValues));
    }
}
