package dev.agentquota.actuate;

import org.jspecify.annotations.Nullable;
import org.springframework.boot.actuate.endpoint.Access;
import org.springframework.boot.actuate.endpoint.annotation.ReadOperation;
import org.springframework.boot.actuate.endpoint.web.WebEndpointResponse;
import org.springframework.boot.actuate.endpoint.web.annotation.WebEndpoint;
import org.springframework.security.web.server.csrf.CsrfToken;
import org.springframework.web.server.ServerWebExchange;
import reactor.core.publisher.Mono;

/** Serves the dashboard on WebFlux. */
@WebEndpoint(id = Dashboard.ID, defaultAccess = Access.READ_ONLY)
class ReactiveDashboardEndpoint {
    /** A string literal, because Spring Security may be absent from the class path. */
    private static final String CSRF_ATTRIBUTE = "org.springframework.security.web.server.csrf.CsrfToken";

    private final Dashboard dashboard;

    ReactiveDashboardEndpoint(Dashboard dashboard) {
        this.dashboard = dashboard;
    }

    @ReadOperation(produces = {"text/html", "text/css", "text/javascript", "application/json"})
    Mono<WebEndpointResponse<Object>> dashboard(@Nullable String part) {
        if (!Dashboard.SETUP_PART.equals(part)) {
            return Mono.just(dashboard.getPart(part));
        }
        // Spring Security puts the exchange in the context, and the token in the exchange.
        return Mono.deferContextual(context -> context.<ServerWebExchange>getOrEmpty(ServerWebExchange.class)
                        .map(exchange -> exchange.<Mono<Object>>getAttribute(CSRF_ATTRIBUTE))
                        .orElse(Mono.empty()))
                .map(attribute -> {
                    CsrfToken token = (CsrfToken) attribute;
                    return dashboard.getSetup(new Dashboard.Csrf(token.getHeaderName(), token.getToken()));
                })
                .switchIfEmpty(Mono.fromSupplier(() -> dashboard.getSetup(null)));
    }
}
