package dev.agentquota.internal.money;

import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.store.DaemonThreads;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;

/**
 * Delivers events to application listeners. Each listener has a bounded queue and, while that is not empty, its own
 * thread, so a slow or failing listener delays neither calls nor other listeners.
 */
public final class EventDispatcher<E> {
    private static final int MAX_PENDING_COUNT = 65_536;

    private final String eventType;
    private final List<Consumer<E>> staticListeners;
    private volatile Supplier<List<Consumer<E>>> listenerSupplier = List::of;
    private final Map<Consumer<E>, ListenerQueue> queues = new ConcurrentHashMap<>();

    public EventDispatcher(String eventType, List<Consumer<E>> listeners) {
        this.eventType = eventType;
        this.staticListeners = List.copyOf(listeners);
    }

    /** Sets the supplier of listeners in addition to the builder's. */
    public void setListenerSupplier(Supplier<List<Consumer<E>>> listeners) {
        listenerSupplier = listeners;
    }

    boolean hasListeners() {
        return !staticListeners.isEmpty() || !listenerSupplier.get().isEmpty();
    }

    List<Consumer<E>> getListeners() {
        return Stream.concat(staticListeners.stream(), listenerSupplier.get().stream())
                .toList();
    }

    /** {@code eventSupplier} is invoked on each listener's thread, and must always return an equal event. */
    void publishEvent(Supplier<E> eventSupplier) {
        for (List<Consumer<E>> listeners : List.of(staticListeners, listenerSupplier.get())) {
            for (Consumer<E> listener : listeners) {
                submitDelivery(listener, () -> listener.accept(eventSupplier.get()));
            }
        }
    }

    /** Runs {@code delivery} on the listener's thread, and logs its exception. Returns false if that queue is full. */
    boolean submitDelivery(Consumer<E> listener, Runnable delivery) {
        return queues.computeIfAbsent(listener, _ -> new ListenerQueue()).enqueueDelivery(delivery);
    }

    /**
     * Waits until all published events are delivered, or until {@link System#nanoTime} reaches {@code deadlineNanos}.
     */
    public void awaitListeners(long deadlineNanos) {
        for (ListenerQueue queue : queues.values()) {
            if (queue.getPendingCount() > 0
                    && !CompletableFuture.supplyAsync(() -> true, queue.executor)
                            .completeOnTimeout(false, deadlineNanos - System.nanoTime(), TimeUnit.NANOSECONDS)
                            .join()) {
                EngineLog.warn(
                        "A listener of " + eventType + " did not drain its queue before the timeout: pendingEventCount="
                                + queue.getPendingCount() + ". These events are lost if the process exits");
            }
        }
    }

    private final class ListenerQueue {
        private final Semaphore capacity = new Semaphore(MAX_PENDING_COUNT);
        private final AtomicLong droppedCount = new AtomicLong();
        private final ThreadPoolExecutor executor = new ThreadPoolExecutor(
                1,
                1,
                5,
                TimeUnit.SECONDS,
                new LinkedBlockingQueue<>(),
                task -> DaemonThreads.newThread("agent-quota-" + eventType, task));

        ListenerQueue() {
            executor.allowCoreThreadTimeOut(true);
        }

        int getPendingCount() {
            return MAX_PENDING_COUNT - capacity.availablePermits();
        }

        boolean enqueueDelivery(Runnable delivery) {
            if (capacity.tryAcquire()) {
                executor.execute(() -> runDelivery(delivery));
                return true;
            }
            long count = droppedCount.incrementAndGet();
            if (Long.bitCount(count) == 1) {
                EngineLog.warn("A listener of " + eventType + " has a full queue: capacity=" + MAX_PENDING_COUNT
                        + ", droppedEventCount=" + count);
            }
            return false;
        }

        private void runDelivery(Runnable delivery) {
            try {
                delivery.run();
            } catch (Throwable e) { // Kotlin listeners can throw undeclared checked exceptions.
                EngineLog.warn("A listener of " + eventType + " failed", e);
            } finally {
                capacity.release();
            }
        }
    }
}
