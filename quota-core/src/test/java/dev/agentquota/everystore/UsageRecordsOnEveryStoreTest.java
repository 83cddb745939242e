package dev.agentquota.everystore;

import static dev.agentquota.everystore.LedgerSupport.FIRST_DAY;
import static dev.agentquota.everystore.LedgerSupport.LAST_DAY;
import static dev.agentquota.everystore.LedgerSupport.advanceClock;
import static dev.agentquota.everystore.LedgerSupport.advanceUntil;
import static dev.agentquota.everystore.LedgerSupport.chargeCall;
import static dev.agentquota.everystore.LedgerSupport.flushWrites;
import static dev.agentquota.everystore.LedgerSupport.listAllRecords;
import static java.util.Map.entry;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.tuple;

import dev.agentquota.Balance;
import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSpec;
import dev.agentquota.Quotas;
import dev.agentquota.SpendBy;
import dev.agentquota.SpendEvent;
import dev.agentquota.SpendRow;
import dev.agentquota.UsagePage;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.UsageRecord.Kind;
import dev.agentquota.everystore.ScenarioRunner.ScenarioNodes;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.spi.Settlement;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.DynamicNode;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;

/** Tests records, reservations, corrections and erasure on every store. The clock starts on 10 January. */
@Tag("integration")
class UsageRecordsOnEveryStoreTest {
    private static final QuotaRequest ACME = QuotaRequest.of("q").key("acme");

    @AutoClose
    private final ScenarioRunner scenarios = new ScenarioRunner();

    private ScenarioNodes nodes;

    @TestFactory
    Stream<DynamicNode> recordsAgreeWithBalances() {
        return scenarios.createTestsForEveryStore(Map.ofEntries(
                entry("a record has the attributes of its call", createScenario(this::verifyAttributes)),
                entry("a reader sees each record once while nodes write", createScenario(this::verifyConcurrentPaging)),
                entry("records are filtered and reversed", createScenario(this::verifyFilters)),
                entry("a cursor behind trimmed records is an error", createScenario(this::verifyTrimming)),
                entry("an open reservation expires, and a settlement adjusts it", createScenario(this::verifyTimeout)),
                entry("a settlement after close adds only an excess", createScenario(this::verifyLateSettlement)),
                entry("any node settles a detached reservation once", createScenario(this::verifyDetachedReservation)),
                entry("a correction counts once", createScenario(this::verifyCorrection)),
                entry("credit is exact in any order", createScenario(this::verifyExactCredit)),
                entry("reports split credit from the plan", createScenario(this::verifyCreditSplit)),
                entry("erasure keeps sums and credit ids", createScenario(this::verifyErasure)),
                entry("a cost in usd is also one in points", createScenario(this::verifyDerivedUnit)),
                entry("a balance follows the removal of a tier", createScenario(this::verifyTierRemoval))));
    }

    private Consumer<ScenarioNodes> createScenario(Runnable scenario) {
        return newNodes -> {
            nodes = newNodes;
            scenario.run();
        };
    }

    private void startNodes(String rate) {
        nodes.startNodes(builder -> builder.quota("q", q -> q.perKeyRate(rate)));
    }

    private List<UsageRecord> listRecords(UsageQuery query) {
        flushWrites(nodes.getFirst());
        return listAllRecords(nodes.getLast(), "q", query);
    }

    private List<String> describeRecords() {
        return listRecords(UsageQuery.all()).stream()
                .map(record -> record.kind() + " " + record.amount("usd").toPlainString())
                .toList();
    }

    private Balance getBalance(String key) {
        flushWrites(nodes.getFirst());
        return nodes.getLast().balance("q", key, "usd");
    }

    private List<SpendRow> getReport(SpendBy... groupBy) {
        flushWrites(nodes.getFirst());
        return nodes.getLast().spendReport("q", FIRST_DAY, LAST_DAY, groupBy);
    }

