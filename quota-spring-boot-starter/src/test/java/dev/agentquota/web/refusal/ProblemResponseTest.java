package dev.agentquota.web.refusal;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.jayway.jsonpath.JsonPath;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import java.util.Map;
import org.junit.jupiter.api.Test;

class ProblemResponseTest {
    @Test
    void perKeyBudgetRefusalIncludesBalanceButNotKey() {
        String body = createRefusalBody("per-key.rate");
        assertThat(JsonPath.<Map<String, Object>>read(body, "balance"))
                .containsAllEntriesOf(
                        Map.of("unit", "usd", "limit", 5, "spent", 4.5, "held", 0, "credit", 0, "remaining", 0.5))
                .containsKey("resetsAt");
        assertThat(body).doesNotContain("acme");
    }

    @Test
    void totalBudgetRefusalIncludesOnlyUnitAndResetTime() {
        assertThat(JsonPath.<Map<String, Object>>read(createRefusalBody("total.rate"), "balance"))
                .containsOnlyKeys("unit", "resetsAt");
    }

    private static String createRefusalBody(String setting) {
        try (Quotas quotas = Quotas.builder()
                .timeSource(new ManualTimeSource())
                .quota("q", q -> q.set(setting, "5 usd/month"))
                .build()) {
            QuotaRequest request = QuotaRequest.of("q").key("acme").cost("usd", 4.5);
            quotas.acquire(request).close();
            return new String(
                    ProblemResponse.of(quotas.tryAcquire(request).refusal().orElseThrow())
                            .serializeBody(),
                    UTF_8);
        }
    }
}
