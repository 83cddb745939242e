package dev.agentquota.fleet;

import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Attempt;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.agentquota.jdbc.QuotaJdbcAutoConfiguration;
import dev.agentquota.store.jdbc.JdbcSetupException;
import dev.agentquota.store.jdbc.support.DatabaseServer;
import dev.agentquota.store.redis.support.RedisServer;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.MeterBinder;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import javax.sql.DataSource;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.flyway.autoconfigure.FlywayAutoConfiguration;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.boot.jdbc.autoconfigure.DataSourceAutoConfiguration;
import org.springframework.boot.liquibase.autoconfigure.LiquibaseAutoConfiguration;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.springframework.core.io.ClassPathResource;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.jdbc.datasource.TransactionAwareDataSourceProxy;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;

@Timeout(120)
@Tag("integration")
class JdbcAutoConfigurationTest {
    private static final QuotaRequest REQUEST = QuotaRequest.of("q").cost("usd", 1);
    private static final String SCHEMA_RESOURCE = "dev/agentquota/store/jdbc/schema-h2.sql";

    @TempDir
    Path directory;

    private final ApplicationContextRunner withoutDataSource = new ApplicationContextRunner()
            .withConfiguration(AutoConfigurations.of(QuotaAutoConfiguration.class, QuotaJdbcAutoConfiguration.class))
            .withPropertyValues(
                    "agent-quota.store=JDBC",
                    "agent-quota.jdbc.timeout=30s",
                    "agent-quota.quotas.q.total.rate=2 usd/month");
    private final ApplicationContextRunner withEmbeddedDatabase =
            withoutDataSource.withConfiguration(AutoConfigurations.of(DataSourceAutoConfiguration.class));

    private String getFileUrl() {
        return "jdbc:h2:" + directory.resolve("data");
    }

    private ApplicationContextRunner createFileDatabaseRunner() {
        return withEmbeddedDatabase.withPropertyValues(
                "spring.datasource.url=" + getFileUrl(), "spring.datasource.username=");
    }

    /** Starts the application three times and asserts that the starts share one budget of 2 usd. */
    private static void assertBudgetSurvivesRestarts(ApplicationContextRunner application) {
        List<Boolean> admitted = new ArrayList<>();
        for (int run = 0; run < 3; run++) {
            application.run(context -> {
                try (Attempt attempt = context.getBean(Quotas.class).tryAcquire(REQUEST)) {
                    admitted.add(attempt.admitted());
                }
            });
        }
        assertThat(admitted).containsExactly(true, true, false);
    }

    @Test
    void embeddedDatabaseNeedsNoOtherSetting() {
        withEmbeddedDatabase.run(context -> {
            context.getBean(Quotas.class).acquire(REQUEST).close();
            assertThat(new JdbcTemplate(context.getBean(DataSource.class))
                            .queryForList("SELECT quota FROM agent_quota_usage", String.class))
                    .containsExactly("q");
        });
    }

    @Test
    void nonEmbeddedDatabaseFailsStartupWithoutTables() {
        createFileDatabaseRunner()
                .run(context -> assertThat(context)
                        .getFailure()
                        .rootCause()
                        .isInstanceOf(JdbcSetupException.class)
                        .hasMessageContainingAll(
                                "agent_quota_meta", "agent-quota.jdbc.initialize-schema", SCHEMA_RESOURCE));
        assertBudgetSurvivesRestarts(createFileDatabaseRunner()
                .withInitializer(context -> context.getEnvironment()
                        .getPropertySources()
                        .addFirst(new SystemEnvironmentPropertySource(
                                "test-systemEnvironment",
                                Map.of(
                                        "AGENT_QUOTA_JDBC_INITIALIZE_SCHEMA",
                                        "always",
                                        "AGENT_QUOTA_JDBC_TABLE_PREFIX",
                                        "shop_")))));
        assertThat(DatabaseServer.executeSql(getFileUrl(), "SELECT quota FROM shop_usage"))
                .containsExactly("q");
    }

    @Test
    void supportsTablesCreatedByFlyway() throws IOException {
        Files.write(
                directory.resolve("V1__quotas.sql"), new ClassPathResource(SCHEMA_RESOURCE).getContentAsByteArray());
        assertBudgetSurvivesRestarts(createFileDatabaseRunner()
                .withConfiguration(AutoConfigurations.of(FlywayAutoConfiguration.class))
                .withUserConfiguration(ShutdownJobsConfiguration.class)
                .withPropertyValues("spring.flyway.locations=filesystem:" + directory));
    }

    @Test
    void supportsTablesCreatedByLiquibase() {
        assertBudgetSurvivesRestarts(createFileDatabaseRunner()
                .withConfiguration(AutoConfigurations.of(LiquibaseAutoConfiguration.class))
                .withUserConfiguration(ShutdownJobsConfiguration.class)
                .withPropertyValues(
                        "spring.liquibase.change-log=classpath:quota-changelog.yaml",
                        "spring.liquibase.analytics-enabled=false"));
    }

