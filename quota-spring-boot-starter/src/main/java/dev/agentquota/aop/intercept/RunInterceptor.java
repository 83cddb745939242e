package dev.agentquota.aop.intercept;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.aop.model.ReturnTypes;
import java.util.Objects;
import java.util.concurrent.CompletionStage;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;

/** Enters the caller of an {@code @AgentRun} method. If the method started the run, ends the run with the method's work. */
record RunInterceptor(CallerTemplate callerTemplate) implements MethodInterceptor {

    @Override
    public @Nullable Object invoke(MethodInvocation invocation) throws Throwable {
        String outerRunId = Caller.current().run();
        try (Scope _ = callerTemplate.createCaller(invocation.getArguments()).enter()) {
            Caller caller = Caller.current();
            return Objects.equals(caller.run(), outerRunId)
                    ? invocation.proceed()
                    : proceedAndEndRun(invocation, caller);
        }
    }

    /** A run whose end cannot be observed, as with an {@code SseEmitter}, ends by its idle timeout. */
    @SuppressWarnings("FutureReturnValueIgnored") // the application keeps the original future, which it may cancel
    private static @Nullable Object proceedAndEndRun(MethodInvocation invocation, Caller caller) throws Throwable {
        Object result = null;
        try {
            result = invocation.proceed();
            return result;
        } finally {
            if (result instanceof CompletionStage<?> stage) {
                stage.whenComplete((_, _) -> caller.endRun());
            } else if (result == null || !ReturnTypes.isDeferred(result.getClass())) {
                caller.endRun();
            }
        }
    }
}
