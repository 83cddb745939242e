package dev.agentquota.dashboard;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot.Overridden;
import dev.agentquota.Quotas;
import dev.agentquota.dashboard.support.Browser;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.openqa.selenium.Keys;

/** Tests an operator's workflows on the dashboard. */
@Tag("integration")
class DashboardTest {
    private static Browser browser;
    private static DashboardApplication app;

    @BeforeAll
    static void startFixtures() {
        browser = new Browser();
        app = new DashboardApplication(SecurityConfigurations.PermitAll.class, DashboardApplication.WRITABLE);
    }

    @AfterAll
    static void stopFixtures() {
        try (DashboardApplication running = app) {
            browser.close();
        }
    }

    @BeforeEach
    void resetAndOpenDashboard() {
        Quotas quotas = app.getQuotas();
        quotas.snapshot("llm").overrides().forEach(override -> quotas.unset("llm", override.setting()));
        app.expireUsage();
        browser.openPage(app.getUrl("/actuator/quotasui"));
        browser.assertTextContains("h1", "llm");
    }

    @Test
    void pausingRunawayAgentRestoresCapacityForOthers() {
        assertThat(simulateIncidentSecond()).isZero();
        browser.assertTextContains("#keys tr:first-child", "runaway");
        browser.assertTextContains("#use-chart", "10/s", "100%");
        browser.assertTextContains("#refusal-chart", "limit");

        browser.click("#keys [aria-label='Pause runaway']");
        browser.typeText("#key-actions [name=ttl]", "15min");
        browser.click("#pause");
        browser.assertTextContains("#overrides", "runaway", "paused");

        assertThat(simulateIncidentSecond()).isEqualTo(4);
        browser.assertTextContains("#use-chart", "40%");
        browser.assertTextContains("#refusal-chart", "paused");
        browser.assertTextContains("#keys [data-id=chat] .status", "pass");
        assertThat(getOverrides().get(0).expires()).isNotNull();

        browser.click("#keys [aria-label='Resume runaway']");
        browser.assertTextContains("#no-overrides", "None");
        assertThat(simulateIncidentSecond()).isZero();
        assertThat(browser.drainConsoleErrors()).isEmpty();
    }

    /** Simulates one second of a runaway agent. Returns how many of the other agents' four calls were admitted. */
    private static int simulateIncidentSecond() {
        app.advanceOneSecond();
        app.makeCalls("runaway", 500);
        return app.makeCalls("chat", 3) + app.makeCalls("alerts", 1);
    }

    @ParameterizedTest
    @ValueSource(strings = {"<img src=x onerror=\"document.title='owned'\"><b>a</b>", "x].rate&all=true#/../ü+%"})
    void escapesKeyAndPausesExactKey(String key) {
        app.makeCalls(key, 200);
        browser.assertTextContains("#keys tr:first-child .name", key);
        browser.click("#keys tr:first-child .action button");
        browser.assertTextContains("#key-name", key);
        browser.click("#pause");
        browser.assertTextContains("#overrides", key);
        browser.assertTextContains("#notice", key);

        assertThat(app.getQuotas().snapshot("llm", key).mode()).isEqualTo("paused");
        assertThat(browser.evaluateScript("document.querySelectorAll('img, .text *, #notice *').length"))
                .isEqualTo(0L);
        browser.click("#overrides button");
        browser.assertTextContains("#no-overrides", "None");
        assertThat(browser.drainConsoleErrors()).isEmpty();
    }

    @Test
    void opensQuotaWithSlashInName() {
        try (DashboardApplication customApp = new DashboardApplication(
                SecurityConfigurations.PermitAll.class, "agent-quota.quotas.anthropic/claude.total.rate=1/s")) {
            browser.openPage(customApp.getUrl("/actuator/quotasui"));
            browser.assertTextContains("h1", "anthropic/claude");
        }
    }

    @Test
    void distinguishesSlashFromTildeInQuotaName() {
        try (DashboardApplication customApp = new DashboardApplication(
                SecurityConfigurations.PermitAll.class,
                DashboardApplication.WRITABLE,
                "agent-quota.quotas.a/b.total.rate=1/s",
                "agent-quota.quotas.a~b.total.rate=2/s")) {
            browser.openPage(customApp.getUrl("/actuator/quotasui#a%2Fb"));
            browser.assertTextContains("h1", "a/b");
            browser.typeText("#override-form [name=setting]", "total.rate");
            browser.typeText("#override-form [name=value]", "40/s", Keys.ENTER);
            browser.assertTextContains("#overrides", "40/s");

            assertThat(customApp.getQuotas().snapshot("a/b").overrides()).hasSize(1);
            assertThat(customApp.getQuotas().snapshot("a~b").overrides()).isEmpty();
        }
    }

    @Test
    void validatesAppliesAndUndoesOverride() {
        browser.typeText("#override-form [name=setting]", "total.rate");
        browser.typeText("#override-form [name=value]", "40", Keys.ENTER);
        browser.assertTextContains("#override-form .error", "no period");

        browser.typeText("#override-form [name=value]", "40/s", Keys.ENTER);
        browser.assertTextContains("#overrides", "40/s", "in place of 10/s");
        browser.assertTextContains("#use-chart", "40/s");
        assertThat(browser.findElement("#override-form .error").isDisplayed()).isFalse();

        browser.click("#overrides button");
        browser.assertTextContains("#notice", "back to 10/s");
        assertThat(getOverrides()).isEmpty();
    }

