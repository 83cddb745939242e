package dev.agentquota.everystore;

import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static java.util.Map.entry;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.tuple;

import dev.agentquota.Attempt;
import dev.agentquota.Balance;
import dev.agentquota.BudgetAlertEvent;
import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Quotas;
import dev.agentquota.SpendBy;
import dev.agentquota.SpendEvent;
import dev.agentquota.SpendRow;
import dev.agentquota.everystore.ScenarioRunner.ScenarioNodes;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.spi.Settlement;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.DynamicNode;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;

/** Tests holds, credits, alerts and the ledger on every store. The clock starts on 10 January. */
@Tag("integration")
class BillingOnEveryStoreTest {
    private static final Instant FEBRUARY = Instant.parse("2027-02-01T00:00:00Z");
    private static final LocalDate TODAY = LocalDate.of(2027, 1, 10);
    private static final QuotaRequest ACME = QuotaRequest.of("q").key("acme");

    @AutoClose
    private final ScenarioRunner scenarios = new ScenarioRunner();

    // Recreated for each scenario, because the listeners of the previous one may still receive events.
    private List<BudgetAlertEvent> alerts;
    private List<SpendEvent> events;
    private ScenarioNodes nodes;

    @TestFactory
    Stream<DynamicNode> billingIsExact() {
        return scenarios.createTestsForEveryStore(Map.ofEntries(
                entry("a hold blocks calls until it is settled", createScenario("10 usd/month", this::verifyHolds)),
                entry(
                        "rates reserve the estimate, and may be settled separately from budgets",
                        createScenario(
                                "10 usd/month, 100 tokens/h sliding-window, 1000 tokens/day",
                                this::verifyRateSettlement)),
                entry(
                        "units that are settled together count once each",
                        createScenario("10 usd/month, 1000 tokens/day", this::verifyMultiUnitSettlement)),
                entry(
                        "a call belongs to the period that admitted it",
                        createScenario("10 usd/month", this::verifyPeriodAttribution)),
                entry(
                        "credit pays for what exceeds the longest budget",
                        createScenario("10 usd/month", this::verifyCredit)),
                entry(
                        "shorter budgets still apply",
                        createScenario("10 usd/month, 8 usd/day", this::verifyShorterBudgets)),
                entry(
                        "credit works on a sliding window and on requests",
                        createScenario("2 usd/h, 2/day", this::verifyCreditOnOtherBudgetTypes)),
                entry("a prepaid plan owes its overshoot", createScenario("0 usd/month", this::verifyPrepaidPlan)),
                entry(
                        "an overshoot is owed from a first credit",
                        createScenario("10 usd/month", this::verifyOvershoot)),
                entry(
                        "held credit is released after its period ends",
                        createScenario("0 usd/month", this::verifyHeldCredit)),
                entry("a refund can remove held credit", createScenario("0 usd/month", this::verifyRefundOfHeldCredit)),
                entry(
                        "the order in which calls end does not matter",
                        createScenario("10 usd/month", this::verifySettlementOrder)),
                entry(
                        "a late settlement uses the remaining budget of its period before credit",
                        createScenario("10 usd/month", this::verifyEndedPeriod)),
                entry(
                        "overrides and resets do not restore credit",
                        createScenario("10 usd/month", this::verifyCreditIsNotRestored)),
                entry(
                        "credit ids are idempotent, and invalid input changes nothing",
                        createScenario("10 usd/month", this::verifyCreditIdempotency)),
                entry(
                        "each alert fires once, until a credit or a limit increase",
                        createScenario("10 usd/month", this::verifyAlerts)),
                entry(
                        "a refusal after the previous threshold fires the last alert",
                        createScenario("10 usd/month", this::verifyRefusalAlert)),
                entry("a budget of requests alerts too", createScenario("5/day", this::verifyRequestBudgetAlerts)),
                entry(
                        "the ledger groups by day, key, agent and model",
                        createScenario("100 usd/month", this::verifyLedger)),
                entry(
                        "parallel calls, credits and plans add up",
                        createScenario("20 usd/month", this::verifyConcurrentUpdates))));
    }

