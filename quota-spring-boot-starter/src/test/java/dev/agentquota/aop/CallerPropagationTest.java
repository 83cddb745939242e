package dev.agentquota.aop;

import static dev.agentquota.TestApp.catchRefusal;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Scope;
import dev.agentquota.TestApp;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.ConcurrencyQuota;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.support.ReactorCaller;
import io.micrometer.context.ContextSnapshot;
import io.micrometer.context.ContextSnapshotFactory;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.task.SimpleAsyncTaskExecutor;
import org.springframework.scheduling.annotation.Async;
import org.springframework.scheduling.annotation.AsyncConfigurer;
import org.springframework.scheduling.annotation.EnableAsync;
import org.springframework.scheduling.concurrent.ThreadPoolTaskExecutor;
import reactor.core.publisher.Hooks;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

class CallerPropagationTest {
    @RegisterExtension
    final TestApp app = new TestApp()
            .withProperties(
                    "agent-quota.quotas.llm.key-by=agent",
                    "agent-quota.quotas.llm.per-key.rate=1/day",
                    "name=research");

    @AgentPriority(value = Priority.LOW, agent = "${name}")
    static class ResearchAgent {
        public <T> T run(Supplier<T> body) {
            return body.get();
        }

        @AgentPriority(value = Priority.HIGH, tenant = "#tenant", tier = "'pro'", maxWait = "2s")
        public Caller getHighPriorityCaller(String tenant) {
            return Caller.current();
        }

        @AgentPriority(expression = "#level")
        public Priority resolvePriority(Object level) {
            return Caller.current().priority();
        }

        public <T> Mono<T> runOnScheduler(Supplier<Mono<T>> body) {
            return Mono.just(1).publishOn(Schedulers.parallel()).flatMap(_ -> body.get());
        }
    }

    @Retention(RetentionPolicy.RUNTIME)
    @AgentPriority(value = Priority.NORMAL, agent = "sub")
    @interface NormalPriority {}

    static class SubAgent {
        @AgentPriority(agent = "sub")
        public Caller callWithoutPriority() {
            return Caller.current();
        }

        @AgentPriority(value = Priority.NORMAL, agent = "sub")
        public Caller callWithNormalPriority() {
            return Caller.current();
        }

        @NormalPriority
        public Caller callWithComposedAnnotation() {
            return Caller.current();
        }

        @AgentPriority(Priority.HIGH)
        public Caller callWithHighPriority() {
            return Caller.current();
        }

        @AgentPriority(Priority.CRITICAL)
        public Caller callWithCriticalPriority() {
            return Caller.current();
        }

        @RateLimited(quota = "llm")
        public String ask() {
            return "answer";
        }

        @RateLimited(quota = "llm")
        public Mono<Caller> askReactive() {
            return Mono.just(Caller.current());
        }
    }

    @Test
    void methodAttributesOverrideClassAttributesIndividually() {
        ResearchAgent research = app.start(ResearchAgent.class);
        assertThat(research.getHighPriorityCaller("acme"))
                .extracting(Caller::agent, Caller::tenant, Caller::tier, Caller::priority, Caller::maxWait)
                .containsExactly("research", "acme", "pro", Priority.HIGH, Duration.ofSeconds(2));
        assertThat(research.resolvePriority(" background")).isEqualTo(Priority.BACKGROUND);
        assertThat(research.resolvePriority(Priority.HIGH)).isEqualTo(Priority.HIGH);
        assertThat(research.resolvePriority(null)).isNull();
        assertThat(Caller.current()).isSameAs(Caller.none());
    }

    @Test
    void lowestPriorityAppliesUnlessCritical() {
        ResearchAgent research = app.start(ResearchAgent.class, SubAgent.class);
        SubAgent subAgent = app.getBean(SubAgent.class);
        assertThat(research.run(subAgent::callWithHighPriority).priority()).isEqualTo(Priority.LOW);
        assertThat(research.run(subAgent::callWithCriticalPriority).priority()).isEqualTo(Priority.CRITICAL);
        assertThat(research.run(subAgent::callWithoutPriority).agent()).isEqualTo("sub");
    }

    @Test
    void normalPriorityAppliesOnlyWhenExplicit() {
        SubAgent subAgent = app.start(SubAgent.class);
        try (Scope scope = Caller.none().withPriority(Priority.HIGH).enter()) {
            assertThat(Stream.of(
                                    subAgent.callWithoutPriority(),
                                    subAgent.callWithNormalPriority(),
                                    subAgent.callWithComposedAnnotation())
                            .map(Caller::priority))
                    .containsExactly(Priority.HIGH, Priority.NORMAL, Priority.NORMAL);
        }
    }

    @Test
    void agentIsKeyInNestedBlockingAndReactiveCalls() {
        ResearchAgent research = app.start(ResearchAgent.class, SubAgent.class);
        SubAgent subAgent = app.getBean(SubAgent.class);
        assertThat(research.runOnScheduler(subAgent::askReactive).block())
                .extracting(Caller::agent, Caller::priority)
                .containsExactly("research", Priority.LOW);
        assertThat(catchRefusal(() -> research.run(subAgent::ask)).key()).isEqualTo("research");
        assertThat(subAgent.askReactive()
                        .contextWrite(context -> context.put(Caller.class, Caller.agent("other")))
                        .block()
                        .agent())
                .isEqualTo("other");
        assertThatThrownBy(subAgent::ask).isInstanceOf(IllegalArgumentException.class);
    }

