package dev.agentquota.ai.model;

import static java.util.Objects.requireNonNull;

import dev.agentquota.llm.internal.meter.ModelCall;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;
import org.springframework.ai.chat.messages.Message;
import org.springframework.ai.chat.prompt.Prompt;
import org.springframework.ai.document.Document;
import org.springframework.ai.embedding.EmbeddingRequest;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.aop.support.AopUtils;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;
import reactor.core.publisher.Flux;

/** Routes the invocations of a model's call, stream and embed methods through its gate. */
final class ModelGateInterceptor implements MethodInterceptor {
    private static final Set<String> METERED_METHOD_NAMES = Set.of("call", "stream", "embed", "embedForResponse");

    private final Object model;
    private final ModelGate gate;

    private final @Nullable ToolLimiter toolLimiter;

    private ModelGateInterceptor(Object model, ModelGate gate, @Nullable ToolLimiter toolLimiter) {
        this.toolLimiter = toolLimiter;
        this.model = model;
        this.gate = gate;
    }

    /**
     * @param proxyTargetClass whether the proxy extends the model's class instead of only implementing its interfaces
     */
    static Object createProxy(
            Object model, ModelGate gate, @Nullable ToolLimiter toolLimiter, boolean proxyTargetClass) {
        ProxyFactory factory = new ProxyFactory(model);
        factory.setProxyTargetClass(proxyTargetClass);
        factory.addAdvice(new ModelGateInterceptor(model, gate, toolLimiter));
        Object proxy = factory.getProxy(model.getClass().getClassLoader());
        gate.registerProxy(proxy);
        return proxy;
    }

    @Override
    public @Nullable Object invoke(MethodInvocation invocation) throws Throwable {
        Method method = invocation.getMethod();
        if (!METERED_METHOD_NAMES.contains(method.getName()) || method.getParameterCount() == 0) {
            return invocation.proceed();
        }
        Object argument = invocation.getArguments()[0];
        if (!(argument instanceof Prompt || argument instanceof EmbeddingRequest) && isInheritedDefaultMethod(method)) {
            // An inherited convenience method would call the target directly and bypass the proxy.
            return AopUtils.invokeJoinpointUsingReflection(
                    createDefaultMethodProxy(((ProxyMethodInvocation) invocation).getProxy()),
                    AopUtils.getMostSpecificMethod(method, model.getClass()),
                    invocation.getArguments());
        }
        if (argument instanceof EmbeddingRequest || method.getName().startsWith("embed")) {
            EmbeddingRequest request = argument instanceof EmbeddingRequest embeddingRequest
                    ? embeddingRequest
                    : new EmbeddingRequest(extractTexts(argument), null);
            return gate.executeCall(
                    ModelCall.getCurrent(),
                    SpringAiAdapter.toModelRequest(request),
                    () -> proceedOnClone(invocation),
                    response -> response);
        }
        Prompt prompt = argument instanceof Prompt promptArgument
                ? promptArgument
                : new Prompt(String.join("\n", extractTexts(argument)));
        if (toolLimiter != null && toolLimiter.hasRules()) {
            ProvidedToolCallback.wrapToolsInPlace(prompt, toolLimiter);
        }
        return method.getReturnType() == Flux.class
                ? gate.executeStream(
                        ModelCall::asChatModelCall, prompt, () -> proceedAsFlux(invocation), chunk -> chunk)
                : gate.executeCall(
                        ModelCall.getCurrent(), prompt, () -> proceedOnClone(invocation), response -> response);
    }

    private boolean isInheritedDefaultMethod(Method method) {
        Method implementation = AopUtils.getMostSpecificMethod(method, model.getClass());
        return implementation.isDefault()
                && implementation.getDeclaringClass().getName().startsWith("org.springframework.ai.");
    }

    /**
     * Returns an object that runs the interfaces' default convenience methods and delegates all other methods to {@code
     * proxy}.
     */
    private Object createDefaultMethodProxy(Object proxy) {
        return Proxy.newProxyInstance(
                model.getClass().getClassLoader(),
                ClassUtils.getAllInterfaces(model),
                (self, method, arguments) -> isConvenienceMethod(method, arguments)
                        ? InvocationHandler.invokeDefault(self, method, arguments)
                        : AopUtils.invokeJoinpointUsingReflection(proxy, method, arguments));
    }

    private boolean isConvenienceMethod(Method method, @Nullable Object[] arguments) {
        return METERED_METHOD_NAMES.contains(method.getName())
                && isInheritedDefaultMethod(method)
                && !(arguments[0] instanceof Prompt);
    }

    /** Extracts the texts from the argument of a convenience method that the model overrides. */
    private static List<String> extractTexts(@Nullable Object argument) {
        if (argument instanceof Object[] elements) {
            return extractTexts(Arrays.asList(elements));
        }
        if (argument instanceof List<?> elements) {
            return elements.stream()
                    .flatMap(element -> extractTexts(element).stream())
                    .toList();
        }
        Object text = argument instanceof Message message
                ? message.getText()
                : argument instanceof Document document ? document.getText() : argument;
        return List.of(String.valueOf(text));
    }

    @SuppressWarnings("unchecked")
    private static Flux<Object> proceedAsFlux(MethodInvocation invocation) {
        return (Flux<Object>) proceedOnClone(invocation);
    }

    /** A stream proceeds once for each subscription, so each uses a clone of {@code invocation}. */
    private static Object proceedOnClone(MethodInvocation invocation) {
        try {
            return requireNonNull(
                    ((ProxyMethodInvocation) invocation).invocableClone().proceed(), "The model returned null");
        } catch (Throwable error) {
            ReflectionUtils.rethrowRuntimeException(error);
            throw new AssertionError(error);
        }
    }
}