    private Consumer<ScenarioNodes> createScenario(String rate, Runnable scenario) {
        return newNodes -> {
            alerts = new CopyOnWriteArrayList<>();
            events = new CopyOnWriteArrayList<>();
            nodes = newNodes;
            nodes.startNodes(builder -> builder.onBudgetAlert(alerts::add)
                    .onSpend(events::add)
                    .quota(
                            "q",
                            q -> q.perKeyRate(rate).set("tiers.pro.weight", "2").set("reservation-timeout", "30d")));
            scenario.run();
        };
    }

    private Permit acquirePermit(double estimate, double maxCost) {
        return nodes.getFirst().tryAcquire(ACME.cost("usd", estimate, maxCost)).permit();
    }

    private void settleAndClose(Permit permit, double actual) {
        permit.settle("usd", actual);
        permit.close();
        // A node's read is ordered after its own writes, so this flushes the settlement.
        nodes.getFirst().snapshot("q", "acme");
    }

    private void spendUsd(double usd) {
        settleAndClose(acquirePermit(usd, usd), usd);
    }

    private QuotaExceededException expectRefusal(double usd) {
        return expectRefusal(usd, usd);
    }

    private QuotaExceededException expectRefusal(double estimate, double maxCost) {
        return nodes.getLast()
                .tryAcquire(ACME.cost("usd", estimate, maxCost))
                .refusal()
                .orElseThrow();
    }

    private void addCredit(String amount) {
        assertThat(nodes.getLast().credit("q", "acme", amount, UUID.randomUUID().toString()))
                .isTrue();
    }

    private void assertBalance(String expected) {
        Balance balance = nodes.getLast().balance("q", "acme", "USD");
        assertThat("spent %s, held %s, credit %s, remaining %s"
                        .formatted(balance.spent(), balance.held(), balance.credit(), balance.remaining()))
                .isEqualTo(expected);
    }

    private void verifyHolds() {
        Permit first = acquirePermit(1, 6);
        Permit second = acquirePermit(1, 6);
        assertBalance("spent 0, held 12, credit 0, remaining 0");
        assertThat(expectRefusal(1, 2).retryAfter()).isEmpty();
        CompletableFuture<Permit> third = nodes.getFirst().acquireAsync(ACME.cost("usd", 1, 2));
        waitUntil(() -> nodes.getFirst().snapshot("q", "acme").waiting() == 1);

        settleAndClose(first, 0.1);
        third.join().close();
        settleAndClose(second, 8.2);

        assertBalance("spent 9.3, held 0, credit 0, remaining 0.7");
        assertThat(expectRefusal(1).balance()).contains(nodes.getLast().balance("q", "acme", "usd"));
        assertThat(expectRefusal(1).balance().orElseThrow().resetsAt()).isEqualTo(FEBRUARY);
        assertThat(expectRefusal(1, 2).retryAfter().orElseThrow()).isGreaterThan(Duration.ofDays(20));
        assertThat(expectRefusal(11).reason()).isEqualTo(Reason.TOO_LARGE);
    }

    private void verifyRateSettlement() {
        Permit permit = nodes.getFirst().acquire(ACME.cost("usd", 0).cost("tokens", 30, 500));
        assertThat(nodes.getFirst().snapshot("q", "acme").limits())
                .extracting(QuotaSnapshot.Use::used)
                .containsExactly(0.0, 30.0, 500.0);

        QuotaIntegration.of(nodes.getFirst()).settle(permit, new Settlement("tokens", 0, 20));
        permit.close();

        assertThat(nodes.getFirst().snapshot("q", "acme").limits())
                .extracting(QuotaSnapshot.Use::used)
                .containsExactly(0.0, 20.0, 0.0);
        assertThat(nodes.getLast().spendReport("q", TODAY, TODAY).get(0).amounts())
                .isEqualTo(Map.of("requests", BigDecimal.ONE));
    }

