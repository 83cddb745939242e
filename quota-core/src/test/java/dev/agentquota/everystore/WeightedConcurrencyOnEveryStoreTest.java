package dev.agentquota.everystore;

import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.everystore.ScenarioRunner.ScenarioNodes;
import dev.agentquota.spi.QuotaIntegration;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.DoubleFunction;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.DynamicNode;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;

/** Concurrency limits in a unit other than calls, on every store. */
@Tag("integration")
class WeightedConcurrencyOnEveryStoreTest {
    @AutoClose
    private final ScenarioRunner scenarios = new ScenarioRunner();

    @TestFactory
    Stream<DynamicNode> limitsSumOfRunningCosts() {
        return scenarios.createTestsForEveryStore(Map.of(
                "both units bind",
                this::verifyBothUnits,
                "a settlement leaves the lease unchanged",
                this::verifySettlement,
                "a large cost does not starve",
                this::verifyNoStarvation,
                "reserves and borrowing",
                this::verifyReserveAndBorrowing,
                "a holder yields and reacquires its cost",
                this::verifyYielding,
                "a changed limit keeps running costs",
                this::verifyReconfiguration,
                "a nested call acquires its excess cost on the total",
                nodes -> verifyNestedCall(nodes, "total"),
                "a nested call acquires its excess cost on its key",
                nodes -> verifyNestedCall(nodes, "per-key"),
                "the adaptive limit is shared",
                this::verifyAdaptiveLimit));
    }

    @TestFactory
    Stream<DynamicNode> refusesNestedCallThatWouldDeadlock() {
        return scenarios.createTestsForEveryStore(Map.of(
                "on the total",
                nodes -> verifyDeadlockRefusal(nodes, "total"),
                "on its key",
                nodes -> verifyDeadlockRefusal(nodes, "per-key")));
    }

    private static QuotaRequest createRequest(double gigabytes) {
        return QuotaRequest.of("gpu").cost("gb", gigabytes).maxWait(Duration.ofHours(1));
    }

    private static void startNodes(ScenarioNodes nodes, String concurrency) {
        nodes.startNodes(builder -> builder.quota("gpu", quota -> quota.set("total.concurrency", concurrency)));
    }

    private static void awaitUsage(Quotas node, Double... expected) {
        waitUntil(() -> node.snapshot("gpu").total().stream()
                .map(QuotaSnapshot.Use::used)
                .toList()
                .equals(List.of(expected)));
    }

    private static Reason getRefusal(Quotas node, QuotaRequest request) {
        return node.tryAcquire(request).refusal().orElseThrow().reason();
    }

    private void verifyBothUnits(ScenarioNodes nodes) {
        startNodes(nodes, "3, 80 GB");
        Permit first = nodes.getFirst().acquire(createRequest(40));
        Permit second = nodes.getLast().acquire(createRequest(39.5));
        assertThat(getRefusal(nodes.getFirst(), createRequest(40))).isEqualTo(Reason.LIMIT);
        assertThat(getRefusal(nodes.getFirst(), createRequest(81))).isEqualTo(Reason.TOO_LARGE);
        Permit third = nodes.getFirst().acquire(createRequest(0.5));
        assertThat(getRefusal(nodes.getLast(), createRequest(0))).isEqualTo(Reason.LIMIT);
        awaitUsage(nodes.getLast(), 3.0, 80.0);

        first.close();
        awaitUsage(nodes.getLast(), 2.0, 40.0);
        second.close();
        third.close();
        awaitUsage(nodes.getFirst(), 0.0, 0.0);
    }

    private void verifySettlement(ScenarioNodes nodes) {
        nodes.startNodes(builder ->
                builder.quota("gpu", quota -> quota.totalRate("1000 gb/day").set("total.concurrency", "80 gb")));
        Permit permit = nodes.getFirst().acquire(createRequest(40));

        permit.settle("gb", 70);
        awaitUsage(nodes.getLast(), 70.0, 40.0);
        permit.close();
        awaitUsage(nodes.getLast(), 70.0, 0.0);
    }

    private void verifyNoStarvation(ScenarioNodes nodes) {
        startNodes(nodes, "80 gb");
        Permit running = nodes.getLast().acquire(createRequest(10));
        CompletableFuture<Permit> large = nodes.getFirst().acquireAsync(createRequest(80));
        waitUntil(() -> nodes.getFirst().snapshot("gpu").waiting().get(Priority.NORMAL) == 1);
        CompletableFuture<Permit> small = nodes.getFirst().acquireAsync(createRequest(1));

        running.close();
        waitUntil(large::isDone);
        assertThat(small).isNotDone();
        large.join().close();
        waitUntil(small::isDone);
        small.join().close();
    }

    private void verifyReserveAndBorrowing(ScenarioNodes nodes) {
        nodes.startNodes(builder -> builder.quota(
                "gpu",
                quota -> quota.set("total.concurrency", "80 gb")
                        .set("per-key.concurrency", "25 gb")
                        .set("per-key.borrow", "2x")
                        .set("reserve.critical", "25%")));
        Permit own = nodes.getFirst().acquire(createRequest(25).key("a"));
        Permit borrowed = nodes.getLast().acquire(createRequest(25).key("a"));
        assertThat(getRefusal(nodes.getFirst(), createRequest(1).key("a"))).isEqualTo(Reason.LIMIT);
        assertThat(getRefusal(nodes.getFirst(), createRequest(11).key("b"))).isEqualTo(Reason.LIMIT);
        Permit critical = nodes.getFirst().acquire(createRequest(25).key("b").priority(Priority.CRITICAL));
        awaitUsage(nodes.getFirst(), 75.0);

        Stream.of(own, borrowed, critical).forEach(Permit::close);
        awaitUsage(nodes.getFirst(), 0.0);
    }

