package dev.agentquota.autoconfigure;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.tuple;
import static org.mockito.Mockito.RETURNS_DEEP_STUBS;
import static org.mockito.Mockito.mock;
import static org.mockito.Mockito.when;

import dev.agentquota.TestApp;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.annotation.Cost;
import dev.agentquota.annotation.RateLimited;
import io.micrometer.tracing.Tracer;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.core.env.SystemEnvironmentPropertySource;

/** Tests usage records and derived units in a Spring application. */
class LedgerPropertiesTest {
    @RegisterExtension
    final TestApp app = new TestApp()
            .withProperties("agent-quota.store=local", "agent-quota.quotas.budget.total.rate=2000 points/month");

    static class SearchService {
        @RateLimited(
                quota = "budget",
                cost = {
                    @Cost(unit = "usd", estimate = "1", actual = "#result"),
                    @Cost(unit = "tokens", estimate = "10", actual = "7")
                })
        public double search() {
            return 0.4;
        }
    }

    private List<UsageRecord> listRecords() {
        return app.getQuotas().listUsage("budget", UsageQuery.all()).records();
    }

    @Test
    void annotatedCallHasOneRecordWithDerivedUnitAndTraceId() {
        Tracer tracer = mock(Tracer.class, RETURNS_DEEP_STUBS);
        when(tracer.currentSpan().context().traceId()).thenReturn("4bf92f35");
        app.context.registerBean(Tracer.class, () -> tracer);

        app.withProperties("agent-quota.units.points=0.008 usd")
                .start(SearchService.class)
                .search();

        assertThat(listRecords())
                .extracting(record -> record.amounts().toString(), UsageRecord::traceId)
                .containsExactly(tuple("{points=50, requests=1, tokens=7, usd=0.4}", "4bf92f35"));
    }

    @Test
    void environmentVariablesBoundRecordsByCountAndAge() {
        app.context
                .getEnvironment()
                .getPropertySources()
                .addFirst(new SystemEnvironmentPropertySource(
                        "test-systemEnvironment",
                        Map.of(
                                "AGENT_QUOTA_UNITS_POINTS",
                                "0.008 usd",
                                "AGENT_QUOTA_LEDGER_MAX_RECORDS",
                                "3",
                                "AGENT_QUOTA_LEDGER_RECORD_RETENTION",
                                "2")));
        SearchService service = app.start(SearchService.class);
        IntStream.range(0, 5).forEach(_ -> service.search());
        app.time.advance(Duration.ofDays(1));
        assertThat(listRecords()).hasSize(3);

        app.time.advance(Duration.ofDays(2));
        assertThat(listRecords()).isEmpty();
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            agent-quota.units.points=0.008                    | agent-quota.units.points
            agent-quota.units.points=2 points                 | itself derived
            agent-quota.units.tokens=1 usd                    | built-in
            agent-quota.ledger.max-records=1.5                | a positive whole number
            agent-quota.ledger.record-retention=soon          | such as 35d
            agent-quota.quotas.budget.reservation-timeout=0s  | longer than 0
            """)
    void invalidValueFailsStartup(String property, String expectedMessage) {
        assertThat(app.withProperties(property).getStartupFailure(SearchService.class))
                .contains(expectedMessage);
    }
}