    private void verifyMultiUnitSettlement() {
        QuotaIntegration quotas = QuotaIntegration.of(nodes.getFirst());
        Settlement[] settlements = {new Settlement("usd", 2, 2), new Settlement("tokens", 50, 50)};
        Permit partlySettled = nodes.getFirst().acquire(ACME.cost("usd", 1).cost("tokens", 30));
        Permit closed = nodes.getFirst().acquire(ACME.cost("usd", 3).cost("tokens", 30));

        partlySettled.settle("tokens", 7);
        quotas.settle(partlySettled, settlements);
        partlySettled.close();
        closed.close();
        quotas.settle(closed, settlements);
        quotas.settle(closed, settlements);

        assertThat(nodes.getFirst().snapshot("q", "acme").limits())
                .extracting(QuotaSnapshot.Use::used)
                .containsExactly(5.0, 57.0);
        assertThat(nodes.getLast().spendReport("q", TODAY, TODAY).get(0).amounts())
                .isEqualTo(
                        Map.of("requests", new BigDecimal(2), "usd", new BigDecimal(5), "tokens", new BigDecimal(57)));
    }

    private void verifyPeriodAttribution() {
        List<Permit> permits = List.of(acquirePermit(1, 1), acquirePermit(0, 0), acquirePermit(1, 3));
        permits.get(2).close();
        nodes.clock.jumpTo(FEBRUARY);
        spendUsd(2);

        permits.forEach(permit -> settleAndClose(permit, 4));

        assertBalance("spent 2, held 0, credit 0, remaining 8");
        assertThat(nodes.getLast().spendReport("q", TODAY, TODAY.plusMonths(1), SpendBy.DAY))
                .extracting(SpendRow::day, row -> row.amount("usd").intValueExact())
                .containsExactly(tuple(TODAY, 12), tuple(LocalDate.of(2027, 2, 1), 2));
    }

    private void verifyCredit() {
        addCredit("5 usd");
        spendUsd(8);
        assertBalance("spent 8, held 0, credit 5, remaining 7");
        spendUsd(4);
        assertBalance("spent 12, held 0, credit 3, remaining 3");
        assertThat(expectRefusal(4).reason()).isEqualTo(Reason.LIMIT);
        assertThat(nodes.getLast().snapshot("q", "acme").status()).startsWith("Calls pass");

        nodes.clock.jumpTo(FEBRUARY.plus(Duration.ofDays(400)));
        assertBalance("spent 0, held 0, credit 3, remaining 13");
        spendUsd(12.5);
        addCredit("-2 usd");
        assertBalance("spent 12.5, held 0, credit -1.5, remaining 0");
    }

    private void verifyShorterBudgets() {
        addCredit("50 usd");
        spendUsd(7);

        assertThat(expectRefusal(2).limit()).isEqualTo("8 usd/day");
        assertBalance("spent 7, held 0, credit 50, remaining 1");
    }

    private void verifyCreditOnOtherBudgetTypes() {
        addCredit("1 usd");
        addCredit("1 request");
        spendUsd(1);
        spendUsd(1.5);
        spendUsd(0.25);
        assertThat(expectRefusal(0).limit()).isEqualTo("2/day");
        assertBalance("spent 2.75, held 0, credit 0.25, remaining 0.25");

        nodes.clock.jumpTo(FEBRUARY);
        assertBalance("spent 0, held 0, credit 0.25, remaining 2.25");
    }

    private void verifyPrepaidPlan() {
        assertThat(expectRefusal(1).balance().orElseThrow().remaining()).isZero();
        assertThat(expectRefusal(1).reason()).isEqualTo(Reason.LIMIT);
        addCredit("10 usd");
        settleAndClose(acquirePermit(1, 1), 12);
        assertBalance("spent 12, held 0, credit -2, remaining 0");
        assertThat(expectRefusal(0.1).retryAfter()).isEmpty();

        nodes.clock.jumpTo(FEBRUARY);
        addCredit("10 usd");
        assertBalance("spent 0, held 0, credit 8, remaining 8");
    }

    private void verifyOvershoot() {
        settleAndClose(acquirePermit(1, 1), 12);
        addCredit("5 usd");
        assertBalance("spent 12, held 0, credit 3, remaining 3");
        spendUsd(3);
        assertThat(expectRefusal(0.01).reason()).isEqualTo(Reason.LIMIT);
    }

