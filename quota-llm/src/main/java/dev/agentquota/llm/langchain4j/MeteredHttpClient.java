package dev.agentquota.llm.langchain4j;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNullElse;

import dev.agentquota.Caller;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.llm.internal.http.FailoverSequence;
import dev.agentquota.llm.internal.http.MeteredResponse;
import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.internal.http.RequestTarget;
import dev.agentquota.llm.internal.meter.ClientProfile;
import dev.agentquota.llm.internal.meter.ModelAttempt;
import dev.agentquota.llm.internal.meter.ModelCall;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.internal.wire.HeaderLookup;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import dev.agentquota.llm.internal.wire.RepeatableBody;
import dev.agentquota.spi.MissingCallerException;
import dev.langchain4j.exception.NonRetriableException;
import dev.langchain4j.http.client.HttpClient;
import dev.langchain4j.http.client.HttpRequest;
import dev.langchain4j.http.client.SuccessfulHttpResponse;
import dev.langchain4j.http.client.sse.HttpStreamingEvent;
import dev.langchain4j.http.client.sse.ServerSentEventListener;
import dev.langchain4j.http.client.sse.ServerSentEventParser;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Flow;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** The metering HTTP client, installed below a LangChain4j model's retry layer. */
final class MeteredHttpClient implements HttpClient {
    private final ModelMeter meter;
    private final HttpClient delegate;
    private final RetryCallers retryCallers = new RetryCallers();

    /** An exchange and the request that the application made. */
    record MeteredRequest(
            ModelExchange exchange, HttpRequest originalRequest, FailoverSequence<Boolean> streamFailover) {
        MeteredRequest(ModelExchange exchange, HttpRequest originalRequest) {
            this(exchange, originalRequest, new FailoverSequence<>(exchange, _ -> {}));
        }

        /** Settles a stream that failed before any event. Returns the error to signal, or null if the request is to be sent again. */
        @Nullable
        Throwable onStreamFailed(Throwable error) {
            FailoverSequence.Outcome<Boolean> outcome = streamFailover.onAttemptEnded(null, error);
            return outcome == null ? null : requireNonNullElse(outcome.error(), error);
        }

        /** Returns whether a stream's first event was an error after which the request is to be sent again. */
        boolean failsOverAfterFirstEvent() {
            return exchange.getAttempt().getRejection() != null && streamFailover.onAttemptEnded(true, null) == null;
        }

        /** Builds the request to send. The attempt must have been admitted. */
        HttpRequest buildOutgoingRequest() {
            if (!exchange.changesBody() && !exchange.changesTarget()) {
                return originalRequest;
            }
            RequestTarget target = exchange.changesTarget()
                    ? exchange.resolveTarget(originalRequest.url(), originalRequest.headers())
                    : null;
            HttpRequest.Builder builder = HttpRequest.builder()
                    .method(originalRequest.method())
                    .url(target == null ? originalRequest.url() : target.getUrl())
                    .headers(target == null ? originalRequest.headers() : target.getHeaders());
            if (exchange.hasBody()) {
                return builder.body(
                                exchange.changesBody()
                                        ? new String(exchange.getBodyBytes(new byte[0]), UTF_8)
                                        : originalRequest.body())
                        .build();
            }
            return builder.body(originalRequest.body())
                    .formDataFields(originalRequest.formDataFields())
                    .formDataFiles(originalRequest.formDataFiles())
                    .build();
        }

        /**
         * Admits the request without blocking and passes it to {@code sender}. {@code onError} may start a failover.
         */
        @SuppressWarnings("FutureReturnValueIgnored") // onError receives any failure
        void sendWhenAdmitted(Consumer<HttpRequest> sender, Consumer<Throwable> onError) {
            exchange.getAttempt()
                    .admitAsync()
                    .thenAccept(admitted -> exchange.sendAdmitted(() -> {
                        sender.accept(buildOutgoingRequest());
                        return admitted;
                    }))
                    .exceptionally(error -> {
                        onError.accept(ModelExchange.unwrapError(error));
                        return null;
                    });
        }

        MeteredResponse onResponse(SuccessfulHttpResponse response) {
            return exchange.onResponse(response.statusCode(), createHeaderLookup(response.headers()));
        }

        SuccessfulHttpResponse meterResponse(SuccessfulHttpResponse response) {
            onResponse(response).readBody(response.body());
            return response;
        }
    }

    MeteredHttpClient(ModelMeter meter, HttpClient delegate) {
        this.meter = meter.withClientProfile(ClientProfile.ofHttpClient(_ -> null));
        this.delegate = delegate;
    }

