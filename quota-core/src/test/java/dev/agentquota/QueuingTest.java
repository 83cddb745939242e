package dev.agentquota;

import static dev.agentquota.Priority.BACKGROUND;
import static dev.agentquota.Priority.CRITICAL;
import static dev.agentquota.Priority.HIGH;
import static dev.agentquota.Priority.LOW;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import dev.agentquota.QuotaExceededException.Reason;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** Tests the order, timeouts, cancellation and bounds of waiting calls. */
@Timeout(120)
class QueuingTest extends QuotaTestBase {
    private static final QuotaRequest REQUEST_R = QuotaRequest.of("r");

    @Test
    void ordersByPriorityThenRoundRobinByKeyThenFifo() {
        configureQuotas("total.concurrency=1");
        Permit running = acquirePermit(REQUEST);
        submitCall("background", REQUEST.priority(BACKGROUND));
        submitCall("low", REQUEST.priority(LOW));
        Stream.of("a1", "a2", "a3", "b1", "b2").forEach(name -> submitCall(name, REQUEST.key(name.substring(0, 1))));
        submitCall("high", REQUEST.priority(HIGH));
        submitCall("critical", REQUEST.priority(CRITICAL));
        running.close();
        assertThat(admittedCalls)
                .containsExactly("critical", "high", "a1", "b1", "a2", "b2", "a3", "low", "background");
    }

    @Test
    void smallNewCallOvertakesOnlyWithHigherPriority() {
        configureQuotas("total.rate=100 tokens/10s");
        acquirePermit(REQUEST.cost("tokens", 50));
        submitCall("large", REQUEST.cost("tokens", 100));
        assertThat(expectRefusal(REQUEST.key("other").cost("tokens", 1)).limit())
                .isEqualTo("100 tokens/10s");
        assertThat(tryCall(REQUEST.cost("tokens", 10).priority(HIGH))).isTrue();
        advanceSeconds(5.999);
        assertThat(admittedCalls).isEmpty();
        advanceSeconds(0.001);
        assertThat(admittedCalls).containsExactly("large");
    }

    @Test
    void largeCallIsNotStarvedByStreamOfNewKeys() {
        configureQuotas("total.rate=100 tokens/s", "max-wait=1h");
        acquirePermit(REQUEST.cost("tokens", 100)).close();
        submitCall("large", REQUEST.key("large").cost("tokens", 100));
        submitCall("large", REQUEST.key("large").cost("tokens", 100));
        AtomicInteger keyCounter = new AtomicInteger();
        scheduleEvery(
                0.04,
                () -> submitCall(
                        "small",
                        REQUEST.key("k" + keyCounter.incrementAndGet())
                                .cost("tokens", 5)
                                .maxWait(Duration.ofSeconds(2))));
        advanceSeconds(120);
        assertThat(admittedCalls).filteredOn("large"::equals).hasSize(2);
    }

    @Test
    void resolvesMaxWaitFromRequestThenCallerThenQuota() {
        configureQuotas("total.concurrency=1", "r:total.concurrency=1", "r:max-wait=7s");
        acquirePermit(REQUEST.and(REQUEST_R));
        Caller caller = Caller.none().withMaxWait(Duration.ofSeconds(5));
        Map<Integer, CompletableFuture<Permit>> calls = new TreeMap<>(Map.of(
                3, quotas.acquireAsync(REQUEST_R.caller(caller).maxWait(Duration.ofSeconds(3))),
                5, quotas.acquireAsync(REQUEST_R.caller(caller)),
                7, quotas.acquireAsync(REQUEST_R.defaultMaxWait(Duration.ZERO)),
                9, quotas.acquireAsync(REQUEST.defaultMaxWait(Duration.ofSeconds(9))),
                30, quotas.acquireAsync(REQUEST)));
        CompletableFuture<Permit> unboundedCall =
                quotas.acquireAsync(REQUEST.maxWait(ChronoUnit.FOREVER.getDuration()));
        for (int second = 1; second <= 30; second++) {
            advanceSeconds(1);
            int elapsedSeconds = second;
            calls.forEach((deadline, call) -> assertThat(call.isDone()).isEqualTo(elapsedSeconds >= deadline));
        }
        assertThat(calls.values()).allMatch(call -> getRefusalReason(call) == Reason.TIMEOUT);
        timeSource.advance(Duration.ofDays(10_000));
        assertThat(unboundedCall).isNotDone();
    }

