package dev.agentquota.llm;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import dev.agentquota.Caller;
import dev.agentquota.llm.internal.http.ModelExchange;
import java.time.Duration;
import java.util.Collections;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests the amounts that a request reserves at admission. */
class UsageEstimatesTest extends ModelExchangeFixture {
    private double measureReservedAmount(String unit, String url, String request) {
        resetUsage();
        ModelExchange admittedExchange = admitExchange(url, request);
        double reservedAmount = getUsedAmount("llm", unit);
        admittedExchange.getAttempt().settleUnsent();
        return reservedAmount;
    }

    @Test
    void learnsTokensPerBytePerModel() {
        configureModels(settings -> settings.price("*", PRICE));
        for (int i = 0; i < 20; i++) {
            runExchange(
                    OPENAI_URL,
                    createRequestJson("dense", "").replace("word", "w%03d".formatted(i)),
                    createUsageJson(2000, 1));
        }

        assertThat(measureReservedAmount("input-tokens", OPENAI_URL, createRequestJson("dense", "")))
                .isCloseTo(2000, within(20.0));
        assertThat(measureReservedAmount("input-tokens", OPENAI_URL, createRequestJson("other", "")))
                .isEqualTo(1000);
    }

    @Test
    void learnsAverageOutputPerAgent() {
        for (int i = 0; i < 100; i++) {
            callAs(
                    Caller.agent("writer"),
                    () -> runExchange(OPENAI_URL, createRequestJson("m", ""), createUsageJson(1000, 5000)));
        }

        assertThat(callAs(
                        Caller.agent("writer"),
                        () -> measureReservedAmount("output-tokens", OPENAI_URL, createRequestJson("m", ""))))
                .isCloseTo(5000, within(20.0));
        assertThat(callAs(
                        Caller.agent("judge"),
                        () -> measureReservedAmount("output-tokens", OPENAI_URL, createRequestJson("m", ""))))
                .isEqualTo(256);
    }

    @Test
    void predictsCacheReadsUntilCacheEntryExpires() {
        String message = "'" + "word ".repeat(8000) + "'";
        int messageCount = 30;
        for (int i = 1; i < messageCount; i++) {
            runExchange(
                    ANTHROPIC_URL,
                    createConversation(message, i),
                    "{'usage':{'input_tokens':10000,'cache_read_input_tokens':" + (i - 1) * 10_000
                            + ",'output_tokens':1}}");
        }

        assertThat(measureReservedAmount("input-tokens", ANTHROPIC_URL, createConversation(message, messageCount)))
                .isCloseTo(10_000, within(100.0));
        assertThat(measureReservedAmount(
                        "input-tokens", ANTHROPIC_URL, createConversation(message.replace('w', 'c'), messageCount)))
                .isEqualTo(300_000);
        timeSource.advance(Duration.ofMinutes(6));
        assertThat(measureReservedAmount("input-tokens", ANTHROPIC_URL, createConversation(message, messageCount)))
                .isEqualTo(300_000);
    }

    private static String createConversation(String message, int messageCount) {
        return "{'model':'m','messages':[" + String.join(",", Collections.nCopies(messageCount, message)) + "]}";
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            /v1/chat/completions                   | 'max_tokens':4096,                     |     | 4096
            /v1/chat/completions                   | 'max_completion_tokens':4096,'n':3,    |     | 12288
            /openai/deployments/m/chat/completions | 'max_tokens':4096,                     |     | 4096
            /v1/responses                          | 'max_output_tokens':4096,              |     | 4096
            /v1/messages                           | 'max_tokens':4096,                     |     | 256
            /v1/messages                           | 'max_tokens':100,                      |     | 100
            /v1/chat/completions                   | 'max_tokens':4096,                     | 700 | 700
            /v1/chat/completions                   | 'max_tokens':100,                      | 700 | 100
            /v1/chat/completions                   | 'max_tokens':null,                     | 700 | 700
            /v1/embeddings                         | 'input':'Hi',                          | 700 | 0
            """)
    void ratesReserveOutputLikeProviderUnlessExpectedOutputIsConfigured(
            String path, String extraMembers, Integer configuredOutputTokens, double expectedReservedTokens) {
        if (configuredOutputTokens != null) {
            configureModels(settings -> settings.price("m", PRICE).expectedOutputTokens(configuredOutputTokens));
        }

        assertThat(measureReservedAmount("output-tokens", "https://host" + path, createRequestJson("m", extraMembers)))
                .isEqualTo(expectedReservedTokens);
    }

    @Test
    void countsToolDefinitionsAndThousandTokensPerAttachment() {
        String image = "{'content':[{'image_url':{'url':'data:image/png;base64," + "A".repeat(5_000_000) + "'}}]}";

        assertThat(measureReservedAmount("input-tokens", OPENAI_URL, "{'model':'m','messages':[" + image + "]}"))
                .isBetween(1000.0, 1020.0);
        assertThat(measureReservedAmount(
                        "input-tokens", OPENAI_URL, createRequestJson("m", "'tools':['" + "x".repeat(396) + "'],")))
                .isEqualTo(1100);
    }
}
