package dev.agentquota.everystore;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Attempt;
import dev.agentquota.Balance;
import dev.agentquota.QuotaRequest;
import dev.agentquota.everystore.ScenarioRunner.ScenarioNodes;
import java.time.Instant;
import java.time.ZoneId;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.DynamicNode;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;

/** Tests restarts with another {@code zone} on every durable store. */
@Tag("integration")
class ZoneChangeOnEveryStoreTest {
    @AutoClose
    private final ScenarioRunner scenarios = new ScenarioRunner();

    @TestFactory
    Stream<DynamicNode> zoneChangeRenewsBudgetOnce() {
        return scenarios
                .createTestsForEveryStore(Map.of(
                        "month, westward",
                        nodes -> verifyRenewals(
                                nodes, "month", "2027-02-01T00:00:00Z", "2027-03-01T05:00:00Z", "America/New_York"),
                        "month, eastward",
                        nodes -> verifyRenewals(
                                nodes, "month", "2027-02-01T00:00:00Z", "2027-02-28T15:00:00Z", "Asia/Tokyo"),
                        "day, eastward",
                        nodes -> verifyRenewals(
                                nodes, "day", "2027-01-11T00:00:00Z", "2027-01-12T15:00:00Z", "Asia/Tokyo"),
                        "month, changed and undone",
                        nodes -> verifyRenewals(
                                nodes,
                                "month",
                                "2027-02-01T00:00:00Z",
                                "2027-03-01T00:00:00Z",
                                "America/New_York",
                                "UTC")))
                .filter(store -> !store.getDisplayName().equals("local"));
    }

    private static void verifyRenewals(
            ScenarioNodes nodes, String period, String firstRenewal, String secondRenewal, String... zones) {
        restartNodes(nodes, period, "UTC");
        assertThat(trySpendBudget(nodes)).isTrue();
        for (String zone : zones) {
            restartNodes(nodes, period, zone);
        }
        nodes.clock.jumpTo(Instant.parse(firstRenewal).minusSeconds(1));
        assertThat(trySpendBudget(nodes)).isFalse();

        // The key has no state at this restart, so only the stored history prevents a short period.
        nodes.clock.jumpTo(Instant.parse(firstRenewal).plusSeconds(1800));
        restartNodes(nodes, period, zones[zones.length - 1]);
        assertThat(trySpendBudget(nodes)).isTrue();
        Balance balance = nodes.getLast().balance("q", "acme", "usd");
        assertThat(balance.beganAt()).isEqualTo(firstRenewal);
        assertThat(balance.resetsAt()).isEqualTo(secondRenewal);

        nodes.clock.jumpTo(Instant.parse(secondRenewal).minusSeconds(1));
        assertThat(trySpendBudget(nodes)).isFalse();
        nodes.clock.jumpTo(Instant.parse(secondRenewal).plusSeconds(1));
        assertThat(trySpendBudget(nodes)).isTrue();
    }

    private static void restartNodes(ScenarioNodes nodes, String period, String zone) {
        nodes.stopNodes();
        nodes.startNodes(builder -> builder.zone(ZoneId.of(zone)).quota("q", q -> q.perKeyRate("100 usd/" + period)));
    }

    private static boolean trySpendBudget(ScenarioNodes nodes) {
        try (Attempt attempt =
                nodes.getLast().tryAcquire(QuotaRequest.of("q").key("acme").cost("usd", 100))) {
            return attempt.admitted();
        }
    }
}
