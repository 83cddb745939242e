package dev.agentquota.llm;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.SpendEvent;
import dev.agentquota.llm.internal.http.MeteredResponse;
import dev.agentquota.llm.internal.http.ModelExchange;
import java.net.ConnectException;
import java.net.SocketTimeoutException;
import java.net.UnknownHostException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests the amount charged for each outcome of a request. */
class ModelChargesTest extends ModelExchangeFixture {
    /** The cost of 1,000 input tokens and 256 output tokens. */
    private static final double ESTIMATED_USD = 0.003 + 256 * 15e-6;

    private static final String STREAM_REQUEST = createRequestJson("m", "'stream':true,");
    private static final String CHUNK_EVENT = formatEvents("{'choices':[{'delta':{'content':'Hi! '}}]}");

    static Stream<Arguments> provideUsageReports() {
        return Stream.of(
                Arguments.of(
                        OPENAI_URL,
                        0.0375,
                        10_000,
                        "{'usage':{'prompt_tokens':10000,'completion_tokens':100,'prompt_tokens_details':{'cache_write_tokens':8000}}}"),
                Arguments.of(
                        OPENAI_URL,
                        0.0099,
                        10_000,
                        "{'usage':{'prompt_tokens':10000,'completion_tokens':100,'prompt_cache_hit_tokens':8000}}"),
                Arguments.of(OPENAI_URL, 1.8225, 300_000, createUsageJson(300_000, 1000)),
                Arguments.of(OPENAI_URL, 0.615, 200_000, createUsageJson(200_000, 1000)),
                Arguments.of(
                        OPENAI_URL,
                        0.018,
                        1000,
                        "{'usage':{'prompt_tokens':1000,'completion_tokens':1,'total_tokens':2000}}"),
                Arguments.of(
                        RESPONSES_URL,
                        0.0299,
                        10_000,
                        "{'output':[{'type':'web_search_call'},{'type':'web_search_call'},{'type':'message'}],'error':null,'usage':{'input_tokens':10000,'input_tokens_details':{'cached_tokens':8000},'output_tokens':100}}"),
                Arguments.of(EMBEDDINGS_URL, 0.03, 10_000, "{'usage':{'prompt_tokens':10000,'total_tokens':10000}}"),
                Arguments.of(
                        ANTHROPIC_URL,
                        0.078,
                        8000,
                        "{'usage':{'input_tokens':0,'cache_creation_input_tokens':8000,'cache_creation':{'ephemeral_1h_input_tokens':2000},'output_tokens':900,'server_tool_use':{'web_search_requests':3}}}"),
                Arguments.of(
                        GEMINI_URL,
                        0.032148,
                        10_336,
                        "{'usageMetadata':{'promptTokenCount':27,'toolUsePromptTokenCount':10309,'candidatesTokenCount':45,'thoughtsTokenCount':31}}"),
                Arguments.of(OLLAMA_URL, 0.0045, 1000, "{'done':true,'prompt_eval_count':1000,'eval_count':100}"));
    }

    @ParameterizedTest
    @MethodSource("provideUsageReports")
    void completedRequestIsChargedReportedUsage(String url, double expectedUsd, double inputTokens, String response) {
        assertThat(runExchange(url, createRequestJson("m", ""), response)).isEqualTo(response);

        assertThat(getSpentUsd()).isCloseTo(expectedUsd, within(1e-7));
        assertThat(getUsedAmount("llm", "input-tokens")).isEqualTo(inputTokens);
    }

    @ParameterizedTest
    @ValueSource(strings = {"", "data: [DONE]\n\n"})
    void streamWithoutUsageIsChargedEstimatedInputAndReceivedOutput(String streamSuffix) {
        runExchange(OPENAI_URL, STREAM_REQUEST, CHUNK_EVENT.repeat(3990) + streamSuffix);

        assertCharged(1000, 3990);
    }

    @Test
    void shortResponseWithoutUsageIsChargedLessThanEstimate() {
        runExchange(OPENAI_URL, createRequestJson("m", ""), "{'choices':[{'message':{'content':'Twelve bytes'}}]}");

        assertCharged(1000, 3);
    }

