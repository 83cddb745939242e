package dev.agentquota.store.remote;

import dev.agentquota.store.remote.protocol.StoreScheduler;
import dev.agentquota.store.remote.runtime.SystemScheduler;

/** Runs a node's heartbeats, polls and recovery delays faster than real time. */
final class AcceleratedScheduler implements StoreScheduler {
    private static final int SPEED_FACTOR = 4;

    private final StoreScheduler delegate = new SystemScheduler("accelerated-store");
    private final long startNanos = System.nanoTime();

    @Override
    public long getNanoTime() {
        return (System.nanoTime() - startNanos) * SPEED_FACTOR;
    }

    @Override
    public void scheduleTask(long delayNanos, Runnable task) {
        delegate.scheduleTask(delayNanos / SPEED_FACTOR, task);
    }

    @Override
    public void shutDown() {
        delegate.shutDown();
    }

    @Override
    public boolean isShutDown() {
        return delegate.isShutDown();
    }
}
