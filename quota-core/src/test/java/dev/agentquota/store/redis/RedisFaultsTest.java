package dev.agentquota.store.redis;

import static dev.agentquota.store.redis.RedisTestNodes.REQUEST;
import static dev.agentquota.store.redis.RedisTestNodes.countAdmitted;
import static dev.agentquota.store.redis.RedisTestNodes.getRemaining;
import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Attempt;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.limit.LimitGrammar;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.limit.WindowCalendar;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import dev.agentquota.store.Grant;
import dev.agentquota.store.TestHost;
import dev.agentquota.store.UsageScope;
import dev.agentquota.store.redis.support.FaultInjectingProxy;
import dev.agentquota.store.redis.support.FaultInjectingProxy.Fault;
import dev.agentquota.store.redis.support.RedisServer;
import io.lettuce.core.cluster.RedisClusterClient;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

/** Tests the behavior of nodes during and after Redis failures. */
@Timeout(120)
@Tag("integration")
class RedisFaultsTest {
    private static final String DENY = "on-store-failure: deny";
    private static final String USAGE_KEY_SUFFIX = ":usage:q";

    @RegisterExtension
    final RedisTestNodes nodes = new RedisTestNodes();

    private final RedisServer server = nodes.closeAfterTest(RedisServer.startStandalone());

    @BeforeEach
    void useShortTimeout() {
        nodes.storeSettings = store -> store.timeout(Duration.ofMillis(700));
    }

    @Test
    void reloadsScriptAfterScriptFlush() {
        Quotas node = nodes.startNode(server.getUri(), "total.rate: 3/month", DENY);
        assertThat(countAdmitted(node, REQUEST, 1)).isOne();
        server.sendCommand("SCRIPT FLUSH");
        assertThat(countAdmitted(node, REQUEST, 5)).isEqualTo(2);
        node.set("q", "total.rate", "4/month");
        assertThat(getRemaining(node)).isOne();
    }

    @Test
    void nodesRestoreSlotsAndOverridesAfterRestart() {
        Quotas node = nodes.startNode(server.getUri(), "total.concurrency: 9", DENY);
        node.set("q", "total.concurrency", "3");
        Permit ended = node.acquire(REQUEST);
        node.acquire(REQUEST);
        server.kill();
        assertThat(node.tryAcquire(REQUEST).refusal().orElseThrow().reason()).isEqualTo(Reason.STORE_UNAVAILABLE);
        assertThatThrownBy(() -> node.set("q", "total.concurrency", "5")).isInstanceOf(IllegalStateException.class);
        assertThatThrownBy(() -> node.resetAllUsage("q")).isInstanceOf(IllegalStateException.class);
        ended.close();

        server.start();
        nodes.awaitConnected(node);
        Quotas newNode = nodes.startNode(server.getUri(), "total.concurrency: 9", DENY);
        waitUntil(() -> getRemaining(newNode) == 2);
        assertThat(countAdmitted(newNode, REQUEST, 1) + countAdmitted(node, REQUEST, 5))
                .isEqualTo(2);
    }

    @Test
    void firstReconnectedNodeLeavesCapacityForOtherNodesCalls() throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas first = nodes.startNode(server.getUri(), "total.concurrency: 2", DENY);
        Quotas second = nodes.startNode(proxy.getUri(), "total.concurrency: 2", DENY);
        nodes.awaitConnected(first, second);
        assertThat(countAdmitted(second, REQUEST, 2)).isEqualTo(2);
        server.kill();
        proxy.stallTraffic();
        nodes.awaitDisconnected(first, second);

