package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.tuple;

import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.spi.CallWaitListener;
import dev.agentquota.spi.LoggedDecision;
import dev.agentquota.spi.LoggedDecision.Outcome;
import dev.agentquota.spi.ProviderResponseException;
import dev.agentquota.spi.QuotaIntegration;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** Tests the decision log, and the parts of snapshots that say why a call waited, was refused or was costly. */
class ExplainedCallsTest {
    private static final QuotaRequest BUDGET = QuotaRequest.of("budget").key("acme");
    private static final QuotaRequest SEAT_AND_BUDGET =
            QuotaRequest.of("seat").key("acme").and(BUDGET);
    private static final QuotaRequest WITH_ALTERNATIVES = QuotaRequest.of("seat")
            .key("acme")
            .and(QuotaRequest.of("large"))
            .or(QuotaRequest.of("seat").key("acme").and(QuotaRequest.of("small")));

    private final ManualTimeSource time = new ManualTimeSource();
    private final List<String> blockingQuotas = new ArrayList<>();
    private String traceId = "trace-1";
    private final QuotaIntegration quotas = QuotaIntegration.of(Quotas.builder()
            .timeSource(time)
            .traceIds(() -> traceId)
            .waitListener((CallWaitListener) (_, _, _) -> decision -> blockingQuotas.add(decision.quota()))
            .quota("budget", q -> q.perKeyRate("1/10s"))
            .quota("seat", q -> q.perKeyConcurrency(5))
            .quota("large", q -> q.totalConcurrency(1))
            .quota("small", q -> q.totalConcurrency(1))
            .quota("llm", q -> q.totalRate("10/s"))
            .build());

    @AfterEach
    void closeQuotas() {
        quotas.close();
    }

    @Test
    void keepsLastTwentyRefusalsNewestFirst() {
        quotas.acquire(BUDGET).close();
        assertThat(quotas.listDecisions("budget", "acme")).isEmpty();
        IntStream.range(0, 25)
                .forEach(i -> quotas.tryAcquire(BUDGET.caller(Caller.none().withRun("run-" + i))));

        List<LoggedDecision> decisions = quotas.listDecisions("budget", "acme");
        assertThat(decisions).hasSize(20);
        assertThat(decisions.getFirst())
                .isEqualTo(new LoggedDecision(
                        time.nowMicros(), Outcome.REFUSED, Reason.LIMIT, "1/10s", "budget", 0, "run-24", "trace-1"));
        assertThat(decisions.getLast().run()).isEqualTo("run-5");

        quotas.eraseKey("budget", "acme");
        assertThat(quotas.listDecisions("budget", "acme")).isEmpty();
    }

    @Test
    void attributesWaitsToBlockingQuotaAndOriginalTrace() {
        quotas.acquire(BUDGET).close();
        CompletableFuture<Permit> first = quotas.acquireAsync(SEAT_AND_BUDGET);
        CompletableFuture<Permit> second = quotas.acquireAsync(SEAT_AND_BUDGET);
        traceId = "unrelated";
        assertThat(quotas.snapshot("seat", "acme").status())
                .isEqualTo("Calls wait for its own limit of 1/10s on quota 'budget'.");

        second.cancel(false);
        time.advance(Duration.ofSeconds(10));
        first.join().close();

        assertThat(quotas.listDecisions("seat", "acme"))
                .isEqualTo(quotas.listDecisions("budget", "acme"))
                .extracting(
                        LoggedDecision::outcome,
                        LoggedDecision::blockingQuota,
                        LoggedDecision::limit,
                        LoggedDecision::waitMicros,
                        LoggedDecision::traceId)
                .containsExactly(
                        tuple(Outcome.ADMITTED, "budget", "1/10s", 10_000_000L, "trace-1"),
                        tuple(Outcome.WITHDRAWN, "budget", "1/10s", 0L, "trace-1"));
        assertThat(blockingQuotas).containsExactly("budget", "budget");
    }

