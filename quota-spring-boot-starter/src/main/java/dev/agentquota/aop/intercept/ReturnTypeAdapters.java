package dev.agentquota.aop.intercept;

import dev.agentquota.aop.model.MethodDeclaration;
import dev.agentquota.aop.model.ReturnTypes;
import java.lang.reflect.Method;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Future;
import org.jspecify.annotations.Nullable;
import org.springframework.core.KotlinDetector;
import org.springframework.core.ResolvableType;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.scheduling.annotation.Async;

/** Selects the {@link ReturnTypeAdapter} of a method. */
public final class ReturnTypeAdapters {
    private ReturnTypeAdapters() {}

    public static ReturnTypeAdapter of(MethodDeclaration declaration) {
        Method method = declaration.method();
        Class<?> type = ReturnTypes.getReturnType(declaration).toClass();
        if (KotlinDetector.isSuspendingFunction(method)) {
            if (!ReturnTypes.isClassPresent("kotlinx.coroutines.reactor.MonoKt")
                    || !KotlinDetector.isKotlinReflectPresent()) {
                throw new IllegalArgumentException("Spring's proxies support a suspending function only with "
                        + "kotlinx-coroutines-reactor and kotlin-reflect. Add both dependencies");
            }
            return ReactiveMethodAdapter.ofSuspending(method);
        }
        if (Future.class.isAssignableFrom(type) && isAsync(declaration)) {
            return new AsyncMethodAdapter();
        }
        if (type == CompletionStage.class || type == CompletableFuture.class) {
            return new FutureMethodAdapter();
        }
        ReturnTypeAdapter reactiveAdapter = ReturnTypes.REACTOR_PRESENT ? ReactiveMethodAdapter.of(type) : null;
        return reactiveAdapter != null ? reactiveAdapter : new BlockingMethodAdapter(type == Object.class);
    }

    /** Returns the declared type whose completion the adapter cannot observe, or null if there is none. */
    public static @Nullable Class<?> findUntrackableType(MethodDeclaration declaration, ReturnTypeAdapter adapter) {
        if (adapter instanceof BlockingMethodAdapter) {
            return ReturnTypes.returnsDeferredResult(declaration)
                    ? declaration.method().getReturnType()
                    : null;
        }
        ResolvableType result = getResultType(declaration);
        return ReturnTypes.hasDeferredBody(result) ? result.toClass() : null;
    }

    /** Returns the type of {@code #result}, as far as the declaration determines it. */
    public static ResolvableType getResultType(MethodDeclaration declaration) {
        ResolvableType type = ReturnTypes.getReturnType(declaration);
        if (!ReturnTypes.isDeferred(type.toClass())) {
            return type;
        }
        return of(declaration) instanceof BlockingMethodAdapter ? ResolvableType.NONE : type.getGeneric();
    }

    private static boolean isAsync(MethodDeclaration declaration) {
        return AnnotatedElementUtils.hasAnnotation(declaration.method(), Async.class)
                || AnnotatedElementUtils.hasAnnotation(declaration.type(), Async.class);
    }
}
