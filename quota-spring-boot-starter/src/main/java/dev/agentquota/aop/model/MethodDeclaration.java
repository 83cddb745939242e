package dev.agentquota.aop.model;

import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.AgentRun;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.core.annotation.MergedAnnotation;

/**
 * All quota annotations and rules that apply to one method of a bean class.
 *
 * @param priorityAnnotations the method's annotation followed by its class's, where present
 * @param runAnnotation the method's annotation, or otherwise its class's
 */
public record MethodDeclaration(
        Class<?> type,
        Method method,
        List<QuotaReference> quotaReferences,
        List<MergedAnnotation<AgentPriority>> priorityAnnotations,
        @Nullable MergedAnnotation<AgentRun> runAnnotation) {

    /** Whether the method sets any caller attribute. */
    public boolean definesCaller() {
        return !priorityAnnotations.isEmpty() || runAnnotation != null;
    }

    /** Returns the {@code fallback} of the method's {@link AgentRun}, or an empty string. */
    public String getRunFallbackName() {
        return runAnnotation == null ? "" : runAnnotation.getString("fallback");
    }

    /**
     * Returns the class for messages and default quota names: the bean class, or the annotated type if the bean class
     * is anonymous or generated.
     */
    public Class<?> getOwnerType(Object source) {
        if (!type.isAnonymousClass() && !type.isSynthetic() && !Proxy.isProxyClass(type)) {
            return type;
        }
        return source instanceof Method annotated
                ? annotated.getDeclaringClass()
                : source instanceof Class<?> annotated ? annotated : type;
    }

    public QuotaSetupException createSetupException(@Nullable String problem) {
        return new QuotaSetupException(toString(), problem);
    }

    @Override
    public String toString() {
        Object source = quotaReferences.isEmpty()
                ? MethodScanner.getSource(runAnnotation != null ? runAnnotation : priorityAnnotations.get(0))
                : quotaReferences.get(0).source();
        return Stream.of(method.getParameterTypes())
                .map(Class::getSimpleName)
                .collect(Collectors.joining(", ", getOwnerType(source).getName() + "." + method.getName() + "(", ")"));
    }
}
