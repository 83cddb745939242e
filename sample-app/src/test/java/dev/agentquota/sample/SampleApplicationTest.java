package dev.agentquota.sample;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.boot.test.context.TestConfiguration;
import org.springframework.boot.test.web.server.LocalServerPort;
import org.springframework.context.annotation.Bean;
import org.springframework.http.HttpHeaders;
import org.springframework.web.client.RestClient;

/** The quotas use a manual clock, so that refusals do not depend on the machine's speed. */
@SpringBootTest(
        webEnvironment = SpringBootTest.WebEnvironment.RANDOM_PORT,
        properties = "spring.security.user.password=secret")
@Timeout(120)
class SampleApplicationTest {
    private static final String OPERATOR_AUTHORIZATION =
            "Basic " + HttpHeaders.encodeBasicAuth("operator", "secret", StandardCharsets.UTF_8);

    @Autowired
    Quotas quotas;

    @Autowired
    ManualTimeSource time;

    @Autowired
    AlertAgent alert;

    @Autowired
    BatchAgent batch;

    @LocalServerPort
    int port;

    @TestConfiguration
    static class Clock {
        @Bean
        ManualTimeSource time() {
            return new ManualTimeSource();
        }
    }

    @BeforeEach
    void refillLimits() {
        time.advance(Duration.ofMinutes(1));
    }

    @Test
    void chatFallsBackToCachedAnswerOrReturns429() throws Exception {
        assertThat(post("/chat?question=a", "").body()).isEqualTo("A simulated answer.\n");
        assertThat(post("/chat?question=b", "").body()).isEqualTo("A simulated answer.\n");

        assertThat(post("/chat?question=a", "").body()).isEqualTo("(cached) A simulated answer.\n");
        assertThat(post("/chat?question=a&customer=globex", "").statusCode()).isEqualTo(429);
        HttpResponse<String> refusal = post("/chat?question=new", "");
        assertThat(refusal.statusCode()).isEqualTo(429);
        assertThat(refusal.headers().firstValue("Retry-After")).contains("1");
    }

    @Test
    void admitsAlertWhileBatchBorrows() {
        long borrowed = quotas.stats("llm").borrowed();
        try (Scope scope = Caller.tenant("acme").enter()) {
            for (int i = 0; i < 7; i++) {
                batch.summarizeDocument("A document.");
            }
        }

        assertThat(quotas.stats("llm").borrowed() - borrowed).isEqualTo(4);
        assertThat(alert.triageAlert("The disk is full.")).isEqualTo("A simulated answer.");
    }

    @Test
    void batchYieldsGpuSlotToAlert() throws InterruptedException {
        ExecutorService executor = Executors.newCachedThreadPool();
        Callable<Void> longJob = () -> {
            batch.indexPages(Integer.MAX_VALUE);
            return null;
        };
        try {
            List<Future<Void>> running = List.of(executor.submit(longJob), executor.submit(longJob));
            await().forever().until(() -> quotas.stats("gpu").inFlight() == 2);

            assertThat(alert.triageAlert("The disk is full.")).isEqualTo("A simulated answer.");

            assertThat(quotas.stats("gpu").yielded()).isEqualTo(1);
            assertThat(running).noneMatch(Future::isDone);
        } finally {
            executor.shutdownNow();
            assertThat(executor.awaitTermination(1, TimeUnit.MINUTES)).isTrue();
        }
    }

    @Test
    void writesRequireOperatorRoleAndBrowserCsrfToken() throws Exception {
        String path = "/actuator/quotas/llm";
        String change = "{\"setting\": \"keys.other.rate\", \"value\": \"1/s\"}";

        assertThat(post(path, change).statusCode()).isEqualTo(401);
        assertThat(post("/demo/incidents/runaway", "").statusCode()).isEqualTo(401);
        assertThat(post(path, change, "Authorization", OPERATOR_AUTHORIZATION, "Origin", "http://127.0.0.1:" + port)
                        .statusCode())
                .isEqualTo(403);
        assertThat(quotas.snapshot("llm").overrides()).isEmpty();

        assertThat(post(path, change, "Authorization", OPERATOR_AUTHORIZATION).statusCode())
                .isEqualTo(200);
        assertThat(quotas.snapshot("llm").overrides()).hasSize(1);
    }

    @Test
    void startsAndStopsIncidentByName() {
        RestClient demo = RestClient.builder()
                .baseUrl("http://127.0.0.1:" + port + "/demo")
                .defaultHeader("Authorization", OPERATOR_AUTHORIZATION)
                .build();

        demo.post().uri("/incidents/halved-limit").retrieve().toBodilessEntity();
        assertThat(demo.get().uri("/table").retrieve().body(String.class)).contains("allows 6 calls/s");
        demo.delete().uri("/incidents/halved-limit").retrieve().toBodilessEntity();
        assertThat(demo.get().uri("/table").retrieve().body(String.class)).contains("allows 12 calls/s");

        assertThatThrownBy(() -> demo.post().uri("/incidents/fire").retrieve().toBodilessEntity())
                .hasMessageContaining("batch-flood");
    }

    private HttpResponse<String> post(String path, String json, String... headers) throws Exception {
        HttpRequest.Builder request = HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + port + path))
                .header("Content-Type", "application/json")
                .POST(HttpRequest.BodyPublishers.ofString(json));
        if (headers.length > 0) {
            request.headers(headers);
        }
        return HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString());
    }
}