    private void verifyRefundOfHeldCredit() {
        addCredit("10 usd");
        Permit permit = acquirePermit(8, 8);

        addCredit("-10 usd");
        settleAndClose(permit, 1);

        assertBalance("spent 1, held 0, credit -1, remaining 0");
    }

    private void verifyHeldCredit() {
        addCredit("10 usd");
        Permit permit = acquirePermit(1, 30);

        nodes.clock.jumpTo(FEBRUARY);
        assertBalance("spent 0, held 10, credit 10, remaining 0");
        CompletableFuture<Permit> next = nodes.getFirst().acquireAsync(ACME.cost("usd", 6));

        settleAndClose(permit, 3);
        settleAndClose(next.join(), 6);

        assertBalance("spent 6, held 0, credit 1, remaining 1");
    }

    private void verifySettlementOrder() {
        addCredit("5 usd");
        Permit first = acquirePermit(1, 8);
        Permit second = acquirePermit(1, 5);

        settleAndClose(second, 5);
        assertBalance("spent 5, held 8, credit 5, remaining 2");
        settleAndClose(first, 1);

        assertBalance("spent 6, held 0, credit 5, remaining 9");
    }

    private void verifyEndedPeriod() {
        addCredit("20 usd");
        List<Permit> permits = List.of(acquirePermit(1, 10), acquirePermit(1, 5), acquirePermit(1, 1));
        settleAndClose(permits.get(0), 1);
        nodes.clock.jumpTo(FEBRUARY);
        spendUsd(2);

        settleAndClose(permits.get(1), 5);
        assertBalance("spent 2, held 1, credit 20, remaining 27");
        settleAndClose(permits.get(2), 7);

        assertBalance("spent 2, held 0, credit 17, remaining 25");
    }

    private void verifyCreditIsNotRestored() {
        addCredit("5 usd");
        spendUsd(12);
        nodes.getLast().set("q", "keys.acme.rate", "20 usd/month");
        assertBalance("spent 12, held 0, credit 3, remaining 13");
        nodes.getLast().unset("q", "keys.acme.rate");
        nodes.getLast().set("q", "keys.acme.tier", "pro");
        assertBalance("spent 12, held 0, credit 3, remaining 3");
        nodes.getFirst().resetUsage("q", "acme");
        assertBalance("spent 0, held 0, credit 3, remaining 13");
        // The plan was changed on the other node.
        waitUntil(() -> "pro".equals(nodes.getFirst().snapshot("q", "acme").tier()));
        spendUsd(11);
        nodes.getFirst().resetAllUsage("q");
        assertBalance("spent 0, held 0, credit 2, remaining 12");
    }

    private void verifyCreditIdempotency() {
        assertThat(nodes.getFirst().credit("q", "acme", "20 usd", "pay:{1}")).isTrue();
        assertThat(nodes.getLast().credit("q", "acme", " +20.0 USD", "pay:{1}")).isFalse();
        for (List<String> invalidArguments : List.of(
                List.of("acme", "21 usd", "pay:{1}"),
                List.of("other", "20 usd", "pay:{1}"),
                List.of("acme", "20 tokens", "2"),
                List.of("acme", "NaN usd", "2"),
                List.of("acme", "1e99 usd", "2"),
                List.of("acme", "1,5 usd", "2"),
                List.of("acme", "5 usd/day", "2"),
                List.of("acme", "20", "2"),
                List.of("acme", "20 usd", " "),
                List.of(" ", "20 usd", "2"))) {
            assertThatThrownBy(() -> nodes.getLast()
                            .credit("q", invalidArguments.get(0), invalidArguments.get(1), invalidArguments.get(2)))
                    .as("%s", invalidArguments)
                    .isInstanceOf(IllegalArgumentException.class);
        }
        assertThatThrownBy(() -> nodes.getLast().balance("q", "acme", "tokens"))
                .hasMessageContaining("no budget in 'tokens'");
        assertThatThrownBy(() -> nodes.getLast().balance("q", null, "usd"))
                .hasMessageContaining("its total has no budget");
        assertThatThrownBy(() -> nodes.getLast().spendReport("q", TODAY, TODAY.minusDays(1)))
                .isInstanceOf(IllegalArgumentException.class);

        nodes.clock.jumpTo(FEBRUARY.plus(Duration.ofDays(900)));
        assertThat(nodes.getFirst().credit("q", "acme", "20 usd", "pay:{1}")).isFalse();
        assertBalance("spent 0, held 0, credit 20, remaining 30");
    }

