package dev.agentquota.llm;

import static dev.agentquota.llm.ModelAlternative.named;
import static dev.agentquota.llm.ModelAlternative.ofModel;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.QuotaRequest;
import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.internal.http.RequestTarget;
import dev.agentquota.llm.internal.meter.ModelMeter;
import java.time.Duration;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class ModelAlternativesTest extends ModelExchangeFixture {
    private static final ModelAlternative SECOND_KEY = named("second").withApiKey("second-secret");
    private static final ModelAlternative OTHER_HOST = named("elsewhere").withBaseUrl("https://b.example");

    private void configureAlternatives(ModelAlternative... alternatives) {
        configureModels(settings -> settings.price("*", PRICE).learnLimits(true).alternatives("m", alternatives));
    }

    /** Fails a request on its primary route with status 500, and admits its failover attempt. */
    private ModelExchange admitAfterFailover(String url, String body) {
        timeSource.advance(Duration.ofMinutes(2));
        ModelExchange exchange = admitExchange(url, body);
        exchange.onResponse(500, name -> null).readBody("");
        assertThat(exchange.tryFailover()).isTrue();
        exchange.getAttempt().awaitAdmission();
        return exchange;
    }

    private String resolveFailoverUrl(String baseUrl, String url) {
        configureAlternatives(ofModel("n").withBaseUrl(baseUrl));
        return admitAfterFailover(url, createRequestJson("m", ""))
                .resolveTarget(url, Map.of())
                .getUrl();
    }

    @Test
    void baseUrlMayIncludeOrOmitApiVersion() {
        assertThat(resolveFailoverUrl("https://b.example/", OPENAI_URL))
                .isEqualTo("https://b.example/v1/chat/completions");
        assertThat(resolveFailoverUrl("https://b.example/api/v2/", OPENAI_URL))
                .isEqualTo("https://b.example/api/v2/chat/completions");
        assertThat(resolveFailoverUrl("https://b.example/proxy", ANTHROPIC_URL))
                .isEqualTo("https://b.example/proxy/v1/messages");
        assertThat(resolveFailoverUrl("https://b.example/proxy", OLLAMA_URL))
                .isEqualTo("https://b.example/proxy/api/chat");
        assertThat(resolveFailoverUrl("https://b.example/v1", GEMINI_URL + "?key=own&alt=sse&token=own"))
                .isEqualTo("https://b.example/v1/models/n:generateContent?alt=sse");
        assertThat(resolveFailoverUrl(
                        "https://b.example?api-version=2",
                        "https://a.example/openai/deployments/m/chat/completions?api-version=1"))
                .isEqualTo("https://b.example/openai/deployments/n/chat/completions?api-version=2");
    }

    @Test
    void otherHostReceivesNoSensitiveHeadersAndOtherKeyReplacesOnlyAccountHeaders() {
        Map<String, List<String>> originalHeaders = Map.of(
                "Authorization",
                List.of("Bearer own"),
                "X-Gateway",
                List.of("own"),
                "OpenAI-Project",
                List.of("own"),
                "Content-Type",
                List.of("application/json"));

        configureAlternatives(OTHER_HOST);
        assertThat(admitAfterFailover(OPENAI_URL, createRequestJson("m", ""))
                        .resolveTarget(OPENAI_URL, originalHeaders)
                        .getHeaders())
                .containsOnlyKeys("Content-Type");

        configureAlternatives(SECOND_KEY);
        RequestTarget target = admitAfterFailover(OPENAI_URL, createRequestJson("m", ""))
                .resolveTarget(OPENAI_URL + "?key=own&a=b", originalHeaders);
        assertThat(target.getUrl()).isEqualTo(OPENAI_URL + "?a=b");
        assertThat(target.getHeaders())
                .hasSize(3)
                .containsKey("X-Gateway")
                .containsEntry("authorization", List.of("Bearer second-secret"));
        assertThat(quotas.names()).contains("model:m", "model:m:second");

        assertThat(quotas.snapshots() + " " + SECOND_KEY + ModelMeter.of(models).getSettings())
                .doesNotContain("secret");
    }

    @Test
    void fetchesTokenPerRequestAndChargesNothingWhenSupplierFails() {
        Iterator<String> tokens = List.of("one").iterator();
        configureAlternatives(OTHER_HOST.withCredentials(tokens::next), SECOND_KEY);
        ModelExchange exchange = admitAfterFailover(OPENAI_URL, createRequestJson("m", ""));
        assertThat(exchange.resolveTarget(OPENAI_URL, Map.of()).getHeaders())
                .containsEntry("authorization", List.of("Bearer one"));

        assertThatThrownBy(() -> exchange.sendAdmitted(() -> exchange.resolveTarget(OPENAI_URL, Map.of())))
                .hasMessageContaining("no token");
        assertThat(getSpentUsd()).isZero();
        assertThat(exchange.tryFailover()).isTrue();
    }

    @Test
    void splicesModelAndUsageOptionInAnyMemberOrder() {
        configureAlternatives(ofModel("longer-name"));
        for (String body : List.of(
                "{'model':'m','stream':true}",
                "{'stream_options':{},'stream':true, 'model' : 'm' }",
                "{'model':'m','stream':true,'stream_options':{'include_usage':false}}")) {
            ModelExchange exchange = admitAfterFailover(OPENAI_URL, body);
            String sentBody = new String(exchange.getBodyBytes(toJsonBytes(body)), UTF_8);

            assertThat(sentBody)
                    .hasSize((int) exchange.getBodyLength())
                    .containsPattern("\"model\" ?: ?\"longer-name\"[ ,}]")
                    .containsPattern("\"stream_options\":\\{\"include_usage\":true}");
        }
    }

    @Test
    void alternativeBecomesEligibleOnlyAfterConfiguredWait() {
        configureModels(settings -> settings.price("*", PRICE)
                .modelQuotas("m", "other")
                .alternatives("m", ofModel("n").withAfterWaiting(Duration.ofSeconds(5))));
        IntStream.range(0, 10)
                .forEach(i -> quotas.acquire(QuotaRequest.of("other")).close());
        ModelExchange exchange = openExchange(OPENAI_URL, toJsonBytes(createRequestJson("m", "")));
        CompletableFuture<?> admission = exchange.getAttempt().admitAsync();

        timeSource.advance(Duration.ofMillis(4900));
        assertThat(admission).isNotDone();
        timeSource.advance(Duration.ofMillis(200));
        admission.join();
        assertThat(exchange.changesTarget()).isTrue();
    }

    @Test
    void requestWithPreviousResponseIdUsesOnlyRouteOfThatResponse() {
        configureAlternatives(SECOND_KEY);
        admitAfterFailover(RESPONSES_URL, "{'model':'m'}")
                .onResponse(200, name -> null)
                .readBody("{\"id\":\"alternative-response\"}");

        for (String id : List.of("alternative-response", "primary-response")) {
            ModelExchange exchange = admitExchange(RESPONSES_URL, "{'model':'m','previous_response_id':'" + id + "'}");
            assertThat(exchange.changesTarget()).isEqualTo(id.equals("alternative-response"));
            exchange.onResponse(500, name -> null).readBody("");
            assertThat(exchange.tryFailover()).isFalse();
        }
    }

    @Test
    void embeddingFailsOverToOtherKeyButNotOtherModel() {
        configureAlternatives(ofModel("n"), SECOND_KEY);
        ModelExchange exchange = admitAfterFailover(EMBEDDINGS_URL, "{'model':'m','input':'Hi'}");

        assertThat(exchange.getAttempt().getRoute().alternative()).isEqualTo(SECOND_KEY);
        exchange.onResponse(500, name -> null).readBody("");
        assertThat(exchange.tryFailover()).isFalse();
    }

    @Test
    void clientErrorDoesNotTriggerFailover() {
        configureAlternatives(SECOND_KEY);
        ModelExchange exchange = admitExchange(OPENAI_URL, createRequestJson("m", ""));
        exchange.onResponse(400, name -> null).readBody("");

        assertThat(exchange.tryFailover()).isFalse();
    }

    @Test
    void alternativesWorkWithoutConfiguredQuotas() {
        configureModels(settings -> settings.quotas().alternatives("m", SECOND_KEY));

        assertThat(admitAfterFailover(OPENAI_URL, createRequestJson("m", "")).changesTarget())
                .isTrue();
    }

    @Test
    void lowerLayerKeepsRouteAndIsNotChargedAgain() {
        configureAlternatives(SECOND_KEY.withQuotas("other"));
        ModelExchange upperExchange = admitAfterFailover(OPENAI_URL, createRequestJson("m", ""));

        ModelExchange lowerExchange =
                upperExchange.sendAdmitted(() -> admitExchange(OPENAI_URL, createRequestJson("m", "")));

        assertThat(lowerExchange.changesTarget()).isFalse();
        assertThat(getUsedAmount("other", "requests")).isEqualTo(1);
        assertThat(getUsedAmount("budget", "requests")).isEqualTo(2);
    }

    @Test
    void builderRejectsInvalidAlternatives() {
        assertThatThrownBy(() -> configureAlternatives(named("idle"))).hasMessageContaining("overrides nothing");
        assertThatThrownBy(() -> configureAlternatives(SECOND_KEY, SECOND_KEY)).hasMessageContaining("duplicate name");
        assertThatThrownBy(() -> configureAlternatives(SECOND_KEY.withQuotas("unknown-quota")))
                .hasMessageContaining("unknown-quota");
        assertThatThrownBy(
                        () -> configureModels(settings -> settings.alternatives("gpt-4.1", ofModel("unpriced-model"))))
                .hasMessageContaining("no price");
        assertThatThrownBy(() -> SECOND_KEY.withBaseUrl("https://me:secret@b.example"))
                .hasMessageNotContaining("secret");
    }
}
