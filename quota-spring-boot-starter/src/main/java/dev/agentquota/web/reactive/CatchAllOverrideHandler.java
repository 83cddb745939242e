package dev.agentquota.web.reactive;

import dev.agentquota.web.refusal.ProblemResponse;
import java.util.List;
import org.reactivestreams.Publisher;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.core.PriorityOrdered;
import org.springframework.core.io.buffer.DataBuffer;
import org.springframework.core.io.buffer.DataBufferUtils;
import org.springframework.http.HttpStatus;
import org.springframework.http.server.reactive.ServerHttpResponse;
import org.springframework.http.server.reactive.ServerHttpResponseDecorator;
import org.springframework.util.function.SingletonSupplier;
import org.springframework.web.server.ServerWebExchange;
import org.springframework.web.server.WebExceptionHandler;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/**
 * Passes a refusal to the application's {@link WebExceptionHandler}s that precede {@link ReactiveRefusalHandler}. A catch-all
 * handler can be recognized only by its response, so a 500 is replaced with the standard refusal response.
 */
final class CatchAllOverrideHandler implements WebExceptionHandler, PriorityOrdered {
    private final SingletonSupplier<List<WebExceptionHandler>> precedingHandlers;

    CatchAllOverrideHandler(ObjectProvider<WebExceptionHandler> handlers) {
        precedingHandlers = SingletonSupplier.of(() -> handlers.orderedStream()
                .dropWhile(handler -> !equals(handler))
                .skip(1)
                .takeWhile(handler -> !(handler instanceof ReactiveRefusalHandler))
                .toList());
    }

    @Override
    public int getOrder() {
        return HIGHEST_PRECEDENCE;
    }

    @Override
    public Mono<Void> handle(ServerWebExchange exchange, Throwable error) {
        ProblemResponse problem = ProblemResponse.of(error);
        Mono<Void> result = Mono.error(error);
        if (problem == null || exchange.getResponse().isCommitted()) {
            return result;
        }
        Status500ReplacingResponse response = new Status500ReplacingResponse(exchange.getResponse(), problem);
        ServerWebExchange decoratedExchange =
                exchange.mutate().response(response).build();
        for (WebExceptionHandler handler : precedingHandlers.obtain()) {
            result = result.onErrorResume(unhandledError -> handler.handle(decoratedExchange, unhandledError));
        }
        return result.then(Mono.defer(() -> response.isUncommitted500() ? response.setComplete() : Mono.empty()))
                .onErrorResume(unhandledError -> ReactiveRefusalHandler.handleRefusal(exchange, unhandledError));
    }

    private static final class Status500ReplacingResponse extends ServerHttpResponseDecorator {
        private final ProblemResponse problem;

        Status500ReplacingResponse(ServerHttpResponse response, ProblemResponse problem) {
            super(response);
            this.problem = problem;
        }

        boolean isUncommitted500() {
            return !isCommitted() && HttpStatus.INTERNAL_SERVER_ERROR.equals(getStatusCode());
        }

        @Override
        public Mono<Void> writeWith(Publisher<? extends DataBuffer> body) {
            return Mono.defer(() -> isUncommitted500()
                    ? Flux.from(body).doOnNext(DataBufferUtils::release).then(setComplete())
                    : super.writeWith(body));
        }

        @Override
        public Mono<Void> writeAndFlushWith(Publisher<? extends Publisher<? extends DataBuffer>> body) {
            return Mono.defer(() -> isUncommitted500() ? writeWith(Flux.concat(body)) : super.writeAndFlushWith(body));
        }

        @Override
        public Mono<Void> setComplete() {
            return Mono.defer(() -> isUncommitted500()
                    ? ReactiveRefusalHandler.writeProblem(getDelegate(), problem)
                    : super.setComplete());
        }
    }
}
