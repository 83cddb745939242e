package dev.agentquota.store.remote.protocol;

import java.time.Duration;
import java.util.concurrent.TimeUnit;

/**
 * A node's settings for a shared store.
 *
 * @param name the store's name in messages, such as {@code Redis}
 * @param timeout how long a call waits for the store before {@code on-store-failure} applies
 * @param lease how long the slots of a crashed node stay allocated
 * @param clientClock whether to use the quotas' clock instead of the store's
 * @param afterClose runs after the store is closed and its last call has ended
 */
public record RemoteSettings(
        String name,
        Duration timeout,
        Duration lease,
        boolean clientClock,
        Runnable afterClose,
        StoreScheduler scheduler) {
    public long getLeaseMicros() {
        return TimeUnit.MICROSECONDS.convert(lease);
    }

    /** Returns the timeout for background requests, which no call waits for. */
    public long getBackgroundTimeoutMillis() {
        return Math.max(timeout.toMillis(), 2000);
    }
}
