package dev.agentquota.llm;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.llm.internal.http.MeteredResponse;
import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.internal.meter.ModelCall;
import dev.agentquota.llm.internal.meter.ModelMeter;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import dev.agentquota.llm.internal.wire.RepeatableBody;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Map;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;

/**
 * Runs model exchanges without a client or a network, on a manual clock. Single quotes in JSON strings are replaced by
 * double quotes.
 */
abstract class ModelExchangeFixture {
    static final String OPENAI_URL = "https://api.openai.com/v1/chat/completions";
    static final String RESPONSES_URL = "https://api.openai.com/v1/responses";
    static final String EMBEDDINGS_URL = "https://api.openai.com/v1/embeddings";
    static final String ANTHROPIC_URL = "https://api.anthropic.com/v1/messages";
    static final String GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent";
    static final String OLLAMA_URL = "http://localhost:11434/api/chat";

    static final ModelPrice PRICE =
            ModelPrice.of(3, 15).withCache(0.3, 3.75, 6).withWebSearch(10).above(200_000, ModelPrice.of(6, 22.5));

    final ManualTimeSource timeSource = new ManualTimeSource();
    final Quotas quotas = Quotas.builder()
            .timeSource(timeSource)
            .quota("llm", q -> q.totalRate("10000/min, 90M input-tokens/min, 90M output-tokens/min"))
            .quota("budget", q -> q.totalRate("10000/day, 90M tokens/day, 1000 usd/day"))
            .quota("other", q -> q.totalRate("10/min"))
            .build();

    ModelQuotas models;
    Map<String, String> requestHeaders = Map.of();

    ModelExchangeFixture() {
        models = ModelQuotas.builder(quotas)
                .quotas("llm", "budget")
                .price("m", PRICE)
                .build();
    }

    @AfterEach
    void closeQuotas() {
        quotas.close();
    }

    void configureModels(UnaryOperator<ModelQuotasBuilder> customizer) {
        models = customizer
                .apply(ModelQuotas.builder(quotas).quotas("llm", "budget"))
                .build();
    }

    /**
     * Returns a request whose initial input estimate is 1,000 tokens, with the JSON members in {@code extraMembers}.
     */
    static String createRequestJson(String model, String extraMembers) {
        return "{'model':'" + model + "'," + extraMembers + "'messages':['" + "word ".repeat(800) + "']}";
    }

    static byte[] toJsonBytes(String text) {
        return text.replace('\'', '"').getBytes(UTF_8);
    }

    ModelExchange openExchange(String url, byte[] body) {
        ModelMeter meter = ModelMeter.of(models);
        ModelEndpoint endpoint = ModelExchange.findEndpoint(meter, ModelCall.getCurrent(), "POST", url);
        return endpoint == null
                ? null
                : ModelExchange.openExchange(
                        meter, ModelCall.getCurrent(), endpoint, requestHeaders::get, RepeatableBody.of(body));
    }

    ModelExchange admitExchange(String url, String body) {
        ModelExchange exchange = openExchange(url, toJsonBytes(body));
        exchange.getAttempt().awaitAdmission();
        return exchange;
    }

    /** Runs a complete exchange and returns the response body that the application receives. */
    String runExchange(String url, String requestBody, String responseBody) {
        return runExchange(url, requestBody, 200, Map.of(), responseBody);
    }

    String runExchange(String url, String requestBody, int status, Map<String, String> headers, String responseBody) {
        try {
            MeteredResponse meteredResponse = admitExchange(url, requestBody).onResponse(status, headers::get);
            return new String(
                            meteredResponse
                                    .wrapBody(new ByteArrayInputStream(toJsonBytes(responseBody)))
                                    .readAllBytes(),
                            UTF_8)
                    .replace('"', '\'');
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    static String createUsageJson(int inputTokens, int outputTokens) {
        return "{'usage':{'prompt_tokens':" + inputTokens + ",'completion_tokens':" + outputTokens + "}}";
    }

    static String formatEvents(String... data) {
        return Stream.of(data).map(eventData -> "data: " + eventData + "\n\n").collect(Collectors.joining());
    }

    double getUsedAmount(String quota, String unit) {
        return quotas.snapshot(quota).total().stream()
                .filter(limitUsage -> limitUsage.unit().equals(unit))
                .findFirst()
                .orElseThrow()
                .used();
    }

    double getSpentUsd() {
        return getUsedAmount("budget", "usd");
    }

    void resetUsage() {
        quotas.names().forEach(quotas::resetAllUsage);
    }

    static <T> T callAs(Caller caller, Supplier<T> task) {
        try (Scope scope = caller.enter()) {
            return task.get();
        }
    }
}
