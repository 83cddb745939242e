package dev.agentquota.aop.proxy;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.support.ThreadCaller;
import io.micrometer.context.ThreadLocalAccessor;
import org.jspecify.annotations.Nullable;

/**
 * Lets Micrometer's context-propagation propagate the {@link Caller}, under the key {@code Caller.class}. It is loaded
 * by {@code ServiceLoader}; applications do not use it.
 */
public final class CallerAccessor implements ThreadLocalAccessor<Caller> {
    private record ScopeStackNode(Scope scope, @Nullable ScopeStackNode outer) {}

    private static final ThreadLocal<@Nullable ScopeStackNode> SCOPE_STACK = new ThreadLocal<>();

    public CallerAccessor() {}

    @Override
    public Object key() {
        return Caller.class;
    }

    @Override
    public @Nullable Caller getValue() {
        Caller caller = Caller.current();
        return caller.equals(Caller.none()) ? null : caller;
    }

    @Override
    public void setValue(Caller caller) {
        SCOPE_STACK.set(new ScopeStackNode(ThreadCaller.replaceCaller(caller), SCOPE_STACK.get()));
    }

    @Override
    public void setValue() {
        SCOPE_STACK.set(new ScopeStackNode(ThreadCaller.hideCaller(), SCOPE_STACK.get()));
    }

    @Override
    public void restore(Caller previous) {
        restore();
    }

    @Override
    public void restore() {
        ScopeStackNode top = SCOPE_STACK.get();
        if (top != null) {
            SCOPE_STACK.set(top.outer);
            top.scope.close();
        }
    }
}
