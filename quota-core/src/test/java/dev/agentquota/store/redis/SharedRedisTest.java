package dev.agentquota.store.redis;

import static dev.agentquota.store.redis.RedisTestNodes.REQUEST;
import static dev.agentquota.store.redis.RedisTestNodes.countAdmitted;
import static dev.agentquota.store.redis.RedisTestNodes.getRemaining;
import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.ProviderError;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.store.redis.support.RedisServer;
import io.lettuce.core.api.sync.RedisCommands;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.BiConsumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests several nodes that share a healthy Redis. */
@Timeout(120)
@Tag("integration")
class SharedRedisTest {
    private static RedisServer server;

    @RegisterExtension
    final RedisTestNodes nodes = new RedisTestNodes();

    @BeforeAll
    static void startRedis() {
        server = RedisServer.startStandalone();
    }

    @AfterAll
    static void stopRedis() {
        server.close();
    }

    private Quotas startNode(String... settings) {
        return nodes.startNode(server.getUri(), settings);
    }

    private RedisCommands<String, String> connectToRedis() {
        return nodes.createClient(server.getUri()).connect().sync();
    }

    /** With a stopped clock a node neither polls nor times out, so only a pub/sub message can wake it. */
    private void useStoppedClocks() {
        nodes.quotaSettings = quotas -> quotas.timeSource(new ManualTimeSource(Instant.now()));
    }

    /** Submits a call and returns once it is registered as a waiter in Redis. */
    private static CompletableFuture<Permit> submitAndAwaitQueued(Quotas node, QuotaRequest request) {
        int before =
                node.snapshot("q").waiting().values().stream().mapToInt(n -> n).sum();
        CompletableFuture<Permit> call = node.acquireAsync(request);
        waitUntil(() ->
                node.snapshot("q").waiting().values().stream().mapToInt(n -> n).sum() > before);
        node.snapshots();
        node.snapshots();
        return call;
    }

    @ParameterizedTest
    @ValueSource(strings = {"total.concurrency: 10", "total.rate: 10/h", "per-key.rate: 10/h sliding-window"})
    void admitsTenOfTwoHundredConcurrentCalls(String limit) throws Exception {
        List<Quotas> cluster = List.of(startNode(limit), startNode(limit));
        CyclicBarrier barrier = new CyclicBarrier(200);
        List<Callable<Integer>> calls = IntStream.range(0, 200)
                .<Callable<Integer>>mapToObj(i -> () -> {
                    barrier.await();
                    return countAdmitted(cluster.get(i % 2), REQUEST.key("k"), 1);
                })
                .toList();
        ExecutorService executor = Executors.newCachedThreadPool();
        int admittedCount = 0;
        for (Future<Integer> call : executor.invokeAll(calls)) {
            admittedCount += call.get();
        }
        executor.shutdown();
        assertThat(admittedCount).isEqualTo(10);
    }

    @Test
    void batchesConcurrentCallsIntoFewScripts() {
        Quotas node = startNode("per-key.rate: 1/h");
        server.sendCommand("CLIENT PAUSE 300");
        long before = server.getCommandCount("mget");
        List<CompletableFuture<Permit>> calls = IntStream.range(0, 2000)
                .mapToObj(i -> node.acquireAsync(REQUEST.key("k" + i)))
                .toList();
        calls.forEach(CompletableFuture::join);
        assertThat(server.getCommandCount("mget") - before).isLessThan(1000);
        assertThat(countAdmitted(node, REQUEST.key("k1999"), 1)).isZero();
    }

    @Test
    void acquireSettleAndCloseTakeTwoRoundTrips() {
        String[] settings = {"total.concurrency: 4", "total.rate: 1000/h, 1M tokens/h"};
        nodes.storeSettings = store -> store.lease(Duration.ofHours(1));
        Quotas node = startNode(settings);
        Quotas observer = startNode(settings);
        List<Long> roundTripCounts = new ArrayList<>();
        for (int call = 0; call < 20; call++) {
            long before = server.getRecordWriteCount();
            try (Permit permit = node.acquire(REQUEST.cost("tokens", 1000))) {
                permit.settle("tokens", 10);
            }
            waitUntil(() -> observer.snapshot("q").total().stream()
                    .anyMatch(use -> use.unit().equals("slots") && use.used() == 0));
            roundTripCounts.add(server.getRecordWriteCount() - before);
        }
        // If the thread is descheduled between settle and close, the settlement takes its own round trip.
        assertThat(roundTripCounts).contains(2L).isSubsetOf(2L, 3L);
    }

