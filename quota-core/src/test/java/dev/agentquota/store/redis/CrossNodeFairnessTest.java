package dev.agentquota.store.redis;

import static dev.agentquota.store.redis.RedisTestNodes.REQUEST;
import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.store.redis.support.FaultInjectingProxy;
import dev.agentquota.store.redis.support.RedisServer;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Tests fairness across nodes on a real Redis under sustained overload. The nodes share a manual clock that advances
 * only after they have used the freed capacity, so machine load affects no count. {@code -Dfleets=all} runs every node
 * count and latency.
 */
@Timeout(300)
@Tag("integration")
class CrossNodeFairnessTest {
    private static final Duration STEP = Duration.ofMillis(10);
    private static final String ONE_CALL_PER_STEP = "total.rate: 100/s burst 1";
    private static RedisServer server;

    @RegisterExtension
    final RedisTestNodes nodes = new RedisTestNodes();

    private final ManualTimeSource time = new ManualTimeSource();
    private final Map<String, Double> usageByTenant = new ConcurrentHashMap<>();
    private final AtomicInteger admissionCount = new AtomicInteger();
    private final AtomicInteger runningCount = new AtomicInteger();
    private final AtomicInteger maxRunningCount = new AtomicInteger();
    private List<Quotas> cluster;
    private volatile boolean stopped;

    @BeforeAll
    static void startRedis() {
        server = RedisServer.startStandalone();
    }

    @AfterAll
    static void stopRedis() {
        server.close();
    }

    /** Returns pairs of a node count and a latency to Redis in milliseconds. */
    static Stream<Arguments> getTopologies() {
        return "all".equals(System.getProperty("fleets"))
                ? Stream.of(1, 3, 10)
                        .flatMap(nodeCount ->
                                Stream.of(0, 1, 5).map(latencyMillis -> Arguments.of(nodeCount, latencyMillis)))
                : Stream.of(Arguments.of(3, 1), Arguments.of(10, 0));
    }

