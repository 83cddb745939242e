package dev.agentquota.aop.proxy;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.spi.CallerContext;
import java.util.List;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.Advisor;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.aop.framework.Advised;
import org.springframework.aop.support.DefaultPointcutAdvisor;
import org.springframework.beans.BeanWrapperImpl;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.core.task.SimpleAsyncTaskExecutor;
import org.springframework.core.task.TaskDecorator;
import org.springframework.core.task.support.TaskExecutorAdapter;
import org.springframework.scheduling.TaskScheduler;
import org.springframework.scheduling.annotation.AsyncAnnotationAdvisor;
import org.springframework.scheduling.concurrent.ConcurrentTaskExecutor;
import org.springframework.scheduling.concurrent.ThreadPoolTaskExecutor;

/**
 * Propagates the caller into the tasks of Spring's executors and into {@code @Async} methods. It wraps each executor's own decorator, because Boot applies {@link TaskDecorator} beans only to the executors that it builds. It is unordered, so it runs after the post-processor of {@code @Async}.
 */
public final class CallerPropagation implements BeanPostProcessor {
    public static final List<Class<?>> EXECUTOR_TYPES = List.of(
            ThreadPoolTaskExecutor.class,
            SimpleAsyncTaskExecutor.class,
            ConcurrentTaskExecutor.class,
            TaskExecutorAdapter.class);

    private static final String DECORATOR_PROPERTY = "taskDecorator";
    private static final String CALLER_ATTRIBUTE = Caller.class.getName();

    @Override
    public Object postProcessBeforeInitialization(Object bean, String name) {
        // A scheduled task must not inherit the caller that scheduled it.
        if (!(bean instanceof TaskScheduler) && EXECUTOR_TYPES.stream().anyMatch(type -> type.isInstance(bean))) {
            // None of these executors has a getter for its decorator.
            TaskDecorator existingDecorator =
                    (TaskDecorator) new DirectFieldAccessor(bean).getPropertyValue(DECORATOR_PROPERTY);
            TaskDecorator combinedDecorator =
                    task -> CallerContext.wrapTask(existingDecorator == null ? task : existingDecorator.decorate(task));
            new BeanWrapperImpl(bean).setPropertyValue(DECORATOR_PROPERTY, combinedDecorator);
        }
        return bean;
    }

    /**
     * The executor of an {@code @Async} method need not be a bean or a Spring executor, so the caller is stored in the
     * invocation.
     */
    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        if (bean instanceof Advised proxy && !proxy.isFrozen()) {
            for (Advisor advisor : proxy.getAdvisors()) {
                if (advisor instanceof AsyncAnnotationAdvisor async) {
                    int index = proxy.indexOf(async);
                    proxy.addAdvisor(
                            index + 1, new DefaultPointcutAdvisor(async.getPointcut(), createRestoreInterceptor()));
                    proxy.addAdvisor(
                            index, new DefaultPointcutAdvisor(async.getPointcut(), createCaptureInterceptor()));
                }
            }
        }
        return bean;
    }

    static MethodInterceptor createCaptureInterceptor() {
        return invocation -> {
            ((ProxyMethodInvocation) invocation).setUserAttribute(CALLER_ATTRIBUTE, CallerContext.capture());
            return invocation.proceed();
        };
    }

    static MethodInterceptor createRestoreInterceptor() {
        return invocation -> {
            Caller capturedCaller =
                    (Caller) requireNonNull(((ProxyMethodInvocation) invocation).getUserAttribute(CALLER_ATTRIBUTE));
            try (Scope scope = Caller.current().mergeWithOuter(capturedCaller).restore()) {
                return invocation.proceed();
            }
        };
    }
}
