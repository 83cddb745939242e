package dev.agentquota.everystore;

import static dev.agentquota.everystore.LedgerSupport.FIRST_DAY;
import static dev.agentquota.everystore.LedgerSupport.LAST_DAY;
import static dev.agentquota.everystore.LedgerSupport.listAllRecords;
import static java.util.Map.entry;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Balance;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.SpendEvent;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.everystore.ScenarioRunner.ScenarioNodes;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.DynamicNode;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;

/** Tests that a budget and credit pay each cost exactly once. The clock starts on 10 January. */
@Tag("integration")
class CreditArithmeticOnEveryStoreTest {
    private static final QuotaRequest ACME = QuotaRequest.of("q").key("acme");

    @AutoClose
    private final ScenarioRunner scenarios = new ScenarioRunner();

    private ScenarioNodes nodes;
    private Quotas quotas;
    private final List<SpendEvent> events = new CopyOnWriteArrayList<>();

    @TestFactory
    Stream<DynamicNode> creditIsExact() {
        return scenarios.createTestsForEveryStore(Map.ofEntries(
                entry("a refund may precede its payment", createScenario("0 usd/month", this::verifyEarlyRefund)),
                entry("a raise and then a credit", createScenario("10 usd/month", () -> verifyOverdraft(true))),
                entry("a credit and then a raise", createScenario("10 usd/month", () -> verifyOverdraft(false))),
                entry(
                        "credit pays an overshoot beyond its balance",
                        createScenario("10 usd/month", this::verifyOvershoot)),
                entry(
                        "the first credit pays an earlier overshoot",
                        createScenario("10 usd/month", this::verifyFirstCredit)),
                entry(
                        "a budget over a million equals its records",
                        createScenario("2000000 usd/month", this::verifyLargeBudget)),
                entry(
                        "a budget over a million is filled exactly",
                        createScenario("50000000 usd/month", this::verifyLargeBudgetBoundary)),
                entry(
                        "a late refund lowers a bucket",
                        createScenario("86400 usd/day token-bucket", this::verifyBucketRefund)),
                entry("spend events add up to the records", createScenario("100 usd/month", this::verifyExpiryEvents)),
                entry("a call that precedes a reset adds no spend", createScenario("10 usd/month", this::verifyReset)),
                entry("credit on a budget of requests alone", this::verifyRequestOnlyCredit),
                entry("credit in requests", createScenario("100 usd/month, 2/month", this::verifyRequestCredit)),
                entry("a new plan does not pay what credit paid", createScenario("10 usd/day", this::verifyPlanChange)),
                entry(
                        "a budget that is added during a call counts its cost",
                        createScenario("10 usd/week", this::verifyNewBudget)),
                entry(
                        "billionths are exact against a large credit",
                        createScenario("0 usd/month", this::verifyPrecision)),
                entry(
                        "used-up credit does not count towards max-keys",
                        createScenario("0 usd/month", this::verifyMaxKeys)),
                entry("a late refund restores credit first", createScenario("10 usd/month", this::verifyLateRefund)),
                entry(
                        "a late refund does not enlarge the next period",
                        createScenario("10 usd/day", this::verifyRefundInNextPeriod)),
                entry(
                        "a correction draws and restores credit",
                        createScenario("10 usd/month", this::verifyCorrection))));
    }

    private Consumer<ScenarioNodes> createScenario(String rate, Runnable scenario) {
        return newNodes -> {
            nodes = newNodes;
            events.clear();
            nodes.startNodes(builder -> builder.onSpend(events::add)
                    .quota(
                            "q",
                            q -> q.perKeyRate(rate)
                                    .set("tiers.monthly.rate", "unlimited usd/day, unlimited usd/week, 100 usd/month")
                                    .set("max-keys", "2")
                                    .set("reservation-timeout", "1min")));
            quotas = nodes.getFirst();
            scenario.run();
            assertRecordsExplainCredit();
        };
    }

    private void spendUsd(QuotaRequest request, double estimate, double actual) {
        try (Permit permit = quotas.tryAcquire(request.cost("usd", estimate)).permit()) {
            permit.settle("usd", actual);
        }
    }

    private void addCredit(String key, String amount) {
        assertThat(quotas.credit("q", key, amount, UUID.randomUUID().toString()))
                .isTrue();
    }

    private void assertBalance(String expected) {
        Balance balance = quotas.balance("q", "acme", "usd");
        assertThat("spent %s, held %s, credit %s, remaining %s"
                        .formatted(
                                balance.spent().toPlainString(), balance.held(), balance.credit(), balance.remaining()))
                .isEqualTo(expected);
    }

