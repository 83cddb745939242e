package dev.agentquota.llm;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.llm.internal.http.MeteredResponse;
import dev.agentquota.llm.internal.http.ModelExchange;
import java.time.Duration;
import java.util.Map;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** How a model request reports its queue delay to {@code total.concurrency: auto}. */
class ServerTimingsTest extends ModelExchangeFixture {

    @BeforeEach
    void enableAdaptiveLimit() {
        quotas.set("llm", "total.concurrency", "auto");
    }

    private Duration getQueueDelay() {
        return quotas.snapshot("llm").queueDelay().current();
    }

    private static void readText(MeteredResponse response, String text) {
        byte[] bytes = toJsonBytes(text);
        response.readChunk(bytes, 0, bytes.length);
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '`', textBlock = """
            false | {'metrics':{'queue_time_ms':1500.0}}
            false | {'timings':{'prompt_ms':499.5,'predicted_ms':28000.5}}
            true  | {'done':true,'load_duration':100000000,'prompt_eval_duration':400000000,'eval_duration':28000000000}
            """)
    void readsTimingsOfEachServer(boolean isOllama, String body) {
        ModelExchange exchange =
                admitExchange(isOllama ? OLLAMA_URL : OPENAI_URL, createRequestJson("m", "'stream':false,"));
        timeSource.advance(Duration.ofSeconds(30));

        readText(exchange.onResponse(200, _ -> null), body);

        assertThat(getQueueDelay()).isEqualTo(Duration.ofMillis(1500));
    }

    @ParameterizedTest
    @CsvSource({"content", "reasoning_content"})
    void streamIsQueuedUntilFirstContent(String field) {
        MeteredResponse response = admitExchange(OPENAI_URL, createRequestJson("m", "'stream':true,"))
                .onResponse(200, _ -> null);
        timeSource.advance(Duration.ofSeconds(1));
        readText(response, formatEvents("{'choices':[{'delta':{'role':'assistant','content':''}}]}"));
        timeSource.advance(Duration.ofSeconds(2));

        readText(response, formatEvents("{'choices':[{'delta':{'" + field + "':'Hi'}}]}"));

        assertThat(getQueueDelay()).isEqualTo(Duration.ofSeconds(3));
    }

    @Test
    void status503CutsLimit() {
        ModelExchange running = admitExchange(OPENAI_URL, createRequestJson("m", ""));
        double limit = quotas.snapshot("llm").total().getLast().amount();

        runExchange(OPENAI_URL, createRequestJson("m", ""), 503, Map.of(), "{}");

        assertThat(quotas.snapshot("llm").total().getLast().amount()).isLessThan(limit);
        running.getAttempt().settleUnsent();
    }
}