    @Test
    void automaticPropagationProvidesCallerToBlockingOperatorCode() {
        ResearchAgent research = app.start(ResearchAgent.class, SubAgent.class);
        Mono<Caller> blocking = Mono.fromCallable(app.getBean(SubAgent.class)::callWithHighPriority)
                .subscribeOn(Schedulers.boundedElastic());
        Hooks.enableAutomaticContextPropagation();
        try {
            assertThat(research.runOnScheduler(() -> blocking)
                            .map(innerCaller ->
                                    innerCaller.agent() + " " + Caller.current().agent())
                            .block())
                    .isEqualTo("research null");
        } finally {
            Hooks.disableAutomaticContextPropagation();
        }
    }

    @Test
    void blockingCallThatRunSchedulesWithoutPropagationFailsWithFix() {
        app.withProperties("agent-quota.quotas.runs.per-run=1").start(SubAgent.class);
        ReactorCaller.installHook();
        Mono<Boolean> call = Mono.fromCallable(() ->
                        app.getQuotas().tryAcquire(QuotaRequest.of("runs")).admitted())
                .subscribeOn(Schedulers.boundedElastic());

        try (Scope _ = Caller.none().withRun().enter()) {
            assertThatThrownBy(call::block).hasMessageContaining("wrapExecutor");
        }
        assertThat(call.block()).isTrue();
    }

    @Test
    void micrometerSnapshotPropagatesCallerAndRestoresPreviousOne() {
        ResearchAgent research = app.start(ResearchAgent.class);
        ContextSnapshot snapshot =
                research.run(() -> ContextSnapshotFactory.builder().build().captureAll());
        try (Scope scope = Caller.agent("here").enter()) {
            try (ContextSnapshot.Scope restored = snapshot.setThreadLocals()) {
                assertThat(Caller.current().agent()).isEqualTo("research");
            }
            assertThat(Caller.current().agent()).isEqualTo("here");
        }
    }

    @Configuration(proxyBeanMethods = false)
    @EnableAsync
    static class ExecutorConfiguration implements AsyncConfigurer {
        final AtomicInteger decoratedTaskCount = new AtomicInteger();

        @Bean
        ThreadPoolTaskExecutor pool() {
            ThreadPoolTaskExecutor pool = new ThreadPoolTaskExecutor();
            pool.setTaskDecorator(task -> {
                decoratedTaskCount.incrementAndGet();
                return task;
            });
            return pool;
        }

        @Bean
        SimpleAsyncTaskExecutor simple() {
            SimpleAsyncTaskExecutor simple = new SimpleAsyncTaskExecutor();
            simple.setVirtualThreads(Runtime.version().feature() >= 21);
            return simple;
        }

        @Override
        public Executor getAsyncExecutor() {
            return task -> new Thread(task, "own").start();
        }
    }

    static class JobService {
        @Async
        public CompletableFuture<String> getAgentAsync() {
            return CompletableFuture.completedFuture(Caller.current().agent());
        }

        @Async
        @ConcurrencyQuota(quota = "gpu", value = 1)
        public Future<String> getThreadNameAsync() {
            return CompletableFuture.completedFuture(Thread.currentThread().getName());
        }

        @ConcurrencyQuota(quota = "gpu")
        public String getAgentBlocking() {
            return Caller.current().agent();
        }
    }

    @Test
    void propagatesCallerToSpringExecutorsAndKeepsUserDecorator() throws Exception {
        ResearchAgent research = app.start(ResearchAgent.class, ExecutorConfiguration.class, JobService.class);
        ThreadPoolTaskExecutor pool = app.getBean(ThreadPoolTaskExecutor.class);
        Callable<String> getAgent = () -> Caller.current().agent();

        assertThat(research.run(() -> pool.submit(getAgent)).get()).isEqualTo("research");
        assertThat(pool.submit(getAgent).get()).isNull();
        assertThat(app.getBean(ExecutorConfiguration.class).decoratedTaskCount).hasValue(2);
        assertThat(research.run(app.getBean(JobService.class)::getAgentAsync).join())
                .isEqualTo("research");
    }

    @Test
    void callsWaitOnConfiguredExecutorThreads() throws Exception {
        ResearchAgent research = app.start(ResearchAgent.class, ExecutorConfiguration.class, JobService.class);
        JobService jobs = app.getBean(JobService.class);
        Future<String> asyncResult;
        Future<String> submittedResult;
        try (Permit heldPermit = app.getQuotas().acquire(QuotaRequest.of("gpu"))) {
            asyncResult = jobs.getThreadNameAsync();
            submittedResult = research.run(
                    () -> app.getBean(SimpleAsyncTaskExecutor.class).submit(jobs::getAgentBlocking));
            await().until(() -> app.getWaitingCount("gpu") == 2);
        }
        assertThat(asyncResult.get()).isEqualTo("own");
        assertThat(submittedResult.get()).isEqualTo("research");
        assertThat(app.getInFlightCount("gpu")).isZero();
    }
}
