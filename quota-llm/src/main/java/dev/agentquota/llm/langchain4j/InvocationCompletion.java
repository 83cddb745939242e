package dev.agentquota.llm.langchain4j;

import static java.util.Objects.requireNonNull;

import dev.langchain4j.service.TokenStream;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Flow;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** Observes the end of an AI Service's invocation, for each kind of return type. */
final class InvocationCompletion {
    private InvocationCompletion() {}

    /** Returns {@code result} or a view of it, and runs {@code action} when its work completes, fails or is cancelled. */
    @SuppressWarnings("FutureReturnValueIgnored") // the application keeps the original future, which it may cancel
    static @Nullable Object runOnCompletion(Class<?> returnType, @Nullable Object result, Runnable action)
            throws ReflectiveOperationException {
        switch (result) {
            case CompletionStage<?> stage -> stage.whenComplete((_, _) -> action.run());
            case TokenStream stream
            when returnType == TokenStream.class -> {
                return observeTokenStream(stream, action);
            }
            case Flow.Publisher<?> publisher
            when returnType == Flow.Publisher.class -> {
                return (Flow.Publisher<Object>)
                        subscriber -> publisher.subscribe(new CompletionSubscriber(subscriber, action));
            }
            case Object _
            when returnType.getPackageName().equals("reactor.core.publisher") -> {
                // This module does not depend on Reactor.
                return returnType.getMethod("doFinally", Consumer.class).invoke(result, (Consumer<Object>)
                        _ -> action.run());
            }
            case null, default -> action.run();
        }
        return result;
    }

    /** A {@link TokenStream} accepts one handler of each kind, so this decorates the application's handlers. */
    @SuppressWarnings({"unchecked", "ReferenceEquality"
    }) // handlers are consumers; a fluent method returns its receiver
    private static Object observeTokenStream(TokenStream stream, Runnable action) {
        AtomicBoolean hasCompletionHandler = new AtomicBoolean();
        return Proxy.newProxyInstance(
                TokenStream.class.getClassLoader(), new Class<?>[] {TokenStream.class}, (proxy, method, arguments) -> {
                    switch (method.getName()) {
                        case "onCompleteResponse", "onError" -> {
                            hasCompletionHandler.compareAndSet(
                                    false, method.getName().equals("onCompleteResponse"));
                            Consumer<Object> runAction = _ -> action.run();
                            arguments[0] = runAction.andThen((Consumer<Object>) arguments[0]);
                        }
                        case "start" -> {
                            if (!hasCompletionHandler.getAndSet(true)) {
                                stream.onCompleteResponse(_ -> action.run());
                            }
                        }
                        case "cancel" -> action.run();
                        default -> {}
                    }
                    try {
                        Object result = method.invoke(stream, arguments);
                        return result == stream ? proxy : result;
                    } catch (InvocationTargetException e) {
                        throw requireNonNull(e.getCause());
                    }
                });
    }

    private record CompletionSubscriber(Flow.Subscriber<Object> delegate, Runnable action)
            implements Flow.Subscriber<Object> {
        @Override
        public void onSubscribe(Flow.Subscription subscription) {
            delegate.onSubscribe(new Flow.Subscription() {
                @Override
                public void request(long count) {
                    subscription.request(count);
                }

                @Override
                public void cancel() {
                    subscription.cancel();
                    action.run();
                }
            });
        }

        @Override
        public void onNext(Object element) {
            delegate.onNext(element);
        }

        @Override
        public void onError(Throwable error) {
            action.run();
            delegate.onError(error);
        }

        @Override
        public void onComplete() {
            action.run();
            delegate.onComplete();
        }
    }
}