    private void verifyEarlyRefund() {
        addCredit("acme", "-20 usd");
        assertBalance("spent 0, held 0, credit -20, remaining 0");
        nodes.clock.jumpTo(Instant.parse("2027-03-01T00:00:00Z"));
        addCredit("acme", "20 usd");
        assertBalance("spent 0, held 0, credit 0, remaining 0");
    }

    private void verifyOverdraft(boolean raisesFirst) {
        spendUsd(ACME, 1, 13);
        List<Runnable> steps =
                List.of(() -> quotas.set("q", "per-key.rate", "20 usd/month"), () -> addCredit("acme", "5 usd"));
        (raisesFirst ? steps : steps.reversed()).forEach(Runnable::run);
        assertBalance("spent 13, held 0, credit %d, remaining 12".formatted(raisesFirst ? 5 : 2));
        spendUsd(ACME, 11, 11);
        assertBalance("spent 24, held 0, credit 1, remaining 1");
        quotas.unset("q", "per-key.rate");
        assertBalance("spent 24, held 0, credit 1, remaining 1");
    }

    private BigDecimal sumRecords(UsageQuery query, Function<UsageRecord, BigDecimal> amount) {
        return listAllRecords(quotas, "q", query.key("acme")).stream()
                .map(amount)
                .reduce(BigDecimal.ZERO, BigDecimal::add);
    }

    private void assertRecordsExplainCredit() {
        BigDecimal drawn = sumRecords(UsageQuery.all(), record -> record.creditAmount("usd"));
        assertThat(quotas.balance("q", "acme", "usd").credit())
                .isEqualByComparingTo(
                        sumRecords(UsageQuery.all().kind(UsageRecord.Kind.CREDIT), record -> record.amount("usd"))
                                .subtract(drawn));
        assertThat(quotas.spendReport("q", "acme", FIRST_DAY, LAST_DAY).stream()
                        .map(row -> row.creditAmount("usd"))
                        .reduce(BigDecimal.ZERO, BigDecimal::add))
                .isEqualByComparingTo(drawn);
    }

    private void verifyOvershoot() {
        addCredit("acme", "5 usd");
        spendUsd(ACME, 1, 17);
        assertBalance("spent 17, held 0, credit -2, remaining 0");
        assertThat(quotas.spendReport("q", FIRST_DAY, LAST_DAY).getFirst().planAmount("usd"))
                .isEqualByComparingTo("10");
        quotas.set("q", "per-key.rate", "20 usd/month");
        assertBalance("spent 17, held 0, credit -2, remaining 10");
        addCredit("acme", "5 usd");
        assertBalance("spent 17, held 0, credit 3, remaining 13");
    }

    private void verifyFirstCredit() {
        spendUsd(ACME, 1, 13);
        assertRecordsExplainCredit();
        addCredit("acme", "5 usd");
        assertBalance("spent 13, held 0, credit 2, remaining 2");
        assertThat(quotas.spendReport("q", FIRST_DAY, LAST_DAY).getFirst().planAmount("usd"))
                .isEqualByComparingTo("10");
    }

    private void assertSpentEqualsRecords() {
        BigDecimal recorded = sumRecords(
                UsageQuery.all(),
                record -> record.kind() == UsageRecord.Kind.CREDIT ? BigDecimal.ZERO : record.amount("usd"));
        Balance balance = quotas.balance("q", "acme", "usd");
        assertThat(balance.spent()).isEqualByComparingTo(recorded);
        assertThat(balance.remaining()).isEqualByComparingTo(balance.limit().subtract(recorded));
    }

    private void verifyLargeBudget() {
        Random random = new Random(1);
        for (String amount : List.of("2000000", "1000000000000", "900000", "5000000")) {
            quotas.set("q", "per-key.rate", amount + " usd/month");
            for (int i = 0; i < 8; i++) {
                spendUsd(ACME, 1, (1 + random.nextInt(i % 2 == 0 ? 9 : 1_000_000_000)) / 1e9);
            }
            assertSpentEqualsRecords();
        }
        Permit closed = quotas.acquire(ACME.cost("usd", 0.000_000_013));
        closed.close();
        closed.settle("usd", 0.000_000_021);
        quotas.correctSpend("q", "acme", "-0.000000003 usd", "ticket-1");
        assertSpentEqualsRecords();
        Permit expired = acquireAndExpire(0.000_000_047);
        expired.settle("usd", 0.000_000_002);
        expired.close();
        await().untilAsserted(() -> assertThat(
                        sumRecords(UsageQuery.all().kind(UsageRecord.Kind.ADJUSTMENT), record -> record.amount("usd")))
                .isEqualByComparingTo("-0.000000037"));
        assertSpentEqualsRecords();
    }

