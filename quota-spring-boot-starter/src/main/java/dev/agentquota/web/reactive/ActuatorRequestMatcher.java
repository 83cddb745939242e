package dev.agentquota.web.reactive;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;
import org.springframework.boot.actuate.autoconfigure.endpoint.web.WebEndpointProperties;
import org.springframework.boot.actuate.autoconfigure.web.server.ManagementPortType;
import org.springframework.boot.actuate.endpoint.web.ExposableWebEndpoint;
import org.springframework.boot.actuate.endpoint.web.WebEndpointsSupplier;
import org.springframework.boot.actuate.endpoint.web.WebOperation;
import org.springframework.boot.actuate.endpoint.web.WebServerNamespace;
import org.springframework.context.ApplicationContext;
import org.springframework.http.server.PathContainer;
import org.springframework.web.server.ServerWebExchange;
import org.springframework.web.util.pattern.PathPattern;
import org.springframework.web.util.pattern.PathPatternParser;

/** Matches Actuator requests by path on WebFlux, where a filter runs before the handler is selected. */
final class ActuatorRequestMatcher implements Predicate<ServerWebExchange> {
    private final ApplicationContext applicationContext;
    private final boolean samePort;
    private final List<PathPattern> pathPatterns = new ArrayList<>();

    ActuatorRequestMatcher(ApplicationContext applicationContext) {
        this.applicationContext = applicationContext;
        this.samePort = ManagementPortType.get(applicationContext.getEnvironment()) == ManagementPortType.SAME;
        applicationContext
                .getBeanProvider(WebEndpointsSupplier.class)
                .ifAvailable(endpoints -> addEndpointPaths(
                        endpoints,
                        applicationContext.getBean(WebEndpointProperties.class).getBasePath()));
    }

    private void addEndpointPaths(WebEndpointsSupplier endpoints, String basePath) {
        if (samePort && !basePath.isEmpty()) {
            addPathPattern(basePath);
        }
        for (ExposableWebEndpoint endpoint : endpoints.getEndpoints()) {
            endpoint.getAdditionalPaths(WebServerNamespace.SERVER).forEach(this::addPathPattern);
            for (WebOperation operation : samePort ? endpoint.getOperations() : List.<WebOperation>of()) {
                addPathPattern(basePath + "/" + operation.getRequestPredicate().getPath());
            }
        }
    }

    private void addPathPattern(String path) {
        pathPatterns.add(PathPatternParser.defaultInstance.parse(path.replace("//", "/")));
    }

    @Override
    public boolean test(ServerWebExchange exchange) {
        // The management port has a child context, which inherits the application's filters.
        ApplicationContext requestContext = exchange.getApplicationContext();
        if (!samePort && requestContext != null && applicationContext.equals(requestContext.getParent())) {
            return true;
        }
        PathContainer path = exchange.getRequest().getPath().pathWithinApplication();
        for (PathPattern pattern : pathPatterns) {
            if (pattern.matches(path)) {
                return true;
            }
        }
        return false;
    }
}
