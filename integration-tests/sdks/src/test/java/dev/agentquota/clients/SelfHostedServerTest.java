package dev.agentquota.clients;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import com.openai.client.OpenAIClient;
import com.openai.client.okhttp.OpenAIOkHttpClient;
import com.openai.core.http.StreamResponse;
import com.openai.models.chat.completions.ChatCompletionChunk;
import com.openai.models.chat.completions.ChatCompletionCreateParams;
import dev.agentquota.Caller;
import dev.agentquota.Priority;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.openai.MeteredOpenAi;
import dev.agentquota.simulator.SimulatedEndpoint;
import java.time.Duration;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** {@code total.concurrency: auto} with a real client, against the simulated server on loopback. */
@Tag("integration")
class SelfHostedServerTest {
    private static final int PROMPT_TOKENS = 1000;
    private static final Duration TIMEOUT = Duration.ofSeconds(60);

    private final Quotas quotas = Quotas.builder()
            .quota(
                    "gpu",
                    quota -> quota.set("total.concurrency", "auto")
                            .set("target-queue-delay", "100ms")
                            .set("max-wait", "5min"))
            .build();
    private final ExecutorService callers = Executors.newVirtualThreadPerTaskExecutor();
    private final AtomicInteger completedCount = new AtomicInteger();
    private SimulatedEndpoint endpoint;
    private OpenAIClient client;

    private void startServer(int concurrentPromptCount, boolean reportsTimings) {
        endpoint = new SimulatedEndpoint(concurrentPromptCount * PROMPT_TOKENS + PROMPT_TOKENS / 2, reportsTimings);
        client = MeteredOpenAi.client(
                ModelQuotas.builder(quotas).quotas("gpu").build(),
                OpenAIOkHttpClient.builder()
                        .baseUrl(endpoint.getBaseUrl())
                        .apiKey("simulated")
                        .maxRetries(0)
                        .build());
    }

    @AfterEach
    void stopServer() {
        callers.shutdownNow();
        quotas.close();
        endpoint.close();
        client.close();
    }

    @SuppressWarnings(
            "FutureReturnValueIgnored") // completedCount shows success, and the rest are interrupted at the end
    private void startRequests(int count, boolean isStreamed, int outputTokens) {
        for (int i = 0; i < count; i++) {
            callers.submit(() -> sendRequest(isStreamed, outputTokens));
        }
    }

    private void sendRequest(boolean isStreamed, int outputTokens) {
        ChatCompletionCreateParams request = ChatCompletionCreateParams.builder()
                .model("llama-8b")
                .addUserMessage("word".repeat(PROMPT_TOKENS - 50))
                .maxCompletionTokens(outputTokens)
                .build();
        if (isStreamed) {
            try (StreamResponse<ChatCompletionChunk> stream =
                    client.chat().completions().createStreaming(request)) {
                assertThat(stream.stream().toList()).hasSize(3);
            }
        } else {
            assertThat(client.chat().completions().create(request).choices()).hasSize(1);
        }
        completedCount.incrementAndGet();
    }

    /** Five calls are too few to predict durations from, so only the stream or the timings can show the queue. */
    @ParameterizedTest
    @CsvSource({"true, false, true", "false, true, true", "false, false, false"})
    void measuresQueueDelayFromBestSource(boolean isStreamed, boolean reportsTimings, boolean isDelayExpected) {
        startServer(1, reportsTimings);
        startRequests(5, isStreamed, 150);
        AtomicInteger maxDelayMillis = new AtomicInteger();

        await().atMost(TIMEOUT).until(() -> {
            maxDelayMillis.accumulateAndGet(
                    (int) quotas.stats("gpu").queueDelay().current().toMillis(), Math::max);
            return completedCount.get() == 5;
        });

        assertThat(maxDelayMillis.get() > 0).isEqualTo(isDelayExpected);
    }

    @ParameterizedTest
    @CsvSource({"true, true", "true, false", "false, true", "false, false"})
    void queueFormsOnClientSoCriticalCallPassesBatch(boolean isStreamed, boolean reportsTimings) {
        startServer(4, reportsTimings);
        startRequests(400, isStreamed, 40);

        await().atMost(TIMEOUT).until(() -> completedCount.get() > 20 && endpoint.getOpenRequestCount() <= 12);
        int completedBefore = completedCount.get();
        try (Scope scope = Caller.none().withPriority(Priority.CRITICAL).enter()) {
            sendRequest(isStreamed, 40);
        }

        assertThat(completedCount.get() - completedBefore).isLessThan(40);
        assertThat(quotas.stats("gpu").waiting(Priority.NORMAL)).isGreaterThan(100);
    }
}
