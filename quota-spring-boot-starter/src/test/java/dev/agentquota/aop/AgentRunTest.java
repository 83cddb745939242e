package dev.agentquota.aop;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Caller;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.TestApp;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.AgentRun;
import dev.agentquota.annotation.Cost;
import dev.agentquota.annotation.RateLimited;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.springframework.scheduling.annotation.Async;
import org.springframework.scheduling.annotation.EnableAsync;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

class AgentRunTest {

    @RegisterExtension
    final TestApp app = new TestApp();

    @EnableAsync
    static class Agent {
        @AgentRun(id = "#id")
        @AgentPriority(tenant = "'acme'")
        public <T> T runTask(@Nullable String id, Supplier<T> body) {
            return body.get();
        }

        @AgentRun
        public <T> Mono<T> runOnScheduler(Supplier<Mono<T>> body) {
            return Mono.just(1).publishOn(Schedulers.parallel()).flatMap(_ -> body.get());
        }
    }

    @AgentRun
    static class SubAgent {
        public String getRunId() {
            return Caller.current().run();
        }

        @Async
        public CompletableFuture<String> getRunIdAsync() {
            return CompletableFuture.completedFuture(Caller.current().run());
        }

        @RateLimited("100/s")
        public Mono<String> getRunIdReactive() {
            return Mono.just(Caller.current().run());
        }
    }

    @Test
    void eachCallStartsNewRunUnlessItHasIdOrEnclosingRun() {
        Agent agent = app.start(Agent.class, SubAgent.class);
        SubAgent subAgent = app.getBean(SubAgent.class);

        assertThat(List.of(
                        subAgent.getRunId(),
                        subAgent.getRunId(),
                        agent.runTask(null, subAgent::getRunId),
                        agent.runTask(null, subAgent::getRunId)))
                .doesNotHaveDuplicates();
        assertThat(agent.runTask(
                        "task-17",
                        () -> List.of(
                                subAgent.getRunId(),
                                subAgent.getRunIdAsync().join(),
                                subAgent.getRunIdReactive().block())))
                .containsOnly("task-17");
        assertThat(agent.runTask("task-17", Caller::current).toHeaders())
                .containsEntry("agent-quota-run-tenant", "acme");
        assertThat(Caller.current().run()).isNull();
    }

    @Test
    void subAgentJoinsRunInReactorContext() {
        Agent agent = app.start(Agent.class, SubAgent.class);
        SubAgent subAgent = app.getBean(SubAgent.class);

        Mono<List<String>> runIds =
                agent.runOnScheduler(() -> Mono.deferContextual(context -> subAgent.getRunIdReactive()
                        .map(subAgentRunId ->
                                List.of(subAgentRunId, context.get(Caller.class).run()))));

        assertThat(Set.copyOf(runIds.block())).hasSize(1);
    }

    static class Model {
        @RateLimited(quota = "llm", cost = @Cost(unit = "usd", estimate = "0.25"))
        public void ask() {}
    }

    @Test
    void infiniteLoopStopsAtRunLimit() {
        Agent agent = app.withProperties(
                        "agent-quota.quotas.llm.per-run[0]=50 requests", "agent-quota.quotas.llm.per-run[1]=2 usd")
                .start(Agent.class, Model.class);
        AtomicInteger callCount = new AtomicInteger();

        QuotaExceededException refusal = TestApp.catchRefusal(() -> agent.runTask(null, () -> {
            for (; ; callCount.incrementAndGet()) {
                app.getBean(Model.class).ask();
            }
        }));

        assertThat(refusal.reason()).isEqualTo(QuotaExceededException.Reason.RUN_LIMIT);
        assertThat(callCount).hasValue(8);
    }

    static class MisspelledRunId {
        @AgentRun(id = "#tsak")
        public void run(String task) {}
    }

    @Test
    void invalidIdExpressionFailsStartup() {
        assertThat(app.getStartupFailure(MisspelledRunId.class)).contains("MisspelledRunId.run", "#tsak");
    }
}
