package dev.agentquota.aop.plan;

import dev.agentquota.aop.model.MethodDeclaration;
import dev.agentquota.aop.selfcall.SelfCallChecker;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.aopalliance.intercept.MethodInterceptor;
import org.jspecify.annotations.Nullable;

/**
 * The interceptors of one method, outermost first, and its requirements on its quotas.
 *
 * @param deferredCheck the validation to run once all its quotas are defined
 */
public record MethodPlan(
        MethodDeclaration declaration,
        @Nullable MethodInterceptor callerInterceptor,
        @Nullable MethodInterceptor runFallbackInterceptor,
        @Nullable MethodInterceptor fallbackInterceptor,
        @Nullable MethodInterceptor admissionInterceptor,
        List<QuotaRequirement> requirements,
        Runnable deferredCheck) {

    /**
     * The requirements of a method on one quota.
     *
     * @param defaultNameOwner the class from which the quota name is derived, if the annotation sets no name
     * @param settings the inline limits by setting path
     */
    public record QuotaRequirement(
            String quota,
            @Nullable Class<?> defaultNameOwner,
            Map<String, String> settings,
            Set<String> units,
            boolean keyed,
            SelfCallChecker.LimitedMethod limitedMethod) {}
}
