package dev.agentquota.everystore.ledger;

import dev.agentquota.Seeds;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;
import org.junit.jupiter.api.io.TempDir;

/** Runs a {@link RandomLedgerHistory} for each seed on every store. */
@Tag("integration")
class LedgerInvariantsOnEveryStoreTest {
    @AutoClose
    private final SimulationRunner runner = new SimulationRunner();

    @TestFactory
    Stream<DynamicTest> invariantsHoldOnOneNode(@TempDir Path root) {
        return SimulationRunner.selectStores(Stream.of("local", "file"))
                .flatMap(store -> Seeds.of(10).mapToObj(seed -> {
                    String name = store + ", seed " + seed;
                    return DynamicTest.dynamicTest(
                            name,
                            () -> HistoryShrinker.runHistory(steps -> SimulationRunner.runHistory(
                                    name,
                                    () -> new SingleNodeCluster(store.equals("file") ? root : null),
                                    simulation -> new RandomLedgerHistory(simulation, seed).runSteps(steps))));
                }));
    }

    @TestFactory
    Stream<DynamicTest> invariantsHoldOnSharedStore() {
        return SimulationRunner.selectSharedStores()
                .flatMap(store -> Seeds.of(0, 1, 2)
                        .mapToObj(seed -> DynamicTest.dynamicTest(
                                store + ", seed " + seed,
                                () -> HistoryShrinker.runHistory(steps -> runner.runOnSharedStore(
                                        store,
                                        List.of("deny", "allow", "deny", "local")
                                                .get(seed % 4),
                                        "seed " + seed,
                                        simulation -> new RandomLedgerHistory(simulation, seed).runSteps(steps))))));
    }
}
