package dev.agentquota.manual;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.Quotas;
import dev.agentquota.UsageQuery;
import java.io.IOException;
import java.net.URLClassLoader;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.mail.MailSender;
import org.springframework.mail.SimpleMailMessage;
import org.springframework.security.config.Customizer;
import org.springframework.security.config.annotation.web.builders.HttpSecurity;
import org.springframework.security.core.userdetails.User;
import org.springframework.security.core.userdetails.UserDetailsService;
import org.springframework.security.web.SecurityFilterChain;
import org.springframework.test.util.ReflectionTestUtils;

/** Builds the billing guide's application from the page's code blocks, and tests it over HTTP. */
class BillingGuideTest {
    private static final Guide GUIDE = Guide.of("billing.md");
    private static final BlockingQueue<SimpleMailMessage> SENT_MAIL = new LinkedBlockingQueue<>();

    /** Each response costs 43.80 usd at the price that the test configures. */
    private static final String PROVIDER_RESPONSE = """
            {"id":"1","object":"chat.completion","created":1,"model":"gpt-4.1",
             "choices":[{"index":0,"finish_reason":"stop","message":{"role":"assistant","content":"42"}}],
             "usage":{"prompt_tokens":10,"completion_tokens":43800,"total_tokens":43810}}""";

    @AutoClose
    private final ModelServer provider;

    private GuideClient client;

    BillingGuideTest() throws IOException {
        provider = new ModelServer(_ -> PROVIDER_RESPONSE);
    }

    /** The beans that the guide omits. */
    @EnableAutoConfiguration
    static class SupportingBeans {
        @Bean
        ManualTimeSource time() {
            return new ManualTimeSource(Instant.parse("2027-03-01T12:00:00Z"));
        }

        @Bean
        MailSender mail() {
            return messages -> SENT_MAIL.addAll(List.of(messages));
        }

        @Bean
        UserDetailsService users() {
            return name -> User.withUsername(name)
                    .password("{noop}" + GuideClient.PASSWORD)
                    .build();
        }

        @Bean
        SecurityFilterChain security(HttpSecurity http) {
            return http.csrf(csrf -> csrf.disable())
                    .httpBasic(Customizer.withDefaults())
                    .build();
        }
    }

    @Test
    void guideApplicationEnforcesBudgetsAlertsAndCredits(@TempDir Path directory) throws Exception {
        try (URLClassLoader classLoader = GUIDE.compileJavaBlocks(directory, ManualTest.IMPORTS);
                ConfigurableApplicationContext app = startApplication(directory, classLoader, 1)) {

            assertThat(askQuestion("ada").body()).isEqualTo("42");
            askQuestion("ada");
            assertThat(getBody("bob", "/usage")).isEqualTo("You have 12.40 left until 17 March");
            assertThat(getBody("eve", "/usage")).isEqualTo("You have 5.00 left until 1 April");
            SimpleMailMessage warning = SENT_MAIL.poll(1, TimeUnit.MINUTES);
            assertThat(warning.getTo()).containsExactly("bills@acme.example");
            assertThat(warning.getSubject()).isEqualTo("You have used 80% of your budget");

            String reportPath =
                    GUIDE.findMatches("'localhost:8080(.*)'").findFirst().orElseThrow();
            assertThat(client.sendRequest(
                                    "operator", client.createRequest(reportPath).header("Accept", "text/csv"))
                            .body()
                            .substring(1)
                            .lines())
                    .containsExactly(
                            readCodeBlocks("csv").lines().findFirst().orElseThrow(),
                            "acme,gpt-4.1,20,87600,2,87620,87.6");

            askQuestion("bob");
            assertThat(askQuestion("bob"))
                    .matches(response ->
                            response.statusCode() == 429 && response.body().contains("\"spent\":131.4"));
            for (int delivery = 0; delivery < 2; delivery++) {
                client.sendPost("shop", "/webhooks/paid?organisation=acme&usd=200&payment=8841", "");
            }
            assertThat(getBody("bob", "/usage")).startsWith("You have 168.60 left");

            askQuestion("ada");
            assertThat(askQuestion("ada").body()).contains("\"quota\":\"seat\"");
            assertThat(askQuestion("bob").body()).isEqualTo("42");
        }
    }

