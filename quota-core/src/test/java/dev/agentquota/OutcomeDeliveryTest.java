package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.QuotaExceededException.Reason;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests which thread completes a call, and with which outcome. */
class OutcomeDeliveryTest extends QuotaTestBase {
    @Test
    void onlyQueuedCallsCompleteOnExecutor() {
        List<Runnable> tasks = new ArrayList<>();
        configureQuotas(builder -> builder.executor(tasks::add), "total.concurrency=2", "reserve.high=50%");
        Permit running = acquirePermit(REQUEST);
        submitCall("waited", REQUEST);
        submitCall("bypassed the queue", REQUEST.priority(Priority.HIGH));
        running.close();
        assertThat(admittedCalls).containsExactly("bypassed the queue");
        tasks.forEach(Runnable::run);
        assertThat(admittedCalls).containsExactly("bypassed the queue", "waited");
    }

    @Test
    void longQueueDrainIsHandedOffToTimer() {
        TimeSource advancingTimeSource = new TimeSource() {
            @Override
            public long nowMicros() {
                return timeSource.nowMicros() + 10L * admittedCalls.size();
            }

            @Override
            public Runnable schedule(long atMicros, Runnable task) {
                return timeSource.schedule(atMicros, task);
            }

            @Override
            public Executor executor() {
                return Runnable::run;
            }
        };
        configureQuotas(builder -> builder.timeSource(advancingTimeSource), "total.rate=1/20s");
        acquirePermit(REQUEST);
        IntStream.range(0, 500).forEach(i -> submitCall("w", REQUEST.maxWait(Duration.ofDays(1))));
        quotas.set("q", "total.rate", "unlimited");
        assertThat(admittedCalls.size()).isBetween(300, 499);
        advanceSeconds(1);
        assertThat(admittedCalls).hasSize(500);
    }

    @Test
    void onlyQueuedCallsTimeOutAndWaitListenerReceivesReason() {
        List<Reason> reasons = new ArrayList<>();
        configureQuotas(
                builder -> builder.waitListener((quota, key, priority) ->
                        decision -> reasons.add(decision.refusal().reason())),
                "total.concurrency=1");
        acquirePermit(REQUEST);
        submitCall("waiter", REQUEST);
        assertThat(expectRefusal(REQUEST).reason()).isEqualTo(Reason.LIMIT);
        advanceSeconds(30);
        assertThat(reasons).containsExactly(Reason.TIMEOUT);
    }

    @ParameterizedTest
    @CsvSource({"total, HIGH", "total, NORMAL", "per-key, HIGH", "per-key, NORMAL", "per-key, LOW"})
    void refusesCallThatWouldMissDeadlineImmediatelyDespiteQueue(String scope, Priority priority) {
        configureQuotas(scope + ".rate=1/20s");
        QuotaRequest request = REQUEST.key("a");
        acquirePermit(request);
        submitCall("waiter", request);
        QuotaExceededException refusal =
                getRefusal(quotas.acquireAsync(request.priority(priority).maxWait(Duration.ofSeconds(19))));
        assertThat(refusal.reason()).isEqualTo(Reason.LIMIT);
        assertThat(refusal.retryAfter()).contains(Duration.ofSeconds(20));
    }

    @ParameterizedTest
    @CsvSource({"total", "per-key"})
    void smallerHighPriorityCallAdvancesWakeUpTime(String scope) {
        configureQuotas(scope + ".rate=100 tokens/10s");
        QuotaRequest request = REQUEST.key("a");
        acquirePermit(request.cost("tokens", 100)).close();
        submitCall("large", request.cost("tokens", 100));
        submitCall("urgent", request.cost("tokens", 10).priority(Priority.CRITICAL));
        advanceSeconds(1);
        assertThat(admittedCalls).containsExactly("urgent");
        advanceSeconds(10);
        assertThat(admittedCalls).containsExactly("urgent", "large");
    }

    @Test
    void timeoutMessageOmitsAncestorHoldingAnotherQuota() {
        configureQuotas("total.concurrency=1", "r:total.concurrency=1");
        acquirePermit(REQUEST);
        try (Permit parent = acquirePermit(QuotaRequest.of("r"));
                Scope scope = parent.makeCurrent()) {
            CompletableFuture<Permit> child = quotas.acquireAsync(REQUEST);
            advanceSeconds(30);
            assertThat(getRefusal(child)).hasMessageNotContaining("ancestor");
        }
    }

    @Test
    void errorFromWaitListenerDoesNotReachCaller() {
        configureQuotas(
                builder -> builder.waitListener((_, _, _) -> {
                    throw new NoClassDefFoundError("io/micrometer/Tracer");
                }),
                "total.rate=1/s");
        tryCall(REQUEST);

        submitCall("waiter", REQUEST);
        advanceSeconds(1);

        assertThat(admittedCalls).containsExactly("waiter");
    }
}