    private void startCluster(int nodeCount, int latencyMillis, String... settings) throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        proxy.delayRequests(Duration.ofMillis(latencyMillis));
        nodes.storeSettings = store -> store.clientClock(true).lease(Duration.ofDays(1));
        nodes.quotaSettings = quotas -> quotas.timeSource(time).quota("q", q -> q.set("max-wait", "1h"));
        cluster = Stream.generate(
                        () -> nodes.startNode(latencyMillis == 0 ? server.getUri() : proxy.getUri(), settings))
                .limit(nodeCount)
                .toList();
        nodes.closeAfterTest(() -> stopped = true);
        nodes.awaitConnected(cluster.toArray(Quotas[]::new));
    }

    /**
     * The calls of a tenant. Each runs for {@code durationSteps} and consumes {@code usage}, which it settles as tokens
     * if {@code settles}.
     */
    private record Tenant(String name, QuotaRequest request, int durationSteps, double usage, boolean settles) {
        static Tenant ofShortCalls(String name, QuotaRequest request) {
            return new Tenant(name, request, 0, 1, false);
        }
    }

    /** Keeps {@code callCount} calls waiting or running on each node whose index matches {@code nodeFilter}. */
    private void sustainLoad(Tenant tenant, int callCount, IntPredicate nodeFilter) {
        IntStream.range(0, callCount)
                .forEach(call -> IntStream.range(0, cluster.size())
                        .filter(nodeFilter)
                        .forEach(node -> callRepeatedly(tenant, cluster.get(node))));
        awaitReplies();
    }

    private void awaitReplies() {
        IntStream.range(0, 3).forEach(round -> cluster.forEach(Quotas::snapshots));
    }

    @SuppressWarnings("FutureReturnValueIgnored") // a refusal shows in the counts
    private void callRepeatedly(Tenant tenant, Quotas node) {
        node.acquireAsync(tenant.request).thenAccept(permit -> {
            Runnable finishCall = () -> {
                runningCount.decrementAndGet();
                if (tenant.settles) {
                    permit.settle("tokens", tenant.usage);
                }
                permit.close();
                usageByTenant.merge(tenant.name, tenant.usage, Double::sum);
                if (!stopped) {
                    callRepeatedly(tenant, node);
                }
            };
            maxRunningCount.accumulateAndGet(runningCount.incrementAndGet(), Math::max);
            if (tenant.durationSteps == 0) {
                finishCall.run();
            } else {
                time.schedule(time.nowMicros() + tenant.durationSteps * STEP.toNanos() / 1000, finishCall);
            }
            admissionCount.incrementAndGet();
        });
    }

    /**
     * Advances the clock by one step and waits briefly for {@code hasActed}. If it stays false, the nodes need another
     * step.
     */
    private void advanceStep(BooleanSupplier hasActed) {
        time.advance(STEP);
        for (int attempt = 0; attempt < 500 && !hasActed.getAsBoolean(); attempt++) {
            LockSupport.parkNanos(200_000);
        }
    }

    /** Advances the clock until {@code callCount} more calls are admitted, and returns the number of steps. */
    private int awaitAdmissions(int callCount) {
        int steps = 0;
        for (int targetCount = admissionCount.get() + callCount; admissionCount.get() < targetCount; steps++) {
            int before = admissionCount.get();
            advanceStep(() -> admissionCount.get() > before);
        }
        return steps;
    }

    private double getUsageShare(String name) {
        return usageByTenant.getOrDefault(name, 0.0)
                / usageByTenant.values().stream()
                        .mapToDouble(Double::doubleValue)
                        .sum();
    }

    private void warmUp() {
        awaitAdmissions(40);
        usageByTenant.clear();
    }

    @ParameterizedTest
    @MethodSource("getTopologies")
    void tenantOnOneNodeGetsHalfAgainstFloodOnAllNodes(int nodeCount, int latencyMillis) throws IOException {
        startCluster(nodeCount, latencyMillis, ONE_CALL_PER_STEP);
        sustainLoad(Tenant.ofShortCalls("flood", REQUEST.key("flood")), 300 / nodeCount, node -> true);
        sustainLoad(Tenant.ofShortCalls("light", REQUEST.key("light")), 4, node -> node == 0);
        warmUp();

        assertThat(awaitAdmissions(300))
                .as("no more than the limit, and little less")
                .isBetween(298, 375);
        assertThat(getUsageShare("light")).isCloseTo(0.5, within(0.05));
    }

    @Test
    void streamOfNewKeysDoesNotStarveKeyOnAnotherNode() throws IOException {
        startCluster(2, 0, ONE_CALL_PER_STEP);
        AtomicInteger keyCounter = new AtomicInteger();
        IntStream.range(0, 4).forEach(call -> callWithNewKeys(keyCounter));
        sustainLoad(Tenant.ofShortCalls("known", REQUEST.key("known")), 4, node -> node == 1);
        warmUp();
        awaitAdmissions(200);

        assertThat(getUsageShare("known")).as("as one of five keys that wait").isBetween(0.1, 0.4);
    }

    @SuppressWarnings("FutureReturnValueIgnored") // a refusal shows in the counts
    private void callWithNewKeys(AtomicInteger keyCounter) {
        cluster.get(0)
                .acquireAsync(REQUEST.key("new" + keyCounter.incrementAndGet()))
                .thenAccept(permit -> {
                    permit.close();
                    usageByTenant.merge("new", 1.0, Double::sum);
                    if (!stopped) {
                        callWithNewKeys(keyCounter);
                    }
                    admissionCount.incrementAndGet();
                });
    }

    /** The control: without keys, calls are admitted in arrival order across all nodes. */
    @ParameterizedTest
    @MethodSource("getTopologies")
    void floodGetsNearlyAllCapacityWithoutKeys(int nodeCount, int latencyMillis) throws IOException {
        startCluster(nodeCount, latencyMillis, ONE_CALL_PER_STEP);
        sustainLoad(Tenant.ofShortCalls("flood", REQUEST), 150 / nodeCount, node -> node > 0 || nodeCount == 1);
        sustainLoad(Tenant.ofShortCalls("light", REQUEST), 4, node -> node == 0);
        awaitAdmissions(300);

        assertThat(getUsageShare("light")).isStrictlyBetween(0.0, 0.05);
    }

    @ParameterizedTest
    @MethodSource("getTopologies")
    void weightsApplyToKeysOnSeparateNodes(int nodeCount, int latencyMillis) throws IOException {
        startCluster(nodeCount, latencyMillis, ONE_CALL_PER_STEP, "keys.heavy.weight: 3");
        sustainLoad(Tenant.ofShortCalls("light", REQUEST.key("light")), 10, node -> node > 0 || nodeCount == 1);
        sustainLoad(Tenant.ofShortCalls("heavy", REQUEST.key("heavy")), 10, node -> node == 0);
        warmUp();
        awaitAdmissions(400);

        assertThat(getUsageShare("light")).isCloseTo(0.25, within(0.025));
    }

    @ParameterizedTest
    @MethodSource("getTopologies")
    void keysOnAllNodesShareByWeightAndSettledUsage(int nodeCount, int latencyMillis) throws IOException {
        startCluster(nodeCount, latencyMillis, "total.rate: 40k tokens/s burst 800", "keys.b.weight: 2");
        sustainLoad(new Tenant("a", REQUEST.key("a").cost("tokens", 400), 2, 400, true), 30, node -> true);
        sustainLoad(new Tenant("b", REQUEST.key("b").cost("tokens", 400), 2, 200, true), 6, node -> true);
        awaitAdmissions(150);
        usageByTenant.clear();
        awaitAdmissions(750);

        assertThat(getUsageShare("a")).isCloseTo(1 / 3.0, within(0.033));
    }

    @ParameterizedTest
    @MethodSource("getTopologies")
    void keysShareSlotsByHoldTime(int nodeCount, int latencyMillis) throws IOException {
        startCluster(nodeCount, latencyMillis, "total.concurrency: 4");
        sustainLoad(new Tenant("slow", REQUEST.key("slow"), 6, 6, false), 5, node -> true);
        sustainLoad(new Tenant("quick", REQUEST.key("quick"), 2, 2, false), 10, node -> node == 0);
        IntStream.range(0, 100).forEach(i -> advanceStep(() -> runningCount.get() == 4));
        usageByTenant.clear();
        IntStream.range(0, 400).forEach(i -> advanceStep(() -> runningCount.get() == 4));

        assertThat(getUsageShare("quick")).isCloseTo(0.5, within(0.05));
        assertThat(maxRunningCount).hasValue(4);
    }

    @ParameterizedTest
    @MethodSource("getTopologies")
    void lightTenantWaitsBehindFewFloodCalls(int nodeCount, int latencyMillis) throws IOException {
        startCluster(nodeCount, latencyMillis, ONE_CALL_PER_STEP);
        sustainLoad(Tenant.ofShortCalls("flood", REQUEST.key("flood")), 1500 / nodeCount, node -> true);
        warmUp();

        for (int call = 0; call < 20; call++) {
            CompletableFuture<Permit> light = cluster.get(call % nodeCount).acquireAsync(REQUEST.key("light"));
            awaitReplies();
            int before = admissionCount.get();
            while (!light.isDone()) {
                int previousCount = admissionCount.get();
                advanceStep(() -> light.isDone() || admissionCount.get() > previousCount);
            }
            assertThat(admissionCount.get() - before).isLessThan(5);
            awaitAdmissions(3);
        }
    }

    @ParameterizedTest
    @MethodSource("getTopologies")
    void lowPriorityBacklogOnAnotherNodeGetsOneAdmissionInTen(int nodeCount, int latencyMillis) throws IOException {
        startCluster(nodeCount, latencyMillis, ONE_CALL_PER_STEP, "aging: 10ms");
        sustainLoad(
                Tenant.ofShortCalls("high", REQUEST.key("a").priority(Priority.HIGH)),
                5,
                node -> node > 0 || nodeCount == 1);
        sustainLoad(Tenant.ofShortCalls("low", REQUEST.key("b").priority(Priority.LOW)), 5, node -> node == 0);
        warmUp();
        awaitAdmissions(200);

        assertThat(getUsageShare("low")).isCloseTo(0.1, within(0.03));
    }

    @ParameterizedTest
    @MethodSource("getTopologies")
    void lowPriorityBacklogOnAllNodesGetsOneAdmissionInTen(int nodeCount, int latencyMillis) throws IOException {
        startCluster(nodeCount, latencyMillis, ONE_CALL_PER_STEP, "aging: 10ms");
        sustainLoad(
                Tenant.ofShortCalls("high", REQUEST.key("a").priority(Priority.HIGH)),
                5,
                node -> node <= nodeCount / 2);
        sustainLoad(
                Tenant.ofShortCalls("low", REQUEST.key("b").priority(Priority.LOW)), 5, node -> node <= nodeCount / 2);
        sustainLoad(
                Tenant.ofShortCalls("remote", REQUEST.key("c").priority(Priority.LOW)),
                5,
                node -> node > nodeCount / 2);
        warmUp();
        awaitAdmissions(400);

        assertThat(getUsageShare("high")).isCloseTo(0.9, within(0.03));
        assertThat(getUsageShare("low")).isPositive();
        assertThat(getUsageShare("remote")).isPositive();
    }

    @ParameterizedTest
    @ValueSource(ints = {5, 20, 50})
    void scriptCallsPerAdmissionAreBoundedForAnyNodeCount(int nodeCount) throws IOException {
        startCluster(nodeCount, 0, "total.rate: 100/s burst 1");
        sustainLoad(Tenant.ofShortCalls("a", REQUEST.key("a")), 1, node -> true);
        sustainLoad(Tenant.ofShortCalls("b", REQUEST.key("b")), 1, node -> true);
        warmUp();
        long before = server.getRecordWriteCount();
        awaitAdmissions(200);

        // Each call runs one more script, which checks whether it can meet its deadline and writes nothing.
        assertThat((server.getRecordWriteCount() - before) / 200.0).isBetween(1.0, 4.0);
    }

    @Test
    void highPriorityWaiterPreemptsOneHolderOnAnotherNode() throws IOException {
        startCluster(3, 1, "total.concurrency: 2");
        Permit firstHolder = cluster.get(0).acquire(REQUEST.priority(Priority.LOW));
        Permit secondHolder = cluster.get(1).acquire(REQUEST.priority(Priority.LOW));
        CompletableFuture<Permit> equalPriorityCall = cluster.get(1).acquireAsync(REQUEST.priority(Priority.LOW));
        awaitReplies();
        assertThat(firstHolder.shouldYield()).isFalse();

        CompletableFuture<Permit> urgent = cluster.get(2).acquireAsync(REQUEST.priority(Priority.HIGH));
        waitUntil(firstHolder::shouldYield);
        assertThat(secondHolder.shouldYield()).isFalse();
        CompletableFuture<Void> checkpoint =
                CompletableFuture.runAsync(firstHolder::checkpoint, task -> new Thread(task).start());

        assertThat(urgent).succeedsWithin(RedisServer.TIMEOUT);
        assertThat(List.of(checkpoint, equalPriorityCall)).noneMatch(CompletableFuture::isDone);
        assertThat(secondHolder.shouldYield()).isFalse();
        urgent.join().close();
        secondHolder.close();
        assertThat(checkpoint).succeedsWithin(RedisServer.TIMEOUT);
    }

    @Test
    void cancelledWaiterPassesWakeUpToNextNode() throws IOException {
        startCluster(3, 0, "total.concurrency: 1");
        Permit holder = cluster.get(0).acquire(REQUEST);
        CompletableFuture<Permit> cancelledCall = cluster.get(1).acquireAsync(REQUEST.priority(Priority.HIGH));
        CompletableFuture<Permit> next = cluster.get(2).acquireAsync(REQUEST);
        awaitReplies();
        cancelledCall.cancel(false);
        holder.close();

        assertThat(next)
                .as("woken by a message, since the stopped clock prevents polling")
                .succeedsWithin(RedisServer.TIMEOUT);
    }

    @Test
    @SuppressWarnings("FutureReturnValueIgnored") // the call on the unresponsive node only needs to be queued
    void reservationOfUnresponsiveNodeExpires() throws IOException {
        startCluster(2, 0, "total.concurrency: 1");
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        nodes.storeSettings = nodes.storeSettings.andThen(store -> store.timeout(Duration.ofSeconds(3)));
        Quotas unresponsiveNode = nodes.startNode(proxy.getUri(), "total.concurrency: 1");
        Permit holder = cluster.get(0).acquire(REQUEST);
        unresponsiveNode.acquireAsync(REQUEST.priority(Priority.HIGH));
        IntStream.range(0, 3).forEach(i -> unresponsiveNode.snapshots());
        CompletableFuture<Permit> next = cluster.get(1).acquireAsync(REQUEST);
        awaitReplies();
        proxy.stallTraffic();
        holder.close();
        awaitReplies();
        assertThat(next).isNotDone();

        time.advance(Duration.ofMillis(500));
        assertThat(next).succeedsWithin(RedisServer.TIMEOUT);
    }
}