    @Test
    void repeatedRefusalsAreServedFromDenialCache() {
        Quotas node = startNode("per-key.rate: 1/h");
        Quotas other = startNode("per-key.rate: 1/h");
        long before = server.getCommandCount("mget");
        assertThat(countAdmitted(node, REQUEST.key("k"), 10_000)).isEqualTo(1);
        assertThat(server.getCommandCount("mget") - before).isLessThan(1000);

        other.resetUsage("q", "k");
        waitUntil(() -> countAdmitted(node, REQUEST.key("k"), 1) == 1);
    }

    @Test
    void denialIsNotCachedWhileRefundIsPossible() {
        useStoppedClocks();
        Quotas node = startNode("total.rate: 1000 tokens/h");
        Quotas other = startNode("total.rate: 1000 tokens/h");
        Permit largePermit = other.acquire(REQUEST.cost("tokens", 1000));
        assertThat(countAdmitted(node, REQUEST.cost("tokens", 500), 50)).isZero();
        largePermit.settle("tokens", 100);
        other.snapshots();
        assertThat(countAdmitted(node, REQUEST.cost("tokens", 500), 2)).isEqualTo(1);
    }

    @ParameterizedTest
    @ValueSource(strings = {"total.concurrency: 1", "per-key.concurrency: 1"})
    void releaseWakesAnotherNode(String limit) {
        useStoppedClocks();
        QuotaRequest call = REQUEST.key("{odd}:%0041\uD800");
        Permit running = startNode(limit).acquire(call);
        CompletableFuture<Permit> next = submitAndAwaitQueued(startNode(limit), call);
        running.close();
        assertThat(next).succeedsWithin(RedisServer.TIMEOUT);
    }

    @Test
    void refundWakesAnotherNode() {
        useStoppedClocks();
        Permit running = startNode("total.rate: 1000 tokens/day").acquire(REQUEST.cost("tokens", 900));
        CompletableFuture<Permit> next =
                submitAndAwaitQueued(startNode("total.rate: 1000 tokens/day"), REQUEST.cost("tokens", 500));
        running.settle("tokens", 100);
        assertThat(next).succeedsWithin(RedisServer.TIMEOUT);
    }

    @Test
    void worksWithoutChannelsOrRedisClock() {
        server.sendCommand("ACL SETUSER narrow on >secret ~* resetchannels +@all -time");
        String uri = server.getUri().replace("//", "//narrow:secret@");
        nodes.storeSettings = store -> store.clientClock(true);
        Quotas firstNode = nodes.startNode(uri, "total.concurrency: 1");
        Quotas other = nodes.startNode(uri, "total.concurrency: 1");
        Permit running = firstNode.acquire(REQUEST);
        CompletableFuture<Permit> next = submitAndAwaitQueued(other, REQUEST);
        running.close();
        assertThat(next).succeedsWithin(RedisServer.TIMEOUT);

        firstNode.set("q", "total.concurrency", "2");
        waitUntil(() -> getRemaining(other) == 1);
        assertThat(nodes.getStore(other).status().outages()).isZero();
    }

    @Test
    void higherPriorityWaiterIsAdmittedFirstAcrossNodes() {
        Quotas busyNode = startNode("total.concurrency: 1");
        Quotas other = startNode("total.concurrency: 1");
        Permit running = busyNode.acquire(REQUEST);
        CompletableFuture<Permit> low = submitAndAwaitQueued(busyNode, REQUEST.priority(Priority.LOW));
        CompletableFuture<Permit> high = submitAndAwaitQueued(other, REQUEST.priority(Priority.HIGH));
        running.close();
        assertThat(CompletableFuture.anyOf(low, high).join()).isSameAs(high.getNow(null));
        high.join().close();
        assertThat(low).succeedsWithin(RedisServer.TIMEOUT);
    }