    /** Alerts are delivered in order, so an unexpected alert appears before the last expected one. */
    private void assertAlerts(String... expected) {
        waitUntil(() -> alerts.size() >= expected.length);
        assertThat(alerts)
                .map(alert -> alert.threshold() + " at " + alert.balance().spent())
                .containsExactly(expected);
    }

    private void verifyAlerts() {
        Permit running = acquirePermit(1, 9);
        settleAndClose(running, 7.9);
        spendUsd(0.1);
        assertAlerts("0.8 at 8");
        nodes.getLast().acquire(ACME.cost("usd", 1)).close();
        nodes.getLast().snapshot("q", "acme");
        spendUsd(1);
        assertAlerts("0.8 at 8", "1.0 at 10");

        addCredit("10 usd");
        spendUsd(5);
        spendUsd(1);
        assertAlerts("0.8 at 8", "1.0 at 10", "0.8 at 16");
        nodes.getFirst().set("q", "per-key.rate", "30 usd/month");
        spendUsd(15);
        spendUsd(1);
        assertAlerts("0.8 at 8", "1.0 at 10", "0.8 at 16", "0.8 at 32");

        nodes.clock.jumpTo(FEBRUARY);
        spendUsd(28);
        assertAlerts("0.8 at 8", "1.0 at 10", "0.8 at 16", "0.8 at 32", "0.8 at 28");
        assertThat(alerts).allMatch(alert -> alert.quota().equals("q") && "acme".equals(alert.key()));
    }

    private void verifyRefusalAlert() {
        spendUsd(5);
        expectRefusal(6);
        spendUsd(4);
        assertAlerts("0.8 at 9");
        expectRefusal(2);
        expectRefusal(2);
        assertAlerts("0.8 at 9", "1.0 at 9");
    }

    private void verifyRequestBudgetAlerts() {
        IntStream.range(0, 4).forEach(call -> nodes.getFirst().acquire(ACME).close());
        assertAlerts("0.8 at 4");
    }

    private void verifyLedger() {
        String specialName = "=a:b{c}*%\u0000\n";
        for (int i = 0; i < 10; i++) {
            try (Permit permit = nodes.getFirst()
                    .acquire(QuotaRequest.of("q")
                            .caller(Caller.tenant(i < 7 ? "acme" : specialName)
                                    .withAgent(i < 2 ? specialName : null)
                                    .withUser("u"))
                            .key(i < 7 ? "acme" : specialName)
                            .model(i % 2 == 0 ? "big:1" : "small")
                            .cost("usd", 1, 2)
                            .cost("tokens", 3e9))) {
                permit.settle("usd", 0.1);
                permit.settle("tokens", i < 9 ? 3e9 : Double.NaN);
            }
        }
        nodes.getFirst().snapshot("q", "acme");

        assertThat(nodes.getLast().spendReport("q", LocalDate.MIN, LocalDate.MAX))
                .containsExactly(new SpendRow(
                        null,
                        null,
                        null,
                        null,
                        Map.of(
                                "usd",
                                BigDecimal.ONE,
                                "requests",
                                BigDecimal.TEN,
                                "tokens",
                                new BigDecimal("30000000000"))));
        assertThat(nodes.getLast().spendReport("q", TODAY, TODAY, SpendBy.KEY, SpendBy.MODEL))
                .extracting(
                        SpendRow::key, SpendRow::model, row -> row.amount("usd").toString())
                .containsExactly(
                        tuple(specialName, "big:1", "0.1"),
                        tuple(specialName, "small", "0.2"),
                        tuple("acme", "big:1", "0.4"),
                        tuple("acme", "small", "0.3"));
        assertThat(nodes.getLast().spendReport("q", "acme", TODAY, TODAY, SpendBy.AGENT))
                .extracting(SpendRow::agent, row -> row.amount("requests").intValue())
                .containsExactly(tuple(null, 5), tuple(specialName, 2));
        assertThat(nodes.getLast().spendReport("q", specialName, TODAY, TODAY))
                .singleElement()
                .returns(3, row -> row.amount("requests").intValue());
        assertThat(nodes.getLast().spendReport("q", TODAY.plusDays(1), LocalDate.MAX))
                .isEmpty();
        waitUntil(() -> events.size() == 10);
        assertThat(events).extracting(SpendEvent::id).doesNotHaveDuplicates();
        assertThat(events).filteredOn(SpendEvent::estimated).containsExactly(events.get(9));
        assertThat(events.get(0))
                .extracting(
                        SpendEvent::quotas,
                        SpendEvent::tenant,
                        SpendEvent::user,
                        SpendEvent::agent,
                        SpendEvent::model,
                        event -> event.amount("usd"),
                        SpendEvent::time)
                .containsExactly(
                        List.of("q"),
                        "acme",
                        "u",
                        specialName,
                        "big:1",
                        new BigDecimal("0.1"),
                        nodes.clock.getInstant());
    }

