package dev.agentquota.fleet;

import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Attempt;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Quotas;
import dev.agentquota.store.redis.support.FaultInjectingProxy;
import dev.agentquota.store.redis.support.RedisServer;
import java.io.IOException;
import java.util.Collections;
import java.util.List;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/**
 * Injects a sequence of Redis faults while three JVMs are under load. Prints the over-admission of each.
 */
@Timeout(600)
@Tag("integration")
class RedisMultiProcessTest {
    /** How much of the data in Redis a fault destroys. */
    private enum DataLoss {
        NONE,
        LAST_WRITES,
        ALL
    }

    private static final int EXPECTED_PAID_CALL_COUNT =
            RedisWorker.NODE_COUNT * RedisWorker.BUDGET / RedisWorker.PRICE_USD;

    private final WorkerCluster workers = new WorkerCluster();
    private final RedisServer server = RedisServer.startStandalone();
    private RedisServer primary = server;

    @AfterEach
    void stopProcesses() {
        workers.close();
        server.close();
    }

    @Test
    void enforcesLimitsDuringFaults() throws Throwable {
        try (FaultInjectingProxy firstProxy = new FaultInjectingProxy(server);
                FaultInjectingProxy sharedProxy = new FaultInjectingProxy(server)) {
            for (FaultInjectingProxy proxy : List.of(firstProxy, sharedProxy, sharedProxy)) {
                workers.startNode(proxy.getUri());
            }
            List<Process> nodes = workers.nodes;
            awaitSteadyLoad();
            for (String mode : workers.getOutageCount() == 0 ? RedisWorker.FAILURE_MODES : List.of("deny")) {
                assertThat(workers.getCalls("budget-" + mode, 0)).hasSizeLessThanOrEqualTo(RedisWorker.BUDGET);
            }
            assertThat(WorkerCluster.computeMaxConcurrency(workers.getCalls("slots-deny", 0)))
                    .isEqualTo(RedisWorker.MAX_CONCURRENCY);

            verifyFault("none", DataLoss.NONE, () -> {});
            verifyFault("SCRIPT FLUSH", DataLoss.NONE, () -> server.sendCommand("SCRIPT FLUSH"));
            verifyFault(
                    "lost reply",
                    DataLoss.NONE,
                    () -> firstProxy.injectFaultOnRequest(":usage:", FaultInjectingProxy.Fault.CLOSE_BEFORE_REPLY));
            verifyFault("maxmemory", DataLoss.NONE, () -> {
                server.sendCommand("CONFIG SET maxmemory 1");
                awaitOutage(nodes);
                server.sendCommand("CONFIG SET maxmemory 0");
            });
            redeployLastNode(sharedProxy.getUri());
            verifyFault("all nodes stalled", DataLoss.NONE, () -> {
                List.of(firstProxy, sharedProxy).forEach(FaultInjectingProxy::stallTraffic);
                awaitOutage(nodes);
                List.of(firstProxy, sharedProxy).forEach(FaultInjectingProxy::resumeTraffic);
            });
            verifyFault("one node cut off", DataLoss.NONE, () -> {
                firstProxy.stallTraffic();
                awaitOutage(nodes.subList(0, 1));
                firstProxy.resumeTraffic();
            });
            redeployLastNode(sharedProxy.getUri());
            verifyFault("restart with no data", DataLoss.ALL, () -> {
                server.kill();
                awaitOutage(nodes);
                server.start();
            });
            verifyFault("FLUSHALL", DataLoss.ALL, () -> server.sendCommand("FLUSHALL"));
            verifyFault("kill -9 of a node", DataLoss.NONE, this::killNodeWithRunningJob);
            assertNoSlotLeaked(server.getUri());
        }
    }

    @Test
    void enforcesLimitsDuringSentinelFailover() throws Throwable {
        try (RedisServer replica = RedisServer.startStandalone("--replicaof", "127.0.0.1", "" + server.port);
                RedisServer sentinel = RedisServer.startSentinelWithReplica("main", server, replica)) {
            verifyFailover("Sentinel failover", "redis-sentinel://127.0.0.1:" + sentinel.port + "#main");
        }
    }

    @Test
    void enforcesLimitsDuringClusterFailover() throws Throwable {
        List<RedisServer> cluster = RedisServer.startCluster();
        primary = RedisServer.findServerForKey("{shard}", cluster);
        try (RedisServer replica = RedisServer.startClusterReplica(cluster, primary)) {
            verifyFailover("Cluster failover", RedisWorker.CLUSTER_URI_PREFIX + replica.getUri());
        } finally {
            cluster.forEach(RedisServer::close);
        }
    }

    private void verifyFailover(String fault, String uri) throws Throwable {
        for (int i = 0; i < RedisWorker.NODE_COUNT; i++) {
            workers.startNode(uri);
        }
        awaitSteadyLoad();
        verifyFault(fault, DataLoss.LAST_WRITES, primary::kill);
        assertNoSlotLeaked(uri);
    }

    private void redeployLastNode(String uri) throws IOException {
        workers.replaceLastNode(uri);
        awaitSteadyLoad();
    }

