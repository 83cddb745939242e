package dev.agentquota.everystore;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Attempt;
import dev.agentquota.Balance;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.everystore.ScenarioRunner.ScenarioNodes;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.store.local.LocalStore;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.DynamicNode;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;

/** Tests settings from a {@code KeySettingsSource} on every store. */
@Tag("integration")
class KeySettingsOnEveryStoreTest {

    @AutoClose
    private final ScenarioRunner scenarios = new ScenarioRunner();

    private final Map<String, Map<String, String>> plans = new ConcurrentHashMap<>();
    private final List<String> lookedUpKeys = new CopyOnWriteArrayList<>();

    @TestFactory
    Stream<DynamicNode> enforcesKeySettings() {
        return scenarios.createTestsForEveryStore(Map.of(
                "a reload invalidates only that key, on every node",
                this::verifyReload,
                "concurrent reloads are all applied",
                this::verifyConcurrentReloads,
                "spend is counted across changes of plan",
                this::verifyPlanChanges,
                "an unlimited key's money counts in the first budget of any calendar period",
                this::verifyFirstBudget,
                "an unlimited key's usage counts in a budget that another node has seen",
                this::verifyBudgetOfOtherNode,
                "months start on each key's day",
                this::verifyRenewalDay,
                "a changed renewal day opens no short period",
                this::verifyNoShortPeriod,
                "keys that renew on different days are decided in one batch",
                this::verifyBatchedRenewalDays));
    }

    private void startNodes(ScenarioNodes nodes) {
        plans.clear();
        lookedUpKeys.clear();
        restartNodes(nodes);
    }

    private void restartNodes(ScenarioNodes nodes) {
        nodes.stopNodes();
        nodes.startNodes(builder -> builder.keySettings("plans", key -> {
                    lookedUpKeys.add(key);
                    return plans.getOrDefault(key, Map.of());
                })
                .quota("q", q -> q.set("key-settings", "plans").set("tiers.pro.weight", "2")));
    }

    private static boolean trySpend(Quotas node, String key, double usd) {
        try (Attempt attempt = node.tryAcquire(QuotaRequest.of("q").key(key).cost("usd", usd))) {
            return attempt.admitted();
        }
    }

    private static Duration getTimeUntilRenewal(Quotas node, String key) {
        return node.tryAcquire(QuotaRequest.of("q").key(key).cost("usd", 10))
                .refusal()
                .orElseThrow()
                .retryAfter()
                .orElseThrow();
    }

    private void changePlan(ScenarioNodes nodes, String key, Map<String, String> plan) {
        plans.put(key, plan);
        nodes.getFirst().reload("q", key);
    }

    private void verifyReload(ScenarioNodes nodes) {
        startNodes(nodes);
        String key = "ac me\n%/é";
        assertThat(nodes.getLast().snapshot("q", key).tier()).isNull();
        assertThat(nodes.getLast().snapshot("q", "other").tier()).isNull();

        changePlan(nodes, key, Map.of("tier", "pro"));

        assertThat(nodes.getFirst().snapshot("q", key).tier()).isEqualTo("pro");
        await().until(() -> "pro".equals(nodes.getLast().snapshot("q", key).tier()));
        assertThat(trySpend(nodes.getLast(), "other", 1)).isTrue();
        assertThat(lookedUpKeys).containsOnlyOnce("other");
    }

    private void verifyConcurrentReloads(ScenarioNodes nodes) {
        startNodes(nodes);
        List<String> keys =
                IntStream.range(0, 24).mapToObj(i -> i + "x".repeat(1000)).toList();
        keys.forEach(key -> nodes.getLast().snapshot("q", key));

        keys.parallelStream().forEach(key -> changePlan(nodes, key, Map.of("tier", "pro")));

        await().until(() -> keys.stream()
                .allMatch(key -> "pro".equals(nodes.getLast().snapshot("q", key).tier())));
    }

    private void verifyPlanChanges(ScenarioNodes nodes) {
        startNodes(nodes);
        Quotas node = nodes.getFirst();
        plans.put("acme", Map.of("rate", "10 usd/month"));
        assertThat(trySpend(node, "acme", 6)).isTrue();
        changePlan(nodes, "acme", Map.of());
        assertThat(trySpend(node, "acme", 30)).isTrue();

        changePlan(nodes, "acme", Map.of("rate", "40 usd/month"));

        assertThat(trySpend(nodes.getLast(), "acme", 5)).isFalse();
        assertThat(trySpend(nodes.getLast(), "acme", 4)).isTrue();
    }

    private void verifyFirstBudget(ScenarioNodes nodes) {
        startNodes(nodes);
        Quotas node = nodes.getFirst();
        List<String> periods = List.of("day", "week", "month");
        periods.forEach(key -> assertThat(trySpend(node, key, 20)).isTrue());
        // From Sunday to Tuesday.
        nodes.clock.jumpTo(Instant.parse("2027-01-11T12:00:00Z"));
        periods.forEach(key -> assertThat(trySpend(node, key, 7)).isTrue());
        nodes.clock.jumpTo(Instant.parse("2027-01-12T12:00:00Z"));
        periods.forEach(key -> assertThat(trySpend(node, key, 3)).isTrue());

        periods.forEach(period -> changePlan(nodes, period, Map.of("rate", "40 usd/" + period)));

        assertThat(periods)
                .extracting(key -> node.balance("q", key, "usd").spent().intValueExact())
                .containsExactly(3, 10, 30);
        assertThat(trySpend(node, "month", 11)).isFalse();
    }

