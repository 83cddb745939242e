package com.example;

import static java.util.Objects.requireNonNull;
import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.SpendEvent;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ApplicationListener;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.util.ClassUtils;

/**
 * Tests the MVC and the WebFlux application with the local store. The system property {@code consumer.application}
 * names the main class.
 */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class LocalTest {
    private final String redisPrefix = "consumer-" + UUID.randomUUID();
    private final HttpClient client = HttpClient.newHttpClient();
    ConfigurableApplicationContext context;

    String getStoreType() {
        return "local";
    }

    ConfigurableApplicationContext startNode(String... properties) {
        String className = System.getProperty("consumer.application");
        Class<?> mainClass = ClassUtils.resolveClassName(className, null);
        return new SpringApplicationBuilder(mainClass).main(mainClass).properties(properties)
                .run(
                        "--server.port=0",
                        "--server.address=127.0.0.1",
                        "--server.shutdown=immediate",
                        "--spring.data.redis.host=127.0.0.1",
                        "--spring.data.redis.port="
                                + requireNonNull(Integer.getInteger("redis.port"), "Run scripts/consumers"),
                        "--agent-quota.store=" + getStoreType(),
                        "--agent-quota.jdbc.timeout=10s",
                        "--agent-quota.redis.prefix=" + redisPrefix,
                        "--agent-quota.redis.timeout=10s");
    }

    @BeforeAll
    void startApplication() {
        context = startNode();
    }

    @AfterAll
    void stopApplication() {
        context.close();
    }

    static HttpRequest.Builder newRequest(ConfigurableApplicationContext node, String path) {
        String port = node.getEnvironment().getProperty("local.server.port");
        return HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + port + path))
                .timeout(Duration.ofMinutes(1));
    }

    CompletableFuture<HttpResponse<String>> sendRequest(HttpRequest.Builder request) {
        return client.sendAsync(request.build(), HttpResponse.BodyHandlers.ofString());
    }

    HttpResponse<String> sendGet(String path) {
        return sendRequest(newRequest(context, path)).join();
    }

    HttpResponse<String> sendGet(String path, String tenant) {
        return sendRequest(newRequest(context, path).header("X-Tenant", tenant)).join();
    }

    HttpResponse<String> overrideSetting(String quota, String setting, String value) {
        String body = "{\"setting\":\"%s\",\"value\":\"%s\"}".formatted(setting, value);
        return sendRequest(newRequest(context, "/actuator/quotas/" + quota)
                        .header("Content-Type", "application/json")
                        .POST(HttpRequest.BodyPublishers.ofString(body)))
                .join();
    }

    @Test
    void annotatedControllerRefusesUntilLimitIsRaised() {
        assertThat(sendGet("/hello").body()).isEqualTo("hello");
        HttpResponse<String> refusedResponse = sendGet("/hello");
        assertThat(refusedResponse.statusCode()).isEqualTo(429);
        assertThat(refusedResponse.headers().firstValue("Retry-After")).isPresent();
        assertThat(refusedResponse.headers().firstValue("Content-Type")).contains("application/problem+json");
        assertThat(refusedResponse.body()).contains("\"quota\":\"hello\"");

        HttpResponse<String> invalidResponse = overrideSetting("hello", "total.rate", "60");
        assertThat(invalidResponse.statusCode()).isEqualTo(400);
        assertThat(invalidResponse.body()).contains("period");
        assertThat(overrideSetting("hello", "total.rate", "5/day sliding-window").statusCode())
                .isEqualTo(200);
        assertThat(sendGet("/hello").statusCode()).isEqualTo(200);
    }

    @Test
    void pathRuleLimitsEachTenant() {
        assertThat(sendGet("/api/ping", "a").headers().firstValue("RateLimit").orElseThrow())
                .endsWith(";a=1;r=1");
        assertThat(sendGet("/api/function", "a").body()).isEqualTo("a");
        assertThat(sendGet("/%61pi/function", "a").statusCode()).isEqualTo(429);
        assertThat(sendGet("/api/ping", "b").statusCode()).isEqualTo(200);
        assertThat(sendGet("/api/ping").statusCode()).isEqualTo(400);
    }

    @Test
    void propagatesTenantToAnotherThread() {
        assertThat(sendGet("/api/ask", "c").body()).isEqualTo("answer for c");
        HttpResponse<String> refusedResponse = sendGet("/api/ask", "c");
        assertThat(refusedResponse.statusCode()).isEqualTo(429);
        assertThat(refusedResponse.body()).contains("\"quota\":\"model\"");
        assertThat(sendGet("/api/ask", "d").body()).isEqualTo("answer for d");
    }

    @Test
    void onlyPlatformServletThreadsCountAsBlockedThreads() {
        boolean blockedThreadsLimited = System.getProperty("consumer.application").contains("Mvc")
                && Runtime.version().feature() < 21;
        int expectedWaiterCount = blockedThreadsLimited ? 1 : 3;
        Quotas quotas = context.getBean(Quotas.class);
        List<CompletableFuture<HttpResponse<String>>> calls;
        try (Permit heldPermit = quotas.acquire(QuotaRequest.of("gpu"))) {
            calls = Stream.generate(() -> sendRequest(newRequest(context, "/gpu")))
                    .limit(3)
                    .toList();
            await().atMost(Duration.ofSeconds(45)).untilAsserted(() -> {
                assertThat(calls).filteredOn(CompletableFuture::isDone).hasSize(3 - expectedWaiterCount);
                assertThat(quotas.snapshot("gpu").waiting()).containsEntry(Priority.NORMAL, expectedWaiterCount);
            });
        }
        assertThat(calls).filteredOn(call -> call.join().statusCode() == 200).hasSize(expectedWaiterCount);
    }

    @Test
    void callPaidByCreditPublishesEventAndAppearsInReport() {
        CompletableFuture<SpendEvent> spendEvent = new CompletableFuture<>();
        context.addApplicationListener(ApplicationListener.<SpendEvent>forPayload(spendEvent::complete));
        HttpRequest.Builder creditRequest = newRequest(context, "/actuator/quotas/prepaid/credits")
                .header("Content-Type", "application/json")
                .POST(HttpRequest.BodyPublishers.ofString("{\"key\":\"=a\",\"amount\":\"2 usd\",\"id\":\"1\"}"));
        assertThat(sendRequest(creditRequest).join().body()).contains("\"applied\":true");

        context.getBean(Quotas.class)
                .acquire(QuotaRequest.of("prepaid").key("=a").cost("usd", 0.5))
                .close();

        assertThat(spendEvent).succeedsWithin(Duration.ofMinutes(1));
        String reportPath = "/actuator/quotas/prepaid/spend";
        assertThat(sendGet(reportPath).body()).contains("{\"key\":\"=a\",\"amounts\":{\"requests\":1,\"usd\":0.5},\"creditAmounts\":{\"usd\":0.5}}");
        assertThat(sendRequest(newRequest(context, reportPath).header("Accept", "text/csv")).join().body())
                .endsWith("\r\n'=a,1,0.5,0.5\r\n");
        assertThat(sendRequest(newRequest(context, reportPath + "?to=x").header("Accept", "text/csv")).join().statusCode())
                .isEqualTo(400);
    }

    @Test
    void actuatorExposesQuotasMetersAndDashboard() {
        sendGet("/api/ping", "e");

        assertThat(sendGet("/actuator/quotas").body()).contains("\"api\"", "\"model\"", "\"hello\"");
        assertThat(sendGet("/actuator/quotas/api").body()).contains("\"e\"");
        assertThat(sendGet("/actuator/quotas/api?key=e").body()).contains("2/day sliding-window");
        assertThat(sendGet("/actuator/metrics").body()).contains("agent.quota.");
        assertThat(sendGet("/actuator/health").statusCode()).isEqualTo(200);
        HttpResponse<String> page = sendGet("/actuator/quotasui");
        assertThat(page.headers().firstValue("Content-Type").orElseThrow()).startsWith("text/html");
        assertThat(page.body()).contains("<title>");
    }
}
