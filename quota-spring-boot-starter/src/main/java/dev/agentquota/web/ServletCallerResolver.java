package dev.agentquota.web;

import dev.agentquota.Caller;
import jakarta.servlet.http.HttpServletRequest;
import org.jspecify.annotations.Nullable;

/**
 * A bean that identifies the caller on Spring MVC, for path rules without a {@code key} and for all downstream quotas.
 * It is invoked after Spring Security, on the request thread, whether or not a rule matches.
 */
@FunctionalInterface
public interface ServletCallerResolver {

    /**
     * Returns the caller, or null if the request does not identify one. Its attributes override those that the rules
     * read from the request.
     */
    @Nullable
    Caller resolve(HttpServletRequest request);
}
