package dev.agentquota.dashboard;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.QuotasCustomizer;
import java.time.Duration;
import java.time.Instant;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;

/** An application on loopback with a manual clock, whose agents share 10 calls per second. */
final class DashboardApplication implements AutoCloseable {
    static final String WRITABLE = "management.endpoint.quotas.access=unrestricted";

    private final ConfigurableApplicationContext context;

    @EnableAutoConfiguration
    static class Beans {
        @Bean
        ManualTimeSource time() {
            return new ManualTimeSource(Instant.parse("2027-03-11T00:00:00Z"));
        }

        @Bean
        QuotasCustomizer twoQuotas() {
            return builder -> builder.quota("llm", q -> q.totalRate("10/s").perKeyRate("100/s"))
                    .quota("search", q -> q.totalConcurrency(1));
        }
    }

    /** Starts the application with one of the configurations in {@link SecurityConfigurations}. */
    DashboardApplication(Class<?> security, String... properties) {
        context = new SpringApplicationBuilder(Beans.class, security)
                .properties(
                        "server.address=127.0.0.1",
                        "server.port=0",
                        "server.shutdown=immediate",
                        "spring.security.user.name=operator",
                        "spring.security.user.password=secret",
                        "management.endpoints.web.exposure.include=quotas,quotasui")
                .properties(properties)
                .run();
    }

    /** Returns the URL of {@code path} on the management port. */
    String getUrl(String path) {
        return "http://127.0.0.1:" + context.getEnvironment().getProperty("local.management.port") + path;
    }

    Quotas getQuotas() {
        return context.getBean(Quotas.class);
    }

    void advanceTime(Duration duration) {
        context.getBean(ManualTimeSource.class).advance(duration);
    }

    void advanceOneSecond() {
        advanceTime(Duration.ofSeconds(1));
    }

    /** Advances the clock until no earlier call counts towards a limit. */
    void expireUsage() {
        advanceTime(Duration.ofHours(1));
    }

    /** Makes {@code callCount} calls as {@code agent}, and returns the number admitted. */
    int makeCalls(String agent, int callCount) {
        int admittedCount = 0;
        for (int i = 0; i < callCount; i++) {
            try (Permit permit =
                    getQuotas().acquire(QuotaRequest.of("llm").key(agent).maxWait(Duration.ZERO))) {
                admittedCount++;
            } catch (QuotaExceededException refused) {
                // not counted
            }
        }
        return admittedCount;
    }

    @Override
    public void close() {
        context.close();
    }
}
