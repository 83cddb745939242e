package dev.agentquota.llm.langchain4j;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.spi.CallerContext;
import dev.langchain4j.service.TokenStream;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** Makes each invocation of an AI Service or a workflow a run, unless it is already in one. */
final class RunScopedProxy {
    private RunScopedProxy() {}

    /** Returns a proxy with the interfaces of {@code target}, which enters the result of {@code callerResolver} for the arguments of each invocation.
     *
     * @param hasTools whether an invocation counts as a running tool, since LangChain4j has no hook around every tool call
     */
    @SuppressWarnings("unchecked") // T is one of the target's interfaces
    static <T> T createProxy(T target, boolean hasTools, Function<Object @Nullable [], Caller> callerResolver) {
        return (T) createProxy(target, target.getClass().getInterfaces(), hasTools, callerResolver);
    }

    @SuppressWarnings("ReferenceEquality") // proxies are compared by identity
    private static Object createProxy(
            Object target,
            Class<?>[] interfaces,
            boolean hasTools,
            Function<Object @Nullable [], Caller> callerResolver) {
        return Proxy.newProxyInstance(target.getClass().getClassLoader(), interfaces, (proxy, method, arguments) -> {
            if (method.getDeclaringClass() == Object.class && method.getName().equals("equals")) {
                return proxy == arguments[0];
            }
            if (LangChain4jFeatures.CAPTURED_CONTEXT) {
                CallerExecutorProvider.install();
            }
            method.setAccessible(true);
            Caller caller = callerResolver.apply(arguments);
            boolean startsRun = caller.run() == null && Caller.current().run() == null;
            try (Scope _ = CallerContext.enterImplicitRun(caller)) {
                Caller runCaller = CallerContext.capture();
                Object result;
                try (Scope _ = hasTools ? CallerContext.enterTool() : null) {
                    result = invokeTarget(target, method, arguments, runCaller);
                } catch (InvocationTargetException e) {
                    if (startsRun) {
                        runCaller.endRun();
                    }
                    throw requireNonNull(e.getCause());
                }
                if (result == target) {
                    return proxy;
                }
                if (result != null && method.getReturnType() == TokenStream.class) {
                    // A stream starts after it is created, possibly on another thread.
                    result = createProxy(result, new Class<?>[] {TokenStream.class}, false, _ -> runCaller);
                }
                return startsRun
                        ? InvocationCompletion.runOnCompletion(method.getReturnType(), result, runCaller::endRun)
                        : result;
            }
        });
    }

    private static @Nullable Object invokeTarget(Object target, Method method, Object[] arguments, Caller caller)
            throws ReflectiveOperationException {
        FinalAnswerMarker marker = FinalAnswerMarker.startCall(caller);
        if (target instanceof TokenStream && method.getName().equals("onCompleteResponse")) {
            arguments[0] = marker.wrapHandler(arguments[0]);
        }
        return marker.markValue(method.invoke(target, arguments));
    }
}
