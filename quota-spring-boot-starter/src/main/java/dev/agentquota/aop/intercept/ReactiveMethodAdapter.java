package dev.agentquota.aop.intercept;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.Scope;
import dev.agentquota.aop.model.ReturnTypes;
import dev.agentquota.spi.CallerContext;
import dev.agentquota.support.ReactorCaller;
import java.lang.reflect.Method;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.aop.interceptor.ExposeInvocationInterceptor;
import org.springframework.core.MethodParameter;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.SignalType;
import reactor.util.context.ContextView;

/**
 * Adapter for methods that return a publisher, and for suspending functions, which Spring presents to interceptors as
 * publishers. Each subscription is one call: it is admitted, runs the body, and holds its slot until it terminates.
 */
final class ReactiveMethodAdapter implements ReturnTypeAdapter {
    private final Function<Flux<Object>, Object> returnTypeConverter;
    private final boolean multiValued;
    private final boolean suspending;

    static {
        ReactorCaller.installHook();
    }

    private ReactiveMethodAdapter(
            Function<Flux<Object>, Object> returnTypeConverter, boolean multiValued, boolean suspending) {
        this.returnTypeConverter = returnTypeConverter;
        this.multiValued = multiValued;
        this.suspending = suspending;
    }

    /** Returns the adapter for a return type that can be converted from a publisher, or null. */
    static @Nullable ReturnTypeAdapter of(Class<?> type) {
        if (type == Mono.class || type == Flux.class || type == Publisher.class) {
            return new ReactiveMethodAdapter(
                    type == Mono.class ? Mono::fromDirect : flux -> flux, type != Mono.class, false);
        }
        // A Deferred runs whether or not it is awaited, so the end of a subscription does not mean that its work is
        // complete.
        if (!ReturnTypes.isDeferred(type) || type.getName().equals("kotlinx.coroutines.Deferred")) {
            return null;
        }
        ReactiveAdapter adapter = ReactiveAdapterRegistry.getSharedInstance().getAdapter(type);
        return adapter == null || adapter.getReactiveType() != type
                ? null
                : new ReactiveMethodAdapter(adapter::fromPublisher, adapter.isMultiValue(), false);
    }

    static ReturnTypeAdapter ofSuspending(Method method) {
        boolean returnsFlow =
                new MethodParameter(method, -1).getParameterType().getName().equals("kotlinx.coroutines.flow.Flow");
        return new ReactiveMethodAdapter(returnsFlow ? flux -> flux : Mono::fromDirect, returnsFlow, true);
    }

    @Override
    public MethodInterceptor createCallerInterceptor(CallerTemplate callerTemplate) {
        return invocation -> {
            Caller methodCaller = callerTemplate.createCaller(invocation.getArguments());
            Caller invocationCaller = CallerContext.capture();
            Object result;
            try (Scope scope = methodCaller.enter()) {
                result =
                        suspending ? proceedWithClone(invocation, CallerContext.capture(), null) : invocation.proceed();
            }
            Flux<Object> source = toFlux(result);
            return returnTypeConverter.apply(Flux.deferContextual(context -> {
                Caller outerCaller = resolveCaller(context, invocationCaller);
                return ReactorCaller.subscribeAs(methodCaller.mergeWithOuter(outerCaller), outerCaller, source);
            }));
        };
    }

    @Override
    public MethodInterceptor createFallbackInterceptor(FallbackInvoker fallbackInvoker) {
        return invocation -> {
            Caller invocationCaller = CallerContext.capture();
            ThreadContextSnapshot threadContext = ThreadContextSnapshot.capture();
            Function<Throwable, Flux<Object>> fallbackPublisher = error -> Flux.deferContextual(context -> {
                try (Scope contextScope = threadContext.restore();
                        Scope scope = resolveCaller(context, invocationCaller).restore()) {
                    return toFlux(fallbackInvoker.recoverFrom(invocation, error));
                } catch (Throwable e) {
                    return Flux.error(e);
                }
            });
            Flux<Object> result;
            try {
                result = toFlux(invocation.proceed());
            } catch (Exception error) {
                if (fallbackInvoker.findRefusal(error) == null) {
                    throw error;
                }
                result = Flux.error(error);
            }
            return returnTypeConverter.apply(
                    result.onErrorResume(error -> fallbackInvoker.findRefusal(error) != null, fallbackPublisher));
        };
    }

    @Override
    public MethodInterceptor createAdmissionInterceptor(MethodQuotaBinding binding) {
        return invocation -> {
            Caller invocationCaller = CallerContext.capture();
            ThreadContextSnapshot threadContext = ThreadContextSnapshot.capture();
            return returnTypeConverter.apply(Flux.deferContextual(context -> new SubscriptionCall(
                            binding, invocation, threadContext, resolveCaller(context, invocationCaller))
                    .acquireAndInvoke()));
        };
    }

    /** The subscriber's caller overrides the caller on the invoking thread, except that the outer run is kept. Without one, the caller that waits for the pipeline is the outer caller, unless it has another tenant. */
    private static Caller resolveCaller(ContextView context, Caller invocationCaller) {
        Caller subscriberCaller = context.getOrDefault(Caller.class, null);
        if (subscriberCaller != null) {
            return subscriberCaller.equals(invocationCaller)
                    ? subscriberCaller
                    : subscriberCaller.mergeWithOuter(
                            invocationCaller.run() == null
                                    ? invocationCaller
                                    : invocationCaller.mergeWithOuter(subscriberCaller));
        }
        Caller waitingCaller = ReactorCaller.findWaitingCaller(context);
        if (CallerContext.isEmpty(invocationCaller)) {
            return waitingCaller != null ? waitingCaller : CallerContext.capture();
        }
        String tenant = invocationCaller.tenant();
        return waitingCaller != null && (tenant == null || tenant.equals(waitingCaller.tenant()))
                ? invocationCaller.mergeWithOuter(waitingCaller)
                : invocationCaller;
    }

