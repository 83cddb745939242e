package dev.agentquota.aop.intercept;

import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Scope;
import dev.agentquota.aop.model.ReturnTypes;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;
import reactor.core.scheduler.Schedulers;

/** Adapter for methods whose work is complete when they return. A waiting call blocks its thread. */
final class BlockingMethodAdapter implements ReturnTypeAdapter {
    /**
     * Whether the declared return type is {@code Object}, so that only the returned value shows whether the work is
     * complete.
     */
    private final boolean returnsObject;

    BlockingMethodAdapter(boolean returnsObject) {
        this.returnsObject = returnsObject;
    }

    @Override
    public MethodInterceptor createFallbackInterceptor(FallbackInvoker fallbackInvoker) {
        return invocation -> {
            try {
                return invocation.proceed();
            } catch (Exception error) {
                return fallbackInvoker.recoverFrom(invocation, error);
            }
        };
    }

    @Override
    public MethodInterceptor createAdmissionInterceptor(MethodQuotaBinding binding) {
        return invocation -> invokeWithPermit(binding, invocation);
    }

    @SuppressWarnings("FutureReturnValueIgnored") // the future is returned to the caller as an Object
    private @Nullable Object invokeWithPermit(MethodQuotaBinding binding, MethodInvocation invocation)
            throws Throwable {
        @Nullable Object[] arguments = invocation.getArguments();
        Permit permit = acquirePermit(binding, arguments);
        boolean completed = true;
        try (Scope scope = permit.makeCurrent()) {
            Object result = invocation.proceed();
            if (returnsObject && result instanceof CompletionStage<?> stage) {
                completed = false;
                Object resultFuture = FutureMethodAdapter.settleOnCompletion(binding, arguments, permit, stage);
                return stage.getClass() == CompletableFuture.class ? resultFuture : stage;
            }
            if (returnsObject && result != null && ReturnTypes.isDeferred(result.getClass())) {
                binding.checkNoConcurrencyLimit(result.getClass());
            }
            binding.settle(permit, arguments, result);
            return result;
        } catch (Throwable e) {
            permit.fail(e);
            throw e;
        } finally {
            if (completed) {
                permit.close();
            }
        }
    }

    /** Blocks until the call is admitted. On an event loop thread it refuses immediately instead of blocking. */
    static Permit acquirePermit(MethodQuotaBinding binding, @Nullable Object[] arguments) throws Throwable {
        QuotaRequest request = binding.getRequest(arguments);
        if (ReturnTypes.REACTOR_PRESENT && EventLoopDetector.isEventLoopThread()) {
            request = request.maxWait(Duration.ZERO);
        }
        if (!binding.hasFallback()) {
            // No try block here: each exception handler on the stack makes a refusal slower.
            return binding.getIntegration().acquireForMethod(request);
        }
        try {
            return binding.getIntegration().acquireForMethod(request);
        } catch (QuotaExceededException refusal) {
            throw binding.wrapAdmissionError(refusal);
        }
    }

    /** Loaded only if Reactor is on the class path. */
    private static final class EventLoopDetector {
        static boolean isEventLoopThread() {
            return Schedulers.isInNonBlockingThread();
        }
    }
}
