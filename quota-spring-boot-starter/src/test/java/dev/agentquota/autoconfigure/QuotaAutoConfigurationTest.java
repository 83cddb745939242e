package dev.agentquota.autoconfigure;

import static dev.agentquota.TestApp.catchRefusal;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Caller;
import dev.agentquota.LoadSignal;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.ProviderError;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaListener;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.TestApp;
import dev.agentquota.TimeSource;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.ConcurrencyQuota;
import dev.agentquota.annotation.RateLimited;
import java.io.File;
import java.net.URL;
import java.net.URLClassLoader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.SmartLifecycle;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;

class QuotaAutoConfigurationTest {
    @RegisterExtension
    final TestApp app = new TestApp();

    static class Extensions implements LoadSignal, QuotaListener, ProviderError.Classifier {
        final List<String> recordedEvents = new CopyOnWriteArrayList<>();

        Extensions(Quotas quotas) {
            recordedEvents.addAll(quotas.names());
        }

        @Override
        public double load() {
            return 1;
        }

        @Override
        public void onDecision(Decision decision) {
            recordedEvents.add(decision.priority().name());
        }

        @Override
        public Optional<ProviderError> classify(Throwable error) {
            return Optional.of(new ProviderError(429, Duration.ofSeconds(5), false));
        }
    }

    @Test
    void registersExtensionBeansThatInjectQuotas() {
        app.context.registerBean("gpuLoad", Extensions.class);
        app.withProperties(
                        "agent-quota.quotas.q.total.rate=100/s",
                        "agent-quota.quotas.q.backoff=true",
                        "agent-quota.quotas.q.max-wait=0",
                        "agent-quota.quotas.q.shed.above=50%",
                        "agent-quota.quotas.q.shed.signal=gpuLoad")
                .refresh(Object.class);
        QuotaRequest highPriorityRequest = QuotaRequest.of("q").priority(Priority.HIGH);

        assertThat(catchRefusal(() -> app.getQuotas().acquire(highPriorityRequest.priority(Priority.BACKGROUND)))
                        .reason())
                .isEqualTo(Reason.SHED);
        try (Permit permit = app.getQuotas().acquire(highPriorityRequest)) {
            permit.fail(new IllegalStateException());
        }
        assertThat(catchRefusal(() -> app.getQuotas().acquire(highPriorityRequest))
                        .reason())
                .isEqualTo(Reason.PAUSED);
        assertThat(app.getBean(Extensions.class).recordedEvents).containsExactly("q", "BACKGROUND", "HIGH", "HIGH");
    }

    static class Server implements SmartLifecycle {
        Runnable onStop = () -> {};

        @Override
        public void start() {}

        @Override
        public void stop() {
            onStop.run();
        }

        @Override
        public boolean isRunning() {
            return true;
        }
    }

    static class Gpu {
        @ConcurrencyQuota(1)
        public CompletableFuture<String> run(CompletableFuture<String> work) {
            return work;
        }
    }

    @Test
    void refusesWaitersBeforeServerStopsAndCompletesRunningCalls() {
        Gpu gpu = app.start(Gpu.class, Server.class);
        CompletableFuture<String> work = new CompletableFuture<>();
        CompletableFuture<String> running = gpu.run(work);
        List<CompletableFuture<String>> waiters =
                Stream.generate(() -> gpu.run(work)).limit(5).toList();
        try (AnnotationConfigApplicationContext child = new AnnotationConfigApplicationContext()) {
            child.setParent(app.context);
            child.refresh();
        }
        assertThat(waiters).noneMatch(CompletableFuture::isDone);

        AtomicBoolean refusedBeforeStop = new AtomicBoolean();
        app.getBean(Server.class).onStop =
                () -> refusedBeforeStop.set(waiters.stream().allMatch(CompletableFuture::isDone));
        app.context.close();

        assertThat(refusedBeforeStop).isTrue();
        assertThat(waiters)
                .allSatisfy(waiter ->
                        assertThat(catchRefusal(waiter::join).reason()).isEqualTo(Reason.SHUTDOWN));
        work.complete("done");
        assertThat(running).isCompletedWithValue("done");
    }