    @Test
    void releasingNodeCannotOvertakeEarlierEqualPriorityWaiter() {
        Quotas busyNode = startNode("total.concurrency: 1");
        Permit running = busyNode.acquire(REQUEST);
        CompletableFuture<Permit> earlier = submitAndAwaitQueued(startNode("total.concurrency: 1"), REQUEST);
        running.close();
        assertThat(countAdmitted(busyNode, REQUEST, 1)).isZero();
        assertThat(earlier).succeedsWithin(RedisServer.TIMEOUT);
    }

    @ParameterizedTest
    @CsvSource({"HIGH, 9", "CRITICAL, 15"})
    void agedWaiterGetsOneAdmissionInTenExceptAgainstCritical(Priority urgent, int expectedAdmissionsBefore) {
        String[] settings = {"total.concurrency: 1", "aging: 1ms", "max-wait: 2min"};
        Quotas busyNode = startNode(settings);
        Permit running = busyNode.acquire(REQUEST);
        CompletableFuture<Permit> low = submitAndAwaitQueued(startNode(settings), REQUEST.priority(Priority.LOW));
        List<CompletableFuture<Permit>> flood = Stream.generate(
                        () -> submitAndAwaitQueued(busyNode, REQUEST.priority(urgent)))
                .limit(15)
                .toList();
        int admissionCount = 0;
        for (running.close(); admissionCount < 15; admissionCount++) {
            CompletableFuture.anyOf(low, flood.get(admissionCount)).join();
            if (low.isDone()) {
                break;
            }
            // Ordering is accurate to one round trip, so keep the permit until the node has sent the claim of its next
            // waiter.
            busyNode.snapshots();
            busyNode.snapshots();
            flood.get(admissionCount).join().close();
        }
        assertThat(admissionCount).isEqualTo(expectedAdmissionsBefore);
        assertThat(low).succeedsWithin(RedisServer.TIMEOUT);
    }

    @Test
    void smallCallsDoNotStarveLargeCallOnAnotherNode() {
        Quotas smallCallNode = startNode("total.rate: 1000 tokens/day");
        Permit running = smallCallNode.acquire(REQUEST.cost("tokens", 500));
        CompletableFuture<Permit> large =
                submitAndAwaitQueued(startNode("total.rate: 1000 tokens/day"), REQUEST.cost("tokens", 900));
        assertThat(countAdmitted(smallCallNode, REQUEST.cost("tokens", 10), 3)).isZero();
        running.settle("tokens", 100);
        assertThat(large).succeedsWithin(RedisServer.TIMEOUT);
    }

    @Test
    void cancelledWaiterCausesNoRefusal() {
        Quotas busyNode = startNode("total.concurrency: 1");
        Permit running = busyNode.acquire(REQUEST);
        submitAndAwaitQueued(startNode("total.concurrency: 1"), REQUEST.priority(Priority.CRITICAL))
                .cancel(false);
        running.close();
        assertThat(countAdmitted(busyNode, REQUEST, 1)).isEqualTo(1);
    }

    @Test
    void nestedCallBypassesWaiterOnAnotherNode() {
        String[] settings = {"total.concurrency: 1", "total.rate: 100/h"};
        Quotas busyNode = startNode(settings);
        try (Permit outer = busyNode.acquire(REQUEST);
                Scope scope = outer.makeCurrent()) {
            CompletableFuture<Permit> other =
                    submitAndAwaitQueued(startNode(settings), REQUEST.priority(Priority.CRITICAL));
            QuotaIntegration.of(busyNode)
                    .acquireNested(REQUEST.maxWait(Duration.ZERO))
                    .close();
            assertThat(other).isNotDone();
        }
    }

    @Test
    void overridePropagatesToAllNodesAndKeepsUsage() {
        Quotas firstNode = startNode("total.rate: 5/month");
        Quotas other = startNode("total.rate: 5/month");
        assertThat(countAdmitted(firstNode, REQUEST, 6)).isEqualTo(5);
        firstNode.set("q", "total.rate", "10/month");
        waitUntil(() -> getRemaining(other) == 5);
        assertThat(countAdmitted(other, REQUEST, 3) + countAdmitted(firstNode, REQUEST, 3))
                .isEqualTo(5);

        other.unset("q", "total.rate");
        waitUntil(() -> firstNode.snapshot("q").overrides().isEmpty());
    }

