package dev.agentquota.aop.selfcall;

import dev.agentquota.aop.model.MethodScanner;
import dev.agentquota.aop.model.ProxyReachability;
import dev.agentquota.aop.model.QuotaSetupException;
import java.lang.reflect.Executable;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.springframework.core.BridgeMethodResolver;
import org.springframework.core.annotation.MergedAnnotations;

/** Detects a bean's calls to its own limited methods, which bypass its proxy and therefore their quotas. */
public final class SelfCallChecker {
    /**
     * A method and one quota that limits it.
     *
     * @param typeOrRuleLevel whether the quota comes from an annotation on a type or from a rule
     * @param fallback the name of its fallback method, or empty
     */
    public record LimitedMethod(Method method, String quota, boolean typeOrRuleLevel, String fallback) {}

    private final Class<?> type;
    private final CallGraph graph;
    private final Map<Method, List<LimitedMethod>> limitsByMethod = new HashMap<>();
    private final Set<String> fallbackNames = new HashSet<>();

    private SelfCallChecker(Class<?> type, List<LimitedMethod> limitedMethods) {
        this.type = type;
        this.graph = new CallGraph(type);
        limitsByMethod.putAll(limitedMethods.stream().collect(Collectors.groupingBy(LimitedMethod::method)));
        limitedMethods.forEach(limit -> fallbackNames.add(limit.fallback));
    }

    /** Fails if a method of the class definitely calls a method with a quota that the calling method does not have. */
    public static void checkClass(Class<?> type, List<LimitedMethod> limitedMethods) {
        if (!limitedMethods.isEmpty()) {
            new SelfCallChecker(type, limitedMethods).checkEntryPoints();
        }
    }

    private void checkEntryPoints() {
        Set<Method> entryPoints = graph.getMethods().stream()
                .map(BridgeMethodResolver::findBridgedMethod)
                .filter(this::isEntryPoint)
                .collect(Collectors.toSet());
        Stream.<Executable>concat(
                        entryPoints.stream().sorted(Comparator.comparing(Method::getName)),
                        Stream.of(type.getDeclaredConstructors()))
                .forEach(caller -> graph.findCallSites(
                                caller, callee -> entryPoints.contains(callee) || limitsByMethod.containsKey(callee))
                        .forEach(site -> checkCallSite(caller, site)));
    }

    /**
     * Whether the method is called externally with the target bean as {@code this}. In a method that the proxy cannot
     * override, such as a final one, {@code this} is the proxy.
     */
    private boolean isEntryPoint(Method method) {
        if (method.isSynthetic() || Modifier.isStatic(method.getModifiers())) {
            return false;
        }
        return ProxyReachability.isOverridable(method, type)
                || fallbackNames.contains(method.getName())
                || Stream.of("jakarta.annotation.PostConstruct", "jakarta.annotation.PreDestroy")
                        .anyMatch(MergedAnnotations.from(method)::isPresent);
    }

    private void checkCallSite(Executable caller, CallGraph.CallSite site) {
        List<LimitedMethod> callerLimits = limitsByMethod.getOrDefault(caller, List.of());
        for (LimitedMethod bypassed : limitsByMethod.getOrDefault(site.callee(), List.of())) {
            if (callerLimits.stream().noneMatch(limit -> limit.quota.equals(bypassed.quota))
                    && (!bypassed.typeOrRuleLevel || isEligibleForTypeLevelQuota(caller))) {
                throw new QuotaSetupException(
                        type.getName() + "." + formatSignature(caller), describeSelfCall(caller, site, bypassed));
            }
        }
    }

    /** Type-level annotations and rules intentionally exclude constructors, callbacks and fallbacks. */
    private boolean isEligibleForTypeLevelQuota(Executable caller) {
        return caller instanceof Method method
                && !fallbackNames.contains(method.getName())
                && MethodScanner.inheritsTypeAnnotations(method, type);
    }

    private String describeSelfCall(Executable caller, CallGraph.CallSite site, LimitedMethod bypassed) {
        return "it calls " + formatSignature(site.callee()) + " on 'this'"
                + (site.line() > 0 ? ", in line " + site.line() + " of " + site.owner() : "")
                + ". Such a call bypasses the bean's proxy, so quota '" + bypassed.quota + "' would not limit it. Move "
                + site.callee().getName() + " to another bean, or call it through an injected '@Lazy "
                + type.getSimpleName() + " self'"
                + (isEligibleForTypeLevelQuota(caller)
                        ? ", or put " + caller.getName() + " under that quota too, with @RateLimited(quota = \""
                                + bypassed.quota + "\") or a pointcut rule"
                        : "");
    }

    private String formatSignature(Executable executable) {
        return Stream.of(executable.getParameterTypes())
                .map(Class::getSimpleName)
                .collect(Collectors.joining(
                        ", ", (executable instanceof Method ? executable.getName() : type.getSimpleName()) + "(", ")"));
    }
}
