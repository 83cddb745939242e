package dev.agentquota.simulator;

import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.SharedEntry;
import dev.agentquota.store.SharedEntryStore;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.local.LocalStore;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/** One in-memory store for several nodes, so that a cluster runs in virtual time. */
final class SharedMemoryStore {
    private final LocalStore usage = new LocalStore();
    private final List<StoreHost> hosts = new ArrayList<>();
    private final Map<String, SharedEntry> entries = new HashMap<>();

    private final SharedEntryStore entryStore = (quota, name, _, updater) -> {
        Optional<SharedEntry> previous = Optional.ofNullable(entries.get(name));
        SharedEntry entry = updater.apply(previous).orElse(SharedEntry.TOMBSTONE);
        entries.put(name, entry);
        hosts.forEach(host -> host.onSharedEntries(Map.of(quota, Map.of(name, entry))));
        return CompletableFuture.completedFuture(previous);
    };

    QuotaStore connect() {
        return (QuotaStore) Proxy.newProxyInstance(
                getClass().getClassLoader(),
                new Class<?>[] {QuotaStore.class},
                (_, method, arguments) -> switch (method.getName()) {
                    case "isShared" -> true;
                    case "getNodeCount" -> hosts.size();
                    case "getSharedEntryStore" -> entryStore;
                    case "close" -> null;
                    case "open" -> {
                        hosts.add((StoreHost) arguments[0]);
                        yield hosts.size() == 1 ? method.invoke(usage, arguments) : null;
                    }
                    default -> method.invoke(usage, arguments);
                });
    }

    /** Tells every node of released capacity, starting with a different one each time. */
    void wakeNodes() {
        hosts.addLast(hosts.removeFirst());
        List.copyOf(hosts).forEach(host -> host.wakeWaiters(ServerSimulation.QUOTA, null));
    }
}