    @Test
    void refusesCallThatWouldMissDeadlineUnlessRefundIsPossible() {
        configureQuotas("total.rate=100 tokens/h");
        Permit running = acquirePermit(REQUEST.cost("tokens", 100));
        CompletableFuture<Permit> waiter = quotas.acquireAsync(REQUEST.cost("tokens", 50));
        assertThat(waiter).isNotDone();
        running.close();
        assertThat(waiter).isCompletedExceptionally();
        QuotaExceededException refusal = getRefusal(quotas.acquireAsync(REQUEST.cost("tokens", 50)));
        assertThat(refusal)
                .hasMessage("Quota 'q' refused the call: LIMIT (100 tokens/h); 100 in use; retry after 1800000 ms");
    }

    @Test
    void admitsWaiterExactlyAtDeadline() {
        configureQuotas("total.rate=1/30s");
        acquirePermit(REQUEST);
        submitCall("at deadline", REQUEST);
        advanceSeconds(30);
        assertThat(admittedCalls).containsExactly("at deadline");
    }

    @Test
    void waiterBlockedByPerKeyLimitDoesNotBlockOtherKeys() {
        configureQuotas("total.rate=100/s", "per-key.rate=1/10s");
        acquirePermit(REQUEST.key("a"));
        submitCall("a", REQUEST.key("a").priority(CRITICAL));
        submitCall("a low", REQUEST.key("a").priority(LOW));
        assertThat(tryCall(REQUEST.key("b").priority(BACKGROUND))).isTrue();
        assertThat(quotas.snapshot("q", "a").status()).isEqualTo("Calls wait for its own limit of 1/10s.");
        advanceSeconds(20);
        assertThat(admittedCalls).containsExactly("a", "a low");
    }

    @Test
    void waiterBlockedByAnotherQuotaBlocksQueueOnlyAfterAging() {
        configureQuotas("total.concurrency=1", "r:total.concurrency=1");
        Permit permitR = acquirePermit(REQUEST_R);
        submitCall("both", REQUEST.and(REQUEST_R));
        advanceSeconds(9.9);
        assertThat(tryCall(REQUEST)).isTrue();
        advanceSeconds(0.1);
        assertThat(tryCall(REQUEST)).isFalse();
        submitCall("q only", REQUEST);
        permitR.close();
        assertThat(admittedCalls).containsExactly("both", "q only");
    }

    @Test
    void callOnTwoBusyQuotasIsNotStarved() {
        configureQuotas("total.concurrency=1", "r:total.concurrency=1");
        scheduleEvery(0.9, () -> submitCall(REQUEST, permit -> scheduleAfter(1, permit::close)));
        advanceSeconds(0.5);
        scheduleEvery(0.9, () -> submitCall(REQUEST_R, permit -> scheduleAfter(1, permit::close)));
        submitCall("both", REQUEST.and(REQUEST_R));
        advanceSeconds(13);
        assertThat(admittedCalls).containsExactly("both");
    }

    @Test
    void multiQuotaCallIsNotStarvedBySameKeyCalls() {
        configureQuotas("total.concurrency=1", "r:per-key.concurrency=1");
        scheduleEvery(0.9, () -> submitCall(REQUEST, permit -> scheduleAfter(1, permit::close)));
        advanceSeconds(0.5);
        scheduleEvery(0.9, () -> submitCall(REQUEST_R.key("a"), permit -> scheduleAfter(1, permit::close)));
        submitCall("both", REQUEST.and(REQUEST_R.key("a")));
        advanceSeconds(14);
        assertThat(admittedCalls).containsExactly("both");
    }

    @Test
    @Tag("stress")
    void admitsManyFlowsOfOneKeyInOrder() {
        configureQuotas("per-key.concurrency=1", "r:per-key.rate=1/s");
        Permit running = acquirePermit(REQUEST.key("tenant"));
        List<String> users = IntStream.range(0, 5000).mapToObj(i -> "u" + i).toList();
        users.forEach(user -> submitCall(user, REQUEST.key("tenant").and(REQUEST_R.key(user))));
        running.close();
        assertThat(admittedCalls).isEqualTo(users);
    }

