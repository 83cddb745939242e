package dev.agentquota.everystore;

import static org.awaitility.Awaitility.await;
import static org.junit.jupiter.api.Assertions.assertTimeoutPreemptively;

import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.store.QuotaStore;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.junit.jupiter.api.DynamicContainer;
import org.junit.jupiter.api.DynamicNode;
import org.junit.jupiter.api.DynamicTest;

/** Runs scenarios on every store. A shared store gets two nodes and added latency; any other store gets one node. */
final class ScenarioRunner implements AutoCloseable {

    /** The nodes of one scenario, on an initially empty store. */
    static final class ScenarioNodes {
        final SteppingClock clock = new SteppingClock(Instant.parse("2027-01-10T00:00:00Z"));
        final StoreFixture fixture;
        private final List<Quotas> startedNodes = new ArrayList<>();
        private final Consumer<QuotasBuilder> storeCustomizer;
        private final boolean shared;

        private ScenarioNodes(StoreFixture fixture, boolean shared) {
            this.fixture = fixture;
            this.storeCustomizer = fixture.createEmptyStore(shared);
            this.shared = shared;
        }

        void startNodes(UnaryOperator<QuotasBuilder> settings) {
            for (int i = 0; i < (shared ? 2 : 1); i++) {
                QuotasBuilder builder = Quotas.builder().timeSource(clock);
                storeCustomizer.accept(builder);
                startedNodes.add(settings.apply(builder).build());
            }
        }

        /** Closes all nodes, so that {@link #startNodes} restarts them on the same store. */
        void stopNodes() {
            startedNodes.forEach(Quotas::close);
            startedNodes.clear();
        }

        /** Waits until a shared store has an entry that a node writes in the background. */
        void awaitSharedEntry(String quota, String name) {
            QuotaStore store = QuotaIntegration.of(getLast()).getStore();
            await().until(() -> !shared
                    || store.getSharedEntryStore()
                            .updateEntry(quota, name, Optional.empty(), entry -> entry)
                            .join()
                            .isPresent());
        }

        Quotas getFirst() {
            return startedNodes.get(0);
        }

        Quotas getLast() {
            return startedNodes.get(startedNodes.size() - 1);
        }
    }

    private final List<StoreFixture> fixtures = new ArrayList<>();

    Stream<DynamicNode> createTestsForEveryStore(Map<String, Consumer<ScenarioNodes>> scenarios) {
        return EveryStoreTest.STORES.stream()
                .filter(store -> store.name().matches(System.getProperty("stores", ".*")))
                .map(store -> {
                    StoreFixture fixture = store.fixtureFactory().get();
                    fixtures.add(fixture);
                    return DynamicContainer.dynamicContainer(
                            store.name(),
                            new TreeMap<>(scenarios)
                                    .entrySet().stream()
                                            .map(scenario -> DynamicTest.dynamicTest(scenario.getKey(), () -> {
                                                ScenarioNodes nodes = new ScenarioNodes(fixture, store.shared());
                                                try {
                                                    // The clock is stopped, so a call that waits unexpectedly would
                                                    // never time out.
                                                    assertTimeoutPreemptively(
                                                            Duration.ofMinutes(1),
                                                            () -> scenario.getValue()
                                                                    .accept(nodes));
                                                } catch (AssertionError | RuntimeException e) {
                                                    throw new AssertionError(
                                                            store.name() + ", " + scenario.getKey() + ": "
                                                                    + e.getMessage(),
                                                            e);
                                                } finally {
                                                    nodes.startedNodes.forEach(Quotas::close);
                                                }
                                            })));
                });
    }

    @Override
    public void close() {
        fixtures.forEach(StoreFixture::close);
    }
}