    @Test
    void nodeCanUnsetOverrideItHasNotReceived() {
        server.sendCommand("ACL SETUSER nochannels on >secret ~* resetchannels +@all");
        Quotas firstNode = startNode("total.rate: 5/month");
        Quotas other = nodes.startNode(server.getUri().replace("//", "//nochannels:secret@"), "total.rate: 5/month");
        firstNode.set("q", "mode", "paused");
        assertThat(other.unset("q", "mode")).contains(new Quotas.Change("q", "mode", "paused", null));
        assertThat(other.unset("q", "mode")).isEmpty();
        waitUntil(() -> firstNode.snapshot("q").overrides().isEmpty());
    }

    @Test
    void newNodeLoadsOverridesBeforeFirstDecision() {
        Quotas first = startNode("per-key.rate: 5/h");
        first.set("q", "keys[org:4 2%].rate", "1/h");
        first.set("q", "keys.brief.rate", "2/h", Duration.ofHours(1));
        first.close();

        ManualTimeSource time = new ManualTimeSource();
        nodes.quotaSettings = quotas -> quotas.timeSource(time);
        Quotas later = startNode("per-key.rate: 5/h");
        assertThat(countAdmitted(later, REQUEST.key("org:4 2%"), 5)).isEqualTo(1);
        assertThat(countAdmitted(later, REQUEST.key("brief"), 5)).isEqualTo(2);
        time.advance(Duration.ofMinutes(61));
        assertThat(later.snapshot("q").overrides()).hasSize(1);
    }

    @Test
    void providerThrottlingPausesAllNodes() {
        nodes.quotaSettings = quotas ->
                quotas.classifier(error -> Optional.of(new ProviderError(429, Duration.ofSeconds(60), false)));
        Quotas firstNode = startNode("total.rate: 1000/s", "backoff: true");
        Quotas other = startNode("total.rate: 1000/s", "backoff: true");
        try (Permit permit = firstNode.acquire(REQUEST)) {
            permit.fail(new IllegalStateException("429"));
        }
        waitUntil(() -> !other.snapshot("q").adaptations().isEmpty());
        assertThat(other.tryAcquire(REQUEST).refusal().orElseThrow().reason()).isEqualTo(Reason.PAUSED);
    }

    @Test
    void nodeWithoutCachedKeysCanResetAllKeys() {
        Quotas firstNode = startNode("per-key.rate: 2/day", "per-key.concurrency: 3");
        assertThat(countAdmitted(firstNode, REQUEST.key("k"), 5)).isEqualTo(2);
        startNode("per-key.rate: 2/day").resetAllUsage("q");
        assertThat(countAdmitted(firstNode, REQUEST.key("k"), 5))
                .as("one slot is left")
                .isEqualTo(1);
    }

    @ParameterizedTest
    @ValueSource(strings = {"total.rate: 5/min burst 1", "total.rate: 1/month"})
    void clockSkewGrantsNoExtraCapacity(String limit) {
        assertThat(countAdmitted(startNode(limit), REQUEST, 2)).isEqualTo(1);
        for (Duration clockSkew : List.of(Duration.ofMinutes(10), Duration.ofMinutes(-10), Duration.ofDays(40))) {
            nodes.quotaSettings = quotas ->
                    quotas.timeSource(new ManualTimeSource(Instant.now().plus(clockSkew)));
            assertThat(countAdmitted(startNode(limit), REQUEST, 1)).isZero();
        }
    }

    @Test
    void enforcesMaxKeysAcrossNodesWithoutEvictingUsage() {
        String[] settings = {"per-key.rate: 1/h", "max-keys: 100", "keys.vip.weight: 2"};
        List<Quotas> cluster = List.of(startNode(settings), startNode(settings));
        long admitted = IntStream.range(0, 10_000)
                .mapToObj(i ->
                        cluster.get(i % 2).acquireAsync(REQUEST.key("k" + i).maxWait(Duration.ZERO)))
                .toList()
                .stream()
                .filter(call ->
                        call.handle((permit, refusal) -> refusal == null).join())
                .count();
        assertThat(admitted).isEqualTo(100);
        assertThat(cluster.get(0)
                        .tryAcquire(REQUEST.key("new"))
                        .refusal()
                        .orElseThrow()
                        .reason())
                .isEqualTo(Reason.TOO_MANY_KEYS);
        assertThat(cluster.get(1).tryAcquire(REQUEST.key("k0")).admitted()).isFalse();
        assertThat(connectToRedis().keys(nodes.prefix + "*:usage:*")).hasSize(100);
        assertThat(countAdmitted(cluster.get(0), REQUEST.key("vip"), 2)).isEqualTo(1);
    }

