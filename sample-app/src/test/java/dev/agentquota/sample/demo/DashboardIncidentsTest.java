package dev.agentquota.sample.demo;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Quotas;
import dev.agentquota.dashboard.support.Browser;
import dev.agentquota.sample.SampleApplication;
import java.time.Duration;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.openqa.selenium.Keys;
import org.springframework.boot.SpringApplication;
import org.springframework.context.ConfigurableApplicationContext;

/** Starts each incident in a new sample under its usual traffic, and compares the dashboard with what is happening. */
@Tag("integration")
class DashboardIncidentsTest {
    /** The threads of the usual traffic that pay the budget. */
    private static final int USUAL_CALLER_COUNT = 12;

    private static final String MISSING_VALUE_PATTERN =
            "\\b(undefined|NaN|null|Infinity)\\b|\\[object|: \\.|another quota";

    private static Browser browser;

    private ConfigurableApplicationContext app;

    @BeforeAll
    static void startBrowser() {
        browser = new Browser();
    }

    @AfterAll
    static void stopBrowser() {
        browser.close();
    }

    @AfterEach
    void checkEveryPageAndStopSample() {
        try (ConfigurableApplicationContext running = app) {
            for (String quota : running.getBean(Quotas.class).names()) {
                selectQuota(quota);
                assertThat(browser.findElement("body").getText()).doesNotContainPattern(MISSING_VALUE_PATTERN);
            }
            assertThat(browser.drainConsoleErrors()).isEmpty();
        }
    }

    @Test
    void runawayIsBusiestKeyAndWaitsWhileAlertsPass() {
        startIncident(Incident.RUNAWAY, "llm");

        browser.assertTextContains("#keys tr:first-child", "runaway", "Calls wait for");
        browser.assertTextContains("#keys [data-id=alert]", "critical", "Calls pass");
        awaitWaitingCount(25, 30);
    }

    @Test
    void halvedLimitIsAttributedToProvider() {
        startIncident(Incident.HALVED_LIMIT, "llm");

        browser.assertTextContains("#throttling", "rate limit headers lower this quota’s capacity");
        assertThat(browser.findElement("#no-adaptations").isDisplayed()).isFalse();
    }

    @Test
    void batchFloodCountsEachCallOnceAndNamesBlockingQuota() {
        startIncident(Incident.BATCH_FLOOD, "budget");

        // By then the oldest calls wait for both models.
        browser.assertTextContains("#alternatives [data-id*=llm-mini]", "serving");
        awaitWaitingCount(150, 200);
        browser.assertTextContains(
                "#keys [data-id=acme] .status", "Calls wait for the shared limit of", "on quota 'llm");
    }

    @Test
    void loopingRunShowsItsTenantAndForcedAnswer() {
        startIncident(Incident.LOOP, "budget");

        browser.assertTextContains("#runs li:first-child", "globex", "research", "final answer forced");
        browser.assertTextContains("#by-tool", "web_search");
    }

    @Test
    void outageNamesStatusAndServingAlternativeUntilItEnds() {
        startIncident(Incident.OUTAGE, "llm");

        browser.assertTextContains("#throttling", "The provider answers 503");
        browser.assertTextContains("#alternatives [data-id*=llm-mini]", "serving 100%");
        assertThat(browser.findElement("#throttling").getText()).doesNotContain("allows");

        app.getBean(TrafficGenerator.class).stopIncident(Incident.OUTAGE);
        browser.assertTextContains("#throttling", "The provider answered 503");
        browser.assertTextContains("#alternatives li:not([data-id*=llm-mini])", "serving");
    }

    @Test
    void spentBudgetShowsRefusalChargesAndPayment() {
        startIncident(Incident.SPENT_BUDGET, "budget");
        browser.assertTextContains("#keys", "initech");
        browser.typeText("#find input", "initech", Keys.ENTER);

        browser.assertTextContains("#key-decisions", "refused", "0.02 usd/month on quota budget");
        browser.assertTextContains("#key-records", "gpt-4.1", "web_search", "0.001 usd", "agent research");
        browser.assertTextContains("#key-credits", "0.02 usd", "id payment-");
        browser.assertTextContains("#key-balances", "of credit");
    }

    @Test
    void gpuFloodShowsAdaptiveLimitAndQueueDelay() {
        startIncident(Incident.GPU_FLOOD, "self-hosted");

        browser.assertTextContains("#server", "Adaptive limit", "input tokens of running calls", "Queue delay");
        browser.assertTextContains("#keys [data-id=gpu-batch] .status", "Calls wait for", "(auto)");
        awaitWaitingCount(100, 301);
    }

    private void startIncident(Incident incident, String quota) {
        app = SpringApplication.run(
                SampleApplication.class,
                "--server.port=0",
                "--agent-quota.store=local",
                "--demo.traffic=true",
                "--demo.incident=" + incident);
        String port = app.getEnvironment().getProperty("local.server.port");
        browser.openPage("http://127.0.0.1:" + port + "/actuator/quotasui");
        selectQuota(quota);
    }

    private static void selectQuota(String quota) {
        browser.evaluateScript("location.hash = '" + quota + "'");
        await().atMost(Duration.ofMinutes(1))
                .until(() -> browser.findElement("h1").getText(), quota::equals);
    }

    /** Waits for a count that shows the incident, and checks that it does not exceed the number of calling threads. */
    private static void awaitWaitingCount(int minCount, int incidentCallerCount) {
        int waitingCount = await().atMost(Duration.ofMinutes(1))
                .until(() -> Integer.parseInt(browser.findElement("#waiting").getText()), count -> count >= minCount);
        assertThat(waitingCount).isLessThanOrEqualTo(USUAL_CALLER_COUNT + incidentCallerCount);
    }
}
