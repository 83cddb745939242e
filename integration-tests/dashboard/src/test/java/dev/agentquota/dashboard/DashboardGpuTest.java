package dev.agentquota.dashboard;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.dashboard.support.Browser;
import java.time.Duration;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

@Tag("integration")
class DashboardGpuTest {

    @Test
    void showsAdaptiveLimitQueueDelayAndCache() {
        try (Browser browser = new Browser();
                DashboardApplication app = new DashboardApplication(
                        SecurityConfigurations.PermitAll.class,
                        "agent-quota.quotas.gpu.total.concurrency=auto",
                        "agent-quota.quotas.gpu.kv-cache=460k tokens")) {
            QuotaRequest request =
                    QuotaRequest.of("gpu").caller(Caller.none().withRun()).cost("input-tokens", 2000);
            app.getQuotas().acquire(request).close();
            app.advanceTime(Duration.ofSeconds(1));
            Permit permit = app.getQuotas().acquire(request);
            app.advanceTime(Duration.ofSeconds(1));
            permit.recordQueueDelay(Duration.ofMillis(300));

            browser.openPage(app.getUrl("/actuator/quotasui#gpu"));
            browser.assertTextContains(
                    "#server", "2K of 32K", "300 ms", "target of 500 ms", "2K of 460K", "1 active run");
            assertThat(browser.drainConsoleErrors()).isEmpty();
        }
    }
}
