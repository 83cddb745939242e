package dev.agentquota.ai.tool;

import dev.agentquota.Caller;
import dev.agentquota.ai.model.ProvidedToolCallback;
import dev.agentquota.ai.model.RunScopedToolCallback;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import java.lang.reflect.Modifier;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.aopalliance.intercept.MethodInterceptor;
import org.jspecify.annotations.Nullable;
import org.springframework.ai.chat.prompt.Prompt;
import org.springframework.ai.model.tool.ToolCallingManager;
import org.springframework.ai.tool.StaticToolCallbackProvider;
import org.springframework.ai.tool.ToolCallback;
import org.springframework.ai.tool.ToolCallbackProvider;
import org.springframework.ai.tool.method.MethodToolCallbackProvider;
import org.springframework.ai.tool.resolution.ToolCallbackResolver;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.util.ClassUtils;

/** Limits the tools that no advisor sees: those of provider beans, of an application's own loop, and those resolved by name. */
final class SpringAiToolBeans {
    private SpringAiToolBeans() {}

    /** Returns the names of the tools of {@code bean}, if listing them sends no request. */
    static List<String> listToolNames(Object bean) {
        Stream<ToolCallback> tools =
                bean instanceof MethodToolCallbackProvider || bean instanceof StaticToolCallbackProvider
                        ? Stream.of(((ToolCallbackProvider) bean).getToolCallbacks())
                        : bean instanceof ToolCallback tool ? Stream.of(tool) : Stream.empty();
        return tools.map(tool -> tool.getToolDefinition().name()).toList();
    }

    /** @param declaredType the type by which the bean can be injected, if known */
    static Object limitBean(ToolLimiter limiter, Object bean, Supplier<@Nullable Class<?>> declaredType) {
        if (bean instanceof ToolCallbackProvider
                && (canSubclass(bean) || ToolCallbackProvider.class.equals(declaredType.get()))) {
            return createProxy(bean, invocation -> {
                Object result = invocation.proceed();
                return result instanceof ToolCallback[] tools
                        ? Stream.of(tools)
                                .map(tool -> ProvidedToolCallback.wrapTool(tool, limiter))
                                .toArray(ToolCallback[]::new)
                        : result;
            });
        }
        if (bean instanceof ToolCallingManager) {
            return createProxy(bean, invocation -> {
                @Nullable Object[] arguments = invocation.getArguments();
                if (arguments.length > 0 && arguments[0] instanceof Prompt prompt) {
                    arguments[0] =
                            RunScopedToolCallback.wrapTools(prompt, ProvidedToolCallback.getStreamCaller(), limiter);
                }
                return invocation.proceed();
            });
        }
        if (bean instanceof ToolCallbackResolver) {
            return createProxy(bean, invocation -> {
                Object result = invocation.proceed();
                return result instanceof ToolCallback tool
                        ? RunScopedToolCallback.wrapTool(tool, Caller.none(), limiter)
                        : result;
            });
        }
        return bean;
    }

    private static boolean canSubclass(Object bean) {
        return !Modifier.isFinal(bean.getClass().getModifiers()) && !ClassUtils.isLambdaClass(bean.getClass());
    }

    private static Object createProxy(Object bean, MethodInterceptor interceptor) {
        ProxyFactory factory = new ProxyFactory(bean);
        // The bean may be injected by its class, and Spring AI recognizes MCP providers by theirs.
        factory.setProxyTargetClass(canSubclass(bean));
        factory.addAdvice(interceptor);
        return factory.getProxy();
    }
}