    @Test
    void agedCallDoesNotBlockHighPriorityReserve() {
        configureQuotas("total.concurrency=10", "reserve.high=20%");
        IntStream.range(0, 8).forEach(i -> acquirePermit(REQUEST));
        submitCall("normal", REQUEST);
        advanceSeconds(11);
        assertThat(tryCall(REQUEST.priority(HIGH))).isTrue();
        assertThat(admittedCalls).isEmpty();
    }

    @Test
    @Tag("stress")
    void callsWithCapacityAreNotRefusedBecauseAnotherKeyWaits() {
        configureQuotas("total.concurrency=100", "per-key.concurrency=1");
        AtomicReference<Permit> busyKeyPermit = new AtomicReference<>(acquirePermit(REQUEST.key("busy")));
        submitCall(REQUEST.key("busy"), busyKeyPermit::set);
        List<CompletableFuture<Boolean>> others = IntStream.range(0, 40)
                .mapToObj(i -> CompletableFuture.supplyAsync(
                        () -> IntStream.range(0, 500).allMatch(n -> tryCall(REQUEST.key("k" + i))),
                        task -> new Thread(task).start()))
                .toList();
        while (!others.stream().allMatch(CompletableFuture::isDone)) {
            submitCall(REQUEST.key("busy"), busyKeyPermit::set);
            busyKeyPermit.get().close();
        }
        assertThat(others).allMatch(CompletableFuture::join);
    }

    @Test
    @Tag("stress")
    void blockingCompletionStagesDoNotStallOtherQueues() {
        try (Quotas realTimeQuotas = Quotas.builder()
                .quota("q", q -> q.totalConcurrency(1))
                .quota("r", q -> q.totalConcurrency(1))
                .build()) {
            Permit permitQ = realTimeQuotas.acquire(REQUEST);
            Permit permitR = realTimeQuotas.acquire(REQUEST_R);
            List<CompletableFuture<Void>> calls = Stream.generate(() -> realTimeQuotas
                            .acquireAsync(REQUEST)
                            .thenAccept(
                                    permit -> realTimeQuotas.acquire(REQUEST_R).close()))
                    .limit(100)
                    .toList();
            CompletableFuture<Void> releasingStage =
                    realTimeQuotas.acquireAsync(REQUEST).thenRun(permitR::close);
            realTimeQuotas.set("q", "total.concurrency", "unlimited");
            releasingStage.join();
            calls.forEach(CompletableFuture::join);
            permitQ.close();
            assertThat(realTimeQuotas.stats("r").admitted(Priority.NORMAL)).isEqualTo(101);
        }
    }

    @Test
    void agedCallsGetOneAdmissionInTen() {
        configureQuotas("total.concurrency=1", "max-wait=1h");
        Permit running = acquirePermit(REQUEST);
        IntStream.range(0, 3).forEach(i -> submitCall("L", REQUEST.priority(LOW)));
        submitCall("B", REQUEST.priority(BACKGROUND));
        advanceSeconds(10);
        IntStream.range(0, 20).forEach(i -> submitCall("n", REQUEST));
        submitCall("C", REQUEST.priority(CRITICAL));
        running.close();
        assertThat(String.join("", admittedCalls)).isEqualTo("CLnnnnnnnnnLnnnnnnnnnLnnB");
    }

    @Test
    void nothingOvertakesCritical() {
        configureQuotas("total.concurrency=1", "max-wait=1h");
        Permit running = acquirePermit(REQUEST);
        submitCall("h", REQUEST.priority(HIGH));
        advanceSeconds(600);
        IntStream.range(0, 12).forEach(i -> submitCall("C", REQUEST.priority(CRITICAL)));
        running.close();
        assertThat(String.join("", admittedCalls)).isEqualTo("CCCCCCCCCCCCh");
    }

