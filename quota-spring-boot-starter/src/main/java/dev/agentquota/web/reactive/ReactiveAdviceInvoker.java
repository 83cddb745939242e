package dev.agentquota.web.reactive;

import dev.agentquota.web.refusal.CatchAllDetector;
import java.util.List;
import org.springframework.web.cors.reactive.CorsUtils;
import org.springframework.web.reactive.DispatchExceptionHandler;
import org.springframework.web.reactive.HandlerMapping;
import org.springframework.web.reactive.HandlerResult;
import org.springframework.web.reactive.HandlerResultHandler;
import org.springframework.web.server.ServerWebExchange;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/**
 * Applies CORS headers and {@code @ControllerAdvice} to a filter's refusal. WebFlux applies them only to errors from
 * handlers.
 */
record ReactiveAdviceInvoker(
        List<HandlerMapping> mappings,
        List<DispatchExceptionHandler> exceptionHandlers,
        List<HandlerResultHandler> resultHandlers,
        CatchAllDetector catchAllDetector) {

    /** Completes if the application handled the refusal, and otherwise emits the refusal as an error. */
    Mono<Void> handleRefusal(ServerWebExchange exchange, Throwable refusal) {
        Mono<HandlerResult> result = Mono.error(refusal);
        if (!catchAllDetector.wouldReachCatchAll(refusal, null)) {
            for (DispatchExceptionHandler handler : exceptionHandlers) {
                result = result.onErrorResume(error -> handler.handleError(exchange, error));
            }
        }
        return addCorsHeaders(exchange).then(result).flatMap(handlerResult -> writeResult(exchange, handlerResult));
    }

    /**
     * A mapping adds the CORS headers when it resolves the handler. Without them a browser hides the refusal from the
     * page.
     */
    private Mono<Void> addCorsHeaders(ServerWebExchange exchange) {
        return CorsUtils.isCorsRequest(exchange.getRequest())
                ? Flux.fromIterable(mappings)
                        .concatMap(mapping -> mapping.getHandler(exchange))
                        .next()
                        .onErrorComplete()
                        .then()
                : Mono.empty();
    }

    Mono<Void> writeResult(ServerWebExchange exchange, HandlerResult handlerResult) {
        return resultHandlers.stream()
                .filter(handler -> handler.supports(handlerResult))
                .findFirst()
                .orElseThrow()
                .handleResult(exchange, handlerResult);
    }
}