    private void verifyAttributes() {
        List<SpendEvent> events = new CopyOnWriteArrayList<>();
        AtomicReference<String> traceId = new AtomicReference<>("trace-1");
        nodes.startNodes(builder ->
                builder.onSpend(events::add).traceIds(traceId::get).quota("q", q -> q.perKeyRate("10 usd/month")));
        QuotaIntegration quotas = QuotaIntegration.of(nodes.getFirst());
        QuotaRequest request = ACME.cost("usd", 1)
                .cost("tokens", 50)
                .model("m")
                .tool("search")
                .caller(Caller.tenant("acme")
                        .withUser("ann")
                        .withAgent("writer")
                        .withRun("run-1"));
        Permit permit = quotas.acquire(request);
        quotas.setResponseId(permit, "resp-1");
        quotas.settle(permit, new Settlement("usd", 0.25, 0.25), new Settlement("tokens", 40, 40));
        permit.close();
        traceId.set("trace-2");
        quotas.acquire(request).close();
        quotas.awaitListeners(Duration.ofSeconds(30));

        List<UsageRecord> records = listRecords(UsageQuery.all());
        assertThat(permit.getReservationId()).isNotNull();
        assertThat(records)
                .hasSize(2)
                .first()
                .isEqualTo(new UsageRecord(
                        events.getFirst().id(),
                        permit.getReservationId(),
                        Kind.CALL,
                        nodes.clock.getInstant(),
                        "acme",
                        "acme",
                        "ann",
                        "writer",
                        "run-1",
                        "m",
                        "search",
                        Map.of(
                                "usd",
                                new BigDecimal("0.25"),
                                "tokens",
                                new BigDecimal("40"),
                                "requests",
                                BigDecimal.ONE),
                        Map.of(),
                        false,
                        Duration.ZERO,
                        "trace-1",
                        "resp-1"));
        assertThat(records.getLast())
                .extracting(UsageRecord::id, UsageRecord::traceId, UsageRecord::estimated)
                .containsExactly(events.getLast().id(), "trace-2", true);
        assertThat(getReport(SpendBy.USER, SpendBy.TOOL))
                .extracting(SpendRow::user, SpendRow::tool, row -> row.amount("usd"))
                .containsExactly(tuple("ann", "search", new BigDecimal("1.25")));
    }

    private void verifyConcurrentPaging() {
        startNodes("1000 usd/month");
        CompletableFuture<Void> writers = CompletableFuture.allOf(IntStream.range(0, 6)
                .mapToObj(writer -> CompletableFuture.runAsync(
                        () -> IntStream.range(0, 20)
                                .forEach(_ -> chargeCall(
                                        writer % 2 == 0 ? nodes.getFirst() : nodes.getLast(),
                                        ACME.key("key-" + writer),
                                        0.5)),
                        Thread::startVirtualThread))
                .toArray(CompletableFuture<?>[]::new));
        List<UsageRecord> seen = new ArrayList<>();
        String cursor = null;
        for (boolean isComplete = false; !isComplete; ) {
            boolean writersDone = writers.isDone();
            UsagePage page = nodes.getLast()
                    .listUsage("q", UsageQuery.all().after(cursor).limit(7));
            seen.addAll(page.records());
            cursor = page.nextCursor();
            isComplete = writersDone && page.records().isEmpty();
        }
        writers.join();

        assertThat(seen).extracting(UsageRecord::id).hasSize(120).doesNotHaveDuplicates();
        assertThat(seen).isEqualTo(listRecords(UsageQuery.all()));
    }

