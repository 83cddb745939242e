package dev.agentquota.llm;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Caller;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaSnapshot;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;

class LearnedLimitsTest extends ModelExchangeFixture {
    private static final Caller NO_WAIT_CALLER = Caller.none().withMaxWait(Duration.ZERO);

    LearnedLimitsTest() {
        configureModels(settings -> settings.quotas().learnLimits(true));
    }

    private void runExchangeWithHeaders(String url, int status, String... headers) {
        Map<String, String> responseHeaders = new HashMap<>();
        for (int i = 0; i < headers.length; i += 2) {
            responseHeaders.put(headers[i], headers[i + 1]);
        }
        callAs(
                NO_WAIT_CALLER,
                () -> runExchange(url, createRequestJson("m", ""), status, responseHeaders, createUsageJson(100, 20)));
    }

    private Map<String, Double> getLimits(String quota) {
        return quotas.snapshot(quota).total().stream()
                .collect(Collectors.toMap(QuotaSnapshot.Use::unit, QuotaSnapshot.Use::amount));
    }

    private List<String> getLearnedQuotaNames() {
        return quotas.names().stream().filter(name -> name.startsWith("model:")).toList();
    }

    @Test
    void totalRateFollowsRateLimitHeaders() {
        runExchangeWithHeaders(OPENAI_URL, 200, "x-ratelimit-limit-tokens", "-1");
        assertThat(getLimits("model:m")).isEmpty();

        runExchangeWithHeaders(
                OPENAI_URL,
                200,
                "x-ratelimit-limit-requests",
                "500",
                "x-ratelimit-limit-tokens",
                "30000",
                "x-ratelimit-remaining-tokens",
                "2000");
        assertThat(getLimits("model:m")).isEqualTo(Map.of("requests", 500.0, "tokens", 30_000.0));
        assertThat(getUsedAmount("model:m", "tokens")).isEqualTo(28_000);

        runExchangeWithHeaders(OPENAI_URL, 200, "x-ratelimit-limit-tokens", "90000");
        assertThat(getLimits("model:m")).isEqualTo(Map.of("requests", 500.0, "tokens", 90_000.0));
    }

    @Test
    void learnsSeparateAnthropicInputAndOutputLimits() {
        runExchangeWithHeaders(
                ANTHROPIC_URL,
                200,
                "anthropic-ratelimit-input-tokens-limit",
                "30000",
                "anthropic-ratelimit-output-tokens-limit",
                "8000",
                "anthropic-ratelimit-tokens-limit",
                "8000");

        assertThat(getLimits("model:m")).isEqualTo(Map.of("input-tokens", 30_000.0, "output-tokens", 8000.0));
    }

    @Test
    void eachHostAndApiKeyHasSeparateQuotaAndBackoff() {
        requestHeaders = Map.of("authorization", "Bearer first-secret");
        runExchangeWithHeaders(OPENAI_URL, 429, "retry-after", "7");
        assertThatThrownBy(() -> runExchangeWithHeaders(OPENAI_URL, 200))
                .isInstanceOfSatisfying(
                        QuotaExceededException.class,
                        refusal -> assertThat(refusal.reason()).isEqualTo(Reason.PAUSED));

        runExchangeWithHeaders("https://second.example/v1/chat/completions", 200);
        requestHeaders = Map.of("authorization", "Bearer second-secret");
        runExchangeWithHeaders(OPENAI_URL, 200);
        runExchangeWithHeaders(OPENAI_URL, 200);

        assertThat(getLearnedQuotaNames())
                .hasSize(3)
                .contains("model:m")
                .allMatch(name -> name.matches("model:m(:\\p{XDigit}{8})?"));
    }

    @Test
    void overrideTakesPrecedenceOverLearnedLimit() {
        runExchangeWithHeaders(OPENAI_URL, 200, "x-ratelimit-limit-requests", "500");
        quotas.set("model:m", "total.rate", "5/min");
        runExchangeWithHeaders(OPENAI_URL, 200, "x-ratelimit-limit-requests", "600");
        assertThat(getLimits("model:m")).isEqualTo(Map.of("requests", 5.0));

        quotas.unset("model:m", "total.rate");
        assertThat(getLimits("model:m")).isEqualTo(Map.of("requests", 600.0));
    }

    @Test
    void createsLearnedQuotaOnlyForModelWithoutTotalRate() {
        configureModels(settings -> settings.price("m", PRICE).learnLimits(true).modelQuotas("m", "other"));
        runExchangeWithHeaders(OPENAI_URL, 200);
        assertThat(getLearnedQuotaNames()).isEmpty();

        configureModels(settings -> settings.price("m", PRICE).learnLimits(true).modelQuotas("m", "budget"));
        runExchangeWithHeaders(OPENAI_URL, 200);
        assertThat(getLearnedQuotaNames()).containsExactly("model:m");
    }

    @Test
    void learnedQuotaCountIsBounded() {
        runExchange(GEMINI_URL.replace("/m:", "/" + "m".repeat(300) + ":"), "{}", "{}");
        for (int i = 0; i < 1100; i++) {
            openExchange(OPENAI_URL, toJsonBytes("{'model':'m" + i + "'}"));
        }

        assertThat(getLearnedQuotaNames()).hasSize(1000);
    }
}
