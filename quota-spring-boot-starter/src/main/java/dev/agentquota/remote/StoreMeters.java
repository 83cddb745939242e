package dev.agentquota.remote;

import dev.agentquota.store.remote.RemoteStore;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Timer;
import java.util.concurrent.TimeUnit;

/** The meters {@code agent.quota.store.*}. */
final class StoreMeters {
    private StoreMeters() {}

    static void registerMeters(RemoteStore store, MeterRegistry registry) {
        Timer latency = Timer.builder("agent.quota.store.latency")
                .description("Round trips to the store, each for one or more decisions")
                .register(registry);
        store.onRoundTrip(nanos -> latency.record(nanos, TimeUnit.NANOSECONDS));
        FunctionCounter.builder("agent.quota.store.outages", store, remoteStore ->
                        (double) remoteStore.health().outages())
                .description("Number of times that the store became unreachable")
                .register(registry);
        Gauge.builder(
                        "agent.quota.store.up",
                        store,
                        remoteStore -> remoteStore.health().reachable() ? 1 : 0)
                .description("1 while the store is reachable, 0 while on-store-failure applies")
                .register(registry);
        Gauge.builder(
                        "agent.quota.store.nodes",
                        store,
                        remoteStore -> remoteStore.health().nodes())
                .description("Nodes last seen on the store")
                .register(registry);
    }
}
