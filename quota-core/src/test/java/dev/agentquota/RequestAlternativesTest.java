package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.QuotaExceededException.Reason;
import java.time.Duration;
import java.time.LocalDate;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Tests requests that have alternatives, built with {@code QuotaRequest.or}. */
class RequestAlternativesTest extends QuotaTestBase {
    private static final QuotaRequest SECOND = QuotaRequest.of("second");
    private static final QuotaRequest CHEAP = QuotaRequest.of("cheap");

    private void submitAndRecordChoice(QuotaRequest request) {
        long submittedAtMicros = timeSource.nowMicros();
        submitCall(
                request,
                permit -> admittedCalls.add(
                        permit.choice() + " after " + (timeSource.nowMicros() - submittedAtMicros) / 1_000_000));
    }

    private double getTotalUsed(String quota) {
        return quotas.snapshot(quota).total().get(0).used();
    }

    @Test
    void chargesOnlyFirstAlternativeWithCapacity() {
        configureQuotas("total.rate=2/h", "second:total.rate=5/h");

        assertThat(IntStream.range(0, 3)
                        .map(call -> quotas.acquire(REQUEST.or(SECOND)).choice()))
                .containsExactly(0, 0, 1);
        assertThat(List.of(getTotalUsed("q"), getTotalUsed("second"))).containsExactly(2.0, 1.0);
        assertThat(quotas.stats("q").refused(Priority.NORMAL, Reason.LIMIT)).isZero();
    }

    @Test
    void waiterAcquiresFirstAvailableAlternativeAndLeavesOtherQueue() {
        configureQuotas("total.concurrency=1", "second:total.concurrency=1");
        Permit main = acquirePermit(REQUEST);
        Permit second = acquirePermit(SECOND);
        submitAndRecordChoice(REQUEST.or(SECOND));
        advanceSeconds(2);

        second.close();
        main.close();

        assertThat(admittedCalls).containsExactly("1 after 2");
        assertThat(List.of(getTotalUsed("q"), getTotalUsed("second"), (double) getWaiterCount()))
                .containsExactly(0.0, 1.0, 0.0);
    }

    @Test
    void delayedAlternativeActivatesAfterDelay() {
        configureQuotas("total.concurrency=1", "cheap:total.rate=9/s");
        Permit main = acquirePermit(REQUEST);
        submitAndRecordChoice(REQUEST.or(CHEAP, Duration.ofSeconds(5)));
        advanceSeconds(3);
        submitAndRecordChoice(REQUEST.or(CHEAP, Duration.ofSeconds(5)));

        advanceSeconds(4);
        main.close();
        advanceSeconds(9);

        assertThat(admittedCalls).containsExactly("1 after 5", "0 after 4");
    }

    @Test
    void delayedAlternativeActivatesEarlyIfPredecessorsWouldMissDeadline() {
        configureQuotas("total.rate=1/h", "second:total.concurrency=1", "cheap:total.rate=9/s");
        acquirePermit(REQUEST);
        acquirePermit(SECOND);

        submitAndRecordChoice(REQUEST.or(CHEAP, Duration.ofSeconds(5)));
        submitAndRecordChoice(REQUEST.or(SECOND).or(CHEAP, Duration.ofSeconds(5)));
        submitAndRecordChoice(SECOND.or(CHEAP, Duration.ofMinutes(5)).maxWait(Duration.ofSeconds(8)));
        advanceSeconds(60);

        assertThat(admittedCalls).containsExactly("1 after 0", "2 after 5", "1 after 8");
        assertThat(acquirePermit(SECOND.or(CHEAP, Duration.ofSeconds(5))).choice())
                .isOne();
    }

    @Test
    void delayedAlternativeActivatesRegardlessOfItsMaxWait() {
        configureQuotas("total.concurrency=1", "max-wait=60s", "cheap:max-wait=5s");
        acquirePermit(REQUEST);
        submitAndRecordChoice(REQUEST.or(CHEAP, Duration.ofSeconds(5)));
        advanceSeconds(60);

        assertThat(admittedCalls).containsExactly("1 after 5");
    }

