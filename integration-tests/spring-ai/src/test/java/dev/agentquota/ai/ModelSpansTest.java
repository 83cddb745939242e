package dev.agentquota.ai;

import static dev.agentquota.contract.ClientContract.TIMEOUT;
import static dev.agentquota.contract.ClientContract.callAs;
import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.ai.http.MeteredRestClient;
import dev.agentquota.ai.http.MeteredWebClient;
import dev.agentquota.contract.ContractApplication;
import dev.agentquota.contract.MockProvider;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.spi.QuotaIntegration;
import io.micrometer.observation.ObservationRegistry;
import io.micrometer.tracing.Tracer;
import io.micrometer.tracing.handler.DefaultTracingObservationHandler;
import io.micrometer.tracing.otel.bridge.OtelCurrentTraceContext;
import io.micrometer.tracing.otel.bridge.OtelTracer;
import io.opentelemetry.sdk.common.CompletableResultCode;
import io.opentelemetry.sdk.trace.SdkTracerProvider;
import io.opentelemetry.sdk.trace.data.SpanData;
import io.opentelemetry.sdk.trace.export.SimpleSpanProcessor;
import io.opentelemetry.sdk.trace.export.SpanExporter;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Supplier;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.chat.model.ChatResponse;
import org.springframework.ai.embedding.EmbeddingModel;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.web.client.RestClient;
import org.springframework.web.reactive.function.client.WebClient;

/** Tests the spans that the OpenTelemetry SDK exports for model requests and their waits. */
@Tag("integration")
class ModelSpansTest {
    static class CollectingExporter implements SpanExporter {
        final List<SpanData> spans = new CopyOnWriteArrayList<>();

        @Override
        public CompletableResultCode export(Collection<SpanData> batch) {
            spans.addAll(batch);
            return CompletableResultCode.ofSuccess();
        }

        @Override
        public CompletableResultCode flush() {
            return CompletableResultCode.ofSuccess();
        }

        @Override
        public CompletableResultCode shutdown() {
            return CompletableResultCode.ofSuccess();
        }
    }

    static class TracingBeans {
        @Bean
        CollectingExporter createExporter() {
            return new CollectingExporter();
        }

        @Bean
        Tracer createTracer(CollectingExporter exporter) {
            SdkTracerProvider provider = SdkTracerProvider.builder()
                    .addSpanProcessor(SimpleSpanProcessor.create(exporter))
                    .build();
            return new OtelTracer(provider.get("test"), new OtelCurrentTraceContext(), _ -> {});
        }

        @Bean
        DefaultTracingObservationHandler createTracingHandler(Tracer tracer) {
            return new DefaultTracingObservationHandler(tracer);
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"openai", "anthropic", "ollama", "google-genai"})
    void exportsCallerWaitAndCost(String vendor) {
        try (MockProvider provider = new MockProvider();
                ConfigurableApplicationContext context = ContractApplication.startContext(
                        provider,
                        vendor,
                        List.of(TracingBeans.class),
                        "agent-quota.ai.quotas=seat, wallet",
                        "agent-quota.quotas.seat.total.concurrency=10",
                        "agent-quota.quotas.wallet.key-by=tenant",
                        "agent-quota.quotas.wallet.per-key.rate=1/10s, 100 usd/month")) {
            context.getBean(Quotas.class)
                    .acquire(QuotaRequest.of("wallet").key("acme").cost("usd", 0))
                    .close();
            assertRequestIsExplained(context, false);
            assertRequestIsExplained(context, true);
        }
    }