    private void killNodeWithRunningJob() throws IOException {
        Process killedNode = workers.nodes.remove(2);
        try (Quotas survivor = RedisWorker.createQuotas(server.getUri())) {
            killedNode.getOutputStream().write('j');
            killedNode.getOutputStream().flush();
            waitUntil(() -> !workers.getCalls("job", 0).isEmpty());
            QuotaRequest job = QuotaRequest.of("job").cost("tokens", 0);
            assertThat(survivor.tryAcquire(job).admitted()).isFalse();
            killedNode.destroyForcibly().onExit().join();

            waitUntil(() -> {
                try (Attempt attempt = survivor.tryAcquire(job)) {
                    return attempt.admitted();
                }
            });
            assertThat(survivor.snapshot("job").total().get(0).used())
                    .as("the estimate of the killed call stays charged")
                    .isEqualTo(600);
        } finally {
            killedNode.destroyForcibly();
        }
    }

    /**
     * Waits until {@code nodes} have admitted calls without Redis, on the quota that has {@code
     * on-store-failure=local}.
     */
    private void awaitOutage(List<Process> nodes) {
        workers.awaitCalls("slots-local", 25, nodes);
    }

    /** Waits until every node acquires slots from Redis and the budgets are exhausted. */
    private void awaitSteadyLoad() {
        workers.awaitCalls("slots-deny", 8, workers.nodes);
        workers.awaitCalls("rate-deny", 8, workers.nodes);
        waitUntil(() -> workers.getCalls("money", 0).size() >= EXPECTED_PAID_CALL_COUNT);
        waitUntil(() -> {
            long recentCutoffMicros = RedisWorker.getEpochMicros() - 300_000;
            return RedisWorker.FAILURE_MODES.stream()
                    .allMatch(mode -> workers.getCalls("budget-" + mode, recentCutoffMicros)
                            .isEmpty());
        });
    }

    /**
     * Injects a fault and checks over-admission until recovery. Data loss and an outage in {@code local} mode may each
     * admit one extra burst or concurrency limit. A budget must never be exceeded.
     */
    private void verifyFault(String fault, DataLoss loss, ThrowingCallable action) throws Throwable {
        int outagesBefore = workers.getOutageCount();
        long sinceMicros = refillAndDrainBuckets();
        action.call();
        awaitSteadyLoad();
        int excessUsd = (workers.getCalls("money", 0).size() - EXPECTED_PAID_CALL_COUNT) * RedisWorker.PRICE_USD;
        System.out.printf("| %s | default | %d usd |%n", fault, excessUsd);
        assertThat(excessUsd).as(fault).isZero();
        for (String mode : RedisWorker.FAILURE_MODES) {
            int rateExcess = WorkerCluster.computeRateExcess(workers.getCalls("rate-" + mode, sinceMicros));
            int concurrencyExcess = Math.max(
                    0,
                    WorkerCluster.computeMaxConcurrency(workers.getCalls("slots-" + mode, sinceMicros))
                            - RedisWorker.MAX_CONCURRENCY);
            int budgetExcess = workers.getCalls("budget-" + mode, sinceMicros).size();
            System.out.printf("| %s | %s | %d | %d | %d |%n", fault, mode, rateExcess, concurrencyExcess, budgetExcess);
            boolean usedLocalFallback = mode.equals("local") && workers.getOutageCount() > outagesBefore;
            int extraCapacityFactor = (loss == DataLoss.NONE ? 0 : 1) + (usedLocalFallback ? 1 : 0);
            // A partitioned node uses its local share of the rate while the other nodes use the full rate.
            long localShareCallCount = usedLocalFallback
                    ? (RedisWorker.getEpochMicros() - sinceMicros) * RedisWorker.RATE_PER_SECOND / 3_000_000
                    : 0;
            assertThat(rateExcess)
                    .as(fault)
                    .isLessThanOrEqualTo(extraCapacityFactor * RedisWorker.RATE_PER_SECOND + (int) localShareCallCount);
            assertThat(concurrencyExcess)
                    .as(fault)
                    .isLessThanOrEqualTo(extraCapacityFactor * RedisWorker.MAX_CONCURRENCY);
            assertThat(budgetExcess).as(fault).isZero();
        }
    }

    /**
     * Returns the time at which the buckets were full. If the measured interval started with empty buckets, an extra
     * burst would be indistinguishable from the permitted one.
     */
    private long refillAndDrainBuckets() {
        RedisWorker.FAILURE_MODES.forEach(mode -> primary.sendCommand("DEL agent-quota:v2:{shard}:usage:rate-" + mode));
        long refilledAtMicros = RedisWorker.getEpochMicros();
        waitUntil(() -> RedisWorker.FAILURE_MODES.stream()
                .allMatch(mode ->
                        workers.getCalls("rate-" + mode, refilledAtMicros).size() >= 2 * RedisWorker.RATE_PER_SECOND));
        return refilledAtMicros;
    }

    private void assertNoSlotLeaked(String uri) throws IOException {
        workers.stopNodes();
        assertThat(workers.nodes).allMatch(node -> node.exitValue() == 0);
        try (Quotas observer = RedisWorker.createQuotas(uri)) {
            waitUntil(() -> observer.snapshots().stream()
                    .flatMap(quota -> quota.total().stream())
                    .filter(use -> use.unit().equals("slots"))
                    .mapToDouble(QuotaSnapshot.Use::used)
                    .allMatch(used -> used == 0));
        }
    }

    @Test
    void checkerDetectsInjectedOverAdmission() {
        List<WorkerCluster.AdmittedCall> concurrentCalls = Collections.nCopies(
                RedisWorker.RATE_PER_SECOND + 7, new WorkerCluster.AdmittedCall(null, "q", 0, 20_000));
        assertThat(WorkerCluster.computeRateExcess(concurrentCalls)).isEqualTo(5);
        assertThat(WorkerCluster.computeMaxConcurrency(concurrentCalls)).isEqualTo(concurrentCalls.size());
    }
}
