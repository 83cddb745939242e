package dev.agentquota.aop.model;

import java.util.Set;
import java.util.stream.Stream;
import org.springframework.core.ResolvableType;
import org.springframework.util.ClassUtils;

/** Determines from a method's return type when its work completes. */
public final class ReturnTypes {
    /**
     * Asynchronous or lazy types, whose work continues after the method returns. Listed by name because most are
     * optional dependencies.
     */
    private static final Set<String> DEFERRED_TYPE_NAMES = Set.of(
            "java.util.concurrent.Future",
            "java.util.concurrent.CompletionStage",
            "java.util.concurrent.Callable",
            "java.util.concurrent.Flow$Publisher",
            "java.util.stream.BaseStream",
            "org.reactivestreams.Publisher",
            "io.reactivex.rxjava3.core.ObservableSource",
            "io.reactivex.rxjava3.core.SingleSource",
            "io.reactivex.rxjava3.core.MaybeSource",
            "io.reactivex.rxjava3.core.CompletableSource",
            "io.smallrye.mutiny.Uni",
            "kotlin.sequences.Sequence",
            "kotlinx.coroutines.Job",
            "kotlinx.coroutines.channels.ReceiveChannel",
            "kotlinx.coroutines.flow.Flow",
            "org.springframework.web.context.request.async.DeferredResult",
            "org.springframework.web.context.request.async.WebAsyncTask",
            "org.springframework.web.servlet.mvc.method.annotation.ResponseBodyEmitter",
            "org.springframework.web.servlet.mvc.method.annotation.StreamingResponseBody",
            "org.springframework.ai.chat.client.ChatClient$CallResponseSpec",
            "org.springframework.ai.chat.client.ChatClient$StreamResponseSpec",
            "com.openai.core.http.StreamResponse",
            "com.openai.core.http.AsyncStreamResponse",
            "com.anthropic.core.http.StreamResponse",
            "com.anthropic.core.http.AsyncStreamResponse",
            "dev.langchain4j.service.TokenStream");

    private static final Set<String> HTTP_ENTITY_TYPE_NAMES =
            Set.of("org.springframework.http.HttpEntity", "org.springframework.http.ResponseEntity");

    private static final ClassValue<Boolean> IS_DEFERRED = new ClassValue<>() {
        @Override
        protected Boolean computeValue(Class<?> type) {
            return DEFERRED_TYPE_NAMES.contains(type.getName())
                    || Stream.concat(Stream.ofNullable(type.getSuperclass()), Stream.of(type.getInterfaces()))
                            .anyMatch(this::get);
        }
    };

    public static final boolean REACTOR_PRESENT = isClassPresent("reactor.core.publisher.Flux");

    private ReturnTypes() {}

    public static boolean isClassPresent(String className) {
        return ClassUtils.isPresent(className, ReturnTypes.class.getClassLoader());
    }

    public static boolean returnsDeferredResult(MethodDeclaration declaration) {
        ResolvableType type = getReturnType(declaration);
        return isDeferred(type.toClass()) || hasDeferredBody(type);
    }

    public static boolean hasDeferredBody(ResolvableType type) {
        return HTTP_ENTITY_TYPE_NAMES.contains(type.toClass().getName())
                && isDeferred(type.getGeneric().toClass());
    }

    public static boolean isDeferred(Class<?> type) {
        return IS_DEFERRED.get(type);
    }

    public static ResolvableType getReturnType(MethodDeclaration declaration) {
        return ResolvableType.forMethodReturnType(declaration.method(), declaration.type());
    }
}
