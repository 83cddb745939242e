package dev.agentquota.llm.anthropic;

import com.anthropic.core.RequestOptions;
import com.anthropic.core.http.Headers;
import com.anthropic.core.http.HttpClient;
import com.anthropic.core.http.HttpRequest;
import com.anthropic.core.http.HttpRequestBody;
import com.anthropic.core.http.HttpResponse;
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
import java.lang.reflect.Method;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** The metering HTTP client, installed below the Anthropic SDK's retry layer. */
final class AnthropicTransport extends SdkTransport<HttpRequest, HttpResponse> implements HttpClient {
    /** Returns the body in SDK version 2, which Spring AI depends on, and an {@code Optional} in version 3. */
    private static final Method BODY_METHOD = findBodyMethod();

    /** Hosts whose SDK backends sign each request themselves. */
    private static final Pattern CLOUD_HOST_PATTERN =
            Pattern.compile(".*\\.(?:amazonaws\\.com|api\\.aws|googleapis\\.com|azure\\.com)(?::\\d+)?");

    private final HttpClient delegate;

    AnthropicTransport(ModelMeter meter, HttpClient delegate) {
        super(meter);
        this.delegate = delegate;
    }

    @Override
    public HttpResponse execute(HttpRequest request, RequestOptions options) {
        return sendRequest(request, outgoingRequest -> delegate.execute(outgoingRequest, options));
    }

    @Override
    public CompletableFuture<HttpResponse> executeAsync(HttpRequest request, RequestOptions options) {
        return sendRequestAsync(request, outgoingRequest -> delegate.executeAsync(outgoingRequest, options));
    }

    @Override
    public void close() {
        delegate.close();
    }

    @Override
    protected SdkRequest describeRequest(HttpRequest request) {
        HttpRequestBody body = getBody(request);
        return new SdkRequest(
                request.method().name(),
                request.baseUrl(),
                request.pathSegments(),
                List.of(),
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
                    .replaceAllPathSegments(url.path().toArray(String[]::new))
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

    private static @Nullable HttpRequestBody getBody(HttpRequest request) {
        try {
            Object body = BODY_METHOD.invoke(request);
            return (HttpRequestBody) (body instanceof Optional<?> optional ? optional.orElse(null) : body);
        } catch (ReflectiveOperationException e) {
            throw new IllegalStateException(e);
        }
    }

    private static Method findBodyMethod() {
        try {
            return HttpRequest.class.getMethod("body");
        } catch (NoSuchMethodException e) {
            throw new IllegalStateException("Cannot meter this version of Anthropic's SDK", e);
        }
    }

    @Override
    protected boolean addsKeyIfAbsent() {
        return true;
    }

    @Override
    protected boolean isSignedByDelegate(SdkRequest request) {
        return CLOUD_HOST_PATTERN
                .matcher(ModelEndpoint.parseHost(request.getEndpointUrl()))
                .matches();
    }

    @Override
    protected int getStatusCode(HttpResponse response) {
        return response.statusCode();
    }

    @Override
    protected HttpResponse wrapResponse(HttpResponse response, ModelExchange exchange) {
        final class AnthropicResponse extends SdkResponseBase implements HttpResponse {
            AnthropicResponse() {
                super(exchange, response.statusCode(), response.headers()::values, response.body(), response::close);
            }

            @Override
            public Headers headers() {
                return response.headers();
            }
        }
        return new AnthropicResponse();
    }

    @Override
    protected void closeResponse(HttpResponse response) {
        response.close();
    }
}
