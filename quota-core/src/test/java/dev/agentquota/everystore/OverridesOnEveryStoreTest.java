package dev.agentquota.everystore;

import dev.agentquota.Seeds;
import dev.agentquota.everystore.ScenarioRunner.ScenarioNodes;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.DynamicNode;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;

/** Runs {@linkplain OverrideHistory histories of overrides} on every store. */
@Tag("integration")
class OverridesOnEveryStoreTest {
    @AutoClose
    private final ScenarioRunner scenarios = new ScenarioRunner();

    @TestFactory
    Stream<DynamicNode> overridesKeepTheirGuarantees() {
        Map<String, Consumer<ScenarioNodes>> histories = new HashMap<>();
        Seeds.of(2).forEach(seed -> histories.put("seed " + seed, nodes -> new OverrideHistory(nodes, seed).run()));
        return scenarios.createTestsForEveryStore(histories);
    }
}
