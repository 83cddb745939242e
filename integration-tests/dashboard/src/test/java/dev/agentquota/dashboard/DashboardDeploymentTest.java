package dev.agentquota.dashboard;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.dashboard.support.Browser;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.store.redis.support.RedisServer;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.openqa.selenium.Keys;

/** Tests the dashboard under different paths, ports, web stacks and security configurations. */
@Tag("integration")
class DashboardDeploymentTest {
    private static final String POST_WITHOUT_TOKEN = """
            fetch('%s', {method: 'POST', headers: {'Content-Type': 'application/json'},
                body: '{"setting":"mode","value":"paused"}'}).then(response => response.status)""";

    private static Browser browser;

    @BeforeAll
    static void startBrowser() {
        browser = new Browser();
    }

    @AfterAll
    static void stopBrowser() {
        browser.close();
    }

    @Test
    void writesWithFormLoginAndCsrfUnderCustomPaths() {
        try (DashboardApplication app = new DashboardApplication(
                SecurityConfigurations.FormLogin.class,
                DashboardApplication.WRITABLE,
                "server.servlet.context-path=/shop",
                "management.endpoints.web.base-path=/manage",
                "management.endpoints.web.path-mapping.quotas=limits",
                "management.endpoints.web.path-mapping.quotasui=pages/quotas")) {
            signIn(app.getUrl("/shop/manage/pages/quotas"));
            assertWriteRequiresCsrfToken(app, "/shop/manage/limits/llm");

            browser.click("#overrides button");
            browser.assertTextContains("#notice", "not allowed");
        }
    }

    @Test
    void writesWithCsrfCookieOnManagementPort() {
        try (DashboardApplication app = new DashboardApplication(
                SecurityConfigurations.SinglePage.class,
                DashboardApplication.WRITABLE,
                "management.server.port=0",
                "management.server.address=127.0.0.1",
                "management.endpoints.web.base-path=/")) {
            browser.openPage(app.getUrl("/quotasui"));
            assertWriteRequiresCsrfToken(app, "/quotas/llm");
        }
    }

    @Test
    void writesOnWebFluxWithFormLoginAndCsrf() {
        try (DashboardApplication app = new DashboardApplication(
                SecurityConfigurations.Reactive.class,
                DashboardApplication.WRITABLE,
                "spring.main.web-application-type=reactive")) {
            signIn(app.getUrl("/actuator/quotasui"));
            assertWriteRequiresCsrfToken(app, "/actuator/quotas/llm");
        }
    }

    @Test
    void isReadOnlyByDefaultAndReportsUnreachableApplication() {
        try (DashboardApplication app = new DashboardApplication(SecurityConfigurations.PermitAll.class)) {
            app.makeCalls("acme", 1);
            app.getQuotas().set("llm", "total.rate", "20/s");
            browser.openPage(app.getUrl("/actuator/quotasui"));
            browser.assertTextContains("#overrides", "20/s");
            browser.assertTextContains("#read-only", "Read-only");
            browser.click("#keys .name");
            browser.assertTextContains("#key-limits", "100/s");

            assertThat(browser.evaluateScript(
                            "[...document.querySelectorAll('button')].map(button => button.textContent)"))
                    .isEqualTo(List.of("Explain", "acme", "Close", "Filter"));
            assertThat(browser.drainConsoleErrors()).isEmpty();
            assertThat(browser.evaluateScript(POST_WITHOUT_TOKEN.formatted("/actuator/quotas/llm")))
                    .isEqualTo(405L);
        }
        browser.assertTextContains("#problem", "does not answer");
    }

    @Test
    void filtersThousandsOfQuotas() {
        try (DashboardApplication app = new DashboardApplication(SecurityConfigurations.PermitAll.class)) {
            for (int i = 0; i < 2000; i++) {
                QuotaIntegration.of(app.getQuotas()).define("tool-" + i, q -> q.totalRate("1/s"));
            }
            browser.openPage(app.getUrl("/actuator/quotasui"));
            browser.assertTextContains("#more", "1902 more");
            browser.typeText("#filter", "Tool-1999");
            browser.click("nav [data-id='tool-1999']");
            browser.assertTextContains("h1", "tool-1999");
        }
    }

    @Test
    void reportsUnexposedEndpoint() {
        try (DashboardApplication app = new DashboardApplication(
                SecurityConfigurations.PermitAll.class, "management.endpoints.web.exposure.include=quotasui")) {
            browser.openPage(app.getUrl("/actuator/quotasui"));
            browser.assertTextContains("#problem", "management.endpoints.web.exposure.include");
        }
    }

    @Test
    void reportsRedisOutageAndNodeLocalScope() {
        try (RedisServer redis = RedisServer.startStandalone();
                DashboardApplication app = new DashboardApplication(
                        SecurityConfigurations.PermitAll.class,
                        "agent-quota.store=redis",
                        "agent-quota.redis.timeout=2s",
                        "agent-quota.quotas.paid.per-key.rate=10 usd/day",
                        "spring.data.redis.url=" + redis.getUri())) {
            browser.openPage(app.getUrl("/actuator/quotasui"));
            browser.assertTextContains("#scope", "cluster-wide");
            browser.assertTextContains("#store", "Redis", "1 node");

            redis.sendCommand("CLIENT PAUSE 600000");
            browser.assertTextContains("#store-problem", "is unavailable");
            browser.assertTextContains("#scope", "All figures are this node");
            browser.assertTextContains("#connection", "store down");

            CompletableFuture<Permit> waiter = app.getQuotas()
                    .acquireAsync(QuotaRequest.of("paid").key("acme").cost("usd", 1));
            browser.click("#quotas [data-id=paid]");
            browser.assertTextContains("#keys [data-id=acme] .status", "Calls wait for", "Redis store");
            waiter.cancel(false);
            redis.kill();
        }
    }

    @Test
    void reportsWrongPassword() {
        try (DashboardApplication app = new DashboardApplication(
                SecurityConfigurations.UnauthorizedWrites.class, DashboardApplication.WRITABLE)) {
            browser.openPage(app.getUrl("/actuator/quotasui"));
            browser.typeText("#override-form [name=setting]", "mode");
            browser.typeText("#override-form [name=value]", "paused", Keys.ENTER);
            browser.assertTextContains("#override-form .error", "password is wrong");
        }
    }

    private static void signIn(String url) {
        browser.openPage(url);
        browser.typeText("#username", "operator");
        browser.typeText("#password", "secret", Keys.ENTER);
    }

    private static void assertWriteRequiresCsrfToken(DashboardApplication app, String endpoint) {
        browser.assertTextContains("h1", "llm");
        assertThat(browser.evaluateScript(POST_WITHOUT_TOKEN.formatted(endpoint)))
                .isEqualTo(403L);
        browser.typeText("#override-form [name=setting]", "total.rate");
        browser.typeText("#override-form [name=value]", "40/s", Keys.ENTER);
        browser.assertTextContains("#overrides", "40/s");
        assertThat(app.getQuotas().snapshot("llm").overrides()).hasSize(1);
    }
}