    private void verifyFilters() {
        startNodes("100 usd/month");
        Instant start = nodes.clock.getInstant();
        chargeCall(nodes.getFirst(), ACME.caller(Caller.none().withRun("run-1")), 1);
        advanceClock(nodes.clock, Duration.ofMinutes(1));
        chargeCall(nodes.getLast(), ACME.key("globex"), 2);
        nodes.getFirst().credit("q", "acme", "3 usd", "pay-1");
        nodes.getFirst().resetUsage("q", "acme");
        UsageQuery all = UsageQuery.all().limit(1);

        assertThat(describeRecords()).containsExactly("CALL 1", "CALL 2", "CREDIT 3", "RESET 0");
        assertThat(listRecords(all.newestFirst())).isEqualTo(listRecords(all).reversed());
        assertThat(listRecords(all.key("acme")))
                .extracting(UsageRecord::kind)
                .containsExactly(Kind.CALL, Kind.CREDIT, Kind.RESET);
        assertThat(listRecords(all.run("run-1"))).extracting(UsageRecord::key).containsExactly("acme");
        assertThat(listRecords(all.kind(Kind.CREDIT)))
                .extracting(UsageRecord::id)
                .containsExactly("pay-1");
        assertThat(listRecords(all.between(start, start.plusSeconds(60))))
                .extracting(UsageRecord::run)
                .containsExactly("run-1");
        assertThatThrownBy(() -> listRecords(all.after("1-0-bad")))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("Invalid cursor");
    }

    private void verifyTrimming() {
        nodes.startNodes(builder -> builder.maxRecords(5).quota("q", q -> q.perKeyRate("100 usd/month")));
        nodes.getFirst().credit("q", "acme", "3 usd", "pay-1");
        chargeCall(nodes.getFirst(), ACME, 1);
        String cursor = nodes.getFirst().listUsage("q", UsageQuery.all()).nextCursor();
        IntStream.range(0, 19).forEach(_ -> chargeCall(nodes.getFirst(), ACME, 1));
        advanceClock(nodes.clock, Duration.ofHours(2));
        advanceUntil(
                nodes.clock,
                "the records are trimmed",
                () -> nodes.getLast().listUsage("q", UsageQuery.all()).records().size() == 6);

        assertThatThrownBy(() -> listRecords(UsageQuery.all().after(cursor)))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("trimmed");
        assertThat(describeRecords()).startsWith("CREDIT 3");
        assertThat(getReport().getFirst().amount("usd")).isEqualByComparingTo("20");
    }

    private void verifyTimeout() {
        nodes.startNodes(
                builder -> builder.quota("q", q -> q.perKeyRate("5 usd/month").set("reservation-timeout", "2min")));
        Permit permit = nodes.getFirst().acquire(ACME.cost("usd", 1, 5));
        advanceClock(nodes.clock, Duration.ofSeconds(119));
        assertThat(getBalance("acme").held()).isEqualByComparingTo("5");

        advanceUntil(
                nodes.clock,
                "the hold is released",
                () -> getBalance("acme").held().signum() == 0);
        assertThat(getBalance("acme").remaining()).isEqualByComparingTo("4");
        assertThat(describeRecords()).containsExactly("EXPIRED 1");

        permit.settle("usd", 0.25);
        permit.close();
        assertThat(describeRecords()).containsExactly("EXPIRED 1", "ADJUSTMENT -0.75");
        assertThat(listRecords(UsageQuery.all()))
                .extracting(UsageRecord::reservationId, UsageRecord::estimated)
                .containsExactly(tuple(permit.getReservationId(), true), tuple(permit.getReservationId(), false));
        assertThat(getBalance("acme").spent()).isEqualByComparingTo("0.25");
        assertThat(getReport().getFirst().amounts())
                .isEqualTo(Map.of("usd", new BigDecimal("0.25"), "requests", BigDecimal.ONE));
    }

    private void verifyLateSettlement() {
        startNodes("10 usd/month");
        for (double actual : new double[] {0.5, 3}) {
            Permit permit = nodes.getFirst().acquire(ACME.cost("usd", 1));
            permit.close();
            permit.settle("usd", actual);
        }

        assertThat(describeRecords()).containsExactly("CALL 1", "CALL 1", "ADJUSTMENT 2");
        assertThat(getBalance("acme").spent()).isEqualByComparingTo("4");
    }

