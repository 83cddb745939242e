package dev.agentquota.autoconfigure;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.KeySettingsSource;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.file.QuotaFileAutoConfiguration;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.store.file.FileStore;
import dev.agentquota.store.file.FileStoreException;
import dev.agentquota.store.local.LocalStore;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.boot.autoconfigure.aop.AopAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.boot.health.contributor.Status;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Lazy;
import org.springframework.core.env.StandardEnvironment;
import org.springframework.core.env.SystemEnvironmentPropertySource;

@ExtendWith(OutputCaptureExtension.class)
class EmbeddedStoreSelectorTest {
    private static final String REQUEST_BUDGET = "--agent-quota.quotas.q.total.rate=2/day sliding-window";
    private static final String COST_BUDGET = "--agent-quota.quotas.q.total.rate=2 usd/month";
    private static final String CLOUD = "--spring.main.cloud-platform=kubernetes";

    @TempDir
    Path root;

    private final List<ConfigurableApplicationContext> contexts = new ArrayList<>();

    @ImportAutoConfiguration({AopAutoConfiguration.class, QuotaAutoConfiguration.class, QuotaFileAutoConfiguration.class
    })
    static class App {}

    static class Annotated implements Runnable {
        @Override
        @RateLimited(value = "2/day sliding-window", quota = "q")
        public void run() {}
    }

    /** The annotation cannot be discovered until the lazy bean is created. */
    static class LazyAnnotatedConfiguration {
        @Bean
        @Lazy
        Runnable task() {
            return new Annotated();
        }
    }

    static class ManualClockConfiguration {
        @Bean
        QuotasCustomizer clock() {
            return builder -> builder.timeSource(new ManualTimeSource());
        }
    }

    @AfterEach
    void closeContexts() {
        contexts.forEach(ConfigurableApplicationContext::close);
        contexts.clear();
    }

    private Path getStoreDirectory() {
        return root.resolve("quotas");
    }

    private ConfigurableApplicationContext startContext(Class<?> beans, String... args) {
        ConfigurableApplicationContext context = new SpringApplicationBuilder(App.class, beans)
                .web(WebApplicationType.NONE)
                .properties(
                        Map.of("agent-quota.file.directory", getStoreDirectory().toString()))
                .run(args);
        contexts.add(context);
        return context;
    }

    private Quotas startQuotas(String... args) {
        return startContext(App.class, args).getBean(Quotas.class);
    }

    private static boolean tryCall(Quotas quotas) {
        return quotas.tryAcquire(QuotaRequest.of("q")).admitted();
    }

    @Test
    void budgetAndOverrideSurviveRestartByDefault(CapturedOutput log) {
        Quotas first = startQuotas(REQUEST_BUDGET);
        first.set("q", "total.rate", "3/day sliding-window");
        assertThat(List.of(tryCall(first), tryCall(first))).containsOnly(true);
        closeContexts();

        ConfigurableApplicationContext second = startContext(App.class, REQUEST_BUDGET);
        Quotas quotas = second.getBean(Quotas.class);
        assertThat(List.of(tryCall(quotas), tryCall(quotas))).containsExactly(true, false);
        assertThat(log)
                .contains("Budgets are kept in " + getStoreDirectory())
                .contains("Restored the override 'total.rate' of quota 'q' = '3/day sliding-window'")
                .doesNotContain("Restored the override '@");
        assertThat(second.getBean("quotasHealthIndicator", HealthIndicator.class)
                        .health())
                .satisfies(health -> {
                    assertThat(health.getStatus()).isEqualTo(Status.UP);
                    assertThat(health.getDetails())
                            .containsEntry("directory", getStoreDirectory().toString());
                });
    }

    @ParameterizedTest
    @ValueSource(classes = {Annotated.class, LazyAnnotatedConfiguration.class})
    void annotationBudgetSurvivesRestart(Class<?> beans) {
        for (int run = 0; run < 2; run++) {
            startContext(beans).getBean(Runnable.class).run();
            closeContexts();
        }
        assertThatThrownBy(startContext(beans).getBean(Runnable.class)::run).isInstanceOf(QuotaExceededException.class);
    }

