package dev.agentquota.everystore;

import static dev.agentquota.everystore.LedgerSupport.FIRST_DAY;
import static dev.agentquota.everystore.LedgerSupport.LAST_DAY;
import static dev.agentquota.everystore.LedgerSupport.chargeCall;
import static dev.agentquota.everystore.LedgerSupport.listAllRecords;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Caller;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.SpendBy;
import dev.agentquota.TimeSource;
import dev.agentquota.UsageQuery;
import dev.agentquota.spi.AuditRecord;
import dev.agentquota.spi.QuotaIntegration;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.OutputStream;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.DynamicContainer;
import org.junit.jupiter.api.DynamicNode;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;

/** Exports from each store and imports into each, and compares what the API shows before and after. */
@Tag("integration")
class ExportOnEveryStoreTest {
    private static final List<String> KEYS = List.of("acme", "prepaid", "a \"quoted\"\\\n\u00e9\ud83d\ude00 key");
    private static final Map<String, StoreFixture> fixtures = new LinkedHashMap<>();

    private final SteppingClock clock = new SteppingClock(Instant.parse("2027-01-10T00:00:00Z"));

    @TestFactory
    Stream<DynamicNode> interruptedImportRefusesCallsAndCanBeRepeated() {
        ByteArrayOutputStream export = new ByteArrayOutputStream();
        List<Object> expectedState;
        try (Quotas quotas = startNode(_ -> {}, clock)) {
            populateStore(quotas);
            quotas.exportState(export);
            expectedState = readState(quotas);
        }
        return fixtures.keySet().stream()
                .map(store -> DynamicTest.dynamicTest(
                        store, () -> verifyInterruptedImport(store, export.toByteArray(), expectedState)));
    }

    private void verifyInterruptedImport(String store, byte[] export, List<Object> expectedState) {
        Consumer<QuotasBuilder> storeCustomizer = fixtures.get(store).createEmptyStore(false);
        AtomicReference<String> failingMethod = new AtomicReference<>("");
        TimeSource failingClock = new FailingClock(clock, failingMethod);
        Quotas quotas = startNode(storeCustomizer, failingClock);
        try {
            for (String method : List.of("importEntries", "restoreOverride")) {
                failingMethod.set(method);
                Quotas importer = quotas;
                assertThatThrownBy(() -> importer.importState(new ByteArrayInputStream(export)))
                        .as("%s in %s", store, method)
                        .hasStackTraceContaining("injected failure");
                failingMethod.set("");
                assertIncomplete(quotas);
                quotas = restartNode(store, quotas, () -> startNode(storeCustomizer, failingClock));
                assertIncomplete(quotas);
            }
            List<AuditRecord> auditRecords = new ArrayList<>();
            QuotaIntegration.of(quotas).addAuditListener(auditRecords::add);
            quotas.importState(new ByteArrayInputStream(export));
            assertThat(auditRecords)
                    .containsOnlyOnce(new AuditRecord("QUOTA_STATE_IMPORTED", "code", Map.of("quota", "q")));
            assertThat(readState(quotas)).as(store).isEqualTo(expectedState);
            quotas = restartNode(store, quotas, () -> startNode(storeCustomizer, failingClock));
            chargeCall(quotas, QuotaRequest.of("q").key("acme"), 1);
        } finally {
            quotas.close();
        }
    }

    private static Quotas restartNode(String store, Quotas node, Supplier<Quotas> nodeFactory) {
        if (store.equals("local")) {
            return node;
        }
        node.close();
        return nodeFactory.get();
    }

    private static void assertIncomplete(Quotas quotas) {
        assertThat(quotas.tryAcquire(QuotaRequest.of("q").key("new").cost("usd", 1))
                        .refusal()
                        .orElseThrow())
                .hasMessageContainingAll("STORE_UNAVAILABLE", "importState");
        assertThatThrownBy(() -> quotas.credit("q", "acme", "1 usd", "pay-2")).hasMessageContaining("importState");
        assertThatThrownBy(() -> quotas.exportState(OutputStream.nullOutputStream()))
                .hasMessageContaining("importState");
    }

    /** Fails when it is read under a method of a given name. */
    private record FailingClock(TimeSource delegate, AtomicReference<String> failingMethod) implements TimeSource {
        @Override
        public long nowMicros() {
            String method = failingMethod.get();
            if (!method.isEmpty()
                    && StackWalker.getInstance()
                            .walk(frames -> frames.anyMatch(
                                    frame -> frame.getMethodName().equals(method)))) {
                throw new IllegalStateException("injected failure");
            }
            return delegate.nowMicros();
        }

        @Override
        public Runnable schedule(long atMicros, Runnable task) {
            return delegate.schedule(atMicros, task);
        }

