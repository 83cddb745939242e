package dev.agentquota.everystore.ledger;

import static org.junit.jupiter.api.Assertions.assertTimeoutPreemptively;

import dev.agentquota.store.jdbc.TestDatabase;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** Runs histories on the stores that {@code -Dstores} selects. Each server starts on first use. */
final class SimulationRunner implements AutoCloseable {
    private static final List<String> SHARED_STORES = List.of("Redis", "Redis Cluster", "PostgreSQL", "MariaDB", "H2");

    private final Map<String, RestorableServer> servers = new HashMap<>();

    static Stream<String> selectStores(Stream<String> stores) {
        return stores.filter(store -> store.matches(System.getProperty("stores", ".*")));
    }

    static Stream<String> selectSharedStores() {
        return selectStores(SHARED_STORES.stream());
    }

    private static RestorableServer startServer(String store) {
        return switch (store) {
            case "Redis" -> new RestorableRedis(false);
            case "Redis Cluster" -> new RestorableRedis(true);
            case "PostgreSQL" -> new RestorableDatabase(TestDatabase.POSTGRESQL);
            case "MariaDB" -> new RestorableDatabase(TestDatabase.MARIADB);
            default -> new RestorableDatabase(TestDatabase.H2);
        };
    }

    void runOnSharedStore(String store, String onStoreFailure, String name, Consumer<LedgerSimulation> history) {
        RestorableServer server = servers.computeIfAbsent(store, SimulationRunner::startServer);
        runHistory(store + ", " + name, () -> new SharedCluster(server, onStoreFailure), history);
    }

    static void runHistory(String name, Supplier<SimulatedCluster> clusterFactory, Consumer<LedgerSimulation> history) {
        // The clock is stopped during a step, so a call that waits unexpectedly would never time out.
        assertTimeoutPreemptively(
                Duration.ofMinutes(2),
                () -> {
                    try (SimulatedCluster cluster = clusterFactory.get()) {
                        LedgerSimulation simulation = new LedgerSimulation(cluster);
                        try {
                            history.accept(simulation);
                        } catch (AssertionError | RuntimeException e) {
                            throw new AssertionError(
                                    name + ": " + e.getMessage() + "\nSteps: " + simulation.describeHistory(), e);
                        }
                    }
                },
                name);
    }

    @Override
    public void close() {
        servers.values().forEach(RestorableServer::close);
    }
}
