package dev.agentquota.aop.proxy;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.aop.model.ReturnTypes;
import java.lang.reflect.Method;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.Advisor;
import org.springframework.aop.MethodMatcher;
import org.springframework.aop.Pointcut;
import org.springframework.aop.PointcutAdvisor;
import org.springframework.aop.framework.Advised;
import org.springframework.aop.support.AopUtils;
import org.springframework.aop.support.ComposablePointcut;
import org.springframework.aop.support.DefaultPointcutAdvisor;
import org.springframework.aop.support.StaticMethodMatcher;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.core.annotation.MergedAnnotation;
import org.springframework.core.annotation.MergedAnnotations;
import org.springframework.core.annotation.MergedAnnotations.SearchStrategy;
import org.springframework.retry.RetryContext;
import org.springframework.retry.support.RetrySynchronizationManager;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/**
 * Prevents {@code @Retryable} from retrying a refusal, unless it lists {@link QuotaExceededException} or has a
 * predicate. A refused call has already used its maximum wait, and each retry would lengthen an overloaded queue. This
 * post-processor is unordered, so it runs after that of {@code @Retryable}.
 */
public final class RetryGuard implements BeanPostProcessor {

    /** A refusal wrapped as a return value, which Spring Framework's retry interceptor does not retry. */
    private record WrappedRefusal(QuotaExceededException refusal) {}

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        if (bean instanceof Advised proxy && !proxy.isFrozen()) {
            for (Advisor advisor : proxy.getAdvisors()) {
                if (advisor instanceof PointcutAdvisor retryAdvisor) {
                    guardRetryAdvisor(proxy, retryAdvisor);
                }
            }
        }
        return bean;
    }

    private static void guardRetryAdvisor(Advised proxy, PointcutAdvisor retryAdvisor) {
        if (AdvisorChainInstaller.isInstanceOf(
                retryAdvisor.getAdvice(), "org.springframework.resilience.retry.AbstractRetryInterceptor")) {
            Pointcut pointcut =
                    createGuardPointcut(retryAdvisor, "org.springframework.resilience.annotation.Retryable");
            int index = proxy.indexOf(retryAdvisor);
            proxy.addAdvisor(
                    index + 1, new DefaultPointcutAdvisor(pointcut, (MethodInterceptor) RetryGuard::wrapRefusal));
            proxy.addAdvisor(
                    index, new DefaultPointcutAdvisor(pointcut, (MethodInterceptor) RetryGuard::unwrapRefusal));
        } else if (AdvisorChainInstaller.isInstanceOf(
                retryAdvisor.getAdvice(),
                "org.springframework.retry.annotation.AnnotationAwareRetryOperationsInterceptor")) {
            Pointcut pointcut = createGuardPointcut(retryAdvisor, "org.springframework.retry.annotation.Retryable");
            proxy.addAdvisor(
                    proxy.indexOf(retryAdvisor) + 1,
                    new DefaultPointcutAdvisor(pointcut, new SpringRetryInterceptor()));
        }
    }

    private static Pointcut createGuardPointcut(PointcutAdvisor retryAdvisor, String annotationName) {
        MethodMatcher matcher = new StaticMethodMatcher() {
            @Override
            public boolean matches(Method method, Class<?> type) {
                return Stream.of(AopUtils.getMostSpecificMethod(method, type), type)
                        .map(element -> MergedAnnotations.from(element, SearchStrategy.TYPE_HIERARCHY)
                                .get(annotationName))
                        .filter(MergedAnnotation::isPresent)
                        .findFirst()
                        .filter(retryable -> !retriesRefusals(retryable))
                        .isPresent();
            }
        };
        return new ComposablePointcut(retryAdvisor.getPointcut()).intersection(matcher);
    }

    private static boolean retriesRefusals(MergedAnnotation<?> retryable) {
        return retryable
                        .getValue("predicate")
                        .filter(type -> retryable.hasNonDefaultValue("predicate"))
                        .isPresent()
                || Stream.of("value", "includes", "include", "retryFor")
                        .flatMap(attribute -> retryable.getValue(attribute, Class[].class).stream())
                        .flatMap(Stream::of)
                        .anyMatch(QuotaExceededException.class::equals);
    }

    private static @Nullable Object wrapRefusal(MethodInvocation invocation) throws Throwable {
        if (ReturnTypes.REACTOR_PRESENT && ReactorSupport.returnsPublisher(invocation.getMethod())) {
            return ReactorSupport.wrapRefusal(invocation.proceed());
        }
        try {
            return invocation.proceed();
        } catch (QuotaExceededException refusal) {
            if (ReturnTypes.isDeferred(invocation.getMethod().getReturnType())) {
                throw refusal;
            }
            return new WrappedRefusal(refusal);
        }
    }

    private static @Nullable Object unwrapRefusal(MethodInvocation invocation) throws Throwable {
        Object result = invocation.proceed();
        return ReturnTypes.REACTOR_PRESENT && ReactorSupport.returnsPublisher(invocation.getMethod())
                ? ReactorSupport.unwrapRefusal(result)
                : result == null ? null : throwIfRefusal(result);
    }

    private static Object throwIfRefusal(Object result) {
        if (result instanceof WrappedRefusal wrapped) {
            throw wrapped.refusal;
        }
        return result;
    }

    /** Loaded only if Reactor is on the class path. */
    private static final class ReactorSupport {
        static boolean returnsPublisher(Method method) {
            return method.getReturnType() == Mono.class || method.getReturnType() == Flux.class;
        }

        static @Nullable Object wrapRefusal(@Nullable Object result) {
            return transformPublisher(
                    result,
                    flux -> flux.onErrorResume(QuotaExceededException.class, e -> Mono.just(new WrappedRefusal(e))));
        }

        static @Nullable Object unwrapRefusal(@Nullable Object result) {
            return transformPublisher(result, flux -> flux.map(RetryGuard::throwIfRefusal));
        }

        private static @Nullable Object transformPublisher(
                @Nullable Object result, UnaryOperator<Flux<Object>> operator) {
            if (result instanceof Mono<?> mono) {
                return Mono.fromDirect(operator.apply(Flux.from(mono)));
            }
            return result instanceof Flux<?> flux ? operator.apply(Flux.from(flux)) : result;
        }
    }

    /** Marks the Spring Retry context as exhausted, which stops retries but still invokes a {@code @Recover} method. */
    private static final class SpringRetryInterceptor implements MethodInterceptor {
        @Override
        public @Nullable Object invoke(MethodInvocation invocation) throws Throwable {
            try {
                return invocation.proceed();
            } catch (QuotaExceededException refusal) {
                RetryContext retryContext = RetrySynchronizationManager.getContext();
                if (retryContext != null) {
                    retryContext.setExhaustedOnly();
                }
                throw refusal;
            }
        }
    }
}