    @Test
    void showsKeyDetailsAndResetsUsage() {
        app.getQuotas().set("llm", "keys.quiet.rate", "2/h");
        app.makeCalls("quiet", 2);
        browser.typeText("#find input", "quiet", Keys.ENTER);
        browser.assertTextContains("#key-limits", "2/h", "override", "0 left");
        browser.click("#reset-usage");
        browser.click("#confirm");
        browser.assertTextContains("#notice", "has been reset");
        browser.assertTextContains("#key-limits", "2 left");
        assertThat(app.makeCalls("quiet", 1)).isEqualTo(1);
    }

    @Test
    void showsAdaptationCauseAndResetsAdaptation() {
        app.getQuotas().set("llm", "breaker.failure-rate", "50%");
        app.getQuotas().set("llm", "breaker.min-calls", "1");
        try (Permit permit = app.getQuotas().acquire(QuotaRequest.of("llm").key("flaky"))) {
            permit.fail(new IllegalStateException());
        }
        browser.assertTextContains(
                "#adaptations",
                "flaky",
                "50%",
                app.getQuotas().snapshot("llm").adaptations().get(0).cause());
        browser.click("#end-adaptations");
        browser.assertTextContains("#no-adaptations", "None");
    }

    @Test
    void chartsWaitersByPriorityAndDefaultsToQuotaWithWaiters() {
        try (Permit running = app.getQuotas().acquire(QuotaRequest.of("search"))) {
            var waiter = app.getQuotas().acquireAsync(QuotaRequest.of("search").priority(Priority.BACKGROUND));
            browser.click("nav [data-id=search]");
            browser.assertTextContains("h1", "search");
            browser.assertTextContains("#waiting-chart .legend", "background 1");

            browser.openPage(app.getUrl("/actuator/quotasui"));
            browser.assertTextContains("h1", "search");
            waiter.cancel(false);
        }
    }

    @Test
    void pausesKeyWithKeyboardOnly() {
        app.makeCalls("runaway", 200);
        browser.assertTextContains("#keys", "runaway");
        browser.tabTo("Pause runaway");
        browser.pressKeys(Keys.ENTER);
        browser.pressKeys("1h", Keys.ENTER);
        browser.assertTextContains("#overrides", "runaway", "paused");
        assertThat(browser.evaluateScript("document.activeElement.ariaLabel")).isEqualTo("Resume runaway");
    }

    @Test
    void fitsMobileViewportFollowsColorSchemeAndUsesNoExternalHost() {
        app.makeCalls("k".repeat(1000), 200);
        app.getQuotas().set("llm", "keys." + "k".repeat(1000) + ".mode", "paused");
        browser.resizeViewport(360, 740);
        browser.assertTextContains("#overrides", "kkk");
        assertThat(browser.findElement("#keys .name").getSize().height)
                .as("one line")
                .isLessThan(30);
        assertThat(browser.evaluateScript(
                        "document.documentElement.scrollWidth - document.documentElement.clientWidth"))
                .isEqualTo(0L);

        String lightBackground = browser.findElement("body").getCssValue("background-color");
        browser.setColorScheme("dark");
        assertThat(browser.findElement("body").getCssValue("background-color")).isNotEqualTo(lightBackground);

        assertThat((List<?>)
                        browser.evaluateScript("performance.getEntriesByType('resource').map(entry => entry.name)"))
                .isNotEmpty()
                .allMatch(url -> url.toString().startsWith(app.getUrl("/actuator/")));
    }

    @Test
    void showsRefusalRateAndWaitTimePerKey() {
        simulateIncidentSecond();
        var blockedCall = app.getQuotas()
                .acquireAsync(QuotaRequest.of("llm").key("victim").priority(Priority.HIGH));
        app.advanceTime(Duration.ofMillis(50));
        browser.assertTextContains("#keys [data-id=victim]", "high", "1 · 50 ms");
        browser.assertTextContains("#keys [data-id=runaway]", "normal", "98%");
        blockedCall.cancel(false);
    }

    @Test
    void trimsKeyInputAndWarnsAboutUnseenKey() {
        app.makeCalls("runaway", 200);
        browser.assertTextContains("#keys", "runaway");
        browser.typeText("#find input", "Runaway", Keys.ENTER);
        browser.assertTextContains("#key-unseen", "has not been seen", "Did you mean runaway?");
        browser.pressKeys(Keys.ESCAPE);
        submitOverride("keys.RUNAWAY.mode", "paused", "");
        browser.assertTextContains("#notice", "has not been seen");

        browser.typeText("#find input", "runaway ", Keys.ENTER);
        browser.click("#pause");
        browser.assertTextContains("#keys [data-id=runaway] .status", "Paused");
    }

