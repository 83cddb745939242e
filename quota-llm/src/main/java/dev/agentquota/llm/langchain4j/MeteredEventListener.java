package dev.agentquota.llm.langchain4j;

import dev.agentquota.Scope;
import dev.agentquota.llm.internal.http.MeteredResponse;
import dev.agentquota.llm.internal.meter.ModelCall;
import dev.agentquota.llm.langchain4j.MeteredHttpClient.MeteredRequest;
import dev.langchain4j.http.client.HttpRequest;
import dev.langchain4j.http.client.SuccessfulHttpResponse;
import dev.langchain4j.http.client.sse.ServerSentEvent;
import dev.langchain4j.http.client.sse.ServerSentEventContext;
import dev.langchain4j.http.client.sse.ServerSentEventListener;
import dev.langchain4j.http.client.sse.ServerSentEventParsingHandle;
import java.util.function.BiConsumer;
import org.jspecify.annotations.Nullable;

/**
 * Meters server-sent events and forwards them to a model's listener. The listener runs as the original caller, because
 * a tool loop continues from its callbacks.
 */
final class MeteredEventListener implements ServerSentEventListener {
    private final MeteredRequest meteredRequest;
    private final ModelCall call;
    private final ServerSentEventListener delegate;
    private final BiConsumer<HttpRequest, ServerSentEventListener> sender;
    private volatile @Nullable MeteredResponse meteredResponse;

    /**
     * Whether the request has failed over to another listener, so that the end of this attempt does not end the stream.
     */
    private volatile boolean failedOver;

    private volatile boolean eventForwarded;
    private @Nullable ServerSentEventParsingHandle lastHandle;
    private @Nullable ServerSentEventContext lastContext;

    MeteredEventListener(
            MeteredRequest meteredRequest,
            ModelCall call,
            BiConsumer<HttpRequest, ServerSentEventListener> sender,
            ServerSentEventListener delegate) {
        this.meteredRequest = meteredRequest;
        this.call = call;
        this.sender = sender;
        this.delegate = delegate;
    }

    void startRequest() {
        meteredRequest.sendWhenAdmitted(request -> sender.accept(request, this), this::onError);
    }

    @Override
    public void onOpen(SuccessfulHttpResponse response) {
        meteredResponse = meteredRequest.onResponse(response);
        runAsCaller(() -> delegate.onOpen(response));
    }

    @Override
    public void onEvent(ServerSentEvent event) {
        if (meterEvent(event)) {
            runAsCaller(() -> delegate.onEvent(event));
        }
    }

    @Override
    public void onEvent(ServerSentEvent event, ServerSentEventContext context) {
        if (meterEvent(event)) {
            ServerSentEventContext meteredContext = getMeteredContext(context.parsingHandle());
            runAsCaller(() -> delegate.onEvent(event, meteredContext));
        }
    }

    /** A parser passes the same handle with every event, one event at a time. */
    @SuppressWarnings("ReferenceEquality") // compares identity
    private ServerSentEventContext getMeteredContext(ServerSentEventParsingHandle handle) {
        if (lastContext == null || handle != lastHandle) {
            lastHandle = handle;
            lastContext = new ServerSentEventContext(propagateCancellation(handle));
        }
        return lastContext;
    }

    /** Meters {@code event} and returns whether to forward it. */
    private boolean meterEvent(ServerSentEvent event) {
        MeteredResponse currentResponse = meteredResponse;
        boolean forwards = !failedOver
                && (currentResponse == null || event.data() == null || currentResponse.readEvent(event.data()));
        if (forwards && !eventForwarded) {
            if (meteredRequest.failsOverAfterFirstEvent()) {
                sendAgain();
                return false;
            }
            eventForwarded = true;
        }
        return forwards;
    }

    private void sendAgain() {
        failedOver = true;
        new MeteredEventListener(meteredRequest, call, sender, delegate).startRequest();
    }

    private ServerSentEventParsingHandle propagateCancellation(ServerSentEventParsingHandle handle) {
        return new ServerSentEventParsingHandle() {
            @Override
            public void cancel() {
                handle.cancel();
                call.cancel();
            }

            @Override
            public boolean isCancelled() {
                return handle.isCancelled();
            }
        };
    }

    @Override
    public void onError(Throwable error) {
        if (failedOver) {
            return;
        }
        meteredRequest.exchange().getAttempt().settleFailed(error);
        Throwable finalError = eventForwarded ? error : meteredRequest.onStreamFailed(error);
        if (finalError == null) {
            sendAgain();
        } else {
            runAsCaller(() -> delegate.onError(finalError));
        }
    }

    @Override
    public void onClose() {
        if (failedOver) {
            return;
        }
        MeteredResponse currentResponse = meteredResponse;
        if (currentResponse != null) {
            currentResponse.onEndOfBody();
        }
        meteredRequest.exchange().getAttempt().settleCancelled();
        runAsCaller(delegate::onClose);
    }

    private void runAsCaller(Runnable callback) {
        try (Scope callerScope = call.getCaller().restore();
                Scope callScope = ModelCall.NONE.makeCurrent()) {
            callback.run();
        }
    }
}