        server.start();
        waitUntil(() -> server.getCommandCount("mget") > 1);
        assertThat(countAdmitted(first, REQUEST, 1)).isZero();
        proxy.resumeTraffic();
        nodes.awaitConnected(first, second);
        assertThat(getRemaining(first)).isZero();
    }

    @Test
    void detectsDataLossBeforeNextAdmission() {
        Quotas node = nodes.startNode(server.getUri(), "total.concurrency: 3", DENY);
        assertThat(countAdmitted(node, REQUEST, 2)).isEqualTo(2);
        server.sendCommand("FLUSHALL");
        assertThat(countAdmitted(node, REQUEST, 5)).isOne();
    }

    @ParameterizedTest
    @CsvSource({
        "CONFIG SET maxmemory 1, CONFIG SET maxmemory 0, OOM",
        "REPLICAOF 127.0.0.1 PORT, REPLICAOF NO ONE, READONLY"
    })
    void treatsRejectedWritesAsOutage(String faultCommand, String repairCommand, String expectedError) {
        Quotas node = nodes.startNode(server.getUri(), "total.rate: 5/month", "total.concurrency: 2", DENY);
        Permit running = node.acquire(REQUEST);
        server.sendCommand(faultCommand.replace("PORT", "" + nodes.closeAfterTest(new RedisServer()).port));
        assertThat(node.tryAcquire(REQUEST).refusal().orElseThrow().reason()).isEqualTo(Reason.STORE_UNAVAILABLE);
        assertThat(nodes.getStore(node).status().failure()).containsAnyOf(expectedError, "read only");
        running.close();

        server.sendCommand(repairCommand);
        nodes.awaitConnected(node);
        assertThat(countAdmitted(node, REQUEST, 5)).isEqualTo(2);
        assertThat(getRemaining(node)).isEqualTo(2);
        assertThat(nodes.getStore(node).status().outages()).isPositive();
    }

    @Test
    void stalledConnectionFailsFastAndIsReplaced() throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas node = nodes.startNode(proxy.getUri(), "total.rate: 5/month", DENY);
        proxy.stallTraffic();
        // These calls would take 12 minutes if each waited for the timeout.
        assertThat(countAdmitted(node, REQUEST, 1000)).isZero();
        proxy.resumeTraffic();
        nodes.awaitConnected(node);
        assertThat(countAdmitted(node, REQUEST, 9)).isEqualTo(5);
    }

    @ParameterizedTest
    @CsvSource({
        "CLOSE_BEFORE_REPLY, local",
        "LOSE_REPLY, local",
        "LOSE_REPLY, deny",
        "LOSE_REPLY, allow",
        "HOLD_REQUEST, local"
    })
    void inDoubtAcquireIsChargedOnce(Fault fault, String mode) throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas node = nodes.startNode(
                proxy.getUri(), "total.rate: 10 usd/month", "total.concurrency: 1", "on-store-failure: " + mode);
        proxy.injectFaultOnRequest(USAGE_KEY_SUFFIX, fault);
        Attempt attempt = node.tryAcquire(REQUEST.cost("usd", 3));
        assertThat(attempt.admitted()).isEqualTo(!mode.equals("deny"));
        proxy.resumeTraffic();
        nodes.awaitConnected(node);
        proxy.deliverHeldRequest();
        assertThat(getRemaining(node)).isEqualTo(attempt.admitted() ? 7 : 10);

        if (attempt.admitted()) {
            assertThat(countAdmitted(node, REQUEST.cost("usd", 0), 1)).isZero();
            attempt.permit().close();
        }
        assertThat(countAdmitted(node, REQUEST.cost("usd", 0), 2)).isOne();
    }

    @Test
    void requestDeliveredAfterTimeoutChargesNothing() throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas node = nodes.startNode(proxy.getUri(), "total.rate: 10/month", DENY);
        proxy.injectFaultOnRequest(USAGE_KEY_SUFFIX, Fault.HOLD_REQUEST);
        assertThat(countAdmitted(node, REQUEST, 1)).isZero();
        proxy.deliverHeldRequest();
        proxy.resumeTraffic();
        nodes.awaitConnected(node);
        assertThat(getRemaining(node)).isEqualTo(10);
    }

    @ParameterizedTest
    @EnumSource(Fault.class)
    void inDoubtSettlementRefundsOnce(Fault fault) throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas node = nodes.startNode(proxy.getUri(), "total.rate: 10 usd/month", DENY);
        node.acquire(REQUEST.cost("usd", 4));
        Permit permit = node.acquire(REQUEST.cost("usd", 5));
        proxy.injectFaultOnRequest(USAGE_KEY_SUFFIX, fault);
        permit.settle("usd", 2);
        node.snapshots();
        proxy.resumeTraffic();
        nodes.awaitConnected(node);
        assertThat(getRemaining(node)).isEqualTo(4);
    }

    @Test
    void nodesSplitRemainingCapacityDuringOutageAndReportUsage() throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas[] cluster = Stream.generate(() -> nodes.startNode(proxy.getUri(), "per-key.rate: 20/month"))
                .limit(3)
                .toArray(Quotas[]::new);
        nodes.awaitConnected(cluster);
        QuotaRequest usedKeyRequest = REQUEST.key("used");
        assertThat(countAdmitted(cluster[0], usedKeyRequest, 10)).isEqualTo(10);
        Stream.of(cluster).forEach(node -> node.snapshot("q", "used"));
        proxy.stallTraffic();
        nodes.awaitDisconnected(cluster);

        assertThat(Stream.of(cluster).map(node -> countAdmitted(node, usedKeyRequest, 20)))
                .containsExactlyInAnyOrder(4, 3, 3);
        assertThat(Stream.of(cluster).map(node -> countAdmitted(node, REQUEST.key("new"), 20)))
                .containsExactlyInAnyOrder(7, 7, 6);
        assertThat(countAdmitted(cluster[0], REQUEST.key("some"), 5)).isEqualTo(5);
        assertThat(cluster[0].tryAcquire(usedKeyRequest).refusal().orElseThrow().limit())
                .isEqualTo("20/month");

        proxy.resumeTraffic();
        nodes.awaitConnected(cluster);
        assertThat(countAdmitted(cluster[1], usedKeyRequest, 1) + countAdmitted(cluster[1], REQUEST.key("new"), 1))
                .isZero();
        assertThat(countAdmitted(cluster[1], REQUEST.key("some"), 20)).isEqualTo(15);
    }

    @Test
    void bucketDrainedDuringOutageIsNotFullAfterRecovery() throws IOException {
        ManualTimeSource time = new ManualTimeSource();
        nodes.quotaSettings = quotas -> quotas.timeSource(time);
        nodes.storeSettings = nodes.storeSettings.andThen(store -> store.clientClock(true));
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas node = nodes.startNode(proxy.getUri(), "total.rate: 60/min");
        assertThat(countAdmitted(node, REQUEST, 60)).isEqualTo(60);
        proxy.stallTraffic();
        nodes.awaitDisconnected(node);
        for (int second = 0; second < 120; second++) {
            assertThat(countAdmitted(node, REQUEST, 2)).isEqualTo(Math.min(1, second));
            time.advance(Duration.ofSeconds(1));
        }
        proxy.resumeTraffic();
        nodes.awaitConnected(node);
        assertThat(getRemaining(node)).isOne();
    }

    @Test
    void runningCallsCountAgainstLocalShareAndAreReported() throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        String[] settings = {"total.rate: 100 usd/month", "total.concurrency: 6", "on-store-failure: local"};
        Quotas partitionedNode = nodes.startNode(proxy.getUri(), settings);
        Quotas other = nodes.startNode(server.getUri(), settings);
        nodes.awaitConnected(partitionedNode, other);
        Permit acquiredBeforeOutage = partitionedNode.acquire(REQUEST.cost("usd", 20));
        proxy.stallTraffic();
        nodes.awaitDisconnected(partitionedNode);

        Permit settledDuringOutage = partitionedNode.acquire(REQUEST.cost("usd", 30));
        Permit settledAfterOutage = partitionedNode.acquire(REQUEST.cost("usd", 1));
        assertThat(countAdmitted(partitionedNode, REQUEST.cost("usd", 0), 1)).isZero();
        acquiredBeforeOutage.settle("usd", 10);
        acquiredBeforeOutage.close();
        settledDuringOutage.settle("usd", 5);
        assertThat(countAdmitted(partitionedNode, REQUEST.cost("usd", 0), 2)).isOne();

        proxy.resumeTraffic();
        nodes.awaitConnected(partitionedNode);
        settledAfterOutage.settle("usd", 2);
        partitionedNode.snapshots();
        assertThat(getRemaining(other)).isEqualTo(100 - 10 - 5 - 2);
        assertThat(countAdmitted(other, REQUEST.cost("usd", 0), 9)).isEqualTo(3);
    }

    @Test
    void recoveryLeavesNoScheduledTask() {
        TestHost host = new TestHost();
        RedisStore store = nodes.closeAfterTest(
                RedisStore.using(nodes.createClient(server.getUri())).build());
        store.open(host);
        server.kill();
        LimitSet budget = LimitSet.of(
                LimitGrammar.parseRates("5/month", WindowCalendar.UTC).limits());
        ClaimItem item =
                ClaimItem.of(new UsageScope("q", "keys", "", 10, "", UsageScope.FailurePolicy.LOCAL, 1), "k", budget);
        Grant grant = (Grant) store.tryAcquire(new Claim(new ClaimItem[] {item}, 2, Claim.NOT_WAITING));
        grant.close(Costs.NONE);
        assertThat(host.scheduledTasks).isNotEmpty();

        server.start();
        waitUntil(() -> {
            host.scheduledTasks.remove().run();
            return host.scheduledTasks.isEmpty();
        });
        waitUntil(() -> store.readUsage(List.of(item)).join().get(0).used()[0] == 1);
    }

    @Test
    void nodeStartsWithoutRedisAndConnectsLater() {
        server.kill();
        nodes.quotaSettings =
                quotas -> quotas.quota("open", q -> q.totalRate("2/month").set("on-store-failure", "allow"));
        Quotas node = nodes.startNode(server.getUri(), "total.rate: 2/month");
        assertThat(node.tryAcquire(REQUEST).refusal().orElseThrow().reason()).isEqualTo(Reason.STORE_UNAVAILABLE);
        assertThat(countAdmitted(node, QuotaRequest.of("open"), 5)).isEqualTo(5);
        assertThat(countAdmitted(node, QuotaRequest.of("open").and(REQUEST), 1)).isZero();
        assertThat(nodes.getStore(node).status().failure()).contains("refused");

        server.start();
        nodes.awaitConnected(node);
        assertThat(countAdmitted(node, REQUEST, 5)).isEqualTo(2);
        assertThat(countAdmitted(node, QuotaRequest.of("open"), 5)).isZero();
    }

    @Test
    void limitsSurviveSentinelFailover() throws IOException {
        RedisServer replica =
                nodes.closeAfterTest(RedisServer.startStandalone("--replicaof", "127.0.0.1", "" + server.port));
        RedisServer sentinel = nodes.closeAfterTest(RedisServer.startSentinelWithReplica("main", server, replica));
        String uri = "redis-sentinel://127.0.0.1:" + sentinel.port + "#main";
        Quotas node = nodes.startNode(uri, "total.rate: 5/month", "total.concurrency: 3", DENY);
        assertThat(countAdmitted(node, REQUEST, 2)).isEqualTo(2);
        waitUntil(() -> replica.sendCommand("EXISTS " + nodes.prefix + ":v2:{shard}:usage:q")
                .equals(":1"));

        server.kill();
        nodes.awaitDisconnected(node);
        nodes.awaitConnected(node);
        assertThat(countAdmitted(node, REQUEST, 5)).isOne();
    }

    @Test
    void clusterColocatesQuotasOfCallAndIsolatesShardFailures() {
        List<RedisServer> cluster = RedisServer.startCluster();
        cluster.forEach(nodes::closeAfterTest);
        String shard = RedisServer.OTHER_SHARD;
        nodes.quotaSettings = quotas -> quotas.quota("near", q -> q.totalConcurrency(1))
                .quota("far", q -> q.totalRate("9/month").set("shard", shard).set("on-store-failure", "deny"));
        Quotas node = nodes.startNodeOnCluster(cluster.get(0).getUri(), "per-key.rate: 3/month", DENY);
        assertThat(countAdmitted(node, REQUEST.key("{k}").and(QuotaRequest.of("near")), 3))
                .isOne();
        assertThat(countAdmitted(node, QuotaRequest.of("far"), 1)).isOne();

        RedisServer otherShardServer = RedisServer.findServerForKey("{shard-" + shard + "}", cluster);
        assertThat(otherShardServer.sendCommand("EXISTS " + nodes.prefix + ":v2:{shard-" + shard + "}:usage:far"))
                .isEqualTo(":1");
        otherShardServer.kill();
        assertThat(node.tryAcquire(QuotaRequest.of("far"))
                        .refusal()
                        .orElseThrow()
                        .reason())
                .isEqualTo(Reason.STORE_UNAVAILABLE);
        assertThat(countAdmitted(node, REQUEST.key("{k}"), 3)).isEqualTo(2);
    }

    @Test
    void batchSpanningTwoShardsIsDecidedPerShard() {
        List<RedisServer> cluster = RedisServer.startCluster();
        cluster.forEach(nodes::closeAfterTest);
        RedisClusterClient client = RedisClusterClient.create(cluster.get(0).getUri());
        nodes.closeAfterTest(client::shutdown);
        RedisStore store = nodes.closeAfterTest(
                RedisStore.using(client).timeout(RedisServer.TIMEOUT).build());
        store.open(new TestHost());
        LimitSet limits = LimitSet.of(
                LimitGrammar.parseRates("2/month", WindowCalendar.UTC).limits());
        List<Claim> claims = Stream.of(
                        "", RedisServer.OTHER_SHARD, "", RedisServer.OTHER_SHARD, RedisServer.OTHER_SHARD, "")
                .map(shard -> ClaimItem.of(
                        new UsageScope("q" + shard, "total", "", 10, shard, UsageScope.FailurePolicy.DENY, 1),
                        null,
                        limits))
                .map(item -> new Claim(new ClaimItem[] {item}, 2, 0))
                .toList();
        assertThat(store.acquireBatch(claims).join())
                .extracting(result -> result instanceof Grant)
                .containsExactly(true, true, true, true, false);
        assertThat(store.status().outages()).isZero();
    }

    @Test
    void reportsOutageUsageWhenMaxKeysIsIntegerMax() {
        Quotas node = nodes.startNode(server.getUri(), "per-key.rate: 5/month", "max-keys: 2147483647");
        server.kill();
        nodes.awaitDisconnected(node);
        assertThat(countAdmitted(node, REQUEST.key("k"), 3)).isEqualTo(3);
        server.start();
        nodes.awaitConnected(node);
        assertThat(countAdmitted(nodes.startNode(server.getUri(), "per-key.rate: 5/month"), REQUEST.key("k"), 5))
                .isEqualTo(2);
    }
}