    @Test
    void createsNoFilesUnlessFileStoreIsNeededOrSelected() {
        startQuotas("--agent-quota.quotas.q.total.rate=2/h").set("q", "total.rate", "3/h");
        startQuotas(REQUEST_BUDGET, "--agent-quota.store=local");
        startQuotas(REQUEST_BUDGET, "--agent-quota.enabled=false");
        startContext(ManualClockConfiguration.class, COST_BUDGET, CLOUD);
        assertThat(getStoreDirectory()).doesNotExist();

        startQuotas("--agent-quota.store=FILE");
        assertThat(getStoreDirectory()).isNotEmptyDirectory();
    }

    static class Plans {
        @Bean
        KeySettingsSource plans() {
            return key -> Map.of();
        }
    }

    @Test
    void keySettingsActivateFileStore() {
        startContext(Plans.class, "--agent-quota.quotas.q.key-by=tenant", "--agent-quota.quotas.q.key-settings=plans");
        assertThat(getStoreDirectory()).isNotEmptyDirectory();
    }

    @Test
    void costBudgetOnCloudPlatformRequiresExplicitStore(CapturedOutput log) {
        assertThatThrownBy(() -> startQuotas(COST_BUDGET, CLOUD))
                .rootCause()
                .hasMessageContainingAll("agent-quota.store", "KUBERNETES", "jdbc", "redis", "file", "local");
        assertThat(log).contains("Agent Quota cannot start");
        assertThat(getStoreDirectory()).doesNotExist();

        assertThat(startQuotas(COST_BUDGET, CLOUD, "--agent-quota.store=file").names())
                .containsExactly("q");
        closeContexts();
        assertThat(tryCall(startQuotas(REQUEST_BUDGET, CLOUD))).isTrue();
    }

    @Test
    void unusableDirectoryFailsStartupWithFix(CapturedOutput log) throws IOException {
        startQuotas(REQUEST_BUDGET);
        assertThatThrownBy(() -> startQuotas(REQUEST_BUDGET)).hasRootCauseInstanceOf(FileStoreException.class);
        assertThat(log)
                .contains("Agent Quota cannot start", getStoreDirectory() + " is in use", "agent-quota.file.directory");

        Path file = Files.createFile(root.resolve("a-file"));
        assertThatThrownBy(() -> startQuotas(REQUEST_BUDGET, "--agent-quota.file.directory=" + file))
                .hasStackTraceContaining("cannot be written");
    }

    @Test
    void readsDirectoryFromEnvironmentVariable() {
        StandardEnvironment environment = new StandardEnvironment();
        String name = StandardEnvironment.SYSTEM_ENVIRONMENT_PROPERTY_SOURCE_NAME;
        environment
                .getPropertySources()
                .replace(
                        name,
                        new SystemEnvironmentPropertySource(
                                name,
                                Map.of(
                                        "AGENT_QUOTA_FILE_DIRECTORY",
                                        getStoreDirectory().toString())));
        contexts.add(new SpringApplicationBuilder(App.class)
                .web(WebApplicationType.NONE)
                .environment(environment)
                .run(REQUEST_BUDGET));
        assertThat(getStoreDirectory()).isNotEmptyDirectory();
    }

    @Test
    void failedStartupReleasesDirectoryLock() {
        assertThatThrownBy(() -> startContext(Annotated.class, "--agent-quota.quotas.r.reserve.critical=10%"))
                .hasStackTraceContaining("reserve");
        assertThat(tryCall(startQuotas(REQUEST_BUDGET))).isTrue();
    }

    @Test
    void defaultDirectoryEncodesApplicationNameAsOneSegment() {
        assertThat(Stream.of("shop", "", "../a/b", "..").map(name -> {
                    Quotas quotas = startQuotas("--agent-quota.file.directory=", "--spring.application.name=" + name);
                    return ((FileStore) QuotaIntegration.of(quotas).getStore()).directory();
                }))
                .containsExactlyElementsOf(Stream.of("shop", "application", "%2E.%2Fa%2Fb", "%2E.")
                        .map(name -> Path.of(".agent-quota", name).toAbsolutePath())
                        .toList());
    }

    @Nested
    @SpringBootTest(
            classes = App.class,
            webEnvironment = SpringBootTest.WebEnvironment.NONE,
            properties = {"agent-quota.quotas.q.total.rate=2 usd/month", "spring.main.cloud-platform=kubernetes"})
    class InSpringTestContext {
        @Test
        void defaultsToLocalStore(@Autowired Quotas quotas) {
            assertThat(QuotaIntegration.of(quotas).getStore()).isInstanceOf(LocalStore.class);
        }
    }
}
