package dev.agentquota.ai;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.QuotaConfigurationException;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.chat.metadata.DefaultUsage;
import org.springframework.ai.chat.metadata.Usage;
import org.springframework.ai.chat.prompt.ChatOptions;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;

@Timeout(120)
class QuotaAdvisorTest {
    private static final StubModel MODEL = StubModel.withUsage("small", new DefaultUsage(100, 20));

    private final Quotas quotas = Quotas.builder()
            .timeSource(new ManualTimeSource())
            .quota("llm", q -> q.totalRate("100M tokens/min").totalConcurrency(1))
            .quota("budget", q -> q.totalRate("10 usd/day"))
            .quota("keyed", q -> q.perKeyRate("5/min").set("key-by", "agent"))
            .build();

    @AfterEach
    void closeQuotas() {
        quotas.close();
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            0+0 0+0 100+20     | 120
            30+10 60+20 100+20 | 120
            100+1 0+20 0+0     | 120
            0+0 0+0            | 7
            -1+-1              | 6
            0+20               | 25
            """)
    void streamSettlesWithLastReportedUsage(String chunks, double expectedTokens) {
        Usage[] usages = Stream.of(chunks.split(" ", -1))
                .map(chunk -> chunk.split("\\+", -1))
                .map(counts -> new DefaultUsage(Integer.valueOf(counts[0]), Integer.valueOf(counts[1])))
                .toArray(Usage[]::new);

        createClient(
                        StubModel.withUsage("m", usages),
                        createAdvisorBuilder("llm").expectedOutputTokens(495))
                .prompt("Hi")
                .stream()
                .content()
                .blockLast();

        assertThat(getUsed("llm")).isEqualTo(expectedTokens);
    }

    @ParameterizedTest
    @CsvSource({"0, 0, 120", "100, 20, 300"})
    void chargesTokensReportedOnlyInTotal(int prompt, int completion, int total) {
        createClient(StubModel.withUsage("m", new DefaultUsage(prompt, completion, total)), createAdvisorBuilder("llm"))
                .prompt("Hi")
                .call()
                .content();

        assertThat(getUsed("llm")).isEqualTo(total);
    }

    @Test
    void failedStreamIsChargedMaxOfEstimateAndReportedUsage() {
        StubModel failing = new StubModel(MODEL.chunks().concatWith(Flux.error(new IllegalStateException("broken"))));

        assertThatThrownBy(() -> createClient(failing, createAdvisorBuilder("llm")).prompt("Hi").stream()
                        .content()
                        .blockLast())
                .hasMessage("broken");

        assertThat(getUsed("llm")).isEqualTo(100 + 256);
        assertThat(quotas.stats("llm").inFlight()).isZero();
    }

    @Test
    void errorReleasesSlot() {
        StubModel failing = new StubModel(Flux.defer(() -> {
            throw new LinkageError("broken");
        }));

        assertThatThrownBy(() -> createClient(failing, createAdvisorBuilder("llm"))
                        .prompt("Hi")
                        .call()
                        .content())
                .isInstanceOf(LinkageError.class);

        assertThat(quotas.stats("llm").inFlight()).isZero();
    }

    @Test
    void cancellationDuringGrantLeaksNoSlot() {
        ChatClient client = createClient(new StubModel(Flux.never()), createAdvisorBuilder("llm"));
        for (int i = 0; i < 500; i++) {
            Permit holder =
                    quotas.acquire(QuotaRequest.of("llm").cost("tokens", 0).maxWait(Duration.ZERO));
            Disposable waiter = client.prompt("Hi").stream().content().subscribe();
            CompletableFuture<Void> release = CompletableFuture.runAsync(holder::close);
            waiter.dispose();
            release.join();
            assertThat(quotas.stats("llm").inFlight()).isZero();
        }
    }

    @Test
    void callReentersSlotOfEnclosingPermit() {
        try (Permit outer = quotas.acquire(QuotaRequest.of("llm").cost("tokens", 0));
                Scope scope = outer.makeCurrent()) {
            assertThat(createClient(MODEL, createAdvisorBuilder("llm"))
                            .prompt("Hi")
                            .call()
                            .content())
                    .isEqualTo("Hello");
        }
    }

    @Test
    void retryDoesNotBypassAdvisorOfManuallyBuiltClient() {
        ChatClient client = createClient(MODEL, createAdvisorBuilder("llm"));
        quotas.set("llm", "mode", "paused");
        ChatClient.CallResponseSpec response = client.prompt("Hi").call();

        assertThatThrownBy(response::content).isInstanceOf(QuotaExceededException.class);
        assertThatThrownBy(response::content).isInstanceOf(QuotaExceededException.class);
        assertThatThrownBy(() -> client.prompt("Hi").stream().content().retry(3).blockLast())
                .isInstanceOf(QuotaExceededException.class);
    }

    @Test
    void duplicateAdvisorsChargeQuotaOnce() {
        ChatClient client = ChatClient.builder(MODEL)
                .defaultAdvisors(
                        createAdvisorBuilder("llm").build(),
                        createAdvisorBuilder("llm").build(),
                        createAdvisorBuilder("llm", "budget")
                                .price("small", 1, 1)
                                .build())
                .build();

        client.prompt("Hi").call().content();
        client.prompt("Hi").stream().content().blockLast();

        assertThat(getUsed("llm")).isEqualTo(240);
        assertThat(getUsed("budget")).isCloseTo(240e-6, within(1e-8));
    }

    @ParameterizedTest
    @CsvSource({"large, large-2027, 0.0012", "large, small, 0.00012", ", small, 0.00012", ", unknown, 0.0012"})
    void pricesByResponseModelThenRequestedModelThenMaxPrice(
            String requestedModel, String responseModel, double expectedUsd) {
        createClient(
                        StubModel.withUsage(responseModel, new DefaultUsage(100, 20)),
                        createAdvisorBuilder("budget").price("small", 1, 1).price("large", 10, 10))
                .prompt("Hi")
                .options(ChatOptions.builder().model(requestedModel))
                .call()
                .content();

        assertThat(getUsed("budget")).isCloseTo(expectedUsd, within(1e-8));
    }

    @Test
    void missingKeyErrorDoesNotMentionPrice() {
        assertThatThrownBy(() -> createClient(MODEL, createAdvisorBuilder("keyed"))
                        .prompt("Hi")
                        .call()
                        .content())
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("key")
                .hasMessageNotContaining("price");
    }

    @Test
    void builderRejectsInvalidArguments() {
        assertThatThrownBy(() -> createAdvisorBuilder().build()).hasMessageContaining("needs a quota");
        assertThatThrownBy(() -> createAdvisorBuilder("lm").build()).isInstanceOf(QuotaConfigurationException.class);

        assertThatThrownBy(() -> createAdvisorBuilder("llm").price("m", Double.NaN, 1))
                .hasMessageContaining("finite");
        assertThatThrownBy(() -> createAdvisorBuilder("llm").expectedOutputTokens(-1))
                .hasMessageContaining("negative");
    }

    @Test
    void rejectsOverrideWithUnitThatModelCallsDoNotReport() {
        createAdvisorBuilder("llm").build();

        assertThatThrownBy(() -> quotas.set("llm", "total.rate", "5 pages/day"))
                .isInstanceOf(QuotaConfigurationException.class);
    }

    private QuotaAdvisor.Builder createAdvisorBuilder(String... names) {
        return QuotaAdvisor.builder(quotas).quotas(names);
    }

    private static ChatClient createClient(StubModel model, QuotaAdvisor.Builder advisor) {
        return advisor.build().applyTo(ChatClient.builder(model)).build();
    }

    private double getUsed(String quota) {
        return quotas.snapshot(quota).total().stream()
                .filter(usage -> usage.period() != null)
                .findFirst()
                .orElseThrow()
                .used();
    }
}
