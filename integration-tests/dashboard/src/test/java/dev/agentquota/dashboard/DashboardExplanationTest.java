package dev.agentquota.dashboard;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.dashboard.support.Browser;
import dev.agentquota.spi.ProviderResponseException;
import dev.agentquota.spi.QuotaIntegration;
import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.openqa.selenium.Keys;

/** Tests that the dashboard says why a call was slow, refused or costly. Each test has its own quota. */
@Tag("integration")
class DashboardExplanationTest {
    private static Browser browser;
    private static DashboardApplication app;
    private static Quotas quotas;

    @BeforeAll
    static void startFixtures() {
        browser = new Browser();
        app = new DashboardApplication(
                SecurityConfigurations.PermitAll.class,
                DashboardApplication.WRITABLE,
                "agent-quota.quotas.trial.per-key.rate=0.02 usd/month",
                "agent-quota.quotas.trial.per-run=0.015 usd",
                "agent-quota.quotas.plan.per-key.rate=100 usd/month",
                "agent-quota.quotas.busy.per-key.rate=100 usd/month",
                "agent-quota.quotas.daily.per-key.rate=100 usd/month",
                "agent-quota.quotas.large.total.rate=100/s",
                "agent-quota.quotas.large.backoff=true",
                "agent-quota.quotas.small.total.rate=100/s",
                "agent-quota.quotas.halved.total.rate=10/s",
                "agent-quota.quotas.halved.backoff=true");
        quotas = app.getQuotas();
    }

    @AfterAll
    static void stopFixtures() {
        try (DashboardApplication running = app) {
            browser.close();
        }
    }

    private static void openQuota(String quota) {
        browser.openPage(app.getUrl("/actuator/quotasui#" + quota));
        browser.assertTextContains("h1", quota);
    }

    private static QuotaRequest createRequest(String quota, double usd) {
        return QuotaRequest.of(quota).key("acme").model("gpt-4.1").cost("usd", usd);
    }

    @Test
    void showsRecordsRefusalsAndCreditOfBlockedKey() throws IOException {
        Caller run = Caller.agent("research").withRun().withTenant("acme");
        quotas.acquire(createRequest("trial", 0.0122).caller(run)).close();
        quotas.tryAcquire(createRequest("trial", 0.005).caller(run));
        quotas.acquire(createRequest("trial", 0.005)).close();
        quotas.tryAcquire(createRequest("trial", 0.005));
        app.advanceTime(Duration.ofMinutes(1));

        openQuota("trial");
        browser.assertTextContains("#runs", "acme", "limit reached", "0.0122 usd");
        browser.typeText("#find input", "acme", Keys.ENTER);
        browser.assertTextContains("#key-status", "is exhausted");
        browser.assertTextContains("#key-balances .badge", "Spent");
        browser.assertTextContains("#key-decisions", "refused", "0.02 usd/month on quota trial", "run limit");
        browser.assertTextContains("#key-records", "gpt-4.1", "0.0122 usd", "agent research");
        assertThat(browser.findElement("#key-records .hint").getText())
                .matches("\\d+ Mar, \\d\\d:\\d\\d:\\d\\d \\S+ · .*");

        quotas.credit("trial", "acme", "21 usd", "payment-7");
        browser.assertTextContains("#key-credits", "21.00 usd", "payment-7");
        browser.assertTextContains("#key-balances", "0.0028 usd left of 0.02 usd/month", "21.00 usd of credit");
        assertThat(browser.evaluateScript("document.querySelectorAll('#key-balances .bad').length"))
                .isEqualTo(0L);

        browser.setColorScheme("dark");
        browser.captureScreenshot("key-phone", 390);
        assertThat(browser.evaluateScript(
                        "(dialog => dialog.scrollWidth - dialog.clientWidth)(document.querySelector('dialog'))"))
                .isEqualTo(0L);
        assertThat(browser.drainConsoleErrors()).isEmpty();
    }

    @Test
    void findsOlderRecordByRunOrTime() {
        quotas.acquire(createRequest("busy", 0.25)
                        .cost("input-tokens", 1200)
                        .cost("output-tokens", 34)
                        .caller(Caller.none().withRun("ticket-9")))
                .close();
        app.advanceTime(Duration.ofDays(2));
        for (int i = 0; i < 30; i++) {
            quotas.acquire(createRequest("busy", 0.01)).close();
        }
        openQuota("busy");
        browser.typeText("#find input", "acme", Keys.ENTER);
        browser.assertTextContains("#key-records", "0.01 usd");

        browser.typeText("#record-filter [name=run]", " ticket-9", Keys.ENTER);
        browser.assertTextContains("#key-records li:only-child", "0.25 usd", "1,200 input-tokens", "34 output-tokens");

        browser.typeText("#record-filter [name=run]", "unknown", Keys.ENTER);
        browser.assertTextContains("#key-records + .hint", "None");
        browser.evaluateScript("document.querySelector('#record-filter [name=before]').value = '%s'"
                .formatted(QuotaIntegration.of(quotas)
                        .getCurrentDate()
                        .minusDays(1)
                        .atTime(0, 0)));
        browser.typeText("#record-filter [name=run]", Keys.ENTER);
        browser.assertTextContains("#key-records li:only-child", "0.25 usd");
    }

