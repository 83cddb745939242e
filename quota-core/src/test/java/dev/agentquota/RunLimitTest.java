package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.store.local.LocalStore;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Tests {@code per-run} limits. */
class RunLimitTest extends QuotaTestBase {

    private static QuotaRequest withNewRun(QuotaRequest request) {
        return request.caller(Caller.none().withRun());
    }

    @Test
    void runLimitNeedsNoKeyAndAppliesOnlyToRuns() {
        configureQuotas("per-run=3 requests, 2 USD per run");
        QuotaRequest runRequest = withNewRun(REQUEST.cost("usd", 0.1));

        assertThat(exhaustLimit(runRequest)).isEqualTo(3);
        assertThat(expectRefusal(runRequest))
                .hasMessage("Quota 'q' refused the call: RUN_LIMIT (3 requests/run); 3 in use");
        assertThat(expectRefusal(withNewRun(REQUEST.cost("usd", 2.01))).reason())
                .isEqualTo(Reason.RUN_LIMIT);
        assertThat(tryCall(REQUEST)).isTrue();
        assertThatThrownBy(() -> tryCall(withNewRun(REQUEST))).hasMessageContaining("limits usd");
        assertThatThrownBy(() -> quotas.expectCalls("q", Set.of(), false)).hasMessageContaining("'usd'");
        assertThat(quotas.getDescriptor("q").units()).containsExactly("usd");
    }

    @Test
    void refusesExhaustedRunImmediatelyDespiteQueue() {
        configureQuotas("per-run=1", "total.rate=1/min");
        QuotaRequest runRequest = withNewRun(REQUEST);
        assertThat(tryCall(runRequest)).isTrue();
        submitCall("other", REQUEST.maxWait(Duration.ofHours(1)));

        assertThat(expectRefusal(runRequest).reason()).isEqualTo(Reason.RUN_LIMIT);
        assertThat(getRefusalReason(quotas.acquireAsync(runRequest.maxWait(Duration.ofHours(1)))))
                .isEqualTo(Reason.RUN_LIMIT);
    }

    @Test
    void callWaitingForHoldsFailsOnSettlementOrTimeout() {
        configureQuotas("per-run=2 usd");
        QuotaRequest runRequest = withNewRun(REQUEST.cost("usd", 1, 2));
        Permit first = acquirePermit(runRequest);
        CompletableFuture<Permit> shortTimeoutCall = quotas.acquireAsync(runRequest.maxWait(Duration.ofSeconds(1)));
        CompletableFuture<Permit> longTimeoutCall = quotas.acquireAsync(runRequest);
        assertThat(tryCall(withNewRun(REQUEST.cost("usd", 1))) && tryCall(REQUEST))
                .isTrue();
        assertThat(quotas.snapshot("q").keys()).isEmpty();

        advanceSeconds(2);
        assertThat(getRefusalReason(shortTimeoutCall)).isEqualTo(Reason.TIMEOUT);
        assertThat(longTimeoutCall).isNotDone();
        first.settle("usd", 1.5);

        assertThat(getRefusalReason(longTimeoutCall)).isEqualTo(Reason.RUN_LIMIT);
    }

    @Test
    void keySettingsSourceOverridesRunLimitPerUnit() {
        configureQuotas(
                builder -> builder.keySettings("plans", key -> Map.of("per-run", key)),
                "key-settings=plans",
                "per-run=4 requests, 1 usd");

        assertThat(Stream.of("5 usd", "unlimited requests", "2")
                        .map(plan -> exhaustLimit(withNewRun(REQUEST.key(plan).cost("usd", 0.125)))))
                .containsExactly(4, 8, 2);
    }

    @Test
    void shadowModeCountsRunUsageWithoutRefusing() {
        configureQuotas("per-run=1", "mode=shadow");
        Caller caller = Caller.none().withRun();
        for (int i = 0; i < 3; i++) {
            assertThat(tryCall(REQUEST.caller(caller))).isTrue();
        }
        try (Scope scope = caller.enter()) {
            assertThat(quotas.runBalance("q", "requests").spent()).isEqualByComparingTo("3");
        }
    }