    @Override
    public SuccessfulHttpResponse execute(HttpRequest request) {
        try {
            MeteredRequest meteredRequest = openRequest(request, ModelCall.getCurrent());
            return meteredRequest == null
                    ? delegate.execute(request)
                    : meteredRequest.exchange.sendWithFailover(
                            ModelAttempt::awaitAdmission,
                            () -> meteredRequest.meterResponse(delegate.execute(meteredRequest.buildOutgoingRequest())),
                            response -> {});
        } catch (QuotaExceededException | IllegalArgumentException | MissingCallerException error) {
            throw wrapAsNonRetriable(error);
        }
    }

    @Override
    @SuppressWarnings("FutureReturnValueIgnored") // the original future is returned, because it can be cancelled
    public CompletableFuture<SuccessfulHttpResponse> executeAsync(HttpRequest request) {
        try {
            RetryCallers.RequestAttempt attempt = retryCallers.startAttempt(request, getAsyncCaller());
            MeteredRequest meteredRequest =
                    openRequest(request, ModelCall.getCurrent().detach(attempt.caller()));
            CompletableFuture<SuccessfulHttpResponse> result = meteredRequest == null
                    ? delegate.executeAsync(request)
                    : meteredRequest.exchange.sendAsync(
                            () -> delegate.executeAsync(meteredRequest.buildOutgoingRequest()),
                            response -> CompletableFuture.completedFuture(meteredRequest.meterResponse(response)),
                            _ -> {},
                            MeteredHttpClient::wrapAsNonRetriable);
            result.whenComplete((response, error) -> {
                if (error == null ? !isJsonObject(response.body()) : !(error instanceof NonRetriableException)) {
                    retryCallers.recordFailure(request, attempt);
                }
            });
            return result;
        } catch (IllegalArgumentException | MissingCallerException error) {
            return CompletableFuture.failedFuture(wrapAsNonRetriable(error));
        }
    }

    @Override
    public void execute(HttpRequest request, ServerSentEventParser parser, ServerSentEventListener listener) {
        ModelCall call = ModelCall.getCurrent().detach();
        MeteredRequest meteredRequest = openRequest(request, call);
        if (meteredRequest == null) {
            delegate.execute(request, parser, listener);
            return;
        }
        new MeteredEventListener(
                        meteredRequest,
                        call,
                        (outgoingRequest, meteredListener) ->
                                delegate.execute(outgoingRequest, parser, meteredListener),
                        listener)
                .startRequest();
    }

    @Override
    public Flow.Publisher<HttpStreamingEvent> stream(HttpRequest request, ServerSentEventParser parser) {
        return new MeteredPublisher(
                call -> openRequest(request, call),
                request,
                outgoingRequest -> delegate.stream(outgoingRequest, parser),
                getAsyncCaller());
    }

    /** LangChain4j also retries after a successful response that it cannot parse. */
    private static boolean isJsonObject(@Nullable String body) {
        String text = body == null ? "" : body.strip();
        return text.startsWith("{") && text.endsWith("}");
    }

    private static Caller getAsyncCaller() {
        Caller threadCaller = ModelCall.getCurrent().getCaller();
        return LangChain4jFeatures.CURRENT_INVOCATION ? InvocationCallers.resolveCaller(threadCaller) : threadCaller;
    }

    private @Nullable MeteredRequest openRequest(HttpRequest request, ModelCall call) {
        ModelEndpoint endpoint =
                ModelExchange.findEndpoint(meter, call, request.method().name(), request.url());
        if (endpoint == null) {
            return null;
        }
        HeaderLookup headers = createHeaderLookup(request.headers());
        ModelExchange exchange = null;
        if (request.body() != null) {
            exchange = ModelExchange.openExchange(
                    meter,
                    call,
                    endpoint,
                    headers,
                    RepeatableBody.of(request.body().getBytes(UTF_8)));
        } else if (ModelExchange.skipsBody(endpoint, null)) {
            exchange = ModelExchange.openWithoutBody(meter, call, endpoint, headers, parser -> {
                request.formDataFields().forEach(parser::acceptFormField);
                request.formDataFiles()
                        .values()
                        .forEach(file -> parser.acceptFile(file.content(), file.content().length));
            });
        }
        return exchange == null ? null : new MeteredRequest(exchange, request);
    }

    private static HeaderLookup createHeaderLookup(@Nullable Map<String, List<String>> headers) {
        return HeaderLookup.ofValues(name -> {
            for (Map.Entry<String, List<String>> header :
                    headers == null ? Set.<Map.Entry<String, List<String>>>of() : headers.entrySet()) {
                if (name.equalsIgnoreCase(header.getKey())) {
                    return header.getValue();
                }
            }
            return List.of();
        });
    }

    /** LangChain4j retries every other exception type. */
    private static RuntimeException wrapAsNonRetriable(RuntimeException error) {
        return new NonRetriableException(error.getMessage(), error);
    }
}