    /** Four threads count their spend in cents over two periods, while each of them submits every credit. */
    private void verifyConcurrentUpdates() {
        AtomicLong creditCount = new AtomicLong();
        long creditUsedCents = 0;
        long settledCents = 0;
        for (int month = 0; month < 2; month++) {
            AtomicLong cents = new AtomicLong();
            int period = month;
            ExecutorService executor = Executors.newFixedThreadPool(4);
            IntStream.range(0, 4)
                    .mapToObj(thread -> CompletableFuture.runAsync(
                            () -> spendAndAddCredits(thread, period, cents, creditCount), executor))
                    .toList()
                    .forEach(CompletableFuture::join);
            executor.shutdown();
            nodes.getFirst().snapshot("q", "acme");
            creditUsedCents += Math.max(0, cents.get() - 2000);
            settledCents += cents.get();

            Balance balance = nodes.getLast().balance("q", "acme", "usd");
            assertThat(balance.spent()).isEqualByComparingTo(BigDecimal.valueOf(cents.get(), 2));
            assertThat(balance.held()).isZero();
            assertThat(balance.credit())
                    .isEqualByComparingTo(BigDecimal.valueOf(100 * creditCount.get() - creditUsedCents, 2))
                    .isGreaterThan(new BigDecimal("-0.5"));
            nodes.clock.jumpTo(FEBRUARY);
        }

        assertThat(creditCount).hasValue(12);
        assertThat(creditUsedCents).isPositive();
        assertThat(nodes.getLast().spendReport("q", TODAY, LocalDate.MAX).get(0).amount("usd"))
                .isEqualByComparingTo(BigDecimal.valueOf(settledCents, 2));
        assertThat(alerts)
                .map(alert -> List.of(
                        alert.threshold(),
                        alert.balance().resetsAt(),
                        alert.balance().spent().add(alert.balance().credit()),
                        alert.balance().credit()))
                .isNotEmpty()
                .doesNotHaveDuplicates();
    }

    private void spendAndAddCredits(int thread, int period, AtomicLong cents, AtomicLong creditCount) {
        Quotas node = thread % 2 == 0 ? nodes.getFirst() : nodes.getLast();
        Random random = new Random(10L * period + thread);
        for (int call = 0; call < 48; call++) {
            if (call % 8 == 0 && node.credit("q", "acme", "1 usd", period + "-" + call)) {
                creditCount.incrementAndGet();
            }
            int actual = random.nextInt(50);
            try (Attempt attempt = node.tryAcquire(
                    ACME.tier(random.nextBoolean() ? "pro" : null).cost("usd", 0.1, 0.5))) {
                if (attempt.admitted()) {
                    attempt.permit().settle("usd", actual / 100.0);
                    cents.addAndGet(actual);
                }
            }
        }
    }
}
