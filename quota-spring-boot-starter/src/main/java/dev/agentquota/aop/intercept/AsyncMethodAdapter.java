package dev.agentquota.aop.intercept;

import dev.agentquota.Permit;
import dev.agentquota.Scope;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.aopalliance.intercept.MethodInterceptor;
import org.jspecify.annotations.Nullable;

/**
 * Adapter for {@code @Async} methods that return a future. Spring has moved the call to its executor and blocks there
 * for the result anyway, so the call also waits there and its body runs on the executor that the user configured.
 */
final class AsyncMethodAdapter implements ReturnTypeAdapter {

    @Override
    public MethodInterceptor createFallbackInterceptor(FallbackInvoker fallbackInvoker) {
        return new FutureMethodAdapter().createFallbackInterceptor(fallbackInvoker);
    }

    @Override
    @SuppressWarnings("FutureReturnValueIgnored") // an interceptor returns it as an Object
    public MethodInterceptor createAdmissionInterceptor(MethodQuotaBinding binding) {
        return invocation -> {
            @Nullable Object[] arguments = invocation.getArguments();
            Permit permit = BlockingMethodAdapter.acquirePermit(binding, arguments);
            CompletionStage<?> pendingResult = null;
            try (Scope scope = permit.makeCurrent()) {
                Object result = invocation.proceed();
                if (result instanceof CompletionStage<?> stage) {
                    pendingResult = stage;
                    return FutureMethodAdapter.settleOnCompletion(binding, arguments, permit, stage);
                }
                binding.settle(permit, arguments, result instanceof Future<?> future ? future.get() : null);
                return result;
            } catch (Throwable e) {
                permit.fail(e);
                throw e instanceof ExecutionException && e.getCause() != null ? e.getCause() : e;
            } finally {
                if (pendingResult == null) {
                    permit.close();
                }
            }
        };
    }
}
