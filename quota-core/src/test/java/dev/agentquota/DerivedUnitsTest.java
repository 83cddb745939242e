package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.spi.QuotaIntegration;
import java.time.Duration;
import java.time.Instant;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class DerivedUnitsTest {
    private static final QuotaRequest REQUEST = QuotaRequest.of("q").key("acme").maxWait(Duration.ZERO);

    @AutoClose
    private final Quotas quotas = Quotas.builder()
            .timeSource(new ManualTimeSource(Instant.parse("2027-01-10T00:00:00Z")))
            .unit("Points", "0.008 USD")
            .quota("q", q -> q.perKeyRate("2000 points/month").set("per-run", "200 points"))
            .build();

    @Test
    void holdAndSettlementAreConverted() {
        try (Permit permit = quotas.acquire(REQUEST.cost("usd", 0.08, 0.8))) {
            assertThat(quotas.balance("q", "acme", "points").held()).isEqualByComparingTo("100");
            permit.settle("usd", 0.4);
        }

        assertThat(quotas.listUsage("q", UsageQuery.all()).records())
                .extracting(record -> record.amounts().toString())
                .containsExactly("{points=50, requests=1, usd=0.4}");
    }

    @Test
    void runLimitCountsDerivedUnit() {
        QuotaRequest request = REQUEST.caller(Caller.none().withRun("run-1")).cost("usd", 1);
        quotas.acquire(request).close();

        assertThatThrownBy(() -> quotas.acquire(request))
                .isInstanceOfSatisfying(
                        QuotaExceededException.class,
                        refusal -> assertThat(refusal.reason()).isEqualTo(QuotaExceededException.Reason.RUN_LIMIT));
    }

    @Test
    void callsMustGiveBaseUnit() {
        assertThat(QuotaIntegration.of(quotas).getDescriptor("q").units()).containsExactly("usd");
        assertThatThrownBy(() -> quotas.acquire(REQUEST)).hasMessageContaining("cost(\"usd\"");
        assertThatThrownBy(() -> quotas.acquire(REQUEST.cost("points", 1)))
                .hasMessageContaining("Give the cost in usd");
        try (Permit permit = quotas.acquire(REQUEST.cost("usd", 1))) {
            assertThatThrownBy(() -> permit.settle("points", 1)).hasMessageContaining("Give the cost in usd");
        }
    }

    @ParameterizedTest
    @CsvSource({
        "stars, 2 points, itself derived",
        "stars, 2 stars, itself derived",
        "eur, 1.1 usd, itself derived",
        "usd, 1 gbp, built-in",
        "stars, 0 usd, positive",
        "stars, -1 usd, positive",
        "stars, 0.5, its unit",
        "stars, usd, start with an amount"
    })
    void invalidDefinitionIsRejected(String name, String definition, String expectedMessage) {
        QuotasBuilder builder = Quotas.builder().unit("points", "0.01 eur");

        assertThatThrownBy(() -> builder.unit(name, definition))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining(expectedMessage);
    }
}
