package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests each fairness mechanism under sustained overload, against a control in which it is disabled. */
class FairnessSimulationTest extends QuotaTestBase {
    private final Map<String, Double> usageByName = new HashMap<>();

    /** Keeps {@code callCount} calls waiting or running, and adds the settled usage of each to {@code usageByName}. */
    private void sustainLoad(String name, QuotaRequest request, int callCount, double tokens, double seconds) {
        for (int i = 0; i < callCount; i++) {
            submitCall(
                    request,
                    permit -> scheduleAfter(seconds, () -> {
                        permit.settle("tokens", tokens);
                        permit.close();
                        usageByName.merge(name, tokens, Double::sum);
                        sustainLoad(name, request, 1, tokens, seconds);
                    }));
        }
    }

    private double getUsageShare(String name) {
        return usageByName.get(name)
                / usageByName.values().stream().mapToDouble(Double::doubleValue).sum();
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void keysShareTokensByWeightAndSettledUsage(boolean keyed) {
        configureQuotas("total.rate=1000 tokens/s", "max-wait=1h", "keys.b.weight=2", "keys.c.weight=5");
        QuotaRequest request = REQUEST.cost("tokens", 400);
        sustainLoad("a", request.key(keyed ? "a" : null), 200, 350, 0.1);
        sustainLoad("b", request.key(keyed ? "b" : null), 10, 20, 0.1);
        sustainLoad("c", request.key(keyed ? "c" : null), 10, 100, 0.1);
        advanceSeconds(600);
        if (keyed) {
            Map.of("a", 1 / 8.0, "b", 2 / 8.0, "c", 5 / 8.0)
                    .forEach((name, share) ->
                            assertThat(getUsageShare(name) / share).as(name).isCloseTo(1, within(0.05)));
        } else {
            assertThat(getUsageShare("a")).isGreaterThan(0.9);
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void keysShareSlotsByHoldTime(boolean keyed) {
        configureQuotas("total.concurrency=4", "max-wait=1h", "keys.quick.weight=3");
        sustainLoad("slow", REQUEST.cost("tokens", 0).key(keyed ? "slow" : null), 20, 5, 5);
        sustainLoad("quick", REQUEST.cost("tokens", 0).key(keyed ? "quick" : null), 20, 0.2, 0.2);
        advanceSeconds(1200);
        assertThat(getUsageShare("quick")).isCloseTo(keyed ? 0.75 : 0.04, within(0.03));
    }

    @ParameterizedTest
    @CsvSource({"10x, 16", "1x, 5"})
    void soleActiveKeyBorrowsSlotsToFloorAndOwnerRegainsShare(String borrow, int expectedInFlight) {
        configureQuotas("total.concurrency=20", "per-key.concurrency=5", "per-key.borrow=" + borrow, "max-wait=1h");
        sustainLoad("borrower", REQUEST.cost("tokens", 0).key("borrower"), 50, 1, 1);
        advanceSeconds(30.5);
        assertThat(quotas.stats("q").inFlight()).isEqualTo(expectedInFlight);
        List<CompletableFuture<Permit>> ownerCalls = Stream.generate(() -> quotas.acquireAsync(REQUEST.key("owner")))
                .limit(5)
                .toList();
        assertThat(ownerCalls.subList(0, 4)).allMatch(CompletableFuture::isDone);
        advanceSeconds(0.5);
        assertThat(ownerCalls).allMatch(call -> call.isDone() && !call.isCompletedExceptionally());
        advanceSeconds(10);
        assertThat(quotas.stats("q").inFlight()).isEqualTo(Math.max(10, expectedInFlight));
    }

    @ParameterizedTest
    @CsvSource({"10x, 100", "1x, 20"})
    void soleActiveKeyBorrowsIdleRateAndOwnerKeepsBurst(String borrow, double perSecond) {
        configureQuotas("total.rate=100/s", "per-key.rate=20/s", "per-key.borrow=" + borrow, "max-wait=1h");
        sustainLoad("borrower", REQUEST.cost("tokens", 0).key("borrower"), 10, 1, 0.01);
        advanceSeconds(10);
        usageByName.clear();
        advanceSeconds(20);
        assertThat(usageByName.get("borrower") / 20).isCloseTo(perSecond, within(1.0));
        assertThat(exhaustLimit(REQUEST.key("owner"))).isBetween(19, 20);
    }

    /** Submits a short critical call every 7 seconds for 10 minutes and returns the maximum wait. */
    private double measureMaxCriticalWaitSeconds() {
        List<Long> waits = new ArrayList<>();
        advanceSeconds(0.5);
        scheduleEvery(7, () -> {
            long submittedAtMicros = timeSource.nowMicros();
            submitCall(REQUEST.priority(Priority.CRITICAL), permit -> {
                waits.add(timeSource.nowMicros() - submittedAtMicros);
                scheduleAfter(0.1, permit::close);
            });
        });
        advanceSeconds(600);
        assertThat(waits).hasSizeGreaterThan(70);
        return Collections.max(waits) / 1e6;
    }

    @ParameterizedTest
    @CsvSource({"10%, 0, 0", "0%, 50, 61"})
    void reserveEliminatesCriticalWaitBehindLongCalls(String reserve, double minWaitSeconds, double maxWaitSeconds) {
        configureQuotas("total.concurrency=10", "reserve.critical=" + reserve, "max-wait=1h");
        sustainLoad("batch", REQUEST.cost("tokens", 0), 30, 1, 60);
        assertThat(measureMaxCriticalWaitSeconds()).isBetween(minWaitSeconds, maxWaitSeconds);
    }

    @ParameterizedTest
    @CsvSource({"true, 0, 1", "false, 50, 61"})
    void preemptionShortensCriticalWaitBehindLongCalls(boolean yields, double minWaitSeconds, double maxWaitSeconds) {
        configureQuotas("total.concurrency=2", "max-wait=1h");
        IntStream.range(0, 2).forEach(i -> runBatches(yields));
        assertThat(measureMaxCriticalWaitSeconds()).isBetween(minWaitSeconds, maxWaitSeconds);
        assertThat(usageByName.get("batch")).isGreaterThanOrEqualTo(18);
    }

    private void runBatches(boolean yields) {
        submitCall(REQUEST.priority(Priority.LOW), permit -> runBatchStep(permit, 60, yields));
    }

    @SuppressWarnings("FutureReturnValueIgnored") // a slot that is never reacquired lowers the batch count
    private void runBatchStep(Permit permit, int seconds, boolean yields) {
        if (seconds == 0) {
            permit.close();
            usageByName.merge("batch", 1.0, Double::sum);
            runBatches(yields);
        } else if (yields && permit.shouldYield()) {
            permit.releaseWhileAsync(() -> CompletableFuture.completedFuture(true))
                    .thenRun(() -> runBatchStep(permit, seconds, yields));
        } else {
            scheduleAfter(1, () -> runBatchStep(permit, seconds - 1, yields));
        }
    }

    @ParameterizedTest
    @CsvSource({"10s, 0.1", "1day, 0"})
    void agingGivesLowPriorityOneTenthOfAdmissions(String aging, double share) {
        configureQuotas("total.concurrency=1", "max-wait=1h", "aging=" + aging);
        usageByName.put("low", 0.0);
        sustainLoad("high", REQUEST.cost("tokens", 0).priority(Priority.HIGH), 5, 1, 0.1);
        sustainLoad("low", REQUEST.cost("tokens", 0).priority(Priority.LOW), 100, 1, 0.1);
        advanceSeconds(1000);
        assertThat(getUsageShare("low")).isCloseTo(share, within(0.005));
    }
}
