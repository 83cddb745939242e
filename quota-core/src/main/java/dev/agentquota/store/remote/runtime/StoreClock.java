package dev.agentquota.store.remote.runtime;

import dev.agentquota.store.StoreHost;
import java.util.function.LongSupplier;

/**
 * The clock for usage accounting: either the quotas' own clock, or this node's estimate of the store's clock, which
 * lags slightly.
 */
public final class StoreClock {
    private final StoreHost host;
    private final LongSupplier nanoClock;
    private final boolean usesClientClock;
    private volatile long offsetMicros;

    public StoreClock(StoreHost host, boolean usesClientClock, LongSupplier nanoClock) {
        this.nanoClock = nanoClock;
        this.host = host;
        this.usesClientClock = usesClientClock;
        synchronizeTo(host.getNowMicros());
    }

    public long now() {
        return usesClientClock ? host.getNowMicros() : nanoClock.getAsLong() / 1000 + offsetMicros;
    }

    public long getOffsetFromHost() {
        return usesClientClock ? 0 : now() - host.getNowMicros();
    }

    public void synchronizeTo(long storeTime) {
        offsetMicros = storeTime - nanoClock.getAsLong() / 1000;
    }

    /** Returns the node's monotonic time. */
    public long getNanoTime() {
        return nanoClock.getAsLong();
    }
}