    @Test
    void fullQueueEvictsLowestPriorityWaiterOfKeyWithMostWaiters() {
        configureQuotas("total.concurrency=1", "max-queue=4");
        acquirePermit(REQUEST);
        CompletableFuture<Permit> lowPriorityFloodCall =
                quotas.acquireAsync(REQUEST.key("flood").priority(LOW));
        List<CompletableFuture<Permit>> flood = Stream.generate(() -> quotas.acquireAsync(REQUEST.key("flood")))
                .limit(3)
                .toList();
        assertThat(getRefusalReason(quotas.acquireAsync(REQUEST.key("other").priority(BACKGROUND))))
                .isEqualTo(Reason.QUEUE_FULL);
        assertThat(quotas.acquireAsync(REQUEST.key("other"))).isNotDone();
        assertThat(getRefusalReason(lowPriorityFloodCall)).isEqualTo(Reason.QUEUE_FULL);
        assertThat(getRefusalReason(quotas.acquireAsync(REQUEST.key("flood")))).isEqualTo(Reason.QUEUE_FULL);
        assertThat(quotas.acquireAsync(REQUEST.key("third"))).isNotDone();
        assertThat(flood).extracting(CompletableFuture::isDone).containsExactly(false, false, true);
        assertThat(getWaiterCount()).isEqualTo(4);
    }

    @Test
    void fullQueueAdmitsCallThatNeedNotWait() {
        configureQuotas("per-key.concurrency=1", "max-queue=1");
        acquirePermit(REQUEST.key("a"));
        submitCall("a", REQUEST.key("a"));
        submitCall("b", REQUEST.key("b"));
        assertThat(admittedCalls).containsExactly("b");
    }

    @Test
    void boundsBlockedThreadsAndEvictsForHigherPriority() {
        configureQuotas(builder -> builder.maxBlockedThreads(1, () -> true), "total.concurrency=1");
        Permit running = acquirePermit(REQUEST);
        CompletableFuture<Permit> first = startBlockingCall(1, () -> quotas.acquire(REQUEST));
        assertThatThrownBy(() -> quotas.acquire(REQUEST)).hasMessageContaining("QUEUE_FULL (max-blocked-threads 1)");
        CompletableFuture<Permit> urgent = startBlockingCall(1, () -> quotas.acquire(REQUEST.priority(CRITICAL)));
        await().until(first::isDone);
        assertThat(getRefusalReason(first)).isEqualTo(Reason.QUEUE_FULL);
        running.close();
        assertThat(urgent.join()).isNotNull();
    }

    @Test
    void interruptCancelsCallAndPreservesFlag() {
        configureQuotas("total.concurrency=1");
        Permit running = acquirePermit(REQUEST);
        Thread.currentThread().interrupt();
        assertThatThrownBy(() -> quotas.acquire(REQUEST)).isInstanceOf(CancellationException.class);
        assertThat(Thread.interrupted()).isTrue();
        assertThat(getWaiterCount()).isZero();
        running.close();
        assertThat(tryCall(REQUEST)).isTrue();
    }

    @Test
    void cancellingOrCompletingFutureDequeuesCall() {
        configureQuotas("total.concurrency=1");
        Permit running = acquirePermit(REQUEST);
        quotas.acquireAsync(REQUEST).cancel(false);
        quotas.acquireAsync(REQUEST).complete(Permit.current());
        assertThat(getWaiterCount()).isZero();
        running.close();
        assertThat(tryCall(REQUEST)).isTrue();
    }

    @Test
    @Tag("stress")
    void releaseRacingWithTimeoutOrCancellationLeaksNoSlot() {
        configureQuotas("total.concurrency=1", "max-wait=1s");
        for (int round = 0; round < 10_000; round++) {
            Permit running = acquirePermit(REQUEST);
            CompletableFuture<Permit> waiter = quotas.acquireAsync(REQUEST);
            CompletableFuture<Void> release = CompletableFuture.runAsync(running::close, ReleaseExecutor.INSTANCE);
            if (round % 2 == 0) {
                advanceSeconds(1);
            } else {
                waiter.cancel(false);
            }
            release.join();
            waiter.thenAccept(Permit::close).exceptionally(error -> null).join();
        }
        assertThat(getWaiterCount()).isZero();
        assertThat(quotas.snapshot("q").total().get(0).used()).isZero();
    }

    private static final class ReleaseExecutor {
        static final Executor INSTANCE = new ThreadPoolExecutor(0, 1, 1, TimeUnit.SECONDS, new LinkedBlockingQueue<>());
    }

    @Test
    @Tag("stress")
    void longChainOfWaitersDoesNotOverflowStack() {
        configureQuotas("total.concurrency=1", "max-queue=50000");
        Permit running = acquirePermit(REQUEST);
        IntStream.range(0, 50_000).forEach(i -> submitCall("w", REQUEST));
        running.close();
        assertThat(admittedCalls).hasSize(50_000);
    }

