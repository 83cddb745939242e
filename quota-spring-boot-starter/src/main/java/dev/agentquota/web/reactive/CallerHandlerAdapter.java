package dev.agentquota.web.reactive;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.aop.QuotaMethodPostProcessor;
import java.lang.reflect.Method;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInterceptor;
import org.reactivestreams.Publisher;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.aop.support.AopUtils;
import org.springframework.core.KotlinDetector;
import org.springframework.core.NativeDetector;
import org.springframework.core.Ordered;
import org.springframework.web.method.HandlerMethod;
import org.springframework.web.reactive.HandlerAdapter;
import org.springframework.web.reactive.HandlerResult;
import org.springframework.web.server.ServerWebExchange;
import reactor.core.publisher.Mono;

/**
 * Makes the request's caller current for an annotated controller method that returns no publisher, and so cannot read it
 * from the Reactor context. WebFlux has no hook around the invocation itself, so the controller gets a proxy.
 */
final class CallerHandlerAdapter implements HandlerAdapter, Ordered {
    private final CatchAllHandlerAdapter nextAdapter;
    private final Supplier<QuotaMethodPostProcessor> limitedMethods;
    private final boolean isActive;
    private final Map<Method, Boolean> needsCallerByMethod = new ConcurrentHashMap<>();

    CallerHandlerAdapter(
            CatchAllHandlerAdapter nextAdapter, Supplier<QuotaMethodPostProcessor> limitedMethods, boolean isActive) {
        this.nextAdapter = nextAdapter;
        this.limitedMethods = limitedMethods;
        // A native image cannot define a proxy class.
        this.isActive = isActive && !NativeDetector.inNativeImage();
    }

    @Override
    public int getOrder() {
        return HIGHEST_PRECEDENCE;
    }

    @Override
    public boolean supports(Object handler) {
        return isActive
                && handler instanceof HandlerMethod method
                && AopUtils.isCglibProxy(method.getBean())
                && needsCallerByMethod.computeIfAbsent(method.getMethod(), this::needsCaller);
    }

    private boolean needsCaller(Method method) {
        return !Publisher.class.isAssignableFrom(method.getReturnType())
                && !KotlinDetector.isSuspendingFunction(method)
                && !limitedMethods.get().getQuotaNames(method).isEmpty();
    }

    @Override
    public Mono<HandlerResult> handle(ServerWebExchange exchange, Object handler) {
        HandlerAdapter adapter = nextAdapter.supports(handler)
                ? nextAdapter
                : nextAdapter.delegate().get();
        return Mono.deferContextual(context -> adapter.handle(
                exchange,
                context.<Caller>getOrEmpty(Caller.class)
                        .<Object>map(caller -> bindCaller((HandlerMethod) handler, caller))
                        .orElse(handler)));
    }

    private static HandlerMethod bindCaller(HandlerMethod method, Caller caller) {
        ProxyFactory factory = new ProxyFactory();
        factory.setTarget(method.getBean());
        factory.setProxyTargetClass(true);
        factory.addAdvice((MethodInterceptor) invocation -> {
            try (Scope _ = caller.restore()) {
                return invocation.proceed();
            }
        });
        return new BoundHandlerMethod(
                method, factory.getProxy(method.getBeanType().getClassLoader()));
    }

    /** A copy of a handler method, with all its resolved metadata, on another instance of its bean. */
    private static final class BoundHandlerMethod extends HandlerMethod {
        BoundHandlerMethod(HandlerMethod method, Object bean) {
            super(method, bean, false);
        }
    }
}