    @ParameterizedTest
    @ValueSource(
            strings = {
                "",
                "{}",
                "<html>Hello</html>",
                "{'usage':",
                "{'usage':{'prompt_tokens':-5,'completion_tokens':'many'}}"
            })
    void emptyOrInvalidResponseIsForwardedAndChargedEstimate(String response) {
        assertThat(runExchange(OPENAI_URL, createRequestJson("m", ""), response))
                .isEqualTo(response);

        assertThat(getSpentUsd()).isCloseTo(ESTIMATED_USD, within(1e-7));
    }

    @Test
    void malformedRequestIsSentUnchangedAndChargedBySize() {
        ModelExchange exchange = admitExchange(OPENAI_URL, "{'stream':true,'messages':['" + "x".repeat(3972));

        assertThat(exchange.changesBody()).isFalse();
        exchange.onResponse(200, name -> null).readBody("?");
        assertCharged(1000, 256);
    }

    @Test
    void connectFailureIsChargedOnlyRequestCount() {
        admitExchange(OPENAI_URL, STREAM_REQUEST)
                .getAttempt()
                .settleFailed(new IllegalStateException(new ConnectException()));
        admitExchange(OPENAI_URL, STREAM_REQUEST).getAttempt().settleFailed(new UnknownHostException());
        admitExchange(OPENAI_URL, STREAM_REQUEST)
                .getAttempt()
                .settleFailed(new SocketTimeoutException("Connect timed out"));

        assertCharged(0, 0);
        assertThat(getUsedAmount("budget", "requests")).isEqualTo(3);
    }

    @ParameterizedTest
    @ValueSource(ints = {400, 401, 429, 500, 503, 529})
    void errorStatusChargesInputToRatesButNotBudgets(int status) {
        assertThat(runExchange(OPENAI_URL, STREAM_REQUEST, status, Map.of(), "No"))
                .isEqualTo("No");

        assertThat(getSpentUsd() + getUsedAmount("budget", "tokens") + getUsedAmount("llm", "output-tokens"))
                .isZero();
        assertThat(getUsedAmount("llm", "input-tokens")).isEqualTo(1000);
        assertThat(getUsedAmount("budget", "requests")).isEqualTo(1);
    }

    @ParameterizedTest
    @ValueSource(ints = {502, 504})
    void gatewayErrorIsChargedEstimate(int status) {
        runExchange(OPENAI_URL, STREAM_REQUEST, status, Map.of(), "No");

        assertCharged(1000, 256);
    }

    @ParameterizedTest
    @CsvSource({
        "cancel, 1, 256",
        "cancel, 3990, 3990",
        "timeout, 0, 256",
        "timeout, 900, 900",
        "error, 1, 256",
        "error, 900, 900"
    })
    void abortedStreamIsChargedMaxOfEstimateAndReceivedOutputRegardlessOfCap(
            String outcome, int chunkCount, int outputTokens) {
        MeteredResponse response = admitExchange(
                        OPENAI_URL, createRequestJson("m", "'stream':true,'max_tokens':32000,"))
                .onResponse(200, name -> null);
        byte[] receivedBytes = toJsonBytes(CHUNK_EVENT.repeat(chunkCount)
                + (outcome.equals("error") ? formatEvents("{'error':{'message':'No'}}") : ""));
        response.readChunk(receivedBytes, 0, receivedBytes.length);
        if (outcome.equals("timeout")) {
            response.onError(new SocketTimeoutException("Read timed out"));
        } else if (outcome.equals("cancel")) {
            response.onClose();
        }

        assertCharged(1000, outputTokens);
    }

    @Test
    void unsettledRequestKeepsBudgetHoldAndRateEstimate() {
        admitExchange(ANTHROPIC_URL, createRequestJson("m", "'max_tokens':1000,"));

        assertThat(getSpentUsd()).isCloseTo(0.003 + 1000 * 15e-6, within(1e-7));
        assertThat(getUsedAmount("llm", "input-tokens") + getUsedAmount("llm", "output-tokens"))
                .isEqualTo(1256);
    }

