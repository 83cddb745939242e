package dev.agentquota.aop.intercept;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.aop.model.MethodDeclaration;
import dev.agentquota.aop.model.ProxyReachability;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.support.AopUtils;
import org.springframework.core.KotlinDetector;
import org.springframework.core.ResolvableType;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** Resolves and invokes the fallback methods of one limited method. */
public final class FallbackInvoker {

    /**
     * Carries a method's own refusal from the admission interceptor, through the cache interceptor, to the fallback
     * interceptor. Refusals that the method body throws are not wrapped, so they do not trigger the fallback.
     */
    static final class FallbackSignal extends RuntimeException {
        private static final long serialVersionUID = 1L;

        private final QuotaExceededException refusal;

        FallbackSignal(QuotaExceededException refusal) {
            super(null, refusal, false, false);
            this.refusal = refusal;
        }
    }

    private final Map<String, Method> methodsByQuota = new HashMap<>();
    private final @Nullable Method singleMethod;
    private final int refusalParameterIndex;

    /** Whether refusals from the method's body trigger the fallback too. */
    private final boolean handlesAnyRefusal;

    /**
     * Resolves the fallback method of each quota.
     *
     * @throws IllegalArgumentException if one is missing or has an incompatible signature
     */
    public FallbackInvoker(MethodDeclaration declaration, Map<String, String> namesByQuota) {
        this(declaration, namesByQuota, false);
    }

    /** Resolves the fallback method of a run, which answers for every quota. */
    public static FallbackInvoker forRun(MethodDeclaration declaration, String name) {
        return new FallbackInvoker(declaration, Map.of("", name), true);
    }

    private FallbackInvoker(
            MethodDeclaration declaration, Map<String, String> namesByQuota, boolean handlesAnyRefusal) {
        this.handlesAnyRefusal = handlesAnyRefusal;
        Method method = declaration.method();
        refusalParameterIndex = method.getParameterCount() - (KotlinDetector.isSuspendingFunction(method) ? 1 : 0);
        namesByQuota.forEach((quota, name) -> methodsByQuota.put(quota, findFallbackMethod(declaration, name)));
        Set<Method> distinctMethods = Set.copyOf(methodsByQuota.values());
        singleMethod = distinctMethods.size() == 1 ? distinctMethods.iterator().next() : null;
    }

    /** Returns the refusal in {@code error} that triggers the fallback, or null if there is none. */
    @Nullable
    QuotaExceededException findRefusal(Throwable error) {
        if (!handlesAnyRefusal) {
            return error instanceof FallbackSignal signal ? signal.refusal : null;
        }
        // A chain of causes can be circular.
        Set<Throwable> visited = Collections.newSetFromMap(new IdentityHashMap<>());
        for (Throwable cause = error; cause != null && visited.add(cause); cause = cause.getCause()) {
            if (cause instanceof QuotaExceededException refusal) {
                return refusal;
            }
        }
        return null;
    }

    /** Returns the fallback's result if {@code error} triggers it, and otherwise throws {@code error}. */
    @Nullable
    Object recoverFrom(MethodInvocation invocation, Throwable error) throws Throwable {
        QuotaExceededException refusal = findRefusal(error);
        if (refusal == null) {
            throw error;
        }
        return invokeFallback(invocation, refusal);
    }

    /** Invokes the fallback on the target bean, because the fields of its proxy are not initialized. */
    @Nullable
    Object invokeFallback(MethodInvocation invocation, QuotaExceededException refusal) throws Throwable {
        Method method = singleMethod != null ? singleMethod : methodsByQuota.get(refusal.quota());
        if (method == null) {
            throw refusal;
        }
        List<@Nullable Object> arguments = new ArrayList<>(Arrays.asList(invocation.getArguments()));
        if (method.getParameterCount() > arguments.size()) {
            arguments.add(refusalParameterIndex, refusal);
        }
        return AopUtils.invokeJoinpointUsingReflection(invocation.getThis(), method, arguments.toArray());
    }

    private Method findFallbackMethod(MethodDeclaration declaration, String name) {
        Method method = declaration.method();
        List<Class<?>> parameterTypes = List.of(method.getParameterTypes());
        List<Class<?>> typesWithRefusal = new ArrayList<>(parameterTypes);
        typesWithRefusal.add(refusalParameterIndex, QuotaExceededException.class);
        Method fallback = Stream.of(typesWithRefusal, parameterTypes)
                .flatMap(parameters -> findCandidates(declaration, name, parameters))
                .findFirst()
                .orElseThrow(() -> new IllegalArgumentException("there is no fallback '" + name + "' with the same "
                        + "parameters, optionally followed by QuotaExceededException. Add "
                        + (refusalParameterIndex < parameterTypes.size() ? "suspend " : "") + name
                        + parameterTypes.stream()
                                .limit(refusalParameterIndex)
                                .map(Class::getSimpleName)
                                .collect(Collectors.joining(", ", "(", ")"))
                        + " to the class"));
        ResolvableType expectedType = ResolvableType.forMethodReturnType(method, declaration.type());
        ResolvableType actualType = ResolvableType.forMethodReturnType(fallback, declaration.type());
        boolean compareGenerics = expectedType.hasGenerics()
                && !expectedType.hasUnresolvableGenerics()
                && !actualType.hasUnresolvableGenerics();
        boolean assignable = compareGenerics
                ? expectedType.isAssignableFrom(actualType)
                : ClassUtils.isAssignable(expectedType.toClass(), actualType.toClass());
        if (!assignable && method.getReturnType() != void.class) {
            throw new IllegalArgumentException(
                    "its fallback '" + name + "' returns " + actualType + ". Make it return " + expectedType);
        }
        return fallback;
    }

    /** Returns the methods that accept {@code argumentTypes}, with an exact match first. */
    private static Stream<Method> findCandidates(
            MethodDeclaration declaration, String name, List<Class<?>> argumentTypes) {
        return Stream.concat(
                        Stream.of(ReflectionUtils.getAllDeclaredMethods(declaration.type())),
                        Stream.of(declaration.type().getMethods()))
                .filter(candidate -> candidate.getName().equals(name)
                        && !ProxyReachability.resolvesTo(candidate, declaration)
                        && !candidate.isBridge())
                .filter(candidate -> candidate.getParameterCount() == argumentTypes.size()
                        && IntStream.range(0, argumentTypes.size())
                                .allMatch(i -> ClassUtils.isAssignable(
                                        candidate.getParameterTypes()[i], argumentTypes.get(i))))
                .sorted(Comparator.comparing(
                        candidate -> !List.of(candidate.getParameterTypes()).equals(argumentTypes)));
    }
}
