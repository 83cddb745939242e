package dev.agentquota.everystore;

import static dev.agentquota.everystore.LedgerSupport.FIRST_DAY;
import static dev.agentquota.everystore.LedgerSupport.LAST_DAY;
import static dev.agentquota.everystore.LedgerSupport.advanceUntil;
import static dev.agentquota.everystore.LedgerSupport.chargeCall;
import static java.util.Map.entry;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.BudgetAlertEvent;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSpec;
import dev.agentquota.Quotas;
import dev.agentquota.everystore.ScenarioRunner.ScenarioNodes;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.DynamicNode;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;

/** Tests the re-arming and the redelivery of alerts on every store. */
@Tag("integration")
class AlertDeliveryOnEveryStoreTest {
    private static final QuotaRequest ACME = QuotaRequest.of("q").key("acme");

    @AutoClose
    private final ScenarioRunner scenarios = new ScenarioRunner();

    @TestFactory
    Stream<DynamicNode> alertsAreDeliveredOnce() {
        return scenarios.createTestsForEveryStore(Map.ofEntries(
                entry("only a credit of five points re-arms an alert", this::verifyRearming),
                entry("only the listener that failed is retried", this::verifyRetry),
                entry("a restart delivers what was undelivered", this::verifyRestart)));
    }

    private void defineBudget(QuotaSpec spec) {
        spec.perKeyRate("10 usd/month").set("alert-at", "80%");
    }

    private void verifyRearming(ScenarioNodes nodes) {
        List<BudgetAlertEvent> alerts = new CopyOnWriteArrayList<>();
        nodes.startNodes(builder -> builder.onBudgetAlert(alerts::add).quota("q", this::defineBudget));
        Quotas quotas = nodes.getFirst();
        chargeCall(quotas, ACME, 8.1);
        advanceUntil(nodes.clock, "the first alert", () -> !alerts.isEmpty());
        for (int i = 0; i < 5; i++) {
            quotas.credit("q", "acme", "0.01 usd", "top-up-" + i);
            chargeCall(quotas, ACME, 0.01);
        }
        quotas.credit("q", "acme", "1.95 usd", "pay-1");
        chargeCall(quotas, ACME, 2);
        advanceUntil(
                nodes.clock,
                "the second alert",
                () -> alerts.getLast().balance().spent().intValue() == 10);

        assertThat(alerts)
                .extracting(alert -> alert.balance().spent().toPlainString())
                .containsExactly("8.1", "10.15");
        assertThat(alerts).extracting(BudgetAlertEvent::id).doesNotHaveDuplicates();
    }

    private void verifyRetry(ScenarioNodes nodes) {
        List<BudgetAlertEvent> attempts = new CopyOnWriteArrayList<>();
        List<BudgetAlertEvent> otherListenerAlerts = new CopyOnWriteArrayList<>();
        nodes.startNodes(builder -> builder.onBudgetAlert(otherListenerAlerts::add)
                .quota("q", this::defineBudget)
                .onBudgetAlert(alert -> {
                    attempts.add(alert);
                    if (attempts.size() < 3) {
                        throw new IllegalStateException("The mail server is down");
                    }
                }));
        chargeCall(nodes.getFirst(), ACME, 9);
        advanceUntil(nodes.clock, "the third attempt", () -> attempts.size() == 3);
        Instant end = nodes.clock.getInstant().plusSeconds(45);
        advanceUntil(
                nodes.clock,
                "two leases have passed",
                () -> nodes.clock.getInstant().isAfter(end));

        assertThat(otherListenerAlerts).hasSize(1);
        assertThat(attempts).hasSize(3).containsOnly(otherListenerAlerts.getFirst());
    }

    private void verifyRestart(ScenarioNodes nodes) {
        Set<BudgetAlertEvent> failedAlerts = ConcurrentHashMap.newKeySet();
        nodes.startNodes(builder -> builder.quota("q", this::defineBudget).onBudgetAlert(alert -> {
            failedAlerts.add(alert);
            throw new IllegalStateException("The mail server is down");
        }));
        IntStream.range(0, 20).forEach(i -> chargeCall(nodes.getFirst(), ACME.key("key-" + i), 9));
        advanceUntil(nodes.clock, "each alert has failed", () -> failedAlerts.size() == 20);
        nodes.stopNodes();

        List<BudgetAlertEvent> alerts = new CopyOnWriteArrayList<>();
        nodes.startNodes(builder -> builder.quota("q", this::defineBudget).onBudgetAlert(alerts::add));
        boolean isDurable =
                !nodes.getFirst().spendReport("q", FIRST_DAY, LAST_DAY).isEmpty();
        Instant end = nodes.clock.getInstant().plusSeconds(45);
        advanceUntil(
                nodes.clock,
                "two leases have passed",
                () -> nodes.clock.getInstant().isAfter(end) && (!isDurable || alerts.size() >= 20));

        assertThat(alerts).containsExactlyInAnyOrderElementsOf(isDurable ? failedAlerts : Set.of());
    }
}
