package dev.agentquota.everystore;

import dev.agentquota.Seeds;
import dev.agentquota.store.jdbc.TestDatabase;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.DynamicContainer;
import org.junit.jupiter.api.DynamicNode;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;

/** Checks every store against an exact model over random {@linkplain RandomHistory histories}, using only the public API. */
@Tag("integration")
class EveryStoreTest {
    static final List<StoreType> STORES = List.of(
            StoreType.ofSingleNode("local", () -> addLatency -> builder -> {}),
            StoreType.ofSingleNode("file", FileStoreFixture::new),
            StoreType.ofShared("Redis", RedisStoreFixture::startStandalone),
            StoreType.ofShared("Redis Cluster", RedisStoreFixture::startCluster),
            StoreType.ofShared("PostgreSQL", () -> new JdbcStoreFixture(TestDatabase.POSTGRESQL)),
            StoreType.ofShared("MariaDB", () -> new JdbcStoreFixture(TestDatabase.MARIADB)),
            StoreType.ofShared("H2", () -> new JdbcStoreFixture(TestDatabase.H2)));

    private static final int[] REGRESSION_SEEDS = {};

    private static final List<StoreFixture> startedFixtures = new ArrayList<>();

    record StoreType(String name, boolean shared, Supplier<StoreFixture> fixtureFactory) {
        static StoreType ofSingleNode(String name, Supplier<StoreFixture> fixtureFactory) {
            return new StoreType(name, false, fixtureFactory);
        }

        static StoreType ofShared(String name, Supplier<StoreFixture> fixtureFactory) {
            return new StoreType(name, true, fixtureFactory);
        }
    }

    @TestFactory
    Stream<DynamicNode> matchesModelOnRandomHistories() {
        return STORES.stream()
                .filter(store -> store.name().matches(System.getProperty("stores", ".*")))
                .map(store -> DynamicContainer.dynamicContainer(store.name(), createHistoryTests(store)));
    }

    /** On a shared store, the seed also selects one or three nodes and whether to add latency. */
    private static Stream<DynamicTest> createHistoryTests(StoreType store) {
        StoreFixture fixture = store.fixtureFactory().get();
        startedFixtures.add(fixture);
        return Seeds.of(store.shared() ? 4 : 40, REGRESSION_SEEDS).mapToObj(seed -> {
            int nodeCount = store.shared() && seed % 2 == 1 ? 3 : 1;
            boolean addLatency = store.shared() && seed % 4 >= 2;
            String name =
                    "%s, seed %d, %d node(s)%s".formatted(store.name(), seed, nodeCount, addLatency ? ", slow" : "");
            return DynamicTest.dynamicTest(name, () -> {
                try (RandomHistory history = new RandomHistory(
                        name, seed, fixture.createEmptyStore(addLatency), nodeCount, store.shared())) {
                    history.run();
                }
            });
        });
    }

    @AfterAll
    static void closeFixtures() {
        startedFixtures.forEach(StoreFixture::close);
    }
}
