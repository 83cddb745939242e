package dev.agentquota.manual;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import java.net.URLClassLoader;
import java.net.http.HttpResponse;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.ConfigurableApplicationContext;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

/** Builds the tutorial's application from only the page's code blocks, and follows its steps over HTTP. */
class TutorialTest {
    private static final Guide TUTORIAL = Guide.of("tutorial.md");
    private static final Duration TIMEOUT = Duration.ofMinutes(1);

    /** Costs 0.0007 usd at the tutorial's prices. */
    private static final String RESPONSE_FORMAT = """
            {"id":"1","object":"chat.completion","created":1,"model":"llama-70b",
             "choices":[{"index":0,"finish_reason":"%s","message":{"role":"assistant",%s}}],
             "usage":{"prompt_tokens":1000,"completion_tokens":100,"total_tokens":1100}}""";

    private static final String TOOL_CALL = """
            "tool_calls":[{"id":"1","type":"function","function":{"name":"web_search","arguments":"{\\"query\\":\\"quotas\\"}"}}]""";

    @AutoClose
    private static ModelServer modelServer;

    @AutoClose
    private static URLClassLoader classLoader;

    @AutoClose
    private static ConfigurableApplicationContext app;

    private static GuideClient client;

    @EnableAutoConfiguration
    static class TutorialApplication {}

    @BeforeAll
    static void startApplication(@TempDir Path directory) throws Exception {
        modelServer = new ModelServer(request -> request.contains("No results for quotas")
                ? RESPONSE_FORMAT.formatted("stop", "\"content\":\"42\"")
                : RESPONSE_FORMAT.formatted("tool_calls", TOOL_CALL));
        classLoader = TUTORIAL.compileJavaBlocks(directory, "");
        app = TUTORIAL.configureApplication(directory, classLoader, 1)
                .sources(TutorialApplication.class)
                .run("--MODEL_URL=" + modelServer.getBaseUrl() + "/v1", "--tutorial.password=" + GuideClient.PASSWORD);
        client = new GuideClient(app);
    }

    @Test
    void recordsOfRunItemiseModelRequestsAndSearch() throws Exception {
        JsonNode reply = parseBody(askQuestion("ada"));

        assertThat(reply.path("answer").asString()).isEqualTo("42");
        assertThat(waitForRecords(reply))
                .extracting(record -> "%s %s %s %s %s"
                        .formatted(
                                record.path("key").asString(),
                                record.path("user").asString(),
                                record.path("agent").asString(),
                                record.path(record.has("tool") ? "tool" : "model")
                                        .asString(),
                                record.at("/amounts/usd")
                                        .decimalValue()
                                        .stripTrailingZeros()
                                        .toPlainString()))
                .containsExactly(
                        "acme ada research llama-70b 0.0007",
                        "acme ada research web_search 0.005",
                        "acme ada research llama-70b 0.0007");
    }

    @Test
    void tenantWithoutPlanIsRefusedUntilItHasCredit() throws Exception {
        assertThat(askQuestion("eve").statusCode()).isEqualTo(429);
        JsonNode refusal = getLatestDecision("bolt");
        assertThat(refusal.path("outcome").asString()).isEqualTo("REFUSED");
        assertThat(refusal.path("limit").asString()).isEqualTo("0 usd/month");
        assertThat(refusal.path("blockingQuota").asString()).isEqualTo("budget");

        String credit = TUTORIAL.findMatches("-d '(.*)'").findFirst().orElseThrow();
        assertThat(client.sendPost("eve", "/actuator/quotas/budget/credits", credit)
                        .statusCode())
                .isEqualTo(403);
        parseBody(client.sendPost("operator", "/actuator/quotas/budget/credits", credit));

        assertThat(waitForRecords(parseBody(askQuestion("eve"))))
                .allSatisfy(
                        record -> assertThat(record.at("/creditAmounts/usd")).isEqualTo(record.at("/amounts/usd")));
    }

    @Test
    void waitForGpuIsListedOnBudgetWithItsRun() throws Exception {
        Quotas quotas = app.getBean(Quotas.class);
        FutureTask<JsonNode> reply = new FutureTask<>(() -> parseBody(askQuestion("ada")));
        quotas.set("gpu", "total.concurrency", "auto max 1");
        try (Permit _ = quotas.acquire(QuotaRequest.of("gpu").key("batch").cost("input-tokens", 1000))) {
            Thread.ofVirtual().start(reply);
            await().atMost(TIMEOUT)
                    .until(() ->
                            reply.isDone() || quotas.snapshot("gpu", "acme").waiting() == 1);
        } finally {
            quotas.unset("gpu", "total.concurrency");
        }
        String run = reply.get().path("run").asString();

        JsonNode wait = getLatestDecision("acme");
        assertThat(wait.path("outcome").asString()).isEqualTo("ADMITTED");
        assertThat(wait.path("blockingQuota").asString()).isEqualTo("gpu");
        assertThat(wait.path("run").asString()).isEqualTo(run);
    }

    @Test
    void dashboardHasEverySectionThatTutorialNames() throws Exception {
        List<String> sectionNames =
                TUTORIAL.findMatches("\\*\\*(\\w[\\w ]+)\\*\\*").toList();

        assertThat(sectionNames).isNotEmpty();
        assertThat(client.sendGet("operator", "/actuator/quotasui").body()).contains(sectionNames);
    }

    private static HttpResponse<String> askQuestion(String user) throws Exception {
        return client.sendPost(user, "/ask?question=Hello", "");
    }

    /** A call does not wait for its settlement, so its last record can follow the reply. */
    private static List<JsonNode> waitForRecords(JsonNode reply) {
        String path = "/actuator/quotas/budget/records?run=" + reply.path("run").asString();
        return await().atMost(TIMEOUT)
                .until(
                        () -> List.copyOf(parseBody(client.sendGet("operator", path))
                                .path("records")
                                .values()),
                        records -> records.size() >= 3);
    }

    private static JsonNode getLatestDecision(String key) throws Exception {
        return parseBody(client.sendGet("operator", "/actuator/quotas/budget/decisions?key=" + key))
                .at("/decisions/0");
    }

    private static JsonNode parseBody(HttpResponse<String> response) {
        assertThat(response.statusCode()).as(response.body()).isEqualTo(200);
        return JsonMapper.shared().readTree(response.body());
    }
}
