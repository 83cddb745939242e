package dev.agentquota.sample.demo;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import dev.agentquota.deployment.support.ApplicationProcess;
import dev.agentquota.sample.SampleApplication;
import dev.agentquota.store.jdbc.support.DatabaseServer;
import dev.agentquota.store.redis.support.RedisServer;
import java.io.IOException;
import java.math.BigDecimal;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.http.MediaType;
import org.springframework.http.client.JdkClientHttpRequestFactory;
import org.springframework.web.client.HttpServerErrorException;
import org.springframework.web.client.RestClient;
import org.springframework.web.client.RestClientException;
import tools.jackson.databind.JsonNode;

/** Replaces two nodes of the sample one after the other under load, while a limit is changed and restored. */
@Tag("integration")
class RollingDeploymentTest {
    private static final int CLIENT_COUNT = 4;

    /** Three rounds of the tool loop and the final reply. */
    private static final int REQUESTS_PER_RUN = 4;

    private record SampleNode(ApplicationProcess process, RestClient client, AtomicInteger activeRequestCount) {}

    @TempDir
    Path directory;

    @AutoClose
    private final DatabaseServer database = DatabaseServer.startPostgres();

    @AutoClose
    private final SimulatedProvider provider = new SimulatedProvider().start();

    private final List<SampleNode> startedNodes = new CopyOnWriteArrayList<>();

    /** The load balancer's targets, oldest first. */
    private final List<SampleNode> readyNodes = new CopyOnWriteArrayList<>();

    private final AtomicInteger requestCount = new AtomicInteger();
    private final AtomicInteger finishedRunCount = new AtomicInteger();
    private final Queue<RestClientException> failures = new ConcurrentLinkedQueue<>();
    private volatile boolean isLoadStopped;

    @AfterEach
    void killNodes() {
        startedNodes.forEach(node -> node.process.close());
    }

    @Test
    void losesNoStartedRunAndBlocksNoCall() {
        provider.scaleLimits(100);
        startNode();
        startNode();
        try (ExecutorService clients = Executors.newVirtualThreadPerTaskExecutor()) {
            try {
                for (int i = 0; i < CLIENT_COUNT; i++) {
                    clients.execute(this::sendRunsUntilStopped);
                }
                replaceOldestNodeUnderOverride("18000/h");
                replaceOldestNodeUnderOverride("5/s");
            } finally {
                isLoadStopped = true;
            }
        }
        stopNode(readyNodes.getFirst());

        assertThat(failures).isEmpty();
        assertThat(sumModelSpend("requests").intValue()).isEqualTo(REQUESTS_PER_RUN * finishedRunCount.get());
        assertThat(sumModelSpend("usd")).isEqualByComparingTo(provider.getBilledUsd());
    }

    /** Leaves out the charges for tools, which have no model. */
    private BigDecimal sumModelSpend(String unit) {
        return readQuota("budget/spend?by=model")
                .get("rows")
                .valueStream()
                .filter(row -> row.has("model"))
                .map(row -> row.get("amounts").get(unit).decimalValue())
                .reduce(BigDecimal.ZERO, BigDecimal::add);
    }

    private void replaceOldestNodeUnderOverride(String rate) {
        readyNodes
                .getLast()
                .client
                .post()
                .uri("/actuator/quotas/llm")
                .contentType(MediaType.APPLICATION_JSON)
                .body(Map.of("setting", "total.rate", "value", rate))
                .retrieve()
                .toBodilessEntity();
        startNode();
        awaitMoreRuns();
        SampleNode oldNode = readyNodes.getFirst();
        await().atMost(ApplicationProcess.TIMEOUT)
                .until(() -> !failures.isEmpty() || oldNode.activeRequestCount.get() > 0);
        stopNode(oldNode);

        readyNodes
                .getFirst()
                .client
                .delete()
                .uri("/actuator/quotas/llm?setting=total.rate")
                .retrieve()
                .toBodilessEntity();
        assertThat(readQuota("llm").get("total"))
                .filteredOn(limit -> limit.get("limit").asString().equals("10/s"))
                .singleElement()
                .satisfies(limit -> assertThat(limit.get("used").asDouble()).isLessThanOrEqualTo(10));
        awaitMoreRuns();
    }

    private void startNode() {
        int port = RedisServer.findFreePort();
        SampleNode node = new SampleNode(
                new ApplicationProcess(
                        directory,
                        SampleApplication.class,
                        List.of(
                                "--server.port=" + port,
                                "--spring.profiles.active=postgres",
                                "--spring.datasource.url=" + database.getUrl(),
                                "--spring.ai.openai.base-url=" + provider.getBaseUrl(),
                                "--spring.security.user.password=secret",
                                "--agent-quota.jdbc.timeout=20s")),
                RestClient.builder()
                        // The default client times out after 10 s, which a cold JVM on a busy machine can exceed.
                        .requestFactory(new JdkClientHttpRequestFactory())
                        .baseUrl("http://127.0.0.1:" + port)
                        .defaultHeaders(headers -> headers.setBasicAuth("operator", "secret"))
                        .build(),
                new AtomicInteger());
        startedNodes.add(node);
        node.process.awaitOutput("Started SampleApplication");
        readyNodes.add(node);
    }

    /** As in Kubernetes, the node leaves the load balancer first, and gets SIGTERM with requests still running. */
    private void stopNode(SampleNode node) {
        readyNodes.remove(node);
        node.process.sendSigterm();
        node.process.awaitExit();
    }

    private void awaitMoreRuns() {
        int expectedCount = finishedRunCount.get() + 2 * CLIENT_COUNT;
        await().atMost(ApplicationProcess.TIMEOUT)
                .until(() -> !failures.isEmpty() || finishedRunCount.get() >= expectedCount);
        assertThat(failures).isEmpty();
    }

    private void sendRunsUntilStopped() {
        while (!isLoadStopped && failures.isEmpty()) {
            List<SampleNode> targets = List.copyOf(readyNodes);
            SampleNode node = targets.get(requestCount.incrementAndGet() % targets.size());
            node.activeRequestCount.incrementAndGet();
            try {
                node.client.post().uri("/research?question=Why").retrieve().toBodilessEntity();
                finishedRunCount.incrementAndGet();
            } catch (RestClientException e) {
                // A stopping node may turn a new run away. The ledger's request count shows that it had not started.
                boolean wasTurnedAway = !readyNodes.contains(node)
                        && (e instanceof HttpServerErrorException.ServiceUnavailable
                                || e.getCause() instanceof IOException);
                if (!wasTurnedAway) {
                    failures.add(e);
                }
            } finally {
                node.activeRequestCount.decrementAndGet();
            }
        }
    }

    private JsonNode readQuota(String path) {
        return readyNodes
                .getFirst()
                .client
                .get()
                .uri("/actuator/quotas/" + path)
                .retrieve()
                .body(JsonNode.class);
    }
}