    @Test
    void monthlyBudgetOutlivesItsPeriodByShortestMonth() {
        Quotas node = startNode("per-key.rate: 10/month");
        node.acquire(REQUEST.key("k")).close();

        Duration untilReset = Duration.between(
                Instant.now(), node.balance("q", "k", "requests").resetsAt());

        assertThat(connectToRedis().ttl(nodes.prefix + ":v2:{shard}:usage:q:k"))
                .isGreaterThan(untilReset.plusDays(25).toSeconds());
    }

    @Test
    void everyRedisKeyHasTtlThatCoversItsUsage() {
        Quotas node = startNode("per-key.rate: 1000 tokens/h", "per-key.concurrency: 2", "total.concurrency: 9");
        RedisCommands<String, String> redis = connectToRedis();
        String usageKey = nodes.prefix + ":v2:{shard}:usage:q:k";
        BiConsumer<Integer, Integer> assertTtlMinutes = (minMinutes, maxMinutes) -> {
            node.snapshots();
            assertThat(redis.keys(nodes.prefix + ":v2:*"))
                    .allMatch(key -> key.endsWith(":format") || redis.pttl(key) != -1);
            assertThat(redis.ttl(usageKey)).isBetween(minMinutes * 60L, maxMinutes * 60L);
        };
        Permit permit = node.acquire(REQUEST.key("k").cost("tokens", 1000));
        assertTtlMinutes.accept(59, 61);
        assertThat(countAdmitted(node, REQUEST.key("k").cost("tokens", 900), 1)).isZero();
        assertTtlMinutes.accept(59, 61);
        permit.settle("tokens", 500);
        assertTtlMinutes.accept(29, 31);
        permit.close();
        assertTtlMinutes.accept(29, 31);
    }

    @Test
    void quotaAndKeyNamesNeverCollide() {
        nodes.quotaSettings =
                quotas -> quotas.quota("c", q -> q.perKeyRate("1/h")).quota("c:a", q -> q.perKeyRate("1/h"));
        Quotas node = startNode();
        List<QuotaRequest> calls =
                new ArrayList<>(List.of(QuotaRequest.of("c:a").key("b")));
        Stream.of("a:b", "a%003ab", "?", "\uD800", "\uD801", "%d800", "{x}")
                .forEach(key -> calls.add(QuotaRequest.of("c").key(key)));
        assertThat(calls).allMatch(call -> countAdmitted(node, call, 2) == 1);
    }

    @Test
    void closedNodeRenewsRunningCallLeaseThenDeregisters() {
        nodes.storeSettings = store -> store.lease(Duration.ofSeconds(2));
        Quotas closingNode = startNode("total.concurrency: 1");
        Permit running = closingNode.acquire(REQUEST);
        CompletableFuture<Permit> waiter = submitAndAwaitQueued(closingNode, REQUEST);
        closingNode.close();
        assertThat(waiter).failsWithin(RedisServer.TIMEOUT).withThrowableThat().withMessageContaining("SHUTDOWN");

        nodes.storeSettings = store -> {};
        Quotas other = startNode("total.concurrency: 1");
        assertThatThrownBy(() -> other.acquire(REQUEST.maxWait(Duration.ofSeconds(3))))
                .as("the lease is renewed")
                .hasMessageContaining("TIMEOUT");
        assertThat(nodes.isStoreClosed(closingNode)).isFalse();
        running.close();
        waitUntil(() -> nodes.isStoreClosed(closingNode));
        assertThat(getRemaining(other)).isOne();
        assertThat(connectToRedis().zcard(nodes.prefix + ":v2:{shard}:nodes")).isOne();
        assertThat(connectToRedis().keys(nodes.prefix + "*:reply:*")).hasSize(1);
    }