    @Test
    void resumingKeyOfPausedQuotaWarnsAndAddsNoOverride() {
        app.makeCalls("chat", 200);
        app.getQuotas().set("llm", "mode", "paused");
        browser.click("#keys [aria-label='Resume chat']");
        browser.assertTextContains("#notice", "whole quota is paused");
        assertThat(getOverrides()).extracting(Overridden::setting).containsExactly("mode");
    }

    @Test
    void doubleClickOnUndoRemovesOneOverride() {
        app.getQuotas().set("llm", "max-wait", "1s");
        app.getQuotas().set("llm", "total.rate", "5/s");
        browser.assertTextContains("#overrides", "1s", "5/s");
        browser.evaluateScript("""
        new Promise(done => {
          const click = () => document.querySelector('#overrides button').click();
          new MutationObserver(() => done(click())).observe(document.getElementById('notice'), {childList: true});
          click();
        }).then(() => new Promise(done => setTimeout(done, 350))).then(() => document.querySelector('#overrides button').click())""");
        browser.click("h1");
        assertThat(getOverrides()).hasSize(1);
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
        5s        | ""     | Write '5/s'
        5 calls/s | ""     | leave the unit out
        5/s       | 15 mni | For how long: '15 mni' is not a duration
        """)
    void showsErrorWithFormLabelsAndClearsItOnQuotaChange(String value, String ttl, String expectedMessage) {
        submitOverride("total.rate", value, ttl);
        browser.assertTextContains("#override-form .error", expectedMessage);
        assertThat(browser.findElement("#override-form .error").getText()).doesNotContain("ttl", "burst", "Quota '");

        browser.click("nav [data-id=search]");
        browser.assertTextContains("h1", "search");
        assertThat(browser.findElement("#override-form .error").isDisplayed()).isFalse();
        assertThat(browser.findElement("#override-form [name=ttl]").getDomProperty("value"))
                .isEmpty();
    }

    @Test
    void resetsFormWhenAnotherKeyOpens() {
        app.makeCalls("one", 200);
        app.makeCalls("two", 200);
        browser.click("#keys [aria-label='Pause one']");
        browser.typeText("#key-actions [name=ttl]", "soon", Keys.ENTER);
        browser.assertTextContains("#key-actions .error", "For how long");
        browser.pressKeys(Keys.ESCAPE);
        browser.click("#keys [aria-label='Pause two']");
        assertThat(browser.findElement("#key-actions .error").isDisplayed()).isFalse();
        assertThat(browser.findElement("#key-actions [name=ttl]").getDomProperty("value"))
                .isEmpty();
    }

    @Test
    void keepsDataAgeVisibleWhileOffline() {
        browser.resizeViewport(390, 300);
        browser.typeText("#find input", "acme", Keys.ENTER);
        browser.assertTextContains("#key-name", "acme");
        browser.setOffline(true);
        try {
            browser.assertTextContains("dialog [data-age]", "offline", "s old");
            browser.assertTextContains("#problem", "no network");
            assertThat(browser.evaluateScript("""
        ((badge, banner) => badge.bottom <= banner.top || banner.bottom <= badge.top)(
            ...['connection', 'problem'].map(id => document.getElementById(id).getBoundingClientRect()))"""))
                    .as("the badge does not cover the banner")
                    .isEqualTo(true);
            assertThat(browser.evaluateScript(
                            "scrollY > 0 && document.getElementById('connection').getBoundingClientRect().top > 0"))
                    .isEqualTo(true);
        } finally {
            browser.setOffline(false);
        }
    }

    @Test
    void reportsUnknownQuota() {
        browser.openPage(app.getUrl("/actuator/quotasui#lmm"));
        browser.assertTextContains("#unknown", "no quota named lmm");
        assertThat(browser.findElement("#quota").isDisplayed()).isFalse();
    }

    @ParameterizedTest
    @ValueSource(strings = {"light", "dark"})
    void badgesMeetMinimumContrastRatio(String scheme) {
        browser.setColorScheme(scheme);
        for (String badgeClass : List.of("good", "warn", "bad")) {
            assertThat((Double) browser.evaluateScript("""
        (() => {
          const badge = Object.assign(document.getElementById('mode'), {className: 'badge %s'});
          const canvas = document.createElement('canvas').getContext('2d');
          const luminance = (...layers) => {
            layers.forEach(color => { canvas.fillStyle = color; canvas.fillRect(0, 0, 1, 1); });
            const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(part => ((part / 255 + 0.055) / 1.055) ** 2.4);
            return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
          };
          const {color, backgroundColor} = getComputedStyle(badge);
          const ratio = luminance(color) / luminance(getComputedStyle(document.body).backgroundColor, backgroundColor);
          return Math.max(ratio, 1 / ratio);
        })()""".formatted(badgeClass)))
                    .as(badgeClass)
                    .isGreaterThan(4.5);
        }
    }

    private static void submitOverride(String setting, String value, String ttl) {
        browser.typeText("#override-form [name=setting]", setting);
        browser.typeText("#override-form [name=value]", value);
        browser.typeText("#override-form [name=ttl]", ttl, Keys.ENTER);
    }

    private static List<Overridden> getOverrides() {
        return app.getQuotas().snapshot("llm").overrides();
    }
}
