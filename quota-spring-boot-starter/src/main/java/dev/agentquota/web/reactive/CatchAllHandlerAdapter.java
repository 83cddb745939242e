package dev.agentquota.web.reactive;

import dev.agentquota.web.refusal.CatchAllDetector;
import java.util.function.Supplier;
import org.springframework.core.Ordered;
import org.springframework.web.method.HandlerMethod;
import org.springframework.web.reactive.DispatchExceptionHandler;
import org.springframework.web.reactive.HandlerAdapter;
import org.springframework.web.reactive.HandlerResult;
import org.springframework.web.server.ServerWebExchange;
import reactor.core.publisher.Mono;

/**
 * Prevents a WebFlux controller's own catch-all handler from receiving a refusal in the controller's asynchronous
 * result.
 */
record CatchAllHandlerAdapter(Supplier<? extends HandlerAdapter> delegate, CatchAllDetector catchAllDetector)
        implements HandlerAdapter, Ordered {

    @Override
    public int getOrder() {
        return HIGHEST_PRECEDENCE + 1;
    }

    @Override
    public boolean supports(Object handler) {
        return handler instanceof HandlerMethod method && catchAllDetector.hasCatchAll(method.getBeanType());
    }

    @Override
    public Mono<HandlerResult> handle(ServerWebExchange exchange, Object handler) {
        Class<?> controller = ((HandlerMethod) handler).getBeanType();
        return delegate.get().handle(exchange, handler).doOnNext(result -> {
            DispatchExceptionHandler controllerHandler = result.getExceptionHandler();
            if (controllerHandler != null) {
                result.setExceptionHandler(
                        (failedExchange, error) -> catchAllDetector.wouldReachCatchAll(error, controller)
                                ? Mono.error(error)
                                : controllerHandler.handleError(failedExchange, error));
            }
        });
    }
}