    @Test
    void reconfigurationWakesReordersAndRefusesWaiters() {
        configureQuotas("total.concurrency=1");
        acquirePermit(REQUEST);
        Stream.of("a", "b", "c").forEach(key -> submitCall(key, REQUEST.key(key)));
        CompletableFuture<Permit> paused = quotas.acquireAsync(REQUEST.key("d"));
        quotas.set("q", "keys.c.priority", "high");
        quotas.set("q", "keys.d.mode", "paused");
        assertThat(getRefusalReason(paused)).isEqualTo(Reason.PAUSED);
        quotas.set("q", "total.concurrency", "unlimited");
        assertThat(admittedCalls).containsExactly("c", "a", "b");
    }

    @Test
    void borrowerWaitsBehindOwnersUntilItsShareRefills() {
        configureQuotas("total.rate=10/10s", "per-key.rate=2/10s", "per-key.borrow=10x");
        assertThat(exhaustLimit(REQUEST.key("a"))).isEqualTo(8);
        submitCall("borrower", REQUEST.key("a").priority(HIGH));
        assertThat(exhaustLimit(REQUEST.key("b"))).isEqualTo(2);
        submitCall("owner", REQUEST.key("c"));
        advanceSeconds(1);
        assertThat(admittedCalls).containsExactly("owner");
        advanceSeconds(3);
        assertThat(admittedCalls).containsExactly("owner", "borrower");
    }

    @Test
    void closeRefusesWaitersAndKeepsSlotsOfRunningCalls() {
        configureQuotas("total.concurrency=1");
        Permit running = acquirePermit(REQUEST);
        List<CompletableFuture<Permit>> waiters =
                Stream.generate(() -> quotas.acquireAsync(REQUEST)).limit(5).toList();
        quotas.close();
        assertThat(waiters).allMatch(waiter -> getRefusalReason(waiter) == Reason.SHUTDOWN);
        assertThat(expectRefusal(REQUEST).reason()).isEqualTo(Reason.SHUTDOWN);
        assertThat(quotas.stats("q").total().get(0).used()).isOne();
        running.close();
        assertThat(quotas.stats("q").total().get(0).used()).isZero();
    }

    @Test
    void listenersReceiveAllDecisionsAndTheirExceptionsAreIsolated() {
        List<String> events = new ArrayList<>();
        Function<String, QuotaListener> listenerFactory = name -> decision -> {
            events.add(name + " " + decision.key() + " " + decision.admitted() + " "
                    + decision.waited().toSeconds()
                    + (decision.refusal() == null
                            ? ""
                            : " " + decision.refusal().reason()));
            throw new IllegalStateException("a faulty listener");
        };
        configureQuotas(
                builder -> builder.listener(listenerFactory.apply("decided"))
                        .waitListener((quota, key, priority) -> listenerFactory.apply("waited")),
                "total.rate=1/5s");
        acquirePermit(REQUEST.key("a"));
        tryCall(REQUEST.key("b"));
        submitCall("c", REQUEST.key("c"));
        quotas.acquireAsync(REQUEST.key("d")).cancel(false);
        advanceSeconds(5);
        assertThat(events)
                .containsExactly(
                        "decided a true 0",
                        "decided b false 0 LIMIT",
                        "waited d false 0",
                        "decided c true 5",
                        "waited c true 5");
        assertThat(admittedCalls).containsExactly("c");
    }

    @Test
    @Tag("stress")
    void systemClockWakesWaitersAndCloseStopsThreads() {
        Quotas realTimeQuotas = Quotas.builder()
                .quota("q", q -> q.totalRate("200/s leaky-bucket"))
                .build();
        Set<Thread> initialThreads = Thread.getAllStackTraces().keySet();
        Stream.generate(() -> realTimeQuotas.acquireAsync(REQUEST))
                .limit(5)
                .toList()
                .forEach(call -> call.join().close());
        realTimeQuotas.acquire(REQUEST).close();
        assertThat(realTimeQuotas.stats("q").admitted(Priority.NORMAL)).isEqualTo(6);
        realTimeQuotas.close();
        await().until(() -> Thread.getAllStackTraces().keySet().stream()
                .noneMatch(thread ->
                        !initialThreads.contains(thread) && thread.getName().startsWith("agent-quota")));
    }
}
