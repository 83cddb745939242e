package dev.agentquota.dashboard;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.dashboard.support.Browser;
import dev.agentquota.spi.ProviderResponseException;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestMethodOrder;
import org.junit.jupiter.api.io.TempDir;
import org.openqa.selenium.Keys;

/**
 * Tests the billing views for a paid product on the 11th of a month, with a looping run and a provider that allows 6 of
 * the configured 10 calls per second.
 */
@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
@Tag("integration")
class DashboardBillingTest {
    private static final String QUOTA_PREFIX = "agent-quota.quotas.product.";
    private static final List<String> TENANTS = List.of("acme", "bolt", "acme", "cobalt", "acme", "bolt", "delta");
    private static final List<String> AGENTS = List.of("research", "support", "research", "triage");

    private static Browser browser;
    private static DashboardApplication app;
    private static double providerCapacity = 6;

    @BeforeAll
    static void startFixtures() {
        browser = new Browser();
        app = new DashboardApplication(
                SecurityConfigurations.PermitAll.class,
                DashboardApplication.WRITABLE,
                QUOTA_PREFIX + "key-by=tenant",
                QUOTA_PREFIX + "total.rate=10/s, 1000 usd/month",
                QUOTA_PREFIX + "per-key.rate=400 usd/month",
                QUOTA_PREFIX + "per-run=50 usd",
                QUOTA_PREFIX + "backoff=true");
        for (int day = 0, callIndex = 0; day < 10; day++) {
            for (int i = 0; i < 6 + day + day % 3 * 2; i++, callIndex++) {
                app.advanceOneSecond();
                try (Permit permit =
                        app.getQuotas().acquire(createRequest(callIndex).cost("usd", 5))) {
                    permit.settle("usd", 4);
                }
            }
            app.advanceTime(Duration.ofDays(1));
        }
    }

    @AfterAll
    static void stopFixtures() {
        try (DashboardApplication running = app) {
            browser.close();
        }
    }

    private static QuotaRequest createRequest(int callIndex) {
        return QuotaRequest.of("product")
                .caller(Caller.agent(AGENTS.get(callIndex % AGENTS.size()))
                        .withTenant(TENANTS.get(callIndex % TENANTS.size())))
                .model(callIndex % 5 == 0 ? "gpt-4.1-mini" : "gpt-4.1");
    }

    private static void openDashboard() {
        browser.openPage(app.getUrl("/actuator/quotasui#product"));
    }

    @Test
    @Order(1) // runs before the other tests add spend
    void showsBalancesSpendBreakdownAndForecast(@TempDir Path downloads) throws IOException {
        openDashboard();
        browser.assertTextContains(
                "#balances",
                "508.00",
                "usd left of 1000 usd/month",
                "492.00 spent",
                "resets in 11 days",
                "Runs out in 8 days at this rate");
        browser.assertTextContains("#spent", "492.00");
        browser.assertTextContains("#by-key li:first-child", "acme", "212.00", "188.00 left");
        browser.assertTextContains("#by-agent li:first-child", "research", "248.00");
        browser.assertTextContains("#by-model", "gpt-4.1-mini", "100.00");
        assertThat(browser.evaluateScript("document.querySelectorAll('#days rect')[10].textContent"))
                .isEqualTo("2027-03-11: 24.00 usd");
        assertThat(browser.downloadFile("#csv", downloads.resolve("product-2027-03.csv")))
                .startsWith("\uFEFFday,key,agent,model,requests,usd\r\n2027-03-11,acme,");

        app.getQuotas().set("product", "keys.acme.rate", "265 usd/month");
        browser.click("#by-key .name");
        browser.assertTextContains("#key-balances", "53.00", "Runs out in 5 days at this rate");
        app.getQuotas().unset("product", "keys.acme.rate");
        browser.pressKeys(Keys.ESCAPE);

        browser.click("#month option:nth-child(2)");
        browser.assertTextContains("#ledger", "0.00 usd spent");
        assertThat(browser.drainConsoleErrors()).isEmpty();
    }

