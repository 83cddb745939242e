package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import dev.agentquota.QuotaExceededException.Reason;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

@Timeout(60)
class PermitTest extends QuotaTestBase {
    private static final QuotaRequest LOW = REQUEST.priority(Priority.LOW);
    private static final QuotaRequest HIGH = REQUEST.priority(Priority.HIGH);

    private double getRemaining() {
        return quotas.snapshot("q").total().get(0).remaining();
    }

    @ParameterizedTest
    @CsvSource({"80000, 800000", "3, 30"})
    @Tag("stress")
    void refillHasNoRoundingError(int perSecond, int expectedCount) {
        configureQuotas("total.rate=" + perSecond + "/s");
        exhaustLimit(REQUEST);
        int admittedCount = 0;
        for (int step = 0; step < 100_000; step++) {
            advanceSeconds(0.0001);
            admittedCount += exhaustLimit(REQUEST);
        }
        assertThat(admittedCount).isEqualTo(expectedCount);
    }

    @Test
    void onlyFirstValidSettlementApplies() {
        configureQuotas("total.rate=1000 tokens/min", "total.concurrency=1");
        Permit permit = acquirePermit(REQUEST.cost("tokens", 500).cost("usd", 2));
        permit.settle("tokens", null);
        permit.settle("tokens", -1);
        assertThat(getRemaining()).isEqualTo(500);
        permit.settle("tokens", 120);
        permit.settle("tokens", 0);
        assertThatThrownBy(() -> permit.settle("credits", 1)).hasMessageContaining("no cost in that unit");
        assertThat(quotas.stats("q").inFlight()).isOne();
        permit.close();
        permit.close();
        permit.settle("usd", 0);
        assertThat(getRemaining()).isEqualTo(880);
        assertThat(quotas.stats("q").spent()).isEqualTo(Map.of("tokens", 120.0, "usd", 2.0));
        assertThat(quotas.stats("q").inFlight()).isZero();
        assertThat(Stream.generate(() ->
                                quotas.tryAcquire(REQUEST.cost("tokens", 1)).admitted())
                        .limit(2))
                .containsExactly(true, false);
    }

    @Test
    void unclosedPermitDoesNotStopRefill() {
        configureQuotas("total.rate=1000 tokens/min");
        acquirePermit(REQUEST.cost("tokens", 1000));
        advanceSeconds(60);
        assertThat(getRemaining()).isEqualTo(1000);
    }

    @Test
    void preemptsNoMoreHoldersThanNeeded() {
        configureQuotas("total.concurrency=3");
        List<Permit> holders = List.of(acquirePermit(LOW), acquirePermit(LOW), acquirePermit(HIGH));
        submitCall("equal", LOW);
        assertThat(holders).noneMatch(Permit::shouldYield);
        CompletableFuture<Permit> urgent = quotas.acquireAsync(HIGH);
        assertThat(holders.get(2).shouldYield()).isFalse();
        assertThat(holders).extracting(Permit::shouldYield).containsExactly(true, false, false);
        urgent.cancel(false);
        assertThat(holders).noneMatch(Permit::shouldYield);
    }

    @Test
    void checkpointReleasesAndReacquiresSlotWithoutRateCost() {
        configureQuotas("total.rate=2/h", "total.concurrency=1");
        Permit batch = acquirePermit(LOW);
        batch.checkpoint();
        CompletableFuture<Permit> alert = quotas.acquireAsync(HIGH);
        CompletableFuture<Boolean> reacquisition = CompletableFuture.supplyAsync(() -> {
            batch.checkpoint();
            return true;
        });
        Permit running = alert.join();
        await().until(() -> getWaiterCount() == 1);
        assertThat(reacquisition).isNotDone();
        running.close();
        assertThat(reacquisition.join()).isTrue();
        assertThat(quotas.snapshot("q").total())
                .extracting(QuotaSnapshot.Use::used)
                .containsExactly(2.0, 1.0);
        batch.close();
        assertThat(quotas.snapshot("q").total().get(1).used()).isZero();
        assertThat(quotas.stats("q").yielded()).isOne();
    }

