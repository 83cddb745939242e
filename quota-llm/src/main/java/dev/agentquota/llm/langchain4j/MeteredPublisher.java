package dev.agentquota.llm.langchain4j;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.llm.internal.http.MeteredResponse;
import dev.agentquota.llm.internal.meter.ModelCall;
import dev.agentquota.llm.langchain4j.MeteredHttpClient.MeteredRequest;
import dev.agentquota.spi.CallerContext;
import dev.langchain4j.http.client.HttpRequest;
import dev.langchain4j.http.client.sse.HttpResponseReceived;
import dev.langchain4j.http.client.sse.HttpStreamingEvent;
import dev.langchain4j.http.client.sse.ServerSentEvent;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Flow;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * Meters a stream of LangChain4j's reactive API. Each subscription is an attempt.
 *
 * @param defaultCaller the caller to use if the subscribing thread has none
 */
record MeteredPublisher(
        Function<ModelCall, @Nullable MeteredRequest> requestOpener,
        HttpRequest request,
        Function<HttpRequest, Flow.Publisher<HttpStreamingEvent>> sender,
        Caller defaultCaller)
        implements Flow.Publisher<HttpStreamingEvent> {

    @Override
    public void subscribe(Flow.Subscriber<? super HttpStreamingEvent> subscriber) {
        ModelCall call = ModelCall.getCurrent().detach(CallerContext.capture().mergeWithOuter(defaultCaller));
        SubscriptionRelay relay = new SubscriptionRelay(call, sender, subscriber);
        subscriber.onSubscribe(relay);
        try {
            MeteredRequest meteredRequest = requestOpener.apply(call);
            if (meteredRequest == null) {
                sender.apply(request).subscribe(relay);
            } else {
                relay.startRequest(meteredRequest);
            }
        } catch (RuntimeException e) {
            relay.onError(e);
        }
    }

    /** Accumulates the subscriber's demand until the request is admitted, then relays signals in both directions. */
    private static final class SubscriptionRelay implements Flow.Subscription, Flow.Subscriber<HttpStreamingEvent> {
        private final ModelCall call;
        private final Flow.Subscriber<? super HttpStreamingEvent> subscriber;
        private final Function<HttpRequest, Flow.Publisher<HttpStreamingEvent>> sender;
        private volatile CompletableFuture<Flow.Subscription> upstream = new CompletableFuture<>();

        /** The cumulative demand. It is replayed after a failover, which occurs before any event is delivered. */
        private long totalDemand;

        private volatile @Nullable MeteredRequest meteredRequest;
        private @Nullable MeteredResponse meteredResponse;

        SubscriptionRelay(
                ModelCall call,
                Function<HttpRequest, Flow.Publisher<HttpStreamingEvent>> sender,
                Flow.Subscriber<? super HttpStreamingEvent> subscriber) {
            this.call = call;
            this.sender = sender;
            this.subscriber = subscriber;
        }

        void startRequest(MeteredRequest currentRequest) {
            meteredRequest = currentRequest;
            currentRequest.sendWhenAdmitted(request -> sender.apply(request).subscribe(this), this::onError);
        }

        @SuppressWarnings("FutureReturnValueIgnored") // request() has no result
        private synchronized void replayDemand() {
            long count = totalDemand;
            upstream = new CompletableFuture<>();
            if (count > 0) {
                upstream.thenAccept(subscription -> subscription.request(count));
            }
        }

        @Override
        @SuppressWarnings("FutureReturnValueIgnored") // request() has no result
        public void request(long count) {
            CompletableFuture<Flow.Subscription> currentUpstream;
            synchronized (this) {
                totalDemand += Math.min(count, Long.MAX_VALUE - Math.max(0, totalDemand));
                currentUpstream = upstream;
            }
            currentUpstream.thenAccept(subscription -> subscription.request(count));
        }

        @Override
        @SuppressWarnings("FutureReturnValueIgnored") // cancel() has no result
        public void cancel() {
            call.cancel();
            upstream.thenAccept(Flow.Subscription::cancel);
        }

        @Override
        public void onSubscribe(Flow.Subscription subscription) {
            upstream.complete(subscription);
        }

        @Override
        public void onNext(HttpStreamingEvent event) {
            MeteredRequest currentRequest = meteredRequest;
            if (currentRequest != null && event instanceof HttpResponseReceived received) {
                meteredResponse = currentRequest.onResponse(received.response());
            }
            if (meteredResponse != null
                    && event instanceof ServerSentEvent serverEvent
                    && !meteredResponse.readEvent(serverEvent.data())) {
                request(1);
                return;
            }
            try (Scope callerScope = call.getCaller().restore()) {
                subscriber.onNext(event);
            }
        }

        @Override
        public void onError(Throwable error) {
            MeteredRequest currentRequest = meteredRequest;
            Throwable finalError = error;
            if (currentRequest != null) {
                currentRequest.exchange().getAttempt().settleFailed(error);
                finalError = meteredResponse == null ? currentRequest.onStreamFailed(error) : error;
                if (finalError == null) {
                    replayDemand();
                    startRequest(currentRequest);
                    return;
                }
            }
            if (!call.isCancelled()) {
                subscriber.onError(finalError);
            }
        }

        @Override
        public void onComplete() {
            if (meteredResponse != null) {
                meteredResponse.onEndOfBody();
            }
            try (Scope callerScope = call.getCaller().restore()) {
                subscriber.onComplete();
            }
        }
    }
}