    private void verifyBudgetOfOtherNode(ScenarioNodes nodes) {
        startNodes(nodes);
        plans.put("limited", Map.of("rate", "10/month"));
        assertThat(nodes.getFirst().snapshot("q", "limited").limits()).hasSize(1);
        if (!(QuotaIntegration.of(nodes.getFirst()).getStore() instanceof LocalStore)) {
            nodes.awaitSharedEntry("q", "@budgets");
            restartNodes(nodes);
        }
        Quotas node = nodes.getLast();
        for (int i = 0; i < 3; i++) {
            node.acquire(QuotaRequest.of("q").key("acme")).close();
        }

        plans.put("acme", Map.of("rate", "4/month"));
        node.reload("q", "acme");

        assertThat(node.balance("q", "acme", "requests").remaining()).isEqualByComparingTo("1");
    }

    private void verifyRenewalDay(ScenarioNodes nodes) {
        startNodes(nodes);
        Quotas node = nodes.getFirst();
        plans.put("a", Map.of("rate", "10 usd/month", "renews-on", "17"));
        plans.put("b", Map.of("rate", "10 usd/month", "renews-on", "31"));
        assertThat(trySpend(node, "a", 10) && trySpend(node, "b", 10)).isTrue();
        assertThat(getTimeUntilRenewal(nodes.getLast(), "a")).hasDays(7);
        assertThat(getTimeUntilRenewal(nodes.getLast(), "b")).hasDays(21);

        changePlan(nodes, "a", Map.of("rate", "10 usd/month", "renews-on", "12"));
        assertThat(getTimeUntilRenewal(node, "a")).as("the current period").hasDays(7);
        assertThat(node.balance("q", "a", "usd").beganAt()).isEqualTo("2026-12-17T00:00:00Z");

        nodes.clock.jumpTo(Instant.parse("2027-01-31T00:00:00Z"));
        assertThat(trySpend(node, "a", 10) && trySpend(node, "b", 10)).isTrue();
        assertThat(getTimeUntilRenewal(node, "a")).hasDays(12);
        assertThat(getTimeUntilRenewal(node, "b"))
                .as("until the last day of February")
                .hasDays(28);
    }

    private void verifyNoShortPeriod(ScenarioNodes nodes) {
        startNodes(nodes);
        Quotas node = nodes.getFirst();
        List<String> keys = List.of("active", "idle", "refunded");
        for (String key : keys) {
            plans.put(key, Map.of("rate", "10 usd/month"));
            assertThat(trySpend(node, key, 10)).isTrue();
            changePlan(nodes, key, Map.of("rate", "10 usd/month", "renews-on", "17"));
        }
        assertThat(getTimeUntilRenewal(node, "active")).hasDays(22);

        nodes.clock.jumpTo(Instant.parse("2027-02-02T00:00:00Z"));
        try (Permit permit = node.acquire(QuotaRequest.of("q").key("refunded").cost("usd", 1))) {
            permit.settle("usd", 0);
        }
        nodes.clock.jumpTo(Instant.parse("2027-02-10T00:00:00Z"));
        // The local store sweeps again once a jump of the clock has lasted.
        nodes.clock.jumpTo(Instant.parse("2027-02-10T00:10:00Z"));
        for (String key : keys) {
            assertThat(trySpend(node, key, 10)).as(key).isTrue();
            Balance balance = nodes.getLast().balance("q", key, "usd");
            assertThat(balance.resetsAt()).as(key).isEqualTo("2027-03-17T00:00:00Z");
        }

        node.credit("q", "active", "5 usd", "payment-1");
        assertThat(trySpend(node, "active", 5)).isTrue();

        nodes.clock.jumpTo(Instant.parse("2027-02-18T00:00:00Z"));
        assertThat(node.balance("q", "active", "usd").spent()).isEqualByComparingTo("15");
        assertThat(keys).noneMatch(key -> trySpend(node, key, 1));
        nodes.clock.jumpTo(Instant.parse("2027-03-17T00:00:00Z"));
        assertThat(keys)
                .allMatch(key -> trySpend(node, key, 10)
                        && getTimeUntilRenewal(node, key).toDays() == 31);
    }

    private void verifyBatchedRenewalDays(ScenarioNodes nodes) {
        startNodes(nodes);
        Quotas node = nodes.getFirst();
        List<String> days =
                IntStream.rangeClosed(11, 28).mapToObj(Integer::toString).toList();
        for (String day : days) {
            plans.put(day, Map.of("rate", "10 usd/month"));
            assertThat(trySpend(node, day, 0)).isTrue();
            changePlan(nodes, day, Map.of("rate", "10 usd/month", "renews-on", day));
            node.snapshot("q", day);
        }

        days.stream()
                .map(day -> node.acquireAsync(QuotaRequest.of("q").key(day).cost("usd", 10)))
                .toList()
                .forEach(call -> call.join().close());

        days.forEach(day -> assertThat(getTimeUntilRenewal(node, day)).hasDays(Integer.parseInt(day) - 10));
    }
}