    private void verifyDetachedReservation() {
        startNodes("10 usd/month");
        QuotaIntegration first = QuotaIntegration.of(nodes.getFirst());
        QuotaIntegration last = QuotaIntegration.of(nodes.getLast());
        Permit permit = first.acquire(ACME.cost("usd", 1, 4).caller(Caller.tenant("acme")));
        first.detach(permit, "resp-1");
        permit.close();
        flushWrites(first);
        advanceClock(nodes.clock, Duration.ofHours(2));
        assertThat(getBalance("acme").held()).isEqualByComparingTo("4");

        Settlement usage = new Settlement("usd", 1.4, 1.4);
        assertThat(last.settleDetached("resp-2", usage).join()).isFalse();
        assertThat(last.settleDetached("resp-1", usage).join()).isTrue();
        assertThat(first.settleDetached("resp-1", usage).join()).isFalse();
        assertThat(describeRecords()).containsExactly("CALL 1.4");
        assertThat(listRecords(UsageQuery.all()))
                .extracting(UsageRecord::tenant, UsageRecord::responseId)
                .containsExactly(tuple("acme", "resp-1"));
        assertThat(getBalance("acme").remaining()).isEqualByComparingTo("8.6");
    }

    private void verifyCorrection() {
        nodes.startNodes(
                builder -> builder.quota("q", q -> q.perKeyRate("10 usd/month").totalRate("100 usd/month")));
        Quotas quotas = nodes.getLast();
        chargeCall(nodes.getFirst(), ACME, 5);

        assertThatThrownBy(() -> quotas.correctSpend("q", "acme", "-5.01 usd", "ticket-77"))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("credit");
        assertThat(quotas.correctSpend("q", "acme", "-3.20 usd", "ticket-77")).isTrue();
        assertThat(nodes.getFirst().correctSpend("q", "acme", "-3.2 USD", "ticket-77"))
                .isFalse();
        assertThatThrownBy(() -> quotas.correctSpend("q", "acme", "-1 usd", "ticket-77"))
                .hasMessageContaining("another key or amount");
        assertThatThrownBy(() -> quotas.correctSpend("q", "acme", "-1,5 usd", "ticket-78"))
                .hasMessageContaining("not an amount");
        assertThatThrownBy(() -> quotas.correctSpend("q", "acme", "-1 eur", "ticket-78"))
                .hasMessageContaining("no budget in 'eur'");
        assertThatThrownBy(() -> quotas.correctSpend("q", "acme", "-1 usd", " "))
                .hasMessageContaining("needs an id");
        assertThat(describeRecords()).containsExactly("CALL 5", "CORRECTION -3.2");
        assertThat(List.of(
                        getBalance("acme").spent(),
                        getBalance(null).spent(),
                        getReport().getFirst().amount("usd")))
                .containsOnly(new BigDecimal("1.8"));
    }

    private void verifyExactCredit() {
        startNodes("0 usd/month");
        nodes.getFirst().credit("q", "acme", "-20 usd", "refund-1");
        assertThat(getBalance("acme").credit()).isEqualByComparingTo("-20");
        nodes.getLast().credit("q", "acme", "20 usd", "pay-1");
        assertThat(getBalance("acme").credit()).isZero();

        nodes.getFirst().credit("q", "acme", "10000000.000000007 usd", "pay-2");
        IntStream.range(0, 3).forEach(_ -> chargeCall(nodes.getFirst(), ACME, 1e-9));
        assertThat(getBalance("acme").credit()).isEqualByComparingTo("10000000.000000004");
    }