    /**
     * Proceeds with a clone of the invocation, because each subscription runs the rest of the interceptor chain again.
     */
    private @Nullable Object proceedWithClone(MethodInvocation invocation, Caller caller, @Nullable Permit permit)
            throws Throwable {
        ProxyMethodInvocation original = (ProxyMethodInvocation) invocation;
        return ExposeInvocationInterceptor.INSTANCE.invoke(
                suspending
                        ? original.invocableClone(
                                CallerContextElement.bindToContinuation(caller, permit, invocation.getArguments()))
                        : original.invocableClone());
    }

    @SuppressWarnings("unchecked") // elements are only read
    private static Flux<Object> toFlux(@Nullable Object result) {
        if (result == null || result instanceof Publisher) {
            return result == null ? Flux.empty() : Flux.from((Publisher<Object>) result);
        }
        ReactiveAdapter adapter = ReactiveAdapterRegistry.getSharedInstance().getAdapter(result.getClass());
        return adapter == null ? Flux.just(result) : Flux.from(adapter.toPublisher(result));
    }

    /** The call of one subscriber. */
    private final class SubscriptionCall {
        private final MethodQuotaBinding binding;
        private final MethodInvocation invocation;
        private final ThreadContextSnapshot threadContext;
        private final Caller caller;

        SubscriptionCall(
                MethodQuotaBinding binding,
                MethodInvocation invocation,
                ThreadContextSnapshot threadContext,
                Caller caller) {
            this.binding = binding;
            this.invocation = invocation;
            this.threadContext = threadContext;
            this.caller = caller;
        }

        Flux<Object> acquireAndInvoke() {
            CompletableFuture<Permit> admission;
            try (Scope contextScope = threadContext.restore();
                    Scope scope = caller.restore()) {
                admission =
                        binding.getIntegration().acquireForMethodAsync(binding.getRequest(invocation.getArguments()));
            } catch (RuntimeException e) {
                return Flux.error(binding.wrapAdmissionError(e));
            }
            return admission.isDone() && !admission.isCompletedExceptionally()
                    ? invokeWithPermit(admission.join())
                    : invokeWhenAdmitted(admission);
        }

        /** A grant may race with a cancellation. Whichever sets {@code permitClaimed} first must close the permit. */
        @SuppressWarnings("FutureReturnValueIgnored") // the outcome goes to the subscriber
        private Flux<Object> invokeWhenAdmitted(CompletableFuture<Permit> admission) {
            AtomicBoolean permitClaimed = new AtomicBoolean();
            ThreadContextSnapshot subscriberContext =
                    admission.isDone() ? ThreadContextSnapshot.NONE : ThreadContextSnapshot.captureAll();
            return Mono.<Permit>create(sink -> admission.whenComplete((permit, error) -> {
                        try (Scope scope = subscriberContext.restore()) {
                            if (error == null) {
                                sink.success(permit);
                            } else if (!admission.isCancelled()) {
                                sink.error(binding.wrapAdmissionError(
                                        FutureMethodAdapter.unwrapCompletionException(error)));
                            }
                        } catch (RuntimeException e) {
                            sink.error(e);
                        }
                    }))
                    .flatMapMany(permit -> permitClaimed.getAndSet(true) ? Flux.empty() : invokeWithPermit(permit))
                    .doFinally(signal -> {
                        if (!permitClaimed.getAndSet(true) && (admission.isDone() || !admission.cancel(false))) {
                            admission.thenAccept(FutureMethodAdapter::releaseCancelledPermit);
                        }
                    });
        }

        private Flux<Object> invokeWithPermit(Permit permit) {
            try (Scope contextScope = threadContext.restore();
                    Scope scope = caller.restore();
                    Scope permitScope = permit.makeCurrent()) {
                Caller nestedCaller = CallerContext.capture();
                return settleOnTermination(permit, toFlux(proceedWithClone(invocation, nestedCaller, permit)))
                        .contextWrite(context -> context.put(Caller.class, nestedCaller));
            } catch (Throwable e) {
                return settleOnTermination(permit, Flux.error(e));
            }
        }

        /**
         * Closes the permit before the subscriber receives the terminal signal, so that it can reacquire the slot
         * immediately.
         */
        private Flux<Object> settleOnTermination(Permit permit, Flux<Object> source) {
            MethodQuotaBinding.StreamUsage usage = binding.createStreamUsage(invocation.getArguments());
            AtomicBoolean terminated = new AtomicBoolean();
            return source.hide()
                    .doOnEach(signal -> {
                        if (multiValued && signal.isOnNext()) {
                            usage.recordElement(requireNonNull(signal.get()));
                        } else if (!terminated.getAndSet(true)) {
                            try (permit) {
                                if (signal.isOnError()) {
                                    permit.fail(requireNonNull(signal.getThrowable()));
                                } else if (multiValued) {
                                    usage.settle(permit);
                                } else {
                                    binding.settle(permit, invocation.getArguments(), signal.get());
                                }
                            }
                        }
                    })
                    .doFinally(signal -> {
                        if (signal == SignalType.CANCEL && !terminated.getAndSet(true)) {
                            FutureMethodAdapter.releaseCancelledPermit(permit);
                        }
                    });
        }
    }
}
