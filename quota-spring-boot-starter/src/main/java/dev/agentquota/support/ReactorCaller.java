package dev.agentquota.support;

import dev.agentquota.Caller;
import dev.agentquota.spi.CallerContext;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Hooks;
import reactor.core.publisher.Operators;
import reactor.core.scheduler.Schedulers;
import reactor.util.context.Context;
import reactor.util.context.ContextView;

/**
 * Puts the caller of the code that waits for a Reactor pipeline into the pipeline's context. Operators such as {@code
 * concatMap} subscribe to their sources on whichever thread delivered the previous signal, where the thread's own
 * caller is absent or unrelated.
 *
 * <p>Other subscribers are left unchanged, because a pipeline that nobody waits for may outlive the scope and serve
 * other callers.
 */
public final class ReactorCaller {
    private static final String MVC_SUBSCRIBER_PREFIX =
            "org.springframework.web.servlet.mvc.method.annotation.ReactiveTypeHandler";
    private static final int MAX_MVC_FRAME_DEPTH = 12;

    private ReactorCaller() {}

    /** Registers the global Reactor hooks. Idempotent. */
    public static void installHook() {
        Hooks.onLastOperator(ReactorCaller.class.getName(), ReactorCaller::addWaitingCaller);
        Schedulers.onScheduleHook(ReactorCaller.class.getName(), CallerContext::markIfSubmittedByRun);
    }

    /** Returns the caller that waits for the pipeline, or null. A caller under the key {@code Caller.class} has precedence. */
    public static @Nullable Caller findWaitingCaller(ContextView context) {
        return context.getOrDefault(ReactorCaller.class, null);
    }

    /** Returns the caller that waits for the pipeline, or else that of the subscribing thread. */
    public static Caller getSubscriberCaller(ContextView context) {
        Caller waitingCaller = findWaitingCaller(context);
        return waitingCaller != null ? waitingCaller : ThreadCaller.getCaller();
    }

    /** Puts {@code caller} into the context of {@code source}, and ends its run with it unless {@code outerCaller} has a run. */
    public static <T> Flux<T> subscribeAs(Caller caller, Caller outerCaller, Flux<T> source) {
        Flux<T> result = source.contextWrite(context -> context.put(Caller.class, caller));
        return caller.run() != null && outerCaller.run() == null
                ? result.doOnTerminate(caller::endRun).doOnCancel(caller::endRun)
                : result;
    }

    private static Publisher<Object> addWaitingCaller(Publisher<Object> pipeline) {
        Caller caller = Caller.current();
        if (CallerContext.isEmpty(caller)) {
            return pipeline;
        }
        Function<? super Publisher<Object>, ? extends Publisher<Object>> operator =
                Operators.liftPublisher((_, subscriber) -> isWaiting(subscriber)
                        ? new ContextSubscriber(
                                subscriber, subscriber.currentContext().put(ReactorCaller.class, caller))
                        : subscriber);
        return operator.apply(pipeline);
    }

    /** Whether {@code subscriber} is that of {@code block}, {@code toStream}, {@code toFuture} or a Spring MVC response. */
    private static boolean isWaiting(CoreSubscriber<?> subscriber) {
        String className = subscriber.getClass().getName();
        return switch (className) {
            case "reactor.core.publisher.MonoToCompletableFuture" -> true;
            // Reactor wraps a foreign subscriber, so only the stack identifies it.
            case "reactor.core.publisher.StrictSubscriber" ->
                StackWalker.getInstance()
                        .walk(frames -> frames.limit(MAX_MVC_FRAME_DEPTH)
                                .anyMatch(frame -> frame.getClassName().startsWith(MVC_SUBSCRIBER_PREFIX)));
            default -> className.startsWith("reactor.core.publisher.Blocking");
        };
    }

    private record ContextSubscriber(CoreSubscriber<? super Object> delegate, Context currentContext)
            implements CoreSubscriber<Object> {
        @Override
        public void onSubscribe(Subscription subscription) {
            delegate.onSubscribe(subscription);
        }

        @Override
        public void onNext(Object element) {
            delegate.onNext(element);
        }

        @Override
        public void onError(Throwable error) {
            delegate.onError(error);
        }

        @Override
        public void onComplete() {
            delegate.onComplete();
        }
    }
}
