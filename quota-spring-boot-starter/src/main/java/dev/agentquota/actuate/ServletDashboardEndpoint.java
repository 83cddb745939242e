package dev.agentquota.actuate;

import org.jspecify.annotations.Nullable;
import org.springframework.boot.actuate.endpoint.Access;
import org.springframework.boot.actuate.endpoint.annotation.ReadOperation;
import org.springframework.boot.actuate.endpoint.web.WebEndpointResponse;
import org.springframework.boot.actuate.endpoint.web.annotation.WebEndpoint;
import org.springframework.security.web.csrf.CsrfToken;
import org.springframework.web.context.request.RequestAttributes;
import org.springframework.web.context.request.RequestContextHolder;

/** Serves the dashboard in a servlet container. */
@WebEndpoint(id = Dashboard.ID, defaultAccess = Access.READ_ONLY)
class ServletDashboardEndpoint {
    /** A string literal, because Spring Security may be absent from the class path. */
    private static final String CSRF_ATTRIBUTE = "org.springframework.security.web.csrf.CsrfToken";

    private final Dashboard dashboard;

    ServletDashboardEndpoint(Dashboard dashboard) {
        this.dashboard = dashboard;
    }

    @ReadOperation(produces = {"text/html", "text/css", "text/javascript", "application/json"})
    WebEndpointResponse<Object> dashboard(@Nullable String part) {
        if (!Dashboard.SETUP_PART.equals(part)) {
            return dashboard.getPart(part);
        }
        Object attribute = RequestContextHolder.currentRequestAttributes()
                .getAttribute(CSRF_ATTRIBUTE, RequestAttributes.SCOPE_REQUEST);
        if (attribute == null) {
            return dashboard.getSetup(null);
        }
        CsrfToken token = (CsrfToken) attribute;
        return dashboard.getSetup(new Dashboard.Csrf(token.getHeaderName(), token.getToken()));
    }
}