    /**
     * Forces {@code Quotas} to be created before any auto-configured bean, and closes the open permits on destruction.
     */
    @Configuration(proxyBeanMethods = false)
    static class ShutdownJobsConfiguration {
        final List<Permit> openPermits = new ArrayList<>();

        @Bean
        DisposableBean jobs(Quotas quotas) {
            return () -> openPermits.forEach(permit -> {
                permit.settle("usd", 0.25);
                permit.close();
            });
        }
    }

    @Test
    void settlesCallThatEndsDuringShutdown() {
        ApplicationContextRunner runner = createFileDatabaseRunner()
                .withUserConfiguration(ShutdownJobsConfiguration.class)
                .withPropertyValues("agent-quota.jdbc.initialize-schema=always");
        runner.run(context -> context.getBean(ShutdownJobsConfiguration.class)
                .openPermits
                .add(context.getBean(Quotas.class).acquire(REQUEST)));
        runner.run(context -> assertThat(context.getBean(Quotas.class)
                        .snapshot("q")
                        .total()
                        .get(0)
                        .used())
                .isEqualTo(0.25));
    }

    @Test
    void callsAndReportsDoNotJoinCallerTransaction() {
        DataSource dataSource = new DriverManagerDataSource("jdbc:h2:mem:joins;DB_CLOSE_DELAY=-1");
        JdbcTemplate jdbcTemplate = new JdbcTemplate(dataSource);
        jdbcTemplate.execute("CREATE TABLE orders (id INT)");
        withoutDataSource
                .withBean(DataSource.class, () -> new TransactionAwareDataSourceProxy(dataSource))
                .run(context -> {
                    Quotas quotas = context.getBean(Quotas.class);
                    new TransactionTemplate(new JdbcTransactionManager(dataSource))
                            .executeWithoutResult(transaction -> {
                                jdbcTemplate.update("INSERT INTO orders VALUES (1)");
                                quotas.acquire(REQUEST).close();
                                assertThat(quotas.spendReport("q", LocalDate.EPOCH, LocalDate.of(9999, 1, 1)))
                                        .hasSize(1);
                                transaction.setRollbackOnly();
                            });
                    assertThat(quotas.snapshot("q").total().get(0).used()).isOne();
                    assertThat(jdbcTemplate.queryForList("SELECT id FROM orders"))
                            .isEmpty();
                });
    }

    @ParameterizedTest
    @CsvSource({
        "table-prefix, a-b",
        "timeout, 250",
        "lease, 1ms",
        "clock, redis",
        "initialize-schema, yes",
        "tabel-prefix, a_"
    })
    void startupFailureNamesInvalidProperty(String name, String value) {
        withEmbeddedDatabase
                .withPropertyValues("agent-quota.jdbc." + name + "=" + value)
                .run(context -> assertThat(context).getFailure().hasStackTraceContaining("agent-quota.jdbc." + name));
    }

    @Test
    void missingDataSourceFailureNamesDependency() {
        withoutDataSource.run(
                context -> assertThat(context).getFailure().hasStackTraceContaining("spring-boot-starter-jdbc"));
    }

    @Test
    void startsWithoutDatabaseAndReportsReachability() {
        try (DatabaseServer server = DatabaseServer.startPostgres()) {
            server.crash();
            withEmbeddedDatabase
                    .withPropertyValues(
                            "spring.datasource.url=" + server.getUrl(),
                            "spring.datasource.hikari.connection-timeout=500",
                            "agent-quota.quotas.plain.per-key.rate=5/s",
                            "agent-quota.quotas.plain.per-key.concurrency=2",
                            "agent-quota.quotas.plain.per-key.borrow=2x",
                            "agent-quota.quotas.plain.total.rate=50/s",
                            "agent-quota.jdbc.initialize-schema=always")
                    .run(context -> {
                        HealthIndicator health = context.getBean("quotasHealthIndicator", HealthIndicator.class);
                        MeterRegistry meters = new SimpleMeterRegistry();
                        context.getBean("quotaStoreMeters", MeterBinder.class).bindTo(meters);
                        assertThat(health.health().getStatus().getCode()).isEqualTo("DOWN");
                        assertThat(health.health().getDetails()).containsEntry("database", "unreachable");
                        assertThat(meters.get("agent.quota.store.up").gauge().value())
                                .isZero();

                        CompletableFuture<Permit> call =
                                context.getBean(Quotas.class).acquireAsync(REQUEST.maxWait(RedisServer.TIMEOUT));
                        server.start();
                        call.join().close();
                        assertThat(health.health().getDetails())
                                .containsEntry("database", "reachable")
                                .containsEntry("nodes", 1);
                        waitUntil(() ->
                                meters.get("agent.quota.store.latency").timer().count() > 0);

                        server.crash();
                        waitUntil(() -> health.health().getDetails().containsKey("error"));
                        assertThat(health.health().getDetails()).containsEntry("refusing", List.of("q"));
                    });
        }
    }
}
