package dev.agentquota.web.rule;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSpec;
import dev.agentquota.Quotas;
import dev.agentquota.spi.QuotaIntegration;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class RateLimitHeaderWriterTest {

    private static Map<String, String> collectHeaders(String name, Consumer<QuotaSpec> settings) {
        try (Quotas quotas = Quotas.builder()
                .timeSource(new ManualTimeSource())
                .quota(name, settings)
                .build()) {
            QuotaRequest request = QuotaRequest.of(name).cost("tokens", 1);
            quotas.tryAcquire(request.key("other")).close();
            Map<String, String> headers = new HashMap<>();
            RateLimitHeaderWriter.writeHeaders(
                    QuotaIntegration.of(quotas).remaining(request.key("unused")), headers::put);
            return headers;
        }
    }

    @ParameterizedTest
    @CsvSource({
        "0.5/s, q=1;w=2",
        "10/100ms, q=100;w=1",
        "60/min burst 5, q=60;w=60",
        "0/min, q=0;w=60",
        "5/day, q=5;w=86400"
    })
    void policyParametersAreIntegers(String rate, String expectedParameters) {
        assertThat(collectHeaders("api", q -> q.perKeyRate(rate)).get("RateLimit-Policy"))
                .endsWith("\";" + expectedParameters);
    }

    @Test
    void reportsTighterOfTwoEqualLimits() {
        assertThat(collectHeaders("api", q -> q.perKeyRate("5/min").totalRate("5/min")))
                .containsEntry("RateLimit", "\"api:5/min\";a=4;r=4");
    }

    @Test
    void omitsUnitsThatDraftDoesNotDefine() {
        assertThat(collectHeaders("api", q -> q.totalRate("5 tokens/min"))).isEmpty();
    }

    @Test
    void escapesSpecialCharactersInPolicyName() {
        assertThat(RateLimitHeaderWriter.formatPolicyName("a\"\\\r\né%", "1/s"))
                .isEqualTo("a%22%5C%0D%0A%C3%A9%25:1/s");
    }
}
