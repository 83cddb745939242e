package dev.agentquota.llm.internal.sdk;

import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.internal.http.RequestTarget;
import dev.agentquota.llm.internal.meter.ModelAttempt;
import dev.agentquota.llm.internal.meter.ModelCall;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * Meters the requests that an SDK's retry layer passes to its HTTP client. A subclass only converts types.
 *
 * @param <Q> the SDK's request type
 * @param <R> the SDK's response type
 */
public abstract class SdkTransport<Q, R> {
    private final ModelMeter meter;

    protected SdkTransport(ModelMeter meter) {
        this.meter = meter;
    }

    protected abstract SdkRequest describeRequest(Q request);

    /** Returns {@code request} without the call ID header, and with each of {@code target} and {@code body} that is not null. */
    protected abstract Q rebuildRequest(
            Q request, @Nullable RequestTarget target, SdkRequestBodyBase.@Nullable Content body);

    /** Returns whether the underlying HTTP client adds credentials that an alternative cannot replace. */
    protected abstract boolean isSignedByDelegate(SdkRequest request);

    protected abstract int getStatusCode(R response);

    /** Returns {@code response} with a body that the exchange meters. */
    protected abstract R wrapResponse(R response, ModelExchange exchange);

    protected abstract void closeResponse(R response);

    /**
     * Sends {@code request} after admission. The body is marked as not repeatable, because OkHttp would otherwise
     * resend it unmetered after a dropped connection; the SDK's own retries still run and are metered. The flag also
     * disables redirects, so a redirected request is sent again with a repeatable body.
     */
    public final R sendRequest(Q request, Function<Q, R> client) {
        SdkRequest parts = describeRequest(request);
        ModelExchange exchange = openExchange(parts, ModelCall.getCurrent());
        if (exchange == null) {
            return client.apply(request);
        }
        return exchange.sendWithFailover(
                ModelAttempt::awaitAdmission,
                () -> {
                    R response = client.apply(buildOutgoingRequest(request, parts, exchange, false));
                    return wrapResponse(
                            closeIfRedirect(response, exchange)
                                    ? client.apply(buildOutgoingRequest(request, parts, exchange, true))
                                    : response,
                            exchange);
                },
                this::closeResponse);
    }

    private Q buildOutgoingRequest(Q request, SdkRequest parts, ModelExchange exchange, boolean repeatable) {
        RequestTarget target = exchange.changesTarget()
                ? exchange.resolveTarget(parts.fullUrl().get(), parts.copyHeaders())
                : null;
        if (target != null
                && addsKeyIfAbsent()
                && exchange.getAttempt().getRoute().changesAccount()
                && ModelEndpoint.API_KEY_HEADERS.stream().noneMatch(target.getHeaders()::containsKey)) {
            target.getHeaders().put("x-api-key", List.of("none"));
        }
        return rebuildRequest(
                request,
                target,
                parts.body() == null ? null : new SdkRequestBodyBase.Content(exchange, parts.body(), repeatable));
    }

    /** Returns whether the SDK adds the client's own key to a request that has none, which another host must not receive. */
    protected abstract boolean addsKeyIfAbsent();

    /** The non-blocking variant of {@link #sendRequest}. */
    public final CompletableFuture<R> sendRequestAsync(Q request, Function<Q, CompletableFuture<R>> client) {
        try {
            SdkRequest parts = describeRequest(request);
            String callId = parts.getHeaders().getFirst(CallRegistry.CALL_ID_HEADER);
            ModelExchange exchange = openExchange(parts, CallRegistry.resolveCall(callId));
            return exchange == null
                    ? client.apply(callId == null ? request : rebuildRequest(request, null, null))
                    : exchange.sendAsync(
                            () -> client.apply(buildOutgoingRequest(request, parts, exchange, false)),
                            firstResponse -> (closeIfRedirect(firstResponse, exchange)
                                            ? client.apply(buildOutgoingRequest(request, parts, exchange, true))
                                            : CompletableFuture.completedFuture(firstResponse))
                                    .thenApply(response -> wrapResponse(response, exchange)),
                            this::closeResponse,
                            refusal -> refusal);
        } catch (RuntimeException e) {
            return CompletableFuture.failedFuture(e);
        }
    }

    private @Nullable ModelExchange openExchange(SdkRequest request, ModelCall call) {
        ModelEndpoint endpoint = ModelExchange.findEndpoint(meter, call, request.method(), request.getEndpointUrl());
        if (endpoint == null) {
            return null;
        }
        SdkRequest.Body body = request.body();
        if (ModelExchange.skipsBody(endpoint, body == null ? null : body.contentType())) {
            // A client that is metered twice passes its attempt down in the body.
            ModelCall uploadCall = body != null && body.source() instanceof SdkRequestBodyBase upperBody
                    ? upperBody.exchange.createLowerLayerCall()
                    : call;
            return ModelExchange.openWithoutBody(
                    meter,
                    uploadCall,
                    endpoint,
                    request.getHeaders(),
                    parser -> parser.acceptFile(
                            new byte[0], body == null ? -1 : body.length().getAsLong()));
        }
        ModelExchange exchange = body == null
                ? null
                : ModelExchange.openExchange(meter, call, endpoint, request.getHeaders(), body.writer());
        if (exchange != null && exchange.getAttempt().hasAlternatives() && isSignedByDelegate(request)) {
            exchange.getAttempt().excludeOtherAccounts();
        }
        return exchange;
    }

    private boolean closeIfRedirect(R response, ModelExchange exchange) {
        boolean redirect = exchange.hasBody() && (getStatusCode(response) == 307 || getStatusCode(response) == 308);
        if (redirect) {
            closeResponse(response);
        }
        return redirect;
    }
}
