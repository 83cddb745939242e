package dev.agentquota.aop.intercept;

import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.Scope;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.interceptor.ExposeInvocationInterceptor;

/**
 * Adapter for methods that return a {@link CompletionStage}. The caller receives a separate future, so that its timeout
 * or cancellation removes a waiting call from the queue but cannot release the slot of work that is still running.
 */
@SuppressWarnings("FutureReturnValueIgnored") // each outcome is passed to the caller's future
final class FutureMethodAdapter implements ReturnTypeAdapter {

    @Override
    public MethodInterceptor createAdmissionInterceptor(MethodQuotaBinding binding) {
        return invocation -> {
            CompletableFuture<Permit> admission;
            try {
                admission =
                        binding.getIntegration().acquireForMethodAsync(binding.getRequest(invocation.getArguments()));
            } catch (RuntimeException e) {
                return CompletableFuture.failedFuture(binding.wrapAdmissionError(e));
            }
            return admission.isDone() && !admission.isCompletedExceptionally()
                    ? invokeWithPermit(binding, invocation, admission.join())
                    : invokeWhenAdmitted(binding, invocation, admission);
        };
    }

    private static CompletableFuture<@Nullable Object> invokeWhenAdmitted(
            MethodQuotaBinding binding, MethodInvocation invocation, CompletableFuture<Permit> admission) {
        CompletableFuture<@Nullable Object> resultFuture = new CompletableFuture<>();
        ThreadContextSnapshot threadContext =
                admission.isDone() ? ThreadContextSnapshot.NONE : ThreadContextSnapshot.captureAll();
        admission.whenComplete((permit, error) -> {
            if (error != null) {
                resultFuture.completeExceptionally(binding.wrapAdmissionError(unwrapCompletionException(error)));
            } else if (resultFuture.isDone()) {
                releaseCancelledPermit(permit);
            } else {
                try (Scope scope = threadContext.restore()) {
                    forwardOutcome(invokeWithPermit(binding, invocation, permit), resultFuture);
                } catch (RuntimeException e) {
                    releaseCancelledPermit(permit);
                    resultFuture.completeExceptionally(e);
                }
            }
        });
        resultFuture.whenComplete((value, error) -> cancelIfPending(admission));
        return resultFuture;
    }

    private static CompletionStage<?> invokeWithPermit(
            MethodQuotaBinding binding, MethodInvocation invocation, Permit permit) {
        CompletionStage<?> stage;
        try (Scope scope = permit.makeCurrent()) {
            // Inner aspects read the invocation from a thread-local, and this may be a different thread by now.
            stage = toStage(ExposeInvocationInterceptor.INSTANCE.invoke(invocation));
        } catch (Throwable e) {
            stage = CompletableFuture.failedFuture(e);
        }
        return settleOnCompletion(binding, invocation.getArguments(), permit, stage);
    }

    /**
     * Closes the permit when {@code stage} completes and only then completes the returned future, so that the caller
     * can reacquire the slot immediately.
     */
    static CompletableFuture<@Nullable Object> settleOnCompletion(
            MethodQuotaBinding binding, @Nullable Object[] arguments, Permit permit, CompletionStage<?> stage) {
        CompletableFuture<@Nullable Object> resultFuture = new CompletableFuture<>();
        stage.whenComplete((value, error) -> {
            try (permit) {
                if (error == null) {
                    binding.settle(permit, arguments, value);
                } else {
                    permit.fail(unwrapCompletionException(error));
                }
            } finally {
                completeFuture(resultFuture, value, error);
            }
        });
        return resultFuture;
    }

    @Override
    public MethodInterceptor createFallbackInterceptor(FallbackInvoker fallbackInvoker) {
        return invocation -> {
            Object result;
            try {
                result = invocation.proceed();
            } catch (Exception error) {
                return fallbackInvoker.recoverFrom(invocation, error);
            }
            return result instanceof CompletableFuture<?> future
                    ? applyFallback(fallbackInvoker, invocation, future)
                    : result;
        };
    }

    private static CompletableFuture<?> applyFallback(
            FallbackInvoker fallbackInvoker, MethodInvocation invocation, CompletableFuture<?> future) {
        if (future.isDone() && !future.isCompletedExceptionally()) {
            return future;
        }
        CompletableFuture<@Nullable Object> resultFuture = new CompletableFuture<>();
        ThreadContextSnapshot threadContext =
                future.isDone() ? ThreadContextSnapshot.NONE : ThreadContextSnapshot.captureAll();
        future.whenComplete((value, error) -> {
            QuotaExceededException refusal =
                    error == null ? null : fallbackInvoker.findRefusal(unwrapCompletionException(error));
            if (refusal != null) {
                try (Scope scope = threadContext.restore()) {
                    forwardOutcome(toStage(fallbackInvoker.invokeFallback(invocation, refusal)), resultFuture);
                } catch (Throwable e) {
                    resultFuture.completeExceptionally(e);
                }
            } else {
                completeFuture(resultFuture, value, error);
            }
        });
        resultFuture.whenComplete((value, error) -> cancelIfPending(future));
        return resultFuture;
    }

    /** Releases the permit of a cancelled call. */
    static void releaseCancelledPermit(Permit permit) {
        try (permit) {
            permit.fail(new CancellationException());
        }
    }

    static Throwable unwrapCompletionException(Throwable error) {
        return error instanceof CompletionException && error.getCause() != null ? error.getCause() : error;
    }

    private static void cancelIfPending(CompletableFuture<?> future) {
        if (!future.isDone()) {
            future.cancel(false);
        }
    }

    private static CompletionStage<?> toStage(@Nullable Object result) {
        return result == null ? CompletableFuture.completedFuture(null) : (CompletionStage<?>) result;
    }

    private static void forwardOutcome(CompletionStage<?> source, CompletableFuture<@Nullable Object> resultFuture) {
        source.whenComplete((value, error) -> completeFuture(resultFuture, value, error));
    }

    private static void completeFuture(
            CompletableFuture<@Nullable Object> resultFuture, @Nullable Object value, @Nullable Throwable error) {
        if (error == null) {
            resultFuture.complete(value);
        } else {
            resultFuture.completeExceptionally(error);
        }
    }
}
