package dev.agentquota.web.refusal;

import static java.util.Objects.requireNonNull;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.web.rule.BadKeyException;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.util.ClassUtils;
import org.springframework.web.bind.annotation.ControllerAdvice;
import org.springframework.web.method.annotation.ExceptionHandlerMethodResolver;

/**
 * Distinguishes an {@code @ExceptionHandler} for refusals from a catch-all handler. A catch-all responds with 500,
 * which would hide the retry time and report a routine refusal as a server error.
 */
public final class CatchAllDetector {
    public static final String QUOTA_ADVICE_BEAN_NAME = "quotaCatchAllAdvice";

    private final List<Class<?>> adviceTypes = new ArrayList<>();
    private final Map<Class<?>, ExceptionHandlerMethodResolver> resolversByType = new ConcurrentHashMap<>();

    public CatchAllDetector(ListableBeanFactory beanFactory) {
        for (String name : findAdviceBeanNames(beanFactory)) {
            adviceTypes.add(ClassUtils.getUserClass(requireNonNull(beanFactory.getType(name, false))));
        }
    }

    /** Returns the names of the application's {@code @ControllerAdvice} beans without instantiating any bean. */
    public static List<String> findAdviceBeanNames(ListableBeanFactory beanFactory) {
        return Stream.of(beanFactory.getBeanNamesForType(Object.class, true, false))
                .filter(name -> beanFactory.findAnnotationOnBean(name, ControllerAdvice.class, false) != null)
                .filter(name -> !name.equals(QUOTA_ADVICE_BEAN_NAME))
                .toList();
    }

    public ExceptionHandlerMethodResolver getMethodResolver(Class<?> type) {
        return resolversByType.computeIfAbsent(type, ExceptionHandlerMethodResolver::new);
    }

    public boolean hasCatchAll(Class<?> type) {
        return getMethodResolver(type).resolveMethodByExceptionType(RuntimeException.class) != null;
    }

    /** Whether the error is a refusal that has no specific handler and would therefore reach a catch-all. */
    public boolean wouldReachCatchAll(Throwable error, @Nullable Class<?> controller) {
        boolean fromFuture = error instanceof CompletionException || error instanceof ExecutionException;
        Throwable refusal = fromFuture ? error.getCause() : error;
        return (refusal instanceof QuotaExceededException || refusal instanceof BadKeyException)
                && wouldReachCatchAll(refusal.getClass(), controller);
    }

    public boolean wouldReachCatchAll(Class<? extends Throwable> refusalType, @Nullable Class<?> controller) {
        boolean hasCatchAll = false;
        for (Class<?> type : Stream.concat(Stream.ofNullable(controller), adviceTypes.stream())
                .toList()) {
            ExceptionHandlerMethodResolver resolver = getMethodResolver(type);
            Method catchAll = resolver.resolveMethodByExceptionType(RuntimeException.class);
            if (!Objects.equals(resolver.resolveMethodByExceptionType(refusalType), catchAll)) {
                return false;
            }
            hasCatchAll |= catchAll != null;
        }
        return hasCatchAll;
    }
}