    @Test
    void showsShortKeysWithoutTruncationInNarrowColumns() {
        // A tool's spend adds the fourth column.
        app.advanceOneSecond();
        app.getQuotas()
                .acquire(createRequest(0).tool("web_search").cost("usd", 1))
                .close();
        try (Browser resizedBrowser = new Browser()) {
            resizedBrowser.openPage(app.getUrl("/actuator/quotasui#product"));
            resizedBrowser.assertTextContains("#by-key", "cobalt", "left now");
            for (int width : List.of(390, 1024, 1280, 1440, 1920)) {
                resizedBrowser.resizeViewport(width, 900);
                assertThat(
                                resizedBrowser.evaluateScript(
                                        "[...document.querySelectorAll('#by-key .name')]"
                                                + ".filter(name => name.scrollWidth > name.clientWidth).map(name => name.textContent).join()"))
                        .as("truncated keys at width %d", width)
                        .isEqualTo("");
            }
        }
    }

    @Test
    void appliesCreditOnceAndConfirmsUnseenKey() {
        openDashboard();
        submitCredit("bolt ", "20", "payment-1");
        browser.click("#confirm");
        browser.assertTextContains("#notice", "credited 20 usd");
        submitCredit("bolt", "20 usd", "payment-1");
        browser.assertTextContains("#confirm-detail", "Its last credit was 20.00 usd");
        browser.click("#confirm");
        browser.assertTextContains("#notice", "Nothing was added");
        assertThat(app.getQuotas().balance("product", "bolt", "usd").credit()).isEqualByComparingTo("20");

        submitCredit("<b>x</b>", "5 usd", "");
        browser.assertTextContains("#confirm-detail", "has not been seen");
        assertThat(app.getQuotas().balance("product", "<b>x</b>", "usd").credit())
                .isZero();
        browser.click("#confirm");
        browser.assertTextContains("#notice", "<b>x</b> has been credited");
    }

    private static void submitCredit(String key, String amount, String id) {
        browser.typeText("#credit [name=key]", key);
        browser.typeText("#credit [name=amount]", amount);
        browser.typeText("#credit [name=reference]", id);
        browser.click("#credit button");
    }

    @Test
    void showsProviderThrottlingTopRunAndActiveAlternative() throws IOException {
        openDashboard();
        generateLoad(120);
        for (int sampleIndex = 0; sampleIndex < 12; sampleIndex++) {
            generateLoad(5);
            assertThat(app.getQuotas()
                            .snapshot("product")
                            .pushback()
                            .acceptedPerSecond()
                            .get("requests"))
                    .isBetween(5.5, 6.2);
            if (sampleIndex % 2 == 0) {
                browser.evaluateScript("new Promise(done => setTimeout(done, 600))");
            }
        }
        browser.assertTextContains("#throttling", "The provider allows about", "/s of 10/s", "the last with 429");
        browser.assertTextContains("#runs li:first-child", "task-17", "cobalt", "limit 50 usd", "requests");
        browser.assertTextContains("#alternatives", "gpt-4.1 · product", "gpt-4.1-mini · search", "admitted");
        browser.captureScreenshot("dashboard", 1360);

        browser.captureScreenshot("phone", 390);
        assertThat(browser.evaluateScript("[...document.querySelectorAll('nav a, .card, select')]"
                        + ".filter(part => part.getBoundingClientRect().right > innerWidth).length"))
                .isEqualTo(0L);
        assertThat(browser.drainConsoleErrors()).isEmpty();
    }

    /** Makes 20 calls per second for {@code seconds} of simulated time. */
    private static void generateLoad(int seconds) {
        for (int callIndex = 0; callIndex < 20 * seconds; callIndex++) {
            app.advanceTime(Duration.ofMillis(50));
            providerCapacity = Math.min(6, providerCapacity + 0.3);
            QuotaRequest request = createRequest(callIndex).model("gpt-4.1").cost("usd", 0.02);
            if (callIndex % 2 == 0) {
                request = request.caller(Caller.agent("research")
                        .withTenant("cobalt")
                        .withPriority(Priority.LOW)
                        .withRun("task-17"));
            } else {
                request = request.or(QuotaRequest.of("search").model("gpt-4.1-mini"));
            }
            try (Permit permit = app.getQuotas().acquire(request.maxWait(Duration.ZERO))) {
                if (permit.choice() == 0 && providerCapacity < 1) {
                    permit.fail(new ProviderResponseException(429, header -> null, ""));
                } else if (permit.choice() == 0) {
                    providerCapacity--;
                }
            } catch (QuotaExceededException refused) {
                // Expected: the load exceeds the limits.
            }
        }
    }
}
