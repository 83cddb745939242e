package dev.agentquota.aop.intercept;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.Scope;
import kotlin.coroutines.AbstractCoroutineContextElement;
import kotlin.coroutines.Continuation;
import kotlin.coroutines.CoroutineContext;
import kotlinx.coroutines.ThreadContextElement;
import kotlinx.coroutines.reactor.ReactorContext;
import org.jspecify.annotations.Nullable;

/**
 * A coroutine context element that makes a caller and a permit current on each thread on which the coroutine resumes.
 */
final class CallerContextElement extends AbstractCoroutineContextElement implements ThreadContextElement<Scope> {
    private static final CoroutineContext.Key<CallerContextElement> KEY = new CoroutineContext.Key<>() {};

    private final Caller caller;
    private final @Nullable Permit permit;
    private final ThreadContextSnapshot threadContext = ThreadContextSnapshot.capture();

    private CallerContextElement(Caller caller, @Nullable Permit permit) {
        super(KEY);
        this.caller = caller;
        this.permit = permit;
    }

    /**
     * Returns a copy of the arguments of a suspending call, with a continuation whose context includes this element.
     * Spring starts the body in that context.
     *
     * @param permit null to keep the permit of the calling coroutine
     */
    @SuppressWarnings("unchecked") // the result is only forwarded
    static @Nullable Object[] bindToContinuation(Caller caller, @Nullable Permit permit, @Nullable Object[] arguments) {
        Continuation<Object> outerContinuation = (Continuation<Object>) requireNonNull(arguments[arguments.length - 1]);
        CallerContextElement outerElement = outerContinuation.getContext().get(KEY);
        ReactorContext reactorContext = outerContinuation.getContext().get(ReactorContext.Key);
        Caller subscriberCaller =
                reactorContext == null ? null : reactorContext.getContext().getOrDefault(Caller.class, null);
        CoroutineContext context = outerContinuation
                .getContext()
                .plus(new CallerContextElement(
                        subscriberCaller == null ? caller : caller.mergeWithOuter(subscriberCaller),
                        permit == null && outerElement != null ? outerElement.permit : permit));
        @Nullable Object[] argumentsCopy = arguments.clone();
        argumentsCopy[argumentsCopy.length - 1] = new Continuation<Object>() {
            @Override
            public CoroutineContext getContext() {
                return context;
            }

            @Override
            public void resumeWith(Object result) {
                outerContinuation.resumeWith(result);
            }
        };
        return argumentsCopy;
    }

    @Override
    public Scope updateThreadContext(CoroutineContext context) {
        Scope contextScope = threadContext.restore();
        Scope callerScope = caller.restore();
        Scope permitScope = permit == null ? () -> {} : permit.makeCurrent();
        return () -> {
            permitScope.close();
            callerScope.close();
            contextScope.close();
        };
    }

    @Override
    public void restoreThreadContext(CoroutineContext context, Scope scope) {
        scope.close();
    }
}