    @Test
    void confirmsCreditCorrectionAndResetByKeyboard() {
        quotas.acquire(createRequest("plan", 12.5)).close();
        openQuota("plan");
        browser.typeText("#credit [name=key]", "acme");
        browser.typeText("#credit [name=amount]", "1e9 usd", Keys.ENTER);
        browser.assertTextContains("#confirm-question", "1,000,000,000.00 usd");
        browser.pressKeys(Keys.ENTER);

        browser.click("#by-key .name");
        browser.click("#reset-usage");
        browser.assertTextContains("#confirm-detail", "12.50 usd spent");
        browser.pressKeys(Keys.ESCAPE);

        browser.typeText("#correction [name=reference]", "ticket-77");
        browser.typeText("#correction [name=amount]", "-3.2", Keys.ENTER);
        browser.assertTextContains("#confirm-question", "-3.20 usd");
        browser.tabTo("Confirm");
        browser.pressKeys(Keys.ENTER);
        browser.assertTextContains("#key-records", "correction", "-3.20 usd", "ticket-77");
        assertThat(quotas.balance("plan", "acme", "usd").spent()).isEqualByComparingTo("9.3");
        assertThat(quotas.balance("plan", "acme", "usd").credit()).isZero();
    }

    @Test
    void showsSpendOfDayOrRangeAndHidesItWhenUnreadable() {
        quotas.acquire(createRequest("daily", 7)).close();
        String firstDay = QuotaIntegration.of(quotas).getCurrentDate().toString();
        app.advanceTime(Duration.ofDays(1));
        quotas.acquire(createRequest("daily", 2).tool("web_search")).close();

        openQuota("daily");
        browser.assertTextContains("#ledger", "9.00 usd spent", "31 Mar 2027");
        browser.click("#month [value=today]");
        browser.assertTextContains("#ledger", "2.00 usd spent");
        browser.assertTextContains("#by-tool", "web_search", "2.00");

        browser.evaluateScript("""
                document.querySelectorAll('#from, #to').forEach(input => {
                  input.value = '%s';
                  ['input', 'change'].forEach(type => input.dispatchEvent(new Event(type, {bubbles: true})));
                })""".formatted(firstDay));
        browser.assertTextContains("#ledger", "7.00 usd spent");

        browser.evaluateScript("""
                (original => window.fetch = (url, options) => String(url).includes('/summary')
                    ? Promise.resolve(new Response('{}', {status: 503})) : original(url, options))(window.fetch)""");
        browser.click("#month [value=month-1]");
        browser.assertTextContains("#ledger-problem", "503");
        assertThat(browser.findElement("#ledger").isDisplayed()).isFalse();
        assertThat(browser.findElement("#csv").isDisplayed()).isFalse();
    }

    @Test
    void showsFailingModelAndServingAlternative() {
        QuotaRequest large = QuotaRequest.of("large").model("gpt-4.1");
        QuotaRequest small = QuotaRequest.of("small").model("gpt-4.1-mini");
        openQuota("large");
        try (Permit permit = quotas.acquire(large.or(small))) {
            permit.fail(new ProviderResponseException(503, _ -> null, ""));
        }
        quotas.acquire(small.or(large)).close();

        browser.assertTextContains("#alternatives", "failing", "serving 100%");
        browser.assertTextContains("#alternatives [data-id*=small]", "serving 100%");
        browser.assertTextContains("#throttling", "The provider answers 503");
    }

    @Test
    void namesProviderHeadersAndBlockingLimit() {
        QuotaIntegration.of(quotas).reportRemaining("halved", "requests", 0);
        CompletableFuture<Permit> waiter =
                quotas.acquireAsync(QuotaRequest.of("llm").key("batch").and(QuotaRequest.of("halved")));
        openQuota("halved");
        browser.assertTextContains("#throttling", "rate limit headers", "0 requests remaining");
        assertThat(browser.findElement("#no-adaptations").isDisplayed()).isFalse();

        openQuota("llm");
        browser.assertTextContains("#keys [data-id=batch] .status", "10/s on quota 'halved'");
        waiter.cancel(false);
    }
}