    @Test
    void reportsRefusalWithEarliestRetryAndCountsItOnce() {
        configureQuotas("total.rate=1/h", "second:total.rate=1/10min", "cheap:total.concurrency=0");
        acquirePermit(REQUEST);
        acquirePermit(SECOND);

        assertThat(expectRefusal(REQUEST.or(SECOND).or(CHEAP)).quota()).isEqualTo("second");
        assertThat(getRefusal(quotas.acquireAsync(REQUEST.or(SECOND))).retryAfter())
                .contains(Duration.ofMinutes(10));
        assertThat(Stream.of("q", "second").map(name -> quotas.stats(name).refused(Priority.NORMAL, Reason.LIMIT)))
                .containsExactly(0L, 2L);
    }

    @Test
    void priorityAndFairShareApplyToEachAlternative() {
        configureQuotas("total.concurrency=0", "second:total.concurrency=1");
        Permit running = acquirePermit(SECOND);
        IntStream.range(0, 3).forEach(call -> submitCall("flood", SECOND.key("flood")));
        submitCall("light", REQUEST.or(SECOND).key("light"));
        submitCall("urgent", REQUEST.priority(Priority.HIGH).or(SECOND));

        running.close();

        assertThat(admittedCalls).containsExactly("urgent", "flood", "light", "flood", "flood");
    }

    @Test
    void agedAlternativeDoesNotBlockItsSiblings() {
        configureQuotas(
                "total.concurrency=1",
                "second:total.concurrency=1",
                "budget:total.rate=99/day",
                "budget:per-key.rate=9/day");
        acquirePermit(REQUEST);
        Permit second = acquirePermit(SECOND);
        submitAndRecordChoice(REQUEST.or(SECOND).and(QuotaRequest.of("budget")).key("acme"));
        advanceSeconds(20);

        second.close();

        assertThat(admittedCalls).containsExactly("1 after 20");
        assertThat(getTotalUsed("budget")).isOne();
    }

    @Test
    void cancellationRemovesAllAlternatives() {
        configureQuotas("total.concurrency=1", "second:total.concurrency=1", "cheap:total.concurrency=1");
        List<Permit> running = List.of(acquirePermit(REQUEST), acquirePermit(SECOND));

        quotas.acquireAsync(REQUEST.or(SECOND).or(CHEAP, Duration.ofSeconds(5))).cancel(true);
        running.forEach(Permit::close);
        advanceSeconds(10);

        assertThat(Stream.of("q", "second", "cheap").map(this::getTotalUsed)).containsOnly(0.0);
    }

    @Test
    void settlesCostOfChosenAlternative() {
        configureQuotas("total.rate=10 usd/day");

        try (Permit permit = quotas.acquire(
                REQUEST.cost("usd", 11).model("large").or(REQUEST.cost("usd", 2).model("small")))) {
            permit.settle("usd", 1.5);
        }

        assertThat(quotas.spendReport("q", LocalDate.MIN, LocalDate.MAX, SpendBy.MODEL))
                .singleElement()
                .returns("small", SpendRow::model);
        assertThat(getTotalUsed("q")).isEqualTo(1.5);
    }

    @Test
    void validatesAllAlternativesBeforeAcquiring() {
        configureQuotas("total.rate=9/s", "second:shard=far");

        assertThatThrownBy(() -> quotas.acquire(REQUEST.or(CHEAP))).hasMessageContaining("no such quota");
        assertThatThrownBy(() -> quotas.acquire(REQUEST.or(SECOND))).hasMessageContaining("shard");
        assertThatThrownBy(() -> REQUEST.or(SECOND).and(CHEAP.or(SECOND))).hasMessageContaining("Both");
        assertThat(getTotalUsed("q")).isZero();
    }
}
