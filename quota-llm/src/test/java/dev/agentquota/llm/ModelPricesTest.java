package dev.agentquota.llm;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import dev.agentquota.QuotaConfigurationException;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ModelPricesTest extends ModelExchangeFixture {

    private double measureUsdPerMillionTokens(String url, String model) {
        resetUsage();
        runExchange(
                url,
                createRequestJson(model, "'stream':false,"),
                "{'prompt_eval_count':1000,'usageMetadata':{'promptTokenCount':1000},'usage':{'prompt_tokens':1000,'input_tokens':1000}}");
        return Math.rint(getSpentUsd() * 1e7) / 1e4;
    }

    @ParameterizedTest
    @CsvSource(textBlock = """
            https://api.openai.com/v1/chat/completions, gpt-4.1,                    2
            https://api.openai.com/v1/chat/completions, gpt-4.1-2025-04-14,         2
            https://api.openai.com/v1/chat/completions, gpt-4.1-2031-01-01,         2
            https://api.openai.com/v1/chat/completions, GPT-4.1-mini,               0.4
            https://proxy.example/v1/chat/completions,  openai/gpt-4.1,             2
            https://api.openai.com/v1/embeddings,       text-embedding-3-small,     0.02
            https://api.anthropic.com/v1/messages,      claude-sonnet-4-5-20250929, 3
            https://proxy.example/v1/models/gemini-2.5-flash:generateContent, any,  0.3
            http://gpu.example/api/chat,                llama3,                     0
            http://localhost:11434/v1/chat/completions, llama3,                     0
            """)
    void resolvesBuiltInPrice(String url, String model, double expectedPrice) {
        assertThat(measureUsdPerMillionTokens(url, model)).isEqualTo(expectedPrice);
    }

    @Test
    void builtInPricesIncludeCacheLongContextAndSearches() {

        runExchange(
                ANTHROPIC_URL,
                createRequestJson("claude-sonnet-4-5", ""),
                ("{'usage':{'cache_read_input_tokens':%d,'cache_creation_input_tokens':3000,'output_tokens':1000,"
                                + "'cache_creation':{'ephemeral_1h_input_tokens':1000},'server_tool_use':{'web_search_requests':1}}}")
                        .formatted(10_000));
        assertThat(getSpentUsd()).isCloseTo(0.003 + 0.0075 + 0.006 + 0.015 + 0.01, within(1e-7));

        resetUsage();
        runExchange(
                GEMINI_URL.replace("/m:", "/gemini-3.1-pro-preview:"),
                "{}",
                "{'usageMetadata':{'promptTokenCount':300000,'candidatesTokenCount':1000}}");
        assertThat(getSpentUsd()).isCloseTo(1.2 + 0.018, within(1e-7));
    }

    @Test
    void configuredPriceWithLongestMatchOverridesBuiltInPrice() {
        configureModels(settings -> settings.price("gpt-*", ModelPrice.of(7, 0))
                .price("gpt-4*", ModelPrice.of(8, 0))
                .price("gpt-4.1", ModelPrice.of(9, 0))
                .price("llama3", ModelPrice.of(1, 0)));

        assertThat(Stream.of("gpt-5", "gpt-4o", "gpt-4.1", "openai/gpt-4.1-2025-04-14")
                        .map(model -> measureUsdPerMillionTokens(OPENAI_URL, model)))
                .containsExactly(7.0, 8.0, 9.0, 9.0);
        assertThat(measureUsdPerMillionTokens(OLLAMA_URL, "llama3")).isEqualTo(1);
    }

    @Test
    void deploymentUsesPriceOfUnderlyingModel() {
        configureModels(settings -> settings.pricedAs("prod-*", "gpt-4.1"));

        assertThat(measureUsdPerMillionTokens(
                        "https://acme.openai.azure.com/openai/deployments/%s/chat/completions?api-version=2025-01-01"
                                .formatted("prod-eu"),
                        "ignored"))
                .isEqualTo(2);
    }

    @Test
    void missingPriceFailsOnlyWhenQuotaLimitsUsd() {
        assertThatThrownBy(() -> openExchange(OPENAI_URL, toJsonBytes(createRequestJson("homemade", ""))))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("agent-quota.ai.prices[homemade].input")
                .hasMessageMatching(".*prices are dated 20\\d\\d-\\d\\d-\\d\\d.*");

        configureModels(settings -> settings.quotas("llm"));
        runExchange(OPENAI_URL, createRequestJson("homemade", ""), createUsageJson(100, 20));
        assertThat(getUsedAmount("llm", "input-tokens")).isEqualTo(100);
    }

    @Test
    void builderRejectsInvalidSettings() {
        assertThatThrownBy(() -> configureModels(builder -> builder.quotas("lm")))
                .isInstanceOf(QuotaConfigurationException.class);
        assertThatThrownBy(() -> configureModels(builder -> builder.modelQuotas("m", "lm")))
                .isInstanceOf(QuotaConfigurationException.class);
        assertThatThrownBy(() -> models.with("lm")).isInstanceOf(QuotaConfigurationException.class);
        assertThatThrownBy(() -> configureModels(builder -> builder.price("a*b", PRICE)))
                .hasMessageContaining("one *");
        assertThatThrownBy(() -> configureModels(builder -> builder.assumedMaxOutputTokens(-1)))
                .hasMessageContaining("negative");
        assertThatThrownBy(() -> ModelPrice.of(Double.NaN, 1)).hasMessageContaining("finite");
    }
}
