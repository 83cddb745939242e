package dev.agentquota.store.remote;

import dev.agentquota.store.remote.protocol.RemoteSettings;
import dev.agentquota.store.remote.protocol.StoreScheduler;
import dev.agentquota.store.remote.runtime.SystemScheduler;
import java.time.Duration;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * The options that all shared stores have. Methods throw {@link IllegalArgumentException} for a value out of range.
 *
 * @param <B> the concrete builder's type
 */
public abstract class RemoteStoreBuilder<B extends RemoteStoreBuilder<B>> {
    private final String storeName;
    private Duration timeout;
    private Duration lease = Duration.ofSeconds(15);
    private boolean clientClock;
    private Runnable afterClose = () -> {};
    private @Nullable StoreScheduler scheduler;

    protected RemoteStoreBuilder(String storeName, Duration defaultTimeout) {
        this.storeName = storeName;
        this.timeout = defaultTimeout;
    }

    /** Sets how long a call waits for the store before {@code on-store-failure} applies; by default 250 ms on Redis and 1 s on a database. */
    public B timeout(Duration timeout) {
        this.timeout = checkRange("timeout", timeout, Duration.ofMillis(1));
        return getThis();
    }

    /** Sets how long the slots and reservations of a crashed node stay allocated; by default 15 s, and at least 100 ms. */
    public B lease(Duration lease) {
        this.lease = checkRange("lease", lease, Duration.ofMillis(100));
        return getThis();
    }

    /**
     * If {@code clientClock} is true, uses the quotas' own clock instead of the store's: for a test clock, or a Redis
     * service that rejects {@code TIME} in scripts. The nodes' clocks must then be synchronized.
     */
    public B clientClock(boolean clientClock) {
        this.clientClock = clientClock;
        return getThis();
    }

    /** Sets an action to run after the store is closed and its last call has ended, such as closing the client or the pool. */
    public B afterClose(Runnable afterClose) {
        this.afterClose = afterClose;
        return getThis();
    }

    /** Replaces the real-time clock and timer of heartbeats, timeouts and retries, for tests. The store shuts it down. */
    public B scheduler(StoreScheduler scheduler) {
        this.scheduler = scheduler;
        return getThis();
    }

    protected final RemoteSettings buildSettings() {
        return new RemoteSettings(
                storeName,
                timeout,
                lease,
                clientClock,
                afterClose,
                scheduler != null
                        ? scheduler
                        : new SystemScheduler("agent-quota-" + storeName.toLowerCase(Locale.ROOT)));
    }

    @SuppressWarnings("unchecked") // B is the type of this builder
    private B getThis() {
        return (B) this;
    }

    private static Duration checkRange(String name, Duration value, Duration minimum) {
        if (value.compareTo(minimum) < 0 || value.compareTo(Duration.ofDays(1)) > 0) {
            throw new IllegalArgumentException(
                    "The " + name + " must be from " + minimum.toMillis() + "ms to 1 day, but was " + value);
        }
        return value;
    }
}