        @Override
        public Executor executor() {
            return delegate.executor();
        }
    }

    @BeforeAll
    static void startFixtures() {
        EveryStoreTest.STORES.stream()
                .filter(store -> store.name().matches(System.getProperty("stores", ".*")))
                .forEach(store ->
                        fixtures.put(store.name(), store.fixtureFactory().get()));
    }

    @TestFactory
    Stream<DynamicNode> importRestoresExport() {
        return fixtures.keySet().stream().map(source -> {
            ByteArrayOutputStream export = new ByteArrayOutputStream();
            List<Object> expectedState;
            try (Quotas quotas = startNode(source)) {
                populateStore(quotas);
                quotas.exportState(export);
                expectedState = readState(quotas);
            }
            return DynamicContainer.dynamicContainer(
                    source,
                    fixtures.keySet().stream()
                            .map(target -> DynamicTest.dynamicTest(
                                    source + " to " + target,
                                    () -> verifyImport(target, export.toByteArray(), expectedState))));
        });
    }

    @AfterAll
    static void closeFixtures() {
        fixtures.values().forEach(StoreFixture::close);
    }

    private Quotas startNode(String store) {
        return startNode(fixtures.get(store).createEmptyStore(false), clock);
    }

    private static Quotas startNode(Consumer<QuotasBuilder> storeCustomizer, TimeSource timeSource) {
        QuotasBuilder builder = Quotas.builder()
                .timeSource(timeSource)
                .unit("points", "0.008 usd")
                .quota(
                        "q",
                        q -> q.perKeyRate("10 usd/month, 5000 points/h")
                                .totalRate("1000000000 usd/month")
                                .set("tiers.weekly.rate", "unlimited usd/month, 50 usd/week"));
        storeCustomizer.accept(builder);
        return builder.build();
    }

    private static void populateStore(Quotas quotas) {
        quotas.set("q", "keys.prepaid.rate", "0 usd/month");
        quotas.set("q", "max-wait", "5s", Duration.ofDays(1));
        for (String key : KEYS) {
            quotas.credit("q", key, "20.000000001 usd", "pay " + key);
            QuotaRequest request = QuotaRequest.of("q")
                    .key(key)
                    .model("m")
                    .tool("search")
                    .caller(Caller.tenant("t").withUser(key).withAgent("writer"));
            chargeCall(quotas, request, 8);
            chargeCall(quotas, request, 4.5);
        }
        chargeCall(quotas, QuotaRequest.of("q").key("other"), 0.000_000_001);
        quotas.correctSpend("q", "acme", "-1 usd", "ticket-77");
    }

    private static List<Object> readState(Quotas quotas) {
        return List.of(
                KEYS.stream().map(key -> quotas.snapshot("q", key).balances()).toList(),
                quotas.balance("q", null, "usd"),
                Set.copyOf(quotas.snapshot("q").overrides()),
                quotas.spendReport("q", FIRST_DAY, LAST_DAY, SpendBy.values()),
                quotas.spendReport("q", FIRST_DAY, LAST_DAY, SpendBy.KEY),
                KEYS.stream()
                        .map(key -> listAllRecords(quotas, "q", UsageQuery.all().key(key)))
                        .toList());
    }

    private void verifyImport(String store, byte[] export, List<Object> expectedState) {
        try (Quotas quotas = startNode(store)) {
            quotas.resetAllUsage("q");
            assertThatThrownBy(() -> quotas.importState(new ByteArrayInputStream(export, 0, export.length - 10)))
                    .as(store)
                    .isInstanceOf(IllegalArgumentException.class);
            quotas.importState(new ByteArrayInputStream(export));
            assertThatThrownBy(() -> quotas.importState(new ByteArrayInputStream(export)))
                    .as(store)
                    .isInstanceOf(IllegalStateException.class);

            assertThat(quotas.credit("q", "acme", "20.000000001 usd", "pay acme"))
                    .as(store)
                    .isFalse();
            assertThat(quotas.correctSpend("q", "acme", "-1 usd", "ticket-77"))
                    .as(store)
                    .isFalse();
            assertThat(readState(quotas)).as(store).isEqualTo(expectedState);
            chargeCall(quotas, QuotaRequest.of("q").key("acme"), 1);
            assertThat(quotas.balance("q", "acme", "usd").remaining()).as(store).isEqualByComparingTo("17.500000001");
            quotas.unset("q", "keys.prepaid.rate");
            quotas.set("q", "keys.prepaid.tier", "weekly");
            assertThat(quotas.balance("q", "prepaid", "usd").remaining())
                    .as("%s: the week's budget does not pay what credit paid", store)
                    .isEqualByComparingTo("57.500000001");
        }
    }
}
