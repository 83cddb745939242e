package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests how many permit holders are asked to yield. */
class HolderPreemptionTest extends QuotaTestBase {
    private static final QuotaRequest LOW = REQUEST.priority(Priority.LOW);
    private static final QuotaRequest HIGH = REQUEST.priority(Priority.HIGH);

    private List<Permit> acquirePermits(QuotaRequest request, String... keys) {
        return Stream.of(keys).map(key -> acquirePermit(request.key(key))).toList();
    }

    @ParameterizedTest
    @CsvSource({"2, enforce, 1", "3, enforce, 2", "9, enforce, 3", "2, shadow, 3"})
    void preemptionIsBoundedByWaitersPerKeyConcurrency(int perKeyConcurrency, String mode, int expectedYieldCount) {
        configureQuotas(
                "total.concurrency=5",
                "per-key.rate=100/s",
                "per-key.concurrency=" + perKeyConcurrency,
                "keys.a.mode=" + mode);
        acquirePermit(HIGH.key("a"));
        List<Permit> holders = acquirePermits(LOW, "b", "c", "d", "e");
        IntStream.range(0, 3).forEach(i -> submitCall("urgent", HIGH.key("a")));
        assertThat(holders).filteredOn(Permit::shouldYield).hasSize(expectedYieldCount);
    }

    @ParameterizedTest
    @ValueSource(strings = {"total.concurrency=3", "per-key.concurrency=3"})
    void releasedHolderNoLongerCountsAsPreempted(String concurrencySetting) {
        configureQuotas(concurrencySetting);
        List<Permit> holders = acquirePermits(LOW, "a", "a", "a");
        IntStream.range(0, 2).forEach(i -> submitCall(HIGH.key("a"), permit -> {}));
        assertThat(holders.get(0).shouldYield()).isTrue();
        holders.get(0).close();
        assertThat(holders).extracting(Permit::shouldYield).containsExactly(false, true, false);
    }

    @ParameterizedTest
    @ValueSource(strings = {"total.concurrency=3", "per-key.concurrency=3"})
    void cancellingOneOfTwoWaitersRevokesOnePreemption(String concurrencySetting) {
        configureQuotas(concurrencySetting);
        List<Permit> holders = acquirePermits(LOW, "a", "a", "a");
        submitCall("waiter", HIGH.key("a"));
        CompletableFuture<Permit> cancelledCall = quotas.acquireAsync(HIGH.key("a"));
        assertThat(holders).extracting(Permit::shouldYield).containsExactly(true, true, false);
        cancelledCall.cancel(false);
        assertThat(holders.get(2).shouldYield()).isFalse();
        submitCall("another", HIGH.key("a"));
        assertThat(holders.get(2).shouldYield()).isTrue();
    }

    @Test
    void cancellingLowPriorityWaiterRevokesNoPreemption() {
        configureQuotas("total.concurrency=2");
        List<Permit> holders = acquirePermits(LOW, "a", "b");
        submitCall("urgent", HIGH);
        assertThat(holders.get(0).shouldYield()).isTrue();
        quotas.acquireAsync(LOW).cancel(false);
        assertThat(holders.get(1).shouldYield()).isFalse();
    }

    @Test
    void cancellingOwnerRevokesPreemptionOfBorrower() {
        configureQuotas("total.concurrency=3", "per-key.concurrency=1", "per-key.borrow=3x", "borrow-floor=0");
        List<Permit> holders = acquirePermits(REQUEST, "a", "a", "a");
        CompletableFuture<Permit> owner = quotas.acquireAsync(REQUEST.key("b"));
        assertThat(holders).extracting(Permit::shouldYield).containsExactly(false, true, false);
        owner.cancel(false);
        submitCall("another owner", REQUEST.key("c"));
        assertThat(holders.get(2).shouldYield()).isTrue();
    }

    @Test
    void borrowerIsNotPreemptedByEqualPriorityCallOfSameKey() {
        configureQuotas("total.concurrency=3", "per-key.concurrency=1", "per-key.borrow=2x", "borrow-floor=0");
        List<Permit> holders = acquirePermits(REQUEST, "a", "a", "b");
        submitCall(HIGH.key("c"), permit -> {});
        holders.get(0).close();
        submitCall("same key", REQUEST.key("a"));
        assertThat(holders.get(1).shouldYield()).isFalse();
    }

    @Test
    void parentResumesAfterChildRefusalOnlyWithItsSlot() {
        configureQuotas("total.concurrency=1");
        QuotaRequest job = REQUEST.priority(Priority.LOW).maxWait(Duration.ofSeconds(1));
        Permit parent = acquirePermit(job);
        CompletableFuture<Permit> urgent = quotas.acquireAsync(REQUEST.priority(Priority.HIGH));
        CompletableFuture<Long> otherRunningCount = CompletableFuture.supplyAsync(
                () -> {
                    try (Scope scope = parent.makeCurrent();
                            Permit child = quotas.acquireNested(job)) {
                        child.checkpoint();
                        return -1L;
                    } catch (QuotaExceededException e) {
                        return quotas.stats("q").inFlight() - 1;
                    }
                },
                task -> new Thread(task).start());
        await().until(() -> urgent.isDone() && quotas.stats("q").waiting(Priority.LOW) == 1);
        for (int timeouts = 0; timeouts < 3; timeouts++) {
            advanceSeconds(1);
            await().until(() -> quotas.stats("q").waiting(Priority.LOW) == 1);
        }
        urgent.join().close();
        assertThat(otherRunningCount.join()).isZero();
        assertThat(tryCall(REQUEST)).isFalse();
        parent.close();
        assertThat(tryCall(REQUEST)).isTrue();
    }
}
