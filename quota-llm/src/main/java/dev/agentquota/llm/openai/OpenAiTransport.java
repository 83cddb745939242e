package dev.agentquota.llm.openai;

import com.openai.core.ClientOptions;
import com.openai.core.RequestOptions;
import com.openai.core.http.Headers;
import com.openai.core.http.HttpClient;
import com.openai.core.http.HttpRequest;
import com.openai.core.http.HttpRequestBody;
import com.openai.core.http.HttpResponse;
import com.openai.core.http.WebSocketClient;
import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.internal.http.RequestTarget;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.internal.sdk.CallRegistry;
import dev.agentquota.llm.internal.sdk.SdkRequest;
import dev.agentquota.llm.internal.sdk.SdkRequestBodyBase;
import dev.agentquota.llm.internal.sdk.SdkResponseBase;
import dev.agentquota.llm.internal.sdk.SdkTransport;
import dev.agentquota.llm.internal.sdk.UrlParts;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** The metering HTTP client, installed below the OpenAI SDK's retry layer. */
final class OpenAiTransport extends SdkTransport<HttpRequest, HttpResponse> implements HttpClient, WebSocketClient {
    private final HttpClient delegate;

    OpenAiTransport(ModelMeter meter, ClientOptions transportOptions) {
        super(meter);
        delegate = transportOptions.httpClient();
    }

    @Override
    public HttpResponse execute(HttpRequest request, RequestOptions options) {
        return sendRequest(request, outgoingRequest -> delegate.execute(outgoingRequest, options));
    }

    @Override
    public CompletableFuture<HttpResponse> executeAsync(HttpRequest request, RequestOptions options) {
        return sendRequestAsync(request, outgoingRequest -> delegate.executeAsync(outgoingRequest, options));
    }

    /**
     * Does nothing. The SDK also calls this when a view is garbage-collected, while the underlying client may still be
     * in use.
     */
    @Override
    public void close() {}

    @Override
    public CompletableFuture<Connection> connectWebSocket(
            HttpRequest request, RequestOptions options, int maxMessageBytes, Listener listener) {
        throw new UnsupportedOperationException(
                "A client from MeteredOpenAi cannot open a WebSocket, because its usage would not be metered."
                        + " Use createStreaming instead, or connect with the unmetered client and charge the usage with a Permit");
    }

    @Override
    protected SdkRequest describeRequest(HttpRequest request) {
        HttpRequestBody body = request.body();
        return new SdkRequest(
                request.method().name(),
                request.baseUrl(),
                request.pathSegments(),
                request.queryParams().values("api-version"),
                request::url,
                request.headers()::names,
                request.headers()::values,
                body == null
                        ? null
                        : new SdkRequest.Body(body, body.contentType(), body::contentLength, body::writeTo));
    }

    @Override
    protected HttpRequest rebuildRequest(
            HttpRequest request, @Nullable RequestTarget target, SdkRequestBodyBase.@Nullable Content body) {
        HttpRequest.Builder builder = request.toBuilder();
        if (target != null) {
            UrlParts url = UrlParts.of(target.getUrl());
            builder.baseUrl(url.origin())
                    .pathSegments(url.path())
                    .queryParams(url.query())
                    .headers(target.getHeaders());
        }
        return (body == null ? builder : builder.body(new MeteredBody(body)))
                .removeHeaders(CallRegistry.CALL_ID_HEADER)
                .build();
    }

    private static final class MeteredBody extends SdkRequestBodyBase implements HttpRequestBody {
        MeteredBody(Content content) {
            super(content);
        }
    }

    @Override
    protected boolean addsKeyIfAbsent() {
        return false;
    }

    /** True, for example, with a workload identity. */
    @Override
    protected boolean isSignedByDelegate(SdkRequest request) {
        return ModelEndpoint.API_KEY_HEADERS.stream()
                .allMatch(name -> request.getHeaders().getFirst(name) == null);
    }

    @Override
    protected int getStatusCode(HttpResponse response) {
        return response.statusCode();
    }

    @Override
    protected HttpResponse wrapResponse(HttpResponse response, ModelExchange exchange) {
        final class OpenAiResponse extends SdkResponseBase implements HttpResponse {
            OpenAiResponse() {
                super(exchange, response.statusCode(), response.headers()::values, response.body(), response::close);
            }

            @Override
            public Headers headers() {
                return response.headers();
            }
        }
        return new OpenAiResponse();
    }

    @Override
    protected void closeResponse(HttpResponse response) {
        response.close();
    }
}