    private void verifyYielding(ScenarioNodes nodes) {
        startNodes(nodes, "80 gb");
        Quotas node = nodes.getFirst();
        Permit batch = node.acquire(createRequest(60).priority(Priority.LOW));
        CompletableFuture<Permit> urgent = node.acquireAsync(createRequest(30).priority(Priority.HIGH));
        waitUntil(batch::shouldYield);

        batch.releaseWhile(() -> {
            awaitUsage(node, 30.0);
            urgent.join().close();
        });

        awaitUsage(node, 60.0);
        batch.close();
        awaitUsage(node, 0.0);
    }

    private void verifyReconfiguration(ScenarioNodes nodes) {
        startNodes(nodes, "8, 80 gb");
        Permit permit = nodes.getFirst().acquire(createRequest(40));

        nodes.getFirst().set("gpu", "total.concurrency", "50 gb");

        assertThat(nodes.getFirst().snapshot("gpu").settings()).containsEntry("total.concurrency", "8, 50 gb");
        assertThat(getRefusal(nodes.getFirst(), createRequest(11))).isEqualTo(Reason.LIMIT);
        permit.close();
        awaitUsage(nodes.getFirst(), 0.0, 0.0);
    }

    private void verifyAdaptiveLimit(ScenarioNodes nodes) {
        startNodes(nodes, "auto");
        QuotaRequest request = QuotaRequest.of("gpu").cost("input-tokens", 1000);
        List<Permit> permits = Stream.generate(() -> nodes.getFirst().acquire(request))
                .limit(16)
                .toList();
        assertThat(getRefusal(nodes.getLast(), request)).isEqualTo(Reason.LIMIT);

        permits.getLast().fail(new SocketTimeoutException());

        waitUntil(() -> nodes.getLast().snapshot("gpu").total().getLast().amount() == 11_200);
        permits.forEach(Permit::close);
        awaitUsage(nodes.getLast(), 0.0);
    }

    private void verifyNestedCall(ScenarioNodes nodes, String scope) {
        nodes.startNodes(builder -> builder.quota(
                "gpu", quota -> quota.set(scope + ".concurrency", "2, 80 gb").set(scope + ".rate", "1000 gb/day")));
        QuotaIntegration node = QuotaIntegration.of(nodes.getFirst());
        DoubleFunction<QuotaRequest> requests =
                gigabytes -> createRequest(gigabytes).key("a");
        Permit other = nodes.getLast().acquire(requests.apply(40));
        CompletableFuture<Permit> large;
        try (Permit outer = node.acquire(requests.apply(10));
                Scope _ = outer.makeCurrent()) {
            assertThatThrownBy(() -> node.acquireNested(requests.apply(41).maxWait(Duration.ZERO)))
                    .isInstanceOfSatisfying(
                            QuotaExceededException.class,
                            refusal -> assertThat(refusal.reason()).isEqualTo(Reason.LIMIT));
            assertThatThrownBy(() -> node.acquireNested(requests.apply(81)))
                    .isInstanceOfSatisfying(
                            QuotaExceededException.class,
                            refusal -> assertThat(refusal.reason()).isEqualTo(Reason.TOO_LARGE));

            // The nested calls must bypass this waiter, which waits for their enclosing call.
            large = node.acquireAsync(requests.apply(80));
            waitUntil(() -> node.snapshot("gpu").waiting().get(Priority.NORMAL) == 1);
            try (Permit nested = node.acquireNested(requests.apply(40));
                    Scope _ = nested.makeCurrent()) {
                node.acquireNested(requests.apply(40)).close();
                Thread.startVirtualThread(() -> {
                    waitUntil(() -> node.snapshot("gpu").waiting().get(Priority.NORMAL) == 2);
                    other.close();
                });
                node.acquireNested(requests.apply(80)).close();
                assertThat(large).isNotDone();
                nested.releaseWhile(() -> large.join().close());
                assertThatThrownBy(
                                () -> nodes.getLast().acquire(requests.apply(41).maxWait(Duration.ZERO)))
                        .isInstanceOf(QuotaExceededException.class);
            }
            nodes.getLast().acquire(requests.apply(70)).close();
        }
        nodes.getLast().acquire(requests.apply(80)).close();
    }

    private void verifyDeadlockRefusal(ScenarioNodes nodes, String scope) {
        nodes.startNodes(builder -> builder.quota("gpu", quota -> quota.set(scope + ".concurrency", "80 gb")));
        QuotaIntegration node = QuotaIntegration.of(nodes.getFirst());
        DoubleFunction<QuotaRequest> requests =
                gigabytes -> createRequest(gigabytes).key("a");
        CompletableFuture<Void> firstCall;
        try (Permit outer = node.acquire(requests.apply(40));
                Scope _ = outer.makeCurrent()) {
            firstCall = CompletableFuture.runAsync(
                    () -> {
                        try (Permit otherOuter = node.acquire(requests.apply(40));
                                Scope _ = otherOuter.makeCurrent()) {
                            node.acquireNested(requests.apply(60)).close();
                        }
                    },
                    Thread::startVirtualThread);
            waitUntil(() -> node.snapshot("gpu").waiting().get(Priority.NORMAL) == 1);

            assertThatThrownBy(() -> node.acquireNested(requests.apply(60)))
                    .isInstanceOfSatisfying(
                            QuotaExceededException.class,
                            refusal -> assertThat(refusal.reason()).isEqualTo(Reason.LIMIT));
        }
        firstCall.join();
    }
}
