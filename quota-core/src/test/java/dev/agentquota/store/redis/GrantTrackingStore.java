package dev.agentquota.store.redis;

import dev.agentquota.store.AcquireResult;
import dev.agentquota.store.Claim;
import dev.agentquota.store.Costs;
import dev.agentquota.store.Grant;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.redis.support.RedisServer;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;

/**
 * Wraps a Redis store so that the grants that a test left open can be closed. They would otherwise keep the store
 * running indefinitely.
 */
final class GrantTrackingStore implements InvocationHandler {
    final RedisStore delegate;
    final AtomicInteger closeCount = new AtomicInteger();
    private final Queue<AcquireResult> results = new ConcurrentLinkedQueue<>();

    GrantTrackingStore(RedisStore.Builder builder) {
        delegate = builder.afterClose(closeCount::incrementAndGet).build();
    }

    QuotaStore createProxy() {
        return (QuotaStore)
                Proxy.newProxyInstance(getClass().getClassLoader(), new Class<?>[] {QuotaStore.class}, this);
    }

    /** Closes all open grants and waits for the store to shut down. Call it after {@code close()}. */
    void closeOpenGrants() {
        RedisServer.waitUntil(() -> {
            for (AcquireResult result; (result = results.poll()) != null; ) {
                if (result instanceof Grant grant) {
                    grant.close(Costs.NONE);
                }
            }
            return closeCount.get() > 0;
        });
    }

    @Override
    @SuppressWarnings("unchecked") // the parameter of acquireBatch
    public @Nullable Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
        try {
            return switch (method.getName()) {
                case "tryAcquire" -> InvocationHandler.invokeDefault(proxy, method, arguments);
                case "acquireBatch" ->
                    delegate.acquireBatch((List<Claim>) arguments[0])
                            .whenComplete((batchResults, _) -> results.addAll(batchResults));
                default -> method.invoke(delegate, arguments);
            };
        } catch (InvocationTargetException e) {
            throw e.getCause();
        }
    }
}