    @Test
    void evictsLeastRecentlyAffectedKeys() {
        quotas.set("budget", "mode", "paused");
        for (int i = 0; i < 11_000; i++) {
            quotas.tryAcquire(BUDGET.key("key-" + i));
            if (i == 5000) {
                quotas.tryAcquire(BUDGET.key("key-0"));
            }
        }
        assertThat(quotas.listDecisions("budget", "key-0")).hasSize(2);
        assertThat(IntStream.range(1, 11_000)
                        .filter(i -> !quotas.listDecisions("budget", "key-" + i).isEmpty())
                        .toArray())
                .isEqualTo(IntStream.range(1001, 11_000).toArray());
    }

    @Test
    void countsCallWithAlternativesOnce() {
        Permit large = quotas.acquire(WITH_ALTERNATIVES);
        Permit small = quotas.acquire(WITH_ALTERNATIVES);
        CompletableFuture<Permit> waiting = quotas.acquireAsync(WITH_ALTERNATIVES);
        assertThat(quotas.snapshot("seat").waiting()).containsEntry(Priority.NORMAL, 1);
        assertThat(quotas.snapshot("seat", "acme").waiting()).isEqualTo(1);
        assertThat(quotas.snapshot("seat", "acme").status()).contains("shared limit of concurrency 1 on quota '");

        time.advance(Duration.ofSeconds(1));
        small.close();
        time.advance(Duration.ZERO);
        waiting.join().close();
        large.fail(new ProviderResponseException(503, _ -> null, ""));
        large.close();

        assertThat(quotas.snapshot("seat").waiting()).containsEntry(Priority.NORMAL, 0);
        assertThat(blockingQuotas).containsExactly("small");
        assertThat(quotas.listDecisions("seat", "acme"))
                .extracting(LoggedDecision::outcome)
                .containsExactly(Outcome.ADMITTED);
        assertThat(quotas.snapshot("small").alternatives())
                .extracting(QuotaSnapshot.Alternative::admitted, QuotaSnapshot.Alternative::failed)
                .containsExactly(tuple(1L, 1L), tuple(2L, 0L));
    }

    @Test
    void reportsRunSpendWithoutRunLimit() {
        try (Scope run = Caller.none().withRun().enter()) {
            assertThat(quotas.runBalance("llm", "usd").spent()).isZero();
            for (int i = 0; i < 3; i++) {
                try (Permit permit = quotas.acquire(QuotaRequest.of("llm").cost("usd", 1))) {
                    permit.settle("usd", 0.1);
                }
            }
            assertThat(quotas.runBalance("llm", "usd").spent()).isEqualByComparingTo("0.3");
            assertThat(quotas.runBalance("llm", "requests").spent()).isEqualByComparingTo("3");
            assertThat(quotas.runBalance("llm", "usd").budget()).isEqualTo("unlimited");
        }
    }

    @Test
    void reportsLateTenantAndReachedRunLimit() {
        quotas.acquire(QuotaRequest.of("llm").cost("usd", 0)).close();
        quotas.set("llm", "per-run", "1 usd");
        QuotaRequest request = QuotaRequest.of("llm")
                .cost("usd", 0.4)
                .caller(Caller.none().withRun().withTenant("acme"));
        quotas.acquire(request).close();
        quotas.acquire(request).close();
        assertThat(quotas.snapshot("llm").runs().getFirst().limitReached()).isFalse();

        quotas.tryAcquire(request);
        assertThat(quotas.snapshot("llm").runs())
                .extracting(QuotaSnapshot.Run::tenant, QuotaSnapshot.Run::limitReached)
                .containsExactly(tuple("acme", true));
    }

    @Test
    void reportsHeadersOnlyWhileTheyLowerCapacity() {
        quotas.set("llm", "backoff", "true");
        quotas.reportRemaining("llm", "requests", 11);
        assertThat(quotas.snapshot("llm").headerLimit()).isNull();

        quotas.reportRemaining("llm", "requests", 1);
        assertThat(quotas.snapshot("llm").headerLimit().remaining()).isEqualTo(1);
        time.advance(Duration.ofSeconds(10));
        assertThat(quotas.snapshot("llm").headerLimit()).isNull();
    }
}
