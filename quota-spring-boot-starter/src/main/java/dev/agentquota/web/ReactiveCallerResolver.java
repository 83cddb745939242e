package dev.agentquota.web;

import dev.agentquota.Caller;
import org.springframework.web.server.ServerWebExchange;
import reactor.core.publisher.Mono;

/**
 * A bean that identifies the caller on WebFlux, for path rules without a {@code key} and for all downstream quotas. It
 * is invoked after Spring Security, whether or not a rule matches, and must not block.
 */
@FunctionalInterface
public interface ReactiveCallerResolver {

    /**
     * Returns the caller, or empty if the request does not identify one. Its attributes override those that the rules
     * read from the request.
     */
    Mono<Caller> resolve(ServerWebExchange exchange);
}
