package dev.agentquota.store.remote.protocol;

import dev.agentquota.store.DaemonThreads;

/** The monotonic clock and the timer of a shared store's node. A test can replace both to control time. */
public interface StoreScheduler {
    /** Like {@link System#nanoTime}. */
    long getNanoTime();

    /** Runs {@code task} after {@code delayNanos}. Tasks run one at a time, and none starts after {@link #shutDown}. */
    void scheduleTask(long delayNanos, Runnable task);

    /** Runs a task that blocks, without delaying the timer. */
    default void runBlockingTask(Runnable task) {
        DaemonThreads.newThread("agent-quota-replay", task).start();
    }

    void shutDown();

    boolean isShutDown();
}
