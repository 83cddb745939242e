package dev.agentquota.aop.proxy;

import dev.agentquota.aop.model.MethodDeclaration;
import dev.agentquota.aop.model.ProxyReachability;
import dev.agentquota.aop.model.ReturnTypes;
import dev.agentquota.aop.plan.MethodPlan;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;
import java.util.stream.Stream;
import org.aopalliance.aop.Advice;
import org.aopalliance.intercept.MethodInterceptor;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.Advisor;
import org.springframework.aop.MethodMatcher;
import org.springframework.aop.PointcutAdvisor;
import org.springframework.aop.framework.Advised;
import org.springframework.aop.support.ComposablePointcut;
import org.springframework.aop.support.DefaultPointcutAdvisor;
import org.springframework.aop.support.StaticMethodMatcher;
import org.springframework.aop.support.StaticMethodMatcherPointcutAdvisor;
import org.springframework.cache.interceptor.CacheAspectSupport;

/**
 * Inserts the interceptors of a bean's methods among the other advisors of its proxy, in this order:
 *
 * <pre>security, caller, run fallback, fallback, cache, admission, transaction</pre>
 *
 * <p>As a result, an unauthorized call and a cache hit use no quota, a fallback value is not cached, and a waiting call
 * holds no database connection. Order values cannot express this, because caching and transactions have the same order.
 */
public final class AdvisorChainInstaller {
    private AdvisorChainInstaller() {}

    /** An advisor that matches a single method. */
    static final class MethodAdvisor extends StaticMethodMatcherPointcutAdvisor {
        private static final long serialVersionUID = 1L;

        private final MethodDeclaration declaration;

        MethodAdvisor(MethodDeclaration declaration, MethodInterceptor interceptor) {
            super(interceptor);
            this.declaration = declaration;
        }

        MethodDeclaration getDeclaration() {
            return declaration;
        }

        @Override
        public boolean matches(Method method, Class<?> targetClass) {
            return ProxyReachability.resolvesTo(method, declaration);
        }
    }

    public static boolean isInstalled(@Nullable Object bean) {
        return bean instanceof Advised proxy
                && Stream.of(proxy.getAdvisors()).anyMatch(MethodAdvisor.class::isInstance);
    }

    public static void installAdvisors(Advised proxy, List<MethodPlan> plans) {
        Advisor[] existingAdvisors = proxy.getAdvisors();
        int indexAfterSecurity = 0;
        int firstCacheIndex = existingAdvisors.length;
        int indexAfterCache = 0;
        for (int i = 0; i < existingAdvisors.length; i++) {
            if (existingAdvisors[i].getAdvice().getClass().getName().startsWith("org.springframework.security.")) {
                indexAfterSecurity = i + 1;
            } else if (existingAdvisors[i].getAdvice() instanceof CacheAspectSupport) {
                firstCacheIndex = Math.min(firstCacheIndex, i);
                indexAfterCache = i + 1;
            }
        }
        int transactionIndex = indexAfterSecurity;
        while (transactionIndex < existingAdvisors.length
                && !isTransactionAdvice(existingAdvisors[transactionIndex].getAdvice())) {
            transactionIndex++;
        }
        int innerIndex = Math.max(transactionIndex, indexAfterCache);
        if (transactionIndex < innerIndex && existingAdvisors[transactionIndex] instanceof PointcutAdvisor advisor) {
            // Move the transaction advisor only for limited methods, so that the bean's other methods are unaffected.
            proxy.addAdvisor(innerIndex, narrowAdvisor(advisor, plans, true));
            proxy.replaceAdvisor(advisor, narrowAdvisor(advisor, plans, false));
        }
        int outerIndex = Math.min(firstCacheIndex, innerIndex);
        addAdvisors(proxy, innerIndex, plans, MethodPlan::admissionInterceptor);
        if (indexAfterCache > 0) {
            // After a miss, an asynchronous cache continues the invocation on its own thread.
            List<MethodPlan> asyncPlans = plans.stream()
                    .filter(plan -> ReturnTypes.returnsDeferredResult(plan.declaration()))
                    .toList();
            addAdvisors(proxy, innerIndex, asyncPlans, plan -> CallerPropagation.createRestoreInterceptor());
            addAdvisors(proxy, outerIndex, asyncPlans, plan -> CallerPropagation.createCaptureInterceptor());
        }
        addAdvisors(proxy, outerIndex, plans, MethodPlan::fallbackInterceptor);
        addAdvisors(proxy, outerIndex, plans, MethodPlan::runFallbackInterceptor);
        addAdvisors(proxy, outerIndex, plans, MethodPlan::callerInterceptor);
    }

    private static void addAdvisors(
            Advised proxy,
            int index,
            List<MethodPlan> plans,
            Function<MethodPlan, @Nullable MethodInterceptor> interceptorSelector) {
        for (MethodPlan plan : plans) {
            MethodInterceptor interceptor = interceptorSelector.apply(plan);
            if (interceptor != null) {
                proxy.addAdvisor(index, new MethodAdvisor(plan.declaration(), interceptor));
            }
        }
    }

    private static Advisor narrowAdvisor(PointcutAdvisor advisor, List<MethodPlan> plans, boolean matchLimited) {
        MethodMatcher matcher = new StaticMethodMatcher() {
            @Override
            public boolean matches(Method method, Class<?> targetClass) {
                return matchLimited
                        == plans.stream()
                                .anyMatch(plan -> plan.admissionInterceptor() != null
                                        && ProxyReachability.resolvesTo(method, plan.declaration()));
            }
        };
        return new DefaultPointcutAdvisor(
                new ComposablePointcut(advisor.getPointcut()).intersection(matcher), advisor.getAdvice());
    }

    private static boolean isTransactionAdvice(Advice advice) {
        return isInstanceOf(advice, "org.springframework.transaction.interceptor.TransactionAspectSupport");
    }

    /** Compares by name, because the class may be absent from the class path. */
    static boolean isInstanceOf(Advice advice, String className) {
        return Stream.<Class<?>>iterate(advice.getClass(), Objects::nonNull, Class::getSuperclass)
                .anyMatch(type -> type.getName().equals(className));
    }
}
