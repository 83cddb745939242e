package dev.agentquota.web.servlet;

import dev.agentquota.Quotas;
import dev.agentquota.web.ServletCallerResolver;
import dev.agentquota.web.rule.HttpFailureClassifier;
import dev.agentquota.web.rule.PathRule;
import dev.agentquota.web.rule.PathRules;
import jakarta.servlet.DispatcherType;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.nio.charset.StandardCharsets;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.springframework.http.server.PathContainer;
import org.springframework.web.cors.CorsUtils;
import org.springframework.web.method.HandlerMethod;
import org.springframework.web.servlet.AsyncHandlerInterceptor;
import org.springframework.web.servlet.DispatcherServlet;
import org.springframework.web.util.ServletRequestPathUtils;
import org.springframework.web.util.UriUtils;

/**
 * Applies path rules on Spring MVC. As an interceptor it sees the routed path, after filter rewrites and forwards, and
 * the application's CORS headers and exception handlers apply to its refusals.
 */
final class PathRuleInterceptor implements AsyncHandlerInterceptor {
    private final Quotas quotas;
    private final PathRules rules;
    private final @Nullable ServletCallerResolver resolver;

    PathRuleInterceptor(Quotas quotas, PathRules rules, @Nullable ServletCallerResolver resolver) {
        this.quotas = quotas;
        this.rules = rules;
        this.resolver = resolver;
    }

    @Override
    public boolean preHandle(HttpServletRequest request, HttpServletResponse response, Object handler) {
        if (rules.isInactive()) {
            return true;
        }
        ServletRequestState state = (ServletRequestState) request.getAttribute(ServletRequestState.ATTRIBUTE);
        if (!isExempt(request, handler)) {
            List<PathRule> matchedRules = rules.findMatchingRules(
                    getRoutedPath(request), state == null ? List.of() : state.getAppliedRules());
            if (state == null && (resolver != null || !matchedRules.isEmpty())) {
                state = new ServletRequestState(resolver == null ? null : resolver.resolve(request));
                request.setAttribute(ServletRequestState.ATTRIBUTE, state);
            }
            if (state != null && !matchedRules.isEmpty()) {
                state.admitRequest(matchedRules, quotas, request, response);
            }
        }
        if (state != null) {
            state.beginDispatch();
        }
        return true;
    }

    @Override
    public void afterConcurrentHandlingStarted(
            HttpServletRequest request, HttpServletResponse response, Object handler) {
        afterCompletion(request, response, handler, null);
    }

    @Override
    public void afterCompletion(
            HttpServletRequest request, HttpServletResponse response, Object handler, @Nullable Exception error) {
        if (request.getAttribute(ServletRequestState.ATTRIBUTE) instanceof ServletRequestState state) {
            Throwable handledError = (Throwable) request.getAttribute(DispatcherServlet.EXCEPTION_ATTRIBUTE);
            state.endDispatch(
                    request,
                    error != null ? error : HttpFailureClassifier.classifyResponse(response.getStatus(), handledError));
        }
    }

    private static boolean isExempt(HttpServletRequest request, Object handler) {
        return request.getDispatcherType() == DispatcherType.ERROR
                || CorsUtils.isPreFlightRequest(request)
                || (handler instanceof HandlerMethod method
                        && isActuatorHandler(method.getBeanType().getName()));
    }

    /** Compares by name, because the Actuator is optional. */
    private static boolean isActuatorHandler(String handlerType) {
        return handlerType.startsWith("org.springframework.boot.webmvc.actuate.");
    }

    /** Under the Ant matching strategy the routed path is a decoded string. */
    private static PathContainer getRoutedPath(HttpServletRequest request) {
        Object path = ServletRequestPathUtils.getCachedPath(request);
        return path instanceof PathContainer parsed
                ? parsed
                : PathContainer.parsePath(UriUtils.encodePath(path.toString(), StandardCharsets.UTF_8));
    }
}