    private void verifyLargeBudgetBoundary() {
        addCredit("acme", "5 usd");
        spendUsd(ACME, 1e-9, 1e-9);
        spendUsd(ACME, 49_999_999, 49_999_999);
        assertBalance("spent 49999999.000000001, held 0, credit 5, remaining 5.999999999");
        spendUsd(ACME, 2, 2);
        assertBalance("spent 50000001.000000001, held 0, credit 3.999999999, remaining 3.999999999");
    }

    /** The bucket refills by 1 a second. */
    private void verifyBucketRefund() {
        Instant admittedAt = nodes.clock.getInstant();
        Permit permit = acquireAndExpire(80_000);
        Permit refilled = acquireAndExpire(30);
        permit.settle("usd", 70_000);
        permit.close();
        // All of this estimate may have been refilled, so a refund would return other calls' spend.
        refilled.settle("usd", 0);
        refilled.close();
        long refill = Duration.between(admittedAt, nodes.clock.getInstant()).toSeconds();
        await().untilAsserted(() -> assertThat(sumRecords(UsageQuery.all(), record -> record.amount("usd")))
                .isEqualByComparingTo("70000"));
        assertThat(quotas.balance("q", "acme", "usd").spent())
                .isEqualByComparingTo(BigDecimal.valueOf(70_030 - refill));
    }

    private void verifyExpiryEvents() {
        acquireAndExpire(7).close();
        Permit permit = acquireAndExpire(13);
        permit.settle("usd", 9);
        permit.close();
        await().untilAsserted(() -> assertThat(events)
                .map(event -> event.amount("usd").intValueExact())
                .containsExactlyInAnyOrder(7, 13, -4));
        assertThat(events)
                .map(event -> entry(event.id(), event.amounts()))
                .containsExactlyInAnyOrderElementsOf(listAllRecords(quotas, "q", UsageQuery.all()).stream()
                        .map(record -> entry(record.id(), record.amounts()))
                        .toList());
    }

    private void verifyReset() {
        addCredit("acme", "5 usd");
        Permit paidByPlan = quotas.acquire(ACME.cost("usd", 9));
        Permit paidByBoth = quotas.acquire(ACME.cost("usd", 4));
        quotas.resetUsage("q", "acme");
        spendUsd(ACME, 1, 1);
        paidByPlan.settle("usd", 12);
        paidByBoth.settle("usd", 3);
        assertBalance("spent 1, held 0, credit 3, remaining 12");

        Permit withoutCredit = quotas.acquire(QuotaRequest.of("q").key("other").cost("usd", 2));
        Permit closed = quotas.acquire(QuotaRequest.of("q").key("other").cost("usd", 2));
        closed.close();
        quotas.resetAllUsage("q");
        withoutCredit.settle("usd", 7);
        closed.settle("usd", 7);
        assertThat(quotas.balance("q", "other", "usd").spent()).isZero();
    }

    private void verifyRequestOnlyCredit(ScenarioNodes newNodes) {
        newNodes.startNodes(builder -> builder.quota("q", q -> q.perKeyRate("2/month")));
        Quotas node = newNodes.getFirst();
        node.credit("q", "acme", "5 requests", "payment-1");
        for (int i = 0; i < 3; i++) {
            node.acquire(ACME).close();
        }
        assertThat(newNodes.getLast().snapshot("q", "acme").balances())
                .flatMap(Balance::spent, Balance::credit, Balance::remaining)
                .map(String::valueOf)
                .containsExactly("3", "4", "4");
    }

    private void verifyRequestCredit() {
        addCredit("acme", "5 requests");
        for (int i = 0; i < 3; i++) {
            spendUsd(ACME, 1, 1);
        }
        Balance balance = quotas.balance("q", "acme", "requests");
        assertThat(List.of(balance.spent(), balance.credit(), balance.remaining()))
                .map(BigDecimal::intValueExact)
                .containsExactly(3, 4, 4);
        assertThat(quotas.snapshot("q", "acme").balances()).contains(balance);
    }