    @ParameterizedTest
    @CsvSource({", 32768, 3", ", 8192, 8", "4000, 32768, 16"})
    void budgetHoldsExplicitOrAssumedOutputCapWithoutModifyingRequest(
            Integer maxTokens, int assumedMaxTokens, int admittedCount) {
        String capMember = "'max_tokens':" + maxTokens + ",";
        configureModels(settings -> settings.price("m", PRICE).assumedMaxOutputTokens(assumedMaxTokens));
        quotas.set("budget", "total.rate", "1 usd/day");

        for (int i = 0; i < admittedCount; i++) {
            assertThat(admitExchange(OPENAI_URL, createRequestJson("m", capMember))
                            .changesBody())
                    .isFalse();
        }
        assertThat(openExchange(OPENAI_URL, toJsonBytes(createRequestJson("m", capMember)))
                        .getAttempt()
                        .admitAsync())
                .isNotDone();
    }

    @Test
    void appliesEmbeddingQuotasAndQuotasOfAllMatchingPatterns() {
        configureModels(settings -> settings.price("*", PRICE)
                .embeddingQuotas()
                .modelQuotas("gpt-*", "other")
                .modelQuotas("gpt-4*", "llm"));

        assertThat(openExchange(EMBEDDINGS_URL, toJsonBytes("{'model':'e','input':'Hi'}")))
                .isNull();
        runExchange(OPENAI_URL, createRequestJson("gpt-4.1", ""), createUsageJson(1, 1));
        runExchange(OPENAI_URL, createRequestJson("o3", ""), createUsageJson(1, 1));
        assertThat(getUsedAmount("other", "requests")).isEqualTo(1);
        assertThat(getUsedAmount("budget", "requests")).isEqualTo(2);
    }

    @Test
    void paysInAdditionToCostOfEnclosingCall() {
        QuotaRequest enclosingRequest =
                QuotaRequest.of("budget").cost("tokens", 7).cost("usd", 2).and(QuotaRequest.of("other"));
        models = models.with("other");
        try (Permit permit = quotas.acquire(enclosingRequest);
                Scope scope = permit.makeCurrent()) {
            runExchange(OPENAI_URL, createRequestJson("m", ""), createUsageJson(100, 20));
        }

        assertThat(getSpentUsd()).isCloseTo(2.0006, within(1e-9));
        assertThat(getUsedAmount("llm", "input-tokens")).isEqualTo(100);
        assertThat(getUsedAmount("other", "requests")).isEqualTo(2);
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            https://api.openai.com/v1/files            | {'model':'m'}
            https://chat.example/api/v1/messages       | {'to':'someone','text':'Hi'}
            https://survey.example/forms/7/responses   | a=1&b=2
            https://api.anthropic.com/v1/messages/count_tokens | {'model':'m'}
            """)
    void nonModelRequestsAreNotMetered(String url, String body) {
        assertThat(openExchange(url, toJsonBytes(body))).isNull();
    }

    private void assertCharged(double inputTokens, double outputTokens) {
        assertThat(getSpentUsd()).isCloseTo((inputTokens * 3 + outputTokens * 15) / 1e6, within(1e-7));
        assertThat(getUsedAmount("llm", "input-tokens")).isEqualTo(inputTokens);
        assertThat(getUsedAmount("llm", "output-tokens")).isEqualTo(outputTokens);
    }

    @Test
    void spendEventContainsModelAndEstimatedFlag() {
        List<SpendEvent> spendEvents = new ArrayList<>();
        try (Quotas observedQuotas = Quotas.builder()
                .timeSource(timeSource)
                .onSpend(spendEvents::add)
                .quota("budget", q -> q.totalRate("9 usd/day"))
                .build()) {
            models = ModelQuotas.builder(observedQuotas)
                    .quotas("budget")
                    .price("m", PRICE)
                    .build();
            runExchange(OPENAI_URL, createRequestJson("m", ""), createUsageJson(100, 20));
            runExchange(EMBEDDINGS_URL, createRequestJson("m", ""), createUsageJson(100, 0));
            runExchange(OPENAI_URL, STREAM_REQUEST, CHUNK_EVENT + formatEvents("[DONE]"));
            runExchange(OPENAI_URL, STREAM_REQUEST, CHUNK_EVENT);
        }

        assertThat(spendEvents).extracting(SpendEvent::model).containsOnly("m");
        assertThat(spendEvents).extracting(SpendEvent::estimated).containsExactly(false, false, true, true);
    }
}