    @Test
    void exportsCostOfEmbeddingAndOfPlainHttpClients() {
        try (MockProvider provider = new MockProvider();
                ConfigurableApplicationContext context = ContractApplication.startContext(
                        provider, "none", List.of(TracingBeans.class), "spring.ai.model.embedding=ollama")) {
            ModelQuotas models = context.getBean(ModelQuotas.class);
            ObservationRegistry registry = context.getBean(ObservationRegistry.class);
            List<SpanData> spans = context.getBean(CollectingExporter.class).spans;
            String url = provider.getBaseUrl() + "/v1/embeddings";
            Map<String, String> body = Map.of("model", "mock", "input", "Hi");
            List<Supplier<Object>> calls = List.of(
                    () -> context.getBean(EmbeddingModel.class).embed("Hi"),
                    () -> MeteredRestClient.client(
                                    models,
                                    RestClient.builder()
                                            .observationRegistry(registry)
                                            .build())
                            .post()
                            .uri(url)
                            .body(body)
                            .retrieve()
                            .body(String.class),
                    () -> MeteredWebClient.client(
                                    models,
                                    WebClient.builder()
                                            .observationRegistry(registry)
                                            .build())
                            .post()
                            .uri(url)
                            .bodyValue(body)
                            .retrieve()
                            .bodyToMono(String.class)
                            .block());

            calls.forEach(call -> callAs(Caller.agent("research").withTenant("acme"), call));

            await().atMost(TIMEOUT)
                    .untilAsserted(() -> assertThat(spans)
                            .map(ModelSpansTest::getAttributes)
                            .filteredOn(attributes -> attributes.containsKey("agent.quota.wait.ms"))
                            .extracting(attributes ->
                                    attributes.get("agent.tenant") + " " + attributes.get("agent.quota.cost.usd"))
                            // WebClient ends its span at the response headers, before the usage has arrived.
                            .containsExactly("acme 0.0003", "acme 0.0003", "acme null"));
        }
    }

    private static void assertRequestIsExplained(ConfigurableApplicationContext context, boolean isStreamed) {
        QuotaIntegration quotas = QuotaIntegration.of(context.getBean(Quotas.class));
        List<SpanData> spans = context.getBean(CollectingExporter.class).spans;
        spans.clear();
        ChatClient.ChatClientRequestSpec request =
                context.getBean(ChatClient.Builder.class).build().prompt("Hello");
        Caller caller = Caller.agent("research").withTenant("acme").withRun("task-17");

        CompletableFuture<ChatResponse> response = CompletableFuture.supplyAsync(
                () -> callAs(
                        caller,
                        () -> isStreamed
                                ? request.stream().chatResponse().blockLast()
                                : request.call().chatResponse()),
                Thread::startVirtualThread);
        await().atMost(TIMEOUT)
                .until(() -> quotas.snapshot("wallet").waiting().get(Priority.NORMAL) == 1
                        && quotas.snapshot("wallet", "acme").status().contains("1/10s"));
        context.getBean(ManualTimeSource.class).advance(Duration.ofSeconds(10));
        String reservationId = response.join().getMetadata().get("agent-quota.reservation-id");

        SpanData modelSpan = await().atMost(TIMEOUT)
                .until(
                        () -> spans.stream()
                                .filter(span -> span.getName().startsWith("chat mock"))
                                .toList(),
                        found -> !found.isEmpty())
                .getFirst();
        UsageRecord usage = quotas.listUsage("wallet", UsageQuery.all().newestFirst())
                .records()
                .getFirst();
        assertThat(reservationId).isNotNull().isEqualTo(usage.reservationId());
        assertThat(response.join().getMetadata().keySet())
                .filteredOn(key -> key.startsWith("agent"))
                .hasSize(1);
        assertThat(getAttributes(modelSpan))
                .as("streamed: %s", isStreamed)
                .containsEntry("agent.tenant", "acme")
                .containsEntry("agent.name", "research")
                .containsEntry("agent.run", "task-17")
                .containsEntry("agent.quota.wait.ms", "10000")
                .containsEntry("agent.quota.cost.usd", usage.amount("usd").toPlainString())
                .containsEntry("agent.quota.reservation.id", reservationId);
        assertThat(spans)
                .filteredOn(span -> span.getName().startsWith("wait"))
                .singleElement()
                .satisfies(span -> {
                    assertThat(span.getName()).isEqualTo("wait for wallet");
                    assertThat(getAttributes(span))
                            .containsEntry("quota", "wallet")
                            .containsEntry("agent.run", "task-17");
                });
        if (!isStreamed) {
            assertThat(quotas.listDecisions("wallet", "acme").getFirst().traceId())
                    .isEqualTo(modelSpan.getTraceId());
        }
    }

    private static Map<String, Object> getAttributes(SpanData span) {
        Map<String, Object> attributes = new HashMap<>();
        span.getAttributes().forEach((key, value) -> attributes.put(key.getKey(), value));
        return attributes;
    }
}