    private void verifyPlanChange() {
        addCredit("acme", "20 usd");
        spendUsd(ACME, 30, 30);
        quotas.set("q", "keys.acme.tier", "monthly");
        assertBalance("spent 30, held 0, credit 0, remaining 90");

        spendUsd(ACME, 1, 1);
        assertBalance("spent 31, held 0, credit 0, remaining 89");
    }

    private void verifyNewBudget() {
        Permit permit = quotas.acquire(ACME.cost("usd", 1, 5));
        quotas.set("q", "per-key.rate", "unlimited usd/week, unlimited usd/month, 50 usd/14d");
        spendUsd(ACME, 2, 2);
        assertBalance("spent 2, held 5, credit 0, remaining 43");

        permit.settle("usd", 0.1);
        permit.close();
        assertBalance("spent 2.1, held 0, credit 0, remaining 47.9");
    }

    private void verifyPrecision() {
        addCredit("acme", "10M usd");
        for (int i = 0; i < 3; i++) {
            spendUsd(ACME, 1e-9, 1e-9);
        }
        assertBalance("spent 0.000000003, held 0, credit 9999999.999999997, remaining 9999999.999999997");
        addCredit("acme", "999999999999.000000001 usd");
        assertThat(quotas.balance("q", "acme", "usd").credit()).isEqualByComparingTo("1000009999998.999999998");
    }

    private void verifyMaxKeys() {
        for (String key : List.of("exact", "overdrawn")) {
            addCredit(key, "1 usd");
            spendUsd(QuotaRequest.of("q").key(key), 1, key.equals("exact") ? 1 : 1.5);
        }
        quotas.snapshot("q", "overdrawn");
        nodes.clock.jumpTo(Instant.parse("2028-01-10T00:00:00Z"));
        quotas.set("q", "per-key.rate", "1 usd/month");
        spendUsd(QuotaRequest.of("q").key("new-1"), 1, 1);
        spendUsd(QuotaRequest.of("q").key("new-2"), 1, 1);
        assertThat(quotas.tryAcquire(ACME.cost("usd", 1))
                        .refusal()
                        .orElseThrow()
                        .reason())
                .isEqualTo(Reason.TOO_MANY_KEYS);

        addCredit("acme", "5 usd");
        spendUsd(ACME, 2, 2);
        assertThat(quotas.balance("q", "overdrawn", "usd").credit()).isEqualByComparingTo("-0.5");
    }

    private Permit acquireAndExpire(double estimate) {
        Permit permit = quotas.acquire(ACME.cost("usd", estimate));
        await().atMost(Duration.ofSeconds(50)).until(() -> {
            nodes.clock.jumpTo(nodes.clock.getInstant().plusSeconds(30));
            return quotas.balance("q", "acme", "usd").held().signum() == 0;
        });
        return permit;
    }

    private void verifyLateRefund() {
        addCredit("acme", "5 usd");
        Permit permit = acquireAndExpire(13);
        assertBalance("spent 13, held 0, credit 2, remaining 2");

        permit.settle("usd", 9);
        permit.close();
        await().untilAsserted(() -> assertBalance("spent 9, held 0, credit 5, remaining 6"));
        assertThat(quotas.listUsage("q", UsageQuery.all().kind(UsageRecord.Kind.EXPIRED, UsageRecord.Kind.ADJUSTMENT))
                        .records())
                .map(record -> record.amount("usd").intValueExact() + " with credit "
                        + record.creditAmount("usd").intValueExact())
                .containsExactly("13 with credit 3", "-4 with credit -3");
    }

    private void verifyRefundInNextPeriod() {
        addCredit("acme", "5 usd");
        Permit permit = acquireAndExpire(13);
        nodes.clock.jumpTo(Instant.parse("2027-01-11T00:00:00Z"));
        spendUsd(ACME, 4, 4);

        permit.settle("usd", 1);
        permit.close();
        await().untilAsserted(() -> assertBalance("spent 4, held 0, credit 5, remaining 11"));
    }

    private void verifyCorrection() {
        addCredit("acme", "5 usd");
        spendUsd(ACME, 8, 8);
        quotas.correctSpend("q", "acme", "4 usd", "ticket-1");
        assertBalance("spent 12, held 0, credit 3, remaining 3");
        quotas.correctSpend("q", "acme", "-3 usd", "ticket-2");
        assertBalance("spent 9, held 0, credit 5, remaining 6");
        assertThatThrownBy(() -> quotas.correctSpend("q", "acme", "-9.01 usd", "ticket-3"))
                .hasMessageContaining("credit");
        assertBalance("spent 9, held 0, credit 5, remaining 6");
    }
}
