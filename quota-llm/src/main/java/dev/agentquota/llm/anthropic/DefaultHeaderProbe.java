package dev.agentquota.llm.anthropic;

import static java.util.Objects.requireNonNullElse;

import com.anthropic.core.ClientOptions;
import com.anthropic.core.LogLevel;
import com.anthropic.core.RequestOptions;
import com.anthropic.core.http.Headers;
import com.anthropic.core.http.HttpClient;
import com.anthropic.core.http.HttpMethod;
import com.anthropic.core.http.HttpRequest;
import com.anthropic.core.http.HttpResponse;
import dev.agentquota.llm.internal.wire.HeaderLookup;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * Finds the headers that a client adds by itself. The SDK has no accessor for its API key, so an empty request is passed through
 * its layers to this HTTP client, which records the headers and sends nothing.
 */
final class DefaultHeaderProbe implements HttpClient {
    private @Nullable Headers headers;

    private DefaultHeaderProbe() {}

    static @Nullable String findHeader(ClientOptions options, String name) {
        DefaultHeaderProbe probe = new DefaultHeaderProbe();
        ClientOptions probeOptions = options.toBuilder()
                .interceptors(List.of(_ -> probe))
                .maxRetries(0)
                .logLevel(LogLevel.OFF)
                .build();
        try {
            probeOptions
                    .httpClient()
                    .execute(HttpRequest.builder()
                            .method(HttpMethod.GET)
                            .baseUrl(options.baseUrl())
                            .headers(options.headers())
                            .build());
        } catch (CancellationException expected) {
            // The probe has recorded the headers.
        }
        return HeaderLookup.ofValues(requireNonNullElse(probe.headers, options.headers())::values)
                .getFirst(name);
    }

    @Override
    public HttpResponse execute(HttpRequest request, RequestOptions options) {
        headers = request.headers();
        throw new CancellationException();
    }

    @Override
    public CompletableFuture<HttpResponse> executeAsync(HttpRequest request, RequestOptions options) {
        return CompletableFuture.completedFuture(execute(request, options));
    }

    @Override
    public void close() {}
}
