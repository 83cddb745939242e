package dev.agentquota.internal.permit;

import dev.agentquota.store.QuotaStore;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;

/**
 * Keeps the JVM from exiting before a closed store has written the settlements of the calls that outlived it. A store
 * writes on daemon threads, so something else must wait for it: a non-daemon thread when {@code main} returns, while
 * logging still works; a shutdown hook at {@code System.exit}; and the settling thread itself once the hooks are running.
 */
public final class ExitFlusher {
    /** Weak, because a store with pending writes is reachable from its own threads. Guarded by the class. */
    private static final Set<QuotaStore> closedStores = Collections.newSetFromMap(new WeakHashMap<>());

    private static boolean isHookRegistered;

    private final QuotaStore store;
    private final BooleanSupplier isEventLoop;
    private final AtomicInteger pendingFlushCount = new AtomicInteger();
    private volatile boolean isStoreClosed;

    public ExitFlusher(QuotaStore store, BooleanSupplier isEventLoop) {
        this.store = store;
        this.isEventLoop = isEventLoop;
    }

    /** Called after the store has been closed, which does not wait for pending writes while calls are running. */
    public void onStoreClosed() {
        isStoreClosed = store.isShared();
        onSettlement();
    }

    /** Called after each settlement has been submitted to the store, with no lock held. */
    void onSettlement() {
        if (!isStoreClosed) {
            return;
        }
        if (!tryFlushAtExit(store) && !isEventLoop.getAsBoolean()) {
            store.flushSettlements();
        } else if (pendingFlushCount.getAndIncrement() == 0) {
            createThread(this::flushUntilIdle).start();
        }
    }

    private void flushUntilIdle() {
        for (int count = pendingFlushCount.get(); count > 0; count = pendingFlushCount.addAndGet(-count)) {
            store.flushSettlements();
        }
    }

    private static Thread createThread(Runnable task) {
        return Thread.ofPlatform()
                .name("agent-quota-exit")
                .daemon(false)
                .inheritInheritableThreadLocals(false)
                .unstarted(task);
    }

    /** Returns false if the JVM is already shutting down. */
    private static synchronized boolean tryFlushAtExit(QuotaStore store) {
        closedStores.add(store);
        Thread hook = createThread(() -> copyClosedStores().forEach(QuotaStore::flushSettlements));
        try {
            // Registering a hook is also the only way to detect that the JVM is shutting down.
            Runtime.getRuntime().addShutdownHook(hook);
            if (isHookRegistered) {
                Runtime.getRuntime().removeShutdownHook(hook);
            }
            isHookRegistered = true;
            return true;
        } catch (IllegalStateException _) {
            return false;
        }
    }

    private static synchronized List<QuotaStore> copyClosedStores() {
        return List.copyOf(closedStores);
    }
}