    @Test
    void ownerPreemptsBorrowerButNotAnotherOwner() {
        configureQuotas("total.concurrency=2", "per-key.concurrency=1", "per-key.borrow=2x", "borrow-floor=0");
        Permit ownedPermit = acquirePermit(REQUEST.key("a"));
        Permit borrowedPermit = acquirePermit(REQUEST.key("a"));
        submitCall("more of a", REQUEST.key("a"));
        assertThat(borrowedPermit.shouldYield()).isFalse();
        submitCall("b", REQUEST.key("b"));
        assertThat(ownedPermit.shouldYield()).isFalse();
        assertThat(borrowedPermit.shouldYield()).isTrue();
        borrowedPermit.close();
        assertThat(admittedCalls).containsExactly("b", "more of a");
    }

    @Test
    void higherPriorityCallPreemptsHolderOfSameKey() {
        configureQuotas("per-key.concurrency=1");
        Permit other = acquirePermit(LOW.key("b"));
        Permit holder = acquirePermit(LOW.key("a"));
        submitCall("urgent", HIGH.key("a"));
        assertThat(List.of(other, holder)).extracting(Permit::shouldYield).containsExactly(false, true);
    }

    @Test
    void callBlockedByRatePreemptsNoHolder() {
        configureQuotas("total.rate=1/10s", "total.concurrency=1");
        Permit holder = acquirePermit(LOW);
        submitCall("urgent", HIGH);
        assertThat(holder.shouldYield()).isFalse();
        advanceSeconds(10);
        assertThat(holder.shouldYield()).isTrue();
    }

    @ParameterizedTest
    @ValueSource(strings = {"total.concurrency=1", "per-key.concurrency=1"})
    void nestedCallReusesSlotBypassesWaitersAndConsumesRate(String concurrencySetting) {
        configureQuotas("total.rate=3/h", concurrencySetting);
        QuotaRequest request = REQUEST.key("a");
        try (Permit outer = quotas.acquireNested(request);
                Scope scope = outer.makeCurrent()) {
            submitCall("waiter", request.priority(Priority.CRITICAL));
            assertThat(tryCall(request)).isFalse();
            quotas.acquireNested(request).close();
            assertThat(Permit.current()).isSameAs(outer);
            assertThat(admittedCalls).isEmpty();
        }
        assertThat(admittedCalls).containsExactly("waiter");
        assertThat(getRemaining()).isZero();
    }

    @Test
    void nestedCallWithDifferentKeyAcquiresThatKeysSlot() {
        configureQuotas("total.concurrency=2", "per-key.concurrency=1");
        Permit permitB = acquirePermit(REQUEST.key("b"));
        try (Permit outer = acquirePermit(REQUEST.key("a"));
                Scope scope = outer.makeCurrent()) {
            submitCall("waiter", REQUEST.key("c"));
            assertThatThrownBy(() -> quotas.acquireNested(REQUEST.key("b").maxWait(Duration.ZERO)))
                    .hasMessageContaining("concurrency 1");
            quotas.acquireNested(REQUEST.key("d")).close();
        }
        permitB.close();
        assertThat(admittedCalls).containsExactly("waiter");
    }

    @Test
    void releaseWhileOnNestedPermitReleasesParentSlot() {
        configureQuotas("total.concurrency=1", "max-queue=0");
        try (Permit outer = acquirePermit(REQUEST);
                Scope scope = outer.makeCurrent();
                Permit inner = quotas.acquireNested(REQUEST)) {
            assertThat(inner.releaseWhile(() -> tryCall(REQUEST))).isTrue();
            assertThat(tryCall(REQUEST)).isFalse();
            assertThatThrownBy(() -> outer.releaseWhile(() -> List.of().get(0)))
                    .isInstanceOf(IndexOutOfBoundsException.class);
            assertThat(tryCall(REQUEST)).isFalse();
        }
        assertThat(tryCall(REQUEST)).isTrue();
    }

    @Test
    void reacquisitionIgnoresMaxQueueAndTimesOutAfterMaxWait() {
        configureQuotas("total.concurrency=1", "max-queue=0");
        Permit parent = acquirePermit(REQUEST);
        CompletableFuture<Permit> child = parent.releaseWhileAsync(() -> quotas.acquireAsync(REQUEST));
        advanceSeconds(29);
        assertThat(child).isNotDone();
        advanceSeconds(1);
        assertThat(getRefusalReason(child)).isEqualTo(Reason.TIMEOUT);
        parent.close();
        assertThat(getRemaining()).isZero();
    }

