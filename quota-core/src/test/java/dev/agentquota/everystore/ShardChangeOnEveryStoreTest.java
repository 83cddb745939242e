package dev.agentquota.everystore;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.everystore.ScenarioRunner.ScenarioNodes;
import dev.agentquota.spi.QuotaIntegration;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.DynamicNode;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;

/** Tests that a change of {@code shard} either keeps a quota's spend and credit or is rejected. */
@Tag("integration")
class ShardChangeOnEveryStoreTest {
    private static final QuotaRequest REQUEST = QuotaRequest.of("budget").key("acme");

    @AutoClose
    private final ScenarioRunner scenarios = new ScenarioRunner();

    @TestFactory
    Stream<DynamicNode> shardChangeLosesNoUsage() {
        return scenarios.createTestsForEveryStore(
                Map.of("refresh and restart", ShardChangeOnEveryStoreTest::verifyShardChange));
    }

    private static void verifyShardChange(ScenarioNodes nodes) {
        nodes.startNodes(builder -> configureQuotas(builder, "first", "first"));
        QuotaIntegration node = QuotaIntegration.of(nodes.getLast());
        node.credit("budget", "acme", "20 usd", "payment-1");
        node.acquire(REQUEST.cost("usd", 60)).close();
        verifyBalance(node);

        if (!node.getStore().partitionsByShard()) {
            node.reconfigure(builder -> configureQuotas(builder, "second", "second"));
            verifyBalance(node);
            return;
        }
        nodes.awaitSharedEntry("budget", "@shard");
        assertThatThrownBy(() -> node.reconfigure(builder -> configureQuotas(builder, "second", "first")))
                .hasMessageContaining("stored in shard 'first'");
        verifyBalance(node);

        nodes.stopNodes();
        assertThatThrownBy(() -> nodes.startNodes(builder -> configureQuotas(builder, "second", "first")))
                .isInstanceOf(QuotaConfigurationException.class)
                .hasMessageContainingAll("'budget'", "shard 'first'", "shard 'second'", "exportState");

        // A quota with no budget may move.
        nodes.startNodes(builder -> configureQuotas(builder, "first", "second"));
        verifyBalance(nodes.getLast());
        verifyMoveByExport(nodes);
    }

    private static void verifyMoveByExport(ScenarioNodes nodes) {
        ByteArrayOutputStream export = new ByteArrayOutputStream();
        nodes.getLast().exportState(export);
        QuotasBuilder builder = Quotas.builder().timeSource(nodes.clock);
        nodes.fixture.createEmptyStore(false).accept(builder);
        try (Quotas movedNode = configureQuotas(builder, "second", "second").build()) {
            movedNode.importState(new ByteArrayInputStream(export.toByteArray()));
            verifyBalance(movedNode);
        }
    }

    private static QuotasBuilder configureQuotas(QuotasBuilder builder, String budgetShard, String rateShard) {
        return builder.quota("budget", q -> q.perKeyRate("100 usd/month").set("shard", budgetShard))
                .quota("rate", q -> q.totalRate("10/min").set("shard", rateShard));
    }

    private static void verifyBalance(Quotas node) {
        assertThat(node.balance("budget", "acme", "usd").remaining()).isEqualByComparingTo("60");
    }
}
