package dev.agentquota.web.reactive;

import dev.agentquota.web.refusal.ProblemResponse;
import org.springframework.core.Ordered;
import org.springframework.http.server.reactive.ServerHttpResponse;
import org.springframework.web.server.ServerWebExchange;
import org.springframework.web.server.WebExceptionHandler;
import reactor.core.publisher.Mono;

/** Writes the response on WebFlux for refusals that no application handler has handled. */
final class ReactiveRefusalHandler implements WebExceptionHandler, Ordered {

    /**
     * Precedes Boot's error handler at -1. An application's handler at -2 still runs first, because it is registered
     * earlier.
     */
    @Override
    public int getOrder() {
        return -2;
    }

    @Override
    public Mono<Void> handle(ServerWebExchange exchange, Throwable error) {
        return handleRefusal(exchange, error);
    }

    /** Writes the response for a refusal, and re-emits any other error. */
    static Mono<Void> handleRefusal(ServerWebExchange exchange, Throwable error) {
        ProblemResponse problem = ProblemResponse.of(error);
        ServerHttpResponse response = exchange.getResponse();
        return problem == null || response.isCommitted() ? Mono.error(error) : writeProblem(response, problem);
    }

    static Mono<Void> writeProblem(ServerHttpResponse response, ProblemResponse problem) {
        response.setRawStatusCode(problem.status());
        response.getHeaders().clearContentHeaders();
        problem.writeHeaders(response.getHeaders()::set);
        return response.writeWith(Mono.just(response.bufferFactory().wrap(problem.serializeBody())));
    }
}