    @Test
    void runLimitRaisesNoAlertAndIgnoresCredit() {
        List<Object> events = new CopyOnWriteArrayList<>();
        configureQuotas(
                builder -> builder.onBudgetAlert(events::add).onSpend(spend -> events.add(spend.run())),
                "per-run=2 usd",
                "per-key.rate=100 usd/month");
        quotas.credit("q", "acme", "50 usd", "payment");

        assertThat(exhaustLimit(
                        REQUEST.key("acme").cost("usd", 2).caller(Caller.none().withRun("task-17"))))
                .isEqualTo(1);

        quotas.close();
        assertThat(events).containsExactly("task-17");
    }

    @Test
    void finishedRunsAreRemovedFromStore() {
        LocalStore store = new LocalStore();
        configureQuotas(builder -> builder.store(store).maxKeys(10), "per-run=2 usd");
        for (int i = 0; i < 50_000; i++) {
            try (Permit permit = acquirePermit(REQUEST.cost("usd", 1)
                    .caller(i % 2 == 0 ? Caller.none().withRun() : Caller.none().withRun("run" + i)))) {
                permit.settle("usd", 3);
            }
        }

        await().until(() -> {
            System.gc();
            return store.getKeyCount() == 25_000;
        });
        timeSource.advance(Duration.ofHours(26));
        assertThat(store.getKeyCount()).isZero();
    }

    /**
     * Parallel calls wait for per-key limits, a total and the holds of their run. {@code max-wait} far exceeds the
     * simulated time, so a lost wake-up leaves a call incomplete.
     */
    @Test
    void everyCallCompletesAndNoRunExceedsItsLimit() {
        Seeds.of(100).forEach(seed -> {
            Random random = new Random(seed);
            timeSource = new ManualTimeSource();
            configureQuotas(
                    "per-run=10 usd",
                    "total.rate=3/s",
                    "total.concurrency=4",
                    "per-key.concurrency=2",
                    "max-wait=1h",
                    "other:total.rate=2/s",
                    "other:per-run=6");
            List<Caller> callers = IntStream.range(0, 12)
                    .mapToObj(i -> i == 0
                            ? Caller.none()
                            : Caller.none()
                                    .withRun(i % 2 == 0 ? "run" + i : null)
                                    .withRun())
                    .toList();
            int[] spent = new int[callers.size()];
            List<Object> outcomes = new ArrayList<>();
            for (int i = 0; i < 150; i++) {
                int callerIndex = random.nextInt(callers.size());
                int cost = random.nextInt(1, 4);
                QuotaRequest baseRequest = REQUEST.key("k" + random.nextInt(3))
                        .cost("usd", cost, cost + random.nextInt(8))
                        .caller(callers.get(callerIndex))
                        .priority(random.nextInt(4) == 0 ? Priority.HIGH : Priority.NORMAL);
                QuotaRequest request = random.nextBoolean() ? baseRequest : baseRequest.and(QuotaRequest.of("other"));
                scheduleAfter(
                        20 * random.nextDouble(),
                        () -> submitCall(
                                request,
                                permit -> scheduleAfter(2 * random.nextDouble(), () -> {
                                    int actual = random.nextInt(cost + 1);
                                    spent[callerIndex] += actual;
                                    permit.settle("usd", actual);
                                    permit.close();
                                    outcomes.add("done");
                                }),
                                error -> outcomes.add(((QuotaExceededException) error).reason())));
            }
            advanceSeconds(600);

            assertThat(outcomes).as("seed " + seed).hasSize(150).containsOnly("done", Reason.RUN_LIMIT);
            assertThat(IntStream.of(spent).skip(1)).as("seed " + seed).allMatch(usd -> usd <= 10);
            assertThat(getWaiterCount()).isZero();
        });
    }

    @Test
    void invalidInputReportsCause() {
        assertThatThrownBy(() -> configureQuotas("per-run=2 usd/day")).hasMessageContaining("no period");
        assertThatThrownBy(() -> configureQuotas("per-run=2 usd, 3 usd")).hasMessageContaining("same unit");
        configureQuotas("per-run=5");
        tryCall(REQUEST);
        assertThatThrownBy(() -> quotas.set("q", "per-run", "2 usd")).hasMessageContaining("not every call pays");
        assertThatThrownBy(() -> quotas.runBalance("q", "requests"))
                .isInstanceOf(IllegalStateException.class)
                .hasMessageContaining("no run");
    }
}
