package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.spi.AuditRecord;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests that misleading settings are rejected with a message that gives the fix. */
class SettingsValidationTest extends QuotaTestBase {
    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
        per-key.rate=100 usd/month & tiers.free.rate=10 usd/day     | repeat '100 usd/month' here; to lift it, add 'unlimited usd/month'
        per-key.rate=3 usd/h & keys.k.rate=1 usd/min                | repeat '3 usd/h' here
        tiers.pro.rate=50/week & keys.k.rate=10/day                 | add 'unlimited requests/week'
        tiers.pro.rate=5/s & keys.k.tier=proo                       | no tier 'proo'. The tiers are [pro]
        keys.k.tier=free                                            | 'NAME: {}'
        per-key.rate=5/s & per-key.borrow=2x                        | there is none
        reserve.critical=10%                                        | there is none
        total.rate=+20 usd/month                                    | has a sign
        total.concurrency=+5                                        | has a sign
        tiers.pro.rat=                                              | no such setting
        """)
    void misleadingSettingFailsStartup(String settings, String message) {
        assertThatThrownBy(() -> configureQuotas(settings.split(" & ", -1)))
                .isInstanceOf(QuotaConfigurationException.class)
                .hasMessageContaining(message);
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
        10 usd/day, 100 usd/month       | 10 usd/day, 100 usd/month
        10 usd/day, unlimited usd/month | 10 usd/day
        3 usd/h                         | 100 usd/month, 3 usd/h
        """)
    void inheritedBudgetCanBeRepeatedOrRemoved(String rate, String expectedLimits) {
        configureQuotas("per-key.rate=100 usd/month", "keys.k.rate=" + rate);
        assertThat(quotas.snapshot("q", "k").limits())
                .extracting(QuotaSnapshot.Use::limit)
                .containsExactly(expectedLimits.split(", ", -1));
    }

    @ParameterizedTest
    @CsvSource({"keys.k.tier, proo", "per-key.borrow, 2x", "per-key.rate, +20/s"})
    void invalidOverrideChangesNothing(String setting, String value) {
        configureQuotas("per-key.rate=5/s", "tiers.free=", "keys.j.tier=free");
        assertThatThrownBy(() -> quotas.set("q", setting, value)).isInstanceOf(QuotaConfigurationException.class);
        assertThat(quotas.snapshot("q").overrides()).isEmpty();
    }

    @Test
    void exactTierNameTakesPrecedenceOverCaseInsensitiveMatch() {
        configureQuotas("per-key.rate=1/min", "tiers.pro.rate=2/min", "tiers.Pro.rate=3/min");
        assertThat(Stream.of("pro", "Pro", "gold")
                        .map(tier -> exhaustLimit(REQUEST.key(tier).tier(tier))))
                .containsExactly(2, 3, 1);
    }

    @Test
    void reconfigureKeepsUsageAndRejectsInvalidConfigurationAtomically() {
        configureQuotas("total.rate=2/h fixed-window", "r:total.rate=1/h");
        assertThat(exhaustLimit(REQUEST)).isEqualTo(2);
        quotas.reconfigure(builder ->
                builder.quota("q", q -> q.totalRate("5/h fixed-window")).quota("r", r -> r.totalRate("1/h")));
        assertThat(exhaustLimit(REQUEST)).isEqualTo(3);
        for (String invalidRate : List.of("5/hh", "9/h fixed-window, 5 usd/day")) {
            assertThatThrownBy(() -> quotas.reconfigure(builder ->
                            builder.quota("r", r -> r.totalRate("7/h")).quota("q", q -> q.totalRate(invalidRate))))
                    .isInstanceOf(QuotaConfigurationException.class);
        }
        assertThatThrownBy(() -> quotas.reconfigure(builder -> {})).hasMessageContaining("in use");
        assertThat(exhaustLimit(QuotaRequest.of("r"))).isEqualTo(1);
    }

    @Test
    void programmaticWritesAreAudited() {
        configureQuotas("total.rate=2/h");
        List<AuditRecord> writes = new ArrayList<>();
        quotas.addAuditListener(writes::add);
        quotas.set("q", "total.rate", "3/h");
        quotas.callAsAuthor("operator", () -> {
            quotas.resetAllUsage("q");
            return true;
        });
        assertThat(writes)
                .containsExactly(
                        new AuditRecord(
                                "QUOTA_OVERRIDE_SET",
                                "code",
                                Map.of("quota", "q", "setting", "total.rate", "old", "2/h", "new", "3/h")),
                        new AuditRecord("QUOTA_USAGE_RESET", "operator", Map.of("quota", "q", "all", "true")));
    }
}