    @Test
    void guideApplicationSellsPoints(@TempDir Path directory) throws Exception {
        try (URLClassLoader classLoader = GUIDE.compileJavaBlocks(directory, ManualTest.IMPORTS);
                ConfigurableApplicationContext app = startApplication(directory, classLoader, 2)) {
            Quotas quotas = app.getBean(Quotas.class);
            askQuestion("ada");

            assertThat(quotas.balance("budget", "acme", "points").remaining()).isEqualByComparingTo("4525");
            assertThat(quotas.listUsage("budget", UsageQuery.all()).records())
                    .extracting(record -> record.amount("usd") + " usd, " + record.amount("points") + " points")
                    .containsExactly("43.8 usd, 5475 points");
        }
    }

    @Test
    void guideApplicationItemisesCorrectsAndFeedsEachRecordOnce(@TempDir Path directory) throws Exception {
        List<String> receivedKeys = new CopyOnWriteArrayList<>();
        provider.addHandler("/billing", exchange -> {
            try (exchange) {
                receivedKeys.add(exchange.getRequestHeaders().getFirst("Idempotency-Key"));
                exchange.sendResponseHeaders(receivedKeys.size() == 2 ? 500 : 204, -1);
            }
        });
        try (URLClassLoader classLoader = GUIDE.compileJavaBlocks(directory, ManualTest.IMPORTS);
                ConfigurableApplicationContext app = startApplication(directory, classLoader, 1)) {
            Object feed = app.getBean(classLoader.loadClass("BillingFeed"));
            Runnable sendRecords = () -> ReflectionTestUtils.invokeMethod(feed, "sendRecords");
            askQuestion("ada");
            client.sendPost("support", "/support/refunds?organisation=acme&usd=3.20&ticket=77", "");

            assertThat(getBody("bob", "/statement"))
                    .isEqualTo("[\"2027-03-01T12:00:00Z CORRECTION -3.2 usd\",\"2027-03-01T12:00:00Z CALL 43.8 usd\"]");
            assertThat(getBody("eve", "/statement")).isEqualTo("[]");
            assertThat(getBody("bob", "/usage")).startsWith("You have 59.40 left");

            assertThatThrownBy(sendRecords::run).hasMessageContaining("500");
            sendRecords.run();
            sendRecords.run();
            assertThat(receivedKeys)
                    .containsExactly(
                            receivedKeys.getFirst(), "CORRECTION:77", receivedKeys.getFirst(), "CORRECTION:77");
        }
    }

    private static String readCodeBlocks(String language) {
        return GUIDE.findCodeBlocks(language).collect(Collectors.joining());
    }

    /** Starts the application with the guide's first {@code yamlBlockCount} YAML blocks, and adds two organisations. */
    private ConfigurableApplicationContext startApplication(Path directory, ClassLoader classLoader, int yamlBlockCount)
            throws Exception {
        Path schema = Files.writeString(directory.resolve("guide.sql"), readCodeBlocks("sql"));
        ConfigurableApplicationContext app = GUIDE.configureApplication(directory, classLoader, yamlBlockCount)
                .sources(SupportingBeans.class)
                .run(
                        "--billing.url=" + provider.getBaseUrl() + "/billing",
                        "--spring.sql.init.schema-locations=" + schema.toUri(),
                        "--spring.ai.openai.base-url=" + provider.getBaseUrl(),
                        "--spring.ai.openai.api-key=none",
                        "--spring.ai.openai.chat.model=gpt-4.1",
                        "--agent-quota.ai.prices[gpt-4.1].input=0",
                        "--agent-quota.ai.prices[gpt-4.1].output=1000",
                        "--agent-quota.ai.expected-output-tokens=1",
                        "--agent-quota.jdbc.clock=client");
        client = new GuideClient(app);
        JdbcClient db = app.getBean(JdbcClient.class);
        db.sql("INSERT INTO organisation VALUES ('acme', 'pro', 17, 'bills@acme.example'), ('bolt', 'free', 1, '')")
                .update();
        db.sql("INSERT INTO member VALUES ('ada', 'acme'), ('bob', 'acme'), ('eve', 'bolt')")
                .update();
        return app;
    }

    private HttpResponse<String> askQuestion(String user) throws Exception {
        return client.sendGet(user, "/ask?question=why");
    }

    private String getBody(String user, String path) throws Exception {
        return client.sendGet(user, path).body();
    }
}