    private void verifyCreditSplit() {
        startNodes("10 usd/month");
        nodes.getFirst().credit("q", "acme", "20 usd", "pay-1");
        chargeCall(nodes.getFirst(), ACME, 8);
        chargeCall(nodes.getLast(), ACME, 7);

        assertThat(listRecords(UsageQuery.all().kind(Kind.CALL)))
                .extracting(record -> record.creditAmount("usd").toPlainString())
                .containsExactly("0", "5");
        assertThat(getReport().getFirst().planAmount("usd")).isEqualByComparingTo("10");
        assertThat(getReport().getFirst().creditAmount("usd")).isEqualByComparingTo("5");
    }

    private void verifyErasure() {
        nodes.startNodes(
                builder -> builder.quota("q", q -> q.perKeyRate("10 usd/month").set("key-by", "user")));
        Quotas quotas = nodes.getFirst();
        QuotaRequest annRequest =
                QuotaRequest.of("q").caller(Caller.tenant("acme").withUser("ann"));
        chargeCall(quotas, annRequest, 1);
        chargeCall(quotas, QuotaRequest.of("q").caller(Caller.tenant("acme2").withUser("bob")), 2);
        quotas.credit("q", "acme/ann", "5 usd", "pay-1");
        quotas.set("q", "keys[acme/ann].rate", "50 usd/month");
        Permit running = quotas.acquire(annRequest.cost("usd", 1));

        quotas.eraseKey("q", "acme");
        running.settle("usd", 4);
        running.close();

        assertThat(getReport(SpendBy.KEY, SpendBy.USER))
                .extracting(
                        SpendRow::key, SpendRow::user, row -> row.amount("usd").intValueExact())
                .containsExactly(tuple(null, null, 5), tuple("acme2/bob", "bob", 2));
        assertThat(listRecords(UsageQuery.all()))
                .extracting(UsageRecord::key, UsageRecord::tenant, UsageRecord::user)
                .containsExactly(tuple("acme2/bob", "acme2", "bob"), tuple(null, null, null));
        assertThat(quotas.snapshot("q").overrides()).isEmpty();
        assertThat(quotas.credit("q", "acme/ann", "5 usd", "pay-1")).isFalse();
        assertThat(quotas.balance("q", "acme/ann", "usd").remaining()).isEqualByComparingTo("10");
    }

    private void verifyDerivedUnit() {
        nodes.startNodes(builder -> builder.unit("points", "0.003 usd").quota("q", q -> q.perKeyRate("2000 points/h")));
        Quotas quotas = nodes.getFirst();
        chargeCall(quotas, ACME, 2);
        quotas.credit("q", "acme", "100 points", "pay-1");
        quotas.correctSpend("q", "acme", "-0.3 usd", "ticket-1");

        assertThat(getReport().getFirst().amounts())
                .isEqualTo(Map.of(
                        "usd",
                        new BigDecimal("1.7"),
                        "points",
                        new BigDecimal("566.666666667"),
                        "requests",
                        BigDecimal.ONE));
        assertThat(nodes.getLast().balance("q", "acme", "points").remaining()).isEqualByComparingTo("1533.333333333");
    }

    private void verifyTierRemoval() {
        Map<String, String> plan = new ConcurrentHashMap<>(Map.of("tier", "pro"));
        Consumer<QuotaSpec> tiers = q -> q.perKeyRate("5 usd/month").set("tiers.pro.rate", "100 usd/month");
        nodes.startNodes(builder -> builder.keySettings("plans", _ -> Map.copyOf(plan))
                .quota("q", tiers)
                .quota("sourced", tiers.andThen(q -> q.set("key-settings", "plans"))));
        Quotas quotas = nodes.getFirst();
        quotas.set("q", "keys.acme.tier", "pro");
        chargeCall(quotas, ACME.and(QuotaRequest.of("sourced").key("acme")), 10);

        quotas.unset("q", "keys.acme.tier");
        plan.clear();
        quotas.reload("sourced", "acme");

        assertThat(quotas.balance("q", "acme", "usd").remaining()).isZero();
        assertThat(quotas.balance("sourced", "acme", "usd").remaining()).isZero();
    }
}
