package dev.agentquota.deployment;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Quotas;
import dev.agentquota.deployment.support.ApplicationProcess;
import dev.agentquota.store.jdbc.JdbcStore;
import dev.agentquota.store.jdbc.support.DatabaseServer;
import dev.agentquota.store.redis.support.RedisServer;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Path;
import java.time.LocalDate;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.jdbc.datasource.DriverManagerDataSource;

/** Sends a real SIGTERM to an application whose agents are in the first round of their tool loops. */
@Tag("integration")
class GracefulShutdownTest {
    @TempDir
    Path directory;

    @AutoClose
    private final DatabaseServer database = DatabaseServer.startPostgres();

    @AutoClose
    private final HttpClient client = HttpClient.newHttpClient();

    private final int port = RedisServer.findFreePort();

    /** With {@code awaitsTermination}, the executor drains when its bean is destroyed, and not in the lifecycle phase. */
    @ParameterizedTest
    @CsvSource({"servlet, false", "reactive, true"})
    void startedRunsFinishAndLedgerEqualsBill(String webStack, boolean awaitsTermination) throws IOException {
        try (GatedProvider provider = new GatedProvider();
                ApplicationProcess application = new ApplicationProcess(
                        directory,
                        AgentApplication.class,
                        List.of(
                                "--spring.main.web-application-type=" + webStack,
                                "--server.port=" + port,
                                "--spring.task.execution.shutdown.await-termination=" + awaitsTermination,
                                "--spring.task.execution.shutdown.await-termination-period=2m",
                                "--spring.ai.openai.base-url=" + provider.getBaseUrl(),
                                "--spring.datasource.url=" + database.getUrl(),
                                "--agent-quota.store=jdbc",
                                "--agent-quota.jdbc.timeout=20s",
                                "--agent-quota.jdbc.initialize-schema=always"))) {
            application.awaitOutput("Started AgentApplication");
            List<CompletableFuture<HttpResponse<String>>> responses =
                    Stream.of("loop", "stream", "job").map(this::sendRequest).toList();
            await().atMost(ApplicationProcess.TIMEOUT).until(() -> provider.getRequestCount() == 3);

            application.sendSigterm();
            application.awaitOutput("Commencing graceful shutdown");
            provider.releaseResponse("loop");
            provider.releaseResponse("stream");
            application.awaitOutput("Graceful shutdown complete");
            provider.releaseResponse("job");
            application.awaitExit();

            assertThat(responses.stream().map(response -> response.join().body()))
                    .containsExactly(GatedProvider.ANSWER, GatedProvider.ANSWER, "started");
            assertThat(application.readOutput()).contains(AgentApplication.JOB_FINISHED + GatedProvider.ANSWER);
            assertThat(provider.getRequestCount()).isEqualTo(6);
            assertStoredSpendEqualsBill(provider);
        }
    }

    private CompletableFuture<HttpResponse<String>> sendRequest(String path) {
        return client.sendAsync(
                HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + port + "/" + path))
                        .build(),
                HttpResponse.BodyHandlers.ofString());
    }

    private void assertStoredSpendEqualsBill(GatedProvider provider) {
        try (Quotas quotas = Quotas.builder()
                .store(JdbcStore.using(new DriverManagerDataSource(database.getUrl()))
                        .timeout(RedisServer.TIMEOUT)
                        .build())
                .quota("budget", q -> q.totalRate("100 usd/month"))
                .build()) {
            assertThat(quotas.spendReport("budget", LocalDate.EPOCH, LocalDate.EPOCH.plusYears(100))
                            .getFirst()
                            .amount("usd"))
                    .isEqualByComparingTo(provider.getBilledUsd());
            assertThat(quotas.balance("budget", null, "usd").held()).isZero();
        }
    }
}
