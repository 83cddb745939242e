package dev.agentquota.web.reactive;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.web.refusal.CatchAllDetector;
import dev.agentquota.web.rule.BadKeyException;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.support.BeanDefinitionRegistry;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.ImportBeanDefinitionRegistrar;
import org.springframework.core.Ordered;
import org.springframework.core.ReactiveAdapterRegistry;
import org.springframework.core.type.AnnotationMetadata;
import org.springframework.util.function.SingletonSupplier;
import org.springframework.web.bind.annotation.ControllerAdvice;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.method.ControllerAdviceBean;
import org.springframework.web.method.HandlerMethod;
import org.springframework.web.reactive.BindingContext;
import org.springframework.web.reactive.HandlerMapping;
import org.springframework.web.reactive.result.method.InvocableHandlerMethod;
import org.springframework.web.reactive.result.method.annotation.ModelMethodArgumentResolver;
import org.springframework.web.reactive.result.method.annotation.PrincipalMethodArgumentResolver;
import org.springframework.web.reactive.result.method.annotation.ServerWebExchangeMethodArgumentResolver;
import org.springframework.web.server.ServerWebExchange;
import reactor.core.publisher.Mono;

/**
 * Intercepts refusals before a catch-all handler in a {@code @ControllerAdvice} on WebFlux, which has no other hook
 * between a controller and its advice. It is registered only if such a handler would receive refusals.
 */
@ControllerAdvice
final class CatchAllAdvice implements Ordered {
    private final CatchAllDetector catchAllDetector;
    private final SingletonSupplier<List<ControllerAdviceBean>> otherAdviceBeans;
    private final SingletonSupplier<ReactiveAdviceInvoker> adviceInvoker;

    CatchAllAdvice(ApplicationContext context) {
        catchAllDetector = new CatchAllDetector(context);
        adviceInvoker = SingletonSupplier.of(() -> context.getBean(ReactiveAdviceInvoker.class));
        otherAdviceBeans = SingletonSupplier.of(() -> ControllerAdviceBean.findAnnotatedBeans(context).stream()
                .filter(advice -> advice.getBeanType() != CatchAllAdvice.class)
                .toList());
    }

    @Override
    public int getOrder() {
        return HIGHEST_PRECEDENCE;
    }

    /** Re-emitting the error passes it to the {@code WebExceptionHandler}s. */
    @ExceptionHandler({QuotaExceededException.class, BadKeyException.class})
    Mono<Void> handleRefusal(Throwable error, ServerWebExchange exchange) {
        return catchAllDetector.wouldReachCatchAll(error, null)
                ? Mono.error(error)
                : delegateToOtherAdvice(error, exchange);
    }

    /**
     * Spring also routes here an exception that only wraps a refusal; the application's advice must handle that one.
     */
    private Mono<Void> delegateToOtherAdvice(Throwable error, ServerWebExchange exchange) {
        Object handler = exchange.getAttribute(HandlerMapping.BEST_MATCHING_HANDLER_ATTRIBUTE);
        Class<?> controller = handler instanceof HandlerMethod method ? method.getBeanType() : null;
        for (ControllerAdviceBean advice : otherAdviceBeans.obtain()) {
            Method method = advice.isApplicableToBeanType(controller)
                    ? catchAllDetector
                            .getMethodResolver(Objects.requireNonNull(advice.getBeanType()))
                            .resolveMethodByThrowable(error)
                    : null;
            if (method != null) {
                Object[] providedArguments = Stream.concat(
                                Stream.iterate(error, Objects::nonNull, Throwable::getCause),
                                Stream.ofNullable(handler))
                        .toArray();
                return createInvocableMethod(advice.resolveBean(), method)
                        .invoke(exchange, new BindingContext(), providedArguments)
                        .flatMap(result -> adviceInvoker.obtain().writeResult(exchange, result));
            }
        }
        return Mono.error(error);
    }

    private static InvocableHandlerMethod createInvocableMethod(Object advice, Method method) {
        ReactiveAdapterRegistry adapters = ReactiveAdapterRegistry.getSharedInstance();
        InvocableHandlerMethod invocable = new InvocableHandlerMethod(advice, method);
        invocable.setArgumentResolvers(List.of(
                new ServerWebExchangeMethodArgumentResolver(adapters),
                new PrincipalMethodArgumentResolver(adapters),
                new ModelMethodArgumentResolver(adapters)));
        return invocable;
    }

    /** Registers the advice if it is needed. */
    static final class Registrar implements ImportBeanDefinitionRegistrar {
        private final ListableBeanFactory beanFactory;

        Registrar(BeanFactory beanFactory) {
            this.beanFactory = (ListableBeanFactory) beanFactory;
        }

        @Override
        public void registerBeanDefinitions(AnnotationMetadata metadata, BeanDefinitionRegistry registry) {
            if (!new CatchAllDetector(beanFactory).wouldReachCatchAll(QuotaExceededException.class, null)) {
                return;
            }
            registry.registerBeanDefinition(
                    CatchAllDetector.QUOTA_ADVICE_BEAN_NAME, new RootBeanDefinition(CatchAllAdvice.class));
            // Catch-all advice often has the highest precedence too, and ties are resolved by definition order, so
            // re-register it last.
            for (String name : CatchAllDetector.findAdviceBeanNames(beanFactory)) {
                if (registry.containsBeanDefinition(name)) {
                    BeanDefinition advice = registry.getBeanDefinition(name);
                    registry.removeBeanDefinition(name);
                    registry.registerBeanDefinition(name, advice);
                }
            }
        }
    }
}