    @Test
    @ExtendWith(OutputCaptureExtension.class)
    void reportsFailureAnalysisUnderLazyInitialization(CapturedOutput output) {
        assertThatThrownBy(() -> new SpringApplicationBuilder(QuotaAutoConfiguration.class)
                        .web(WebApplicationType.NONE)
                        .lazyInitialization(true)
                        .run("--agent-quota.quotas.llm.total.rate=60"))
                .isInstanceOf(RuntimeException.class);
        assertThat(output)
                .contains(
                        "APPLICATION FAILED TO START",
                        "Agent Quota cannot start",
                        "agent-quota.quotas.llm.total.rate",
                        "60/min");
    }

    @Test
    void everySettingInIdeMetadataHasEnvironmentVariable() {
        assertThat(listSettingPaths("", QuotaSettings.class))
                .hasSizeGreaterThan(40)
                .allSatisfy(path -> {
                    String variable =
                            "QUOTAS_Q_" + path.toUpperCase(Locale.ROOT).replace('.', '_');
                    RawProperty property = new RawProperty(
                            new org.springframework.core.env.MapPropertySource("variables", Map.of()),
                            variable,
                            variable,
                            true);
                    SettingAddress address = new EnvironmentVariableParser(List.of(), Set.of())
                            .parse(property)
                            .orElseThrow();
                    assertThat(address.normalize())
                            .isEqualTo(SettingAddress.parse("quotas.q." + path)
                                    .orElseThrow()
                                    .normalize());
                });
    }

    private static Stream<String> listSettingPaths(String prefix, Class<?> type) {
        return Stream.of(type.getRecordComponents()).flatMap(component -> {
            if (component.getType() == Map.class) {
                return listSettingPaths(
                        component.getName() + ".name.",
                        org.springframework.core.ResolvableType.forType(component.getGenericType())
                                .resolveGeneric(1));
            }
            return component.getType().isRecord()
                    ? listSettingPaths(component.getName() + ".", component.getType())
                    : Stream.of(prefix + component.getName());
        });
    }

    /** Runs in a class loader that has only the starter's required dependencies. */
    public static class MinimalApplication implements Callable<String> {
        @AgentPriority(agent = "bare")
        static class Agent {
            @RateLimited("1/s")
            public CompletableFuture<String> getAgentAsync() {
                return CompletableFuture.completedFuture(Caller.current().agent());
            }

            @RateLimited(value = "1/s", key = "#pool.poolSize")
            public Future<String> submit(org.springframework.scheduling.concurrent.ThreadPoolTaskExecutor pool) {
                return pool.submit(() -> Caller.current().agent());
            }
        }

        @Override
        public String call() throws Exception {
            ManualTimeSource time = new ManualTimeSource();
            try (AnnotationConfigApplicationContext context = new AnnotationConfigApplicationContext()) {
                context.setClassLoader(getClass().getClassLoader());
                context.registerBean(TimeSource.class, () -> time);
                context.register(
                        Agent.class,
                        org.springframework.scheduling.concurrent.ThreadPoolTaskExecutor.class,
                        QuotaAutoConfiguration.class);
                context.refresh();
                Agent agent = context.getBean(Agent.class);
                agent.getAgentAsync().join();
                CompletableFuture<String> waiter = agent.getAgentAsync();
                time.advance(Duration.ofSeconds(1));
                return waiter.get() + " "
                        + agent.submit(context.getBean(
                                        org.springframework.scheduling.concurrent.ThreadPoolTaskExecutor.class))
                                .get();
            }
        }
    }

    @Test
    void worksWithoutOptionalLibraries() throws Exception {
        List<URL> required = new ArrayList<>();
        for (String entry : System.getProperty("java.class.path").split(File.pathSeparator, -1)) {
            if (new File(entry)
                    .getName()
                    .matches(
                            "(test-)?classes|(quota-core|caffeine|aspectjweaver|commons-logging|micrometer-(commons|observation)|spring-(core|beans|context|aop|expression|boot|boot-autoconfigure))-\\d.*")) {
                required.add(new File(entry).toURI().toURL());
            }
        }
        ClassLoader originalLoader = Thread.currentThread().getContextClassLoader();
        try (URLClassLoader loader =
                new URLClassLoader(required.toArray(URL[]::new), ClassLoader.getPlatformClassLoader())) {
            Thread.currentThread().setContextClassLoader(loader);
            assertThat(((Callable<?>) loader.loadClass(MinimalApplication.class.getName())
                                    .getConstructor()
                                    .newInstance())
                            .call())
                    .isEqualTo("bare bare");
        } finally {
            Thread.currentThread().setContextClassLoader(originalLoader);
        }
    }
}