    @Test
    void unresponsiveNodeSlotExpiresAfterLeaseAndEstimateRefills() {
        String[] settings = {"total.concurrency: 1", "total.rate: 1000 tokens/10s"};
        QuotaRequest fullBurstRequest = REQUEST.cost("tokens", 1000);
        nodes.storeSettings = store -> store.clientClock(true).lease(Duration.ofSeconds(15));
        // A node with a stopped clock never renews its lease.
        nodes.quotaSettings = quotas -> quotas.timeSource(new ManualTimeSource());
        startNode(settings).acquire(fullBurstRequest);

        ManualTimeSource time = new ManualTimeSource();
        nodes.quotaSettings = quotas -> quotas.timeSource(time);
        Quotas survivor = startNode(settings);
        time.advance(Duration.ofMillis(14_999));
        assertThat(countAdmitted(survivor, fullBurstRequest, 1)).isZero();
        time.advance(Duration.ofMillis(1));
        assertThat(countAdmitted(survivor, fullBurstRequest, 1)).isOne();
    }

    @Test
    void closeDoesNotWaitForConcurrentlyAdmittedCall() {
        Quotas node = startNode("total.concurrency: 1");
        server.sendCommand("CLIENT PAUSE 500");
        CompletableFuture<Permit> call = node.acquireAsync(REQUEST);
        assertThat(CompletableFuture.runAsync(node::close)).succeedsWithin(RedisServer.TIMEOUT);
        call.thenAccept(Permit::close).exceptionally(error -> null).join();
        waitUntil(() -> nodes.isStoreClosed(node));
    }

    @ParameterizedTest
    @ValueSource(ints = {2, 1000})
    void callsRacingWithCloseCompleteAndLeakNoSlot(int slots) {
        nodes.storeSettings = store -> store.lease(Duration.ofHours(1));
        Quotas observer = startNode("total.concurrency: " + slots);
        for (int callCount = 1; callCount < 1000; callCount *= 2) {
            Quotas closingNode = startNode("total.concurrency: " + slots);
            List<CompletableFuture<Void>> racing = Stream.generate(() -> closingNode.acquireAsync(REQUEST))
                    .limit(callCount)
                    .map(call -> call.thenAccept(Permit::close).exceptionally(error -> null))
                    .toList();
            closingNode.close();
            assertThat(racing).allSatisfy(call -> assertThat(call).succeedsWithin(RedisServer.TIMEOUT));
            waitUntil(() -> nodes.isStoreClosed(closingNode));
            assertThat(getRemaining(observer)).isEqualTo(slots);
        }
    }

    @Test
    void idleNodeRefreshesUsageOfOtherNodes() {
        Quotas idle = startNode("total.rate: 10/month");
        assertThat(countAdmitted(startNode("total.rate: 10/month"), REQUEST, 4)).isEqualTo(4);
        waitUntil(() -> QuotaIntegration.of(idle).remaining(REQUEST).get(0).remaining() == 6);
    }

    @Test
    void tierOfLastCallIsVisibleOnOtherNodes() {
        String[] settings = {"per-key.rate: 5/h", "tiers[pro:é].rate: 50/h"};
        Quotas firstNode = startNode(settings);
        Quotas other = startNode(settings);
        assertThat(countAdmitted(firstNode, REQUEST.key("k").tier("pro:é"), 3)).isEqualTo(3);
        assertThat(other.snapshot("q", "k").tier()).isEqualTo("pro:é");
        assertThat(countAdmitted(other, REQUEST.key("k"), 1)).isOne();
        assertThat(firstNode.snapshot("q", "k").tier()).isNull();
    }

    @Test
    void bracesInKeyOrTierDoNotAffectHashTag() {
        assertThat(countAdmitted(
                        startNode("tiers[{t}].rate: 5/h"), REQUEST.key("a{b}c}").tier("{t}"), 9))
                .isEqualTo(5);
        assertThat(server.sendCommand("KEYS " + nodes.prefix + "*")
                        .lines()
                        .filter(line -> line.startsWith(nodes.prefix)))
                .anyMatch(key -> key.contains(":usage:q:a"))
                .allMatch(key -> key.indexOf('}') == key.lastIndexOf('}') && key.indexOf('{') == key.lastIndexOf('{'));
    }

    @Test
    void reportsMissingTimeCommandPermission() {
        server.sendCommand("ACL SETUSER notime on >secret ~* &* +@all -time");
        Quotas node = nodes.startNode(server.getUri().replace("//", "//notime:secret@"), "total.rate: 5/h");
        assertThat(nodes.getStore(node).status().failure()).contains("TIME", "+time", "clock");
    }
}
