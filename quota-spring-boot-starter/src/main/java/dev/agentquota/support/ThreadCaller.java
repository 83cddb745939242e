package dev.agentquota.support;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.spi.CallerContext;

/**
 * Preserves the thread's caller under Reactor's automatic context propagation. While a stream with no caller in its
 * context is subscribed to, Reactor clears the thread's caller, which would lose the caller of the subscribing code.
 */
public final class ThreadCaller {
    private static final ThreadLocal<Caller> HIDDEN_CALLER = ThreadLocal.withInitial(Caller::none);

    private ThreadCaller() {}

    /** Returns the current caller, merged with the {@linkplain #hideCaller hidden} one as its outer caller. */
    public static Caller getCaller() {
        return CallerContext.capture().mergeWithOuter(HIDDEN_CALLER.get());
    }

    /** Clears the current caller until the scope is closed, but keeps it available to {@link #getCaller}. */
    public static Scope hideCaller() {
        return replaceCaller(Caller.none(), getCaller());
    }

    /** Makes exactly this caller current until the scope is closed. */
    public static Scope replaceCaller(Caller caller) {
        return replaceCaller(caller, Caller.none());
    }

    private static Scope replaceCaller(Caller visibleCaller, Caller hiddenCaller) {
        Caller previousHiddenCaller = HIDDEN_CALLER.get();
        Scope scope = visibleCaller.restore();
        HIDDEN_CALLER.set(hiddenCaller);
        return () -> {
            HIDDEN_CALLER.set(previousHiddenCaller);
            scope.close();
        };
    }
}