    @Test
    void reacquisitionBypassesCallsBlockedByRate() {
        configureQuotas("total.rate=1/20s", "total.concurrency=1");
        Permit parent = acquirePermit(LOW);
        submitCall("urgent", HIGH);
        assertThat(parent.releaseWhileAsync(() -> CompletableFuture.completedFuture("done")))
                .isCompletedWithValue("done");
    }

    @Test
    void nestedCallDoesNotWaitForSlotReacquiredByParent() {
        configureQuotas("total.concurrency=1");
        try (Permit outer = acquirePermit(REQUEST.key("a"));
                Scope scope = outer.makeCurrent();
                Permit inner = quotas.acquireNested(REQUEST.key("a"))) {
            CompletableFuture<Boolean> work = new CompletableFuture<>();
            CompletableFuture<Boolean> reacquisition = inner.releaseWhileAsync(() -> work);
            Permit other = acquirePermit(REQUEST.key("b"));
            work.complete(true);
            submitCall("behind", LOW.key("c"));
            other.close();
            assertThat(reacquisition).isCompletedWithValue(true);
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"total.concurrency=1", "total.rate=100/s"})
    void nestedCallBypassesAgedCallsBlockedByItsParent(String limit) {
        configureQuotas(limit, "r:total.concurrency=1", "max-wait=1min", "r:max-wait=1min");
        QuotaRequest requestR = QuotaRequest.of("r");
        Permit parent = acquirePermit(REQUEST.and(requestR));
        submitCall("r", requestR);
        submitCall("both", REQUEST.and(requestR));
        advanceSeconds(11);
        try (Scope scope = parent.makeCurrent()) {
            quotas.acquireNested(REQUEST.maxWait(Duration.ZERO)).close();
        }
        parent.close();
        assertThat(admittedCalls).containsExactly("r", "both");
    }

    @Test
    void reacquiresSlotAfterCheckedException() {
        configureQuotas("total.concurrency=1");
        Permit parent = acquirePermit(REQUEST);
        assertThatThrownBy(
                        () -> parent.releaseWhile(() -> PermitTest.<RuntimeException>throwUnchecked(new IOException())))
                .isInstanceOf(IOException.class);
        assertThat(tryCall(REQUEST)).isFalse();
    }

    @SuppressWarnings("unchecked")
    private static <E extends Exception> void throwUnchecked(Exception checked) throws E {
        throw (E) checked;
    }

    @Test
    void higherPriorityCallThatCannotBorrowPreemptsOwnerOfSameKey() {
        configureQuotas("total.concurrency=2", "per-key.concurrency=1", "per-key.borrow=2x");
        acquirePermit(REQUEST.key("b"));
        Permit holder = acquirePermit(LOW.key("a"));
        submitCall("urgent", HIGH.key("a"));
        assertThat(holder.shouldYield()).isTrue();
    }

    @Test
    void preemptionIsResetWhenWaiterCancels() {
        configureQuotas("total.concurrency=2");
        List<Permit> holders = List.of(acquirePermit(LOW), acquirePermit(LOW));
        CompletableFuture<Permit> first = quotas.acquireAsync(HIGH);
        assertThat(holders.get(0).shouldYield()).isTrue();
        first.cancel(false);
        submitCall("second", HIGH);
        assertThat(holders.get(1).shouldYield()).isTrue();
    }

    @Test
    void timeoutMessageNamesAncestorHoldingSlot() {
        configureQuotas("total.concurrency=1");
        Permit parent = acquirePermit(REQUEST);
        Caller capturedCaller;
        try (Scope scope = parent.makeCurrent()) {
            capturedCaller = Caller.current();
        }
        CompletableFuture<Permit> child = quotas.acquireAsync(REQUEST.caller(capturedCaller));
        CompletableFuture<Permit> unrelatedCall = quotas.acquireAsync(REQUEST);
        advanceSeconds(30);
        assertThat(getRefusal(child)).hasMessageContaining("its own ancestor");
        assertThat(getRefusal(unrelatedCall)).hasMessageNotContaining("ancestor");
    }
}
