package dev.agentquota.aop;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Caller;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.annotation.AgentRun;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.autoconfigure.aop.AopAutoConfiguration;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import reactor.core.publisher.Mono;

class AgentRunFallbackTest {
    private static QuotaExceededException createRefusal() {
        return new QuotaExceededException(QuotaExceededException.Reason.RUN_LIMIT, "llm", null, "", null);
    }

    static class Agent {
        @AgentRun(id = "'task'", fallback = "describeRefusal")
        String runBlocking(RuntimeException error) {
            throw error;
        }

        @AgentRun(fallback = "describeRefusal")
        @RateLimited(quota = "own", value = "1/day", maxWait = "0")
        String runLimited(RuntimeException error) {
            return "admitted";
        }

        @AgentRun(fallback = "describeRefusal")
        @RateLimited(quota = "both", value = "1/day", maxWait = "0", fallback = "rethrowError")
        String runWithBothFallbacks(RuntimeException error) {
            return "admitted";
        }

        @AgentRun(fallback = "createFuture")
        CompletableFuture<String> runFuture(RuntimeException error) {
            return CompletableFuture.supplyAsync(() -> {
                throw error;
            });
        }

        @AgentRun(fallback = "createMono")
        Mono<String> runReactive(RuntimeException error, boolean throwsAtOnce) {
            if (throwsAtOnce) {
                throw error;
            }
            return Mono.error(error);
        }

        String describeRefusal(RuntimeException error, QuotaExceededException refusal) {
            return refusal.quota() + " in " + Caller.current().run();
        }

        String rethrowError(RuntimeException error) {
            throw error;
        }

        CompletableFuture<String> createFuture(RuntimeException error) {
            return CompletableFuture.completedFuture("fallback");
        }

        Mono<String> createMono(RuntimeException error, boolean throwsAtOnce) {
            return Mono.just("fallback");
        }
    }

    @AgentRun(fallback = "getDefaultAnswer")
    static class AnnotatedAgent {
        public String getAnswer() {
            throw createRefusal();
        }

        public String getDefaultAnswer() {
            return "fallback";
        }
    }

    static class InvalidAgent {
        @AgentRun(fallback = "missing")
        void runTask() {}
    }

    private final ApplicationContextRunner runner = new ApplicationContextRunner()
            .withConfiguration(AutoConfigurations.of(AopAutoConfiguration.class, QuotaAutoConfiguration.class))
            .withPropertyValues("agent-quota.store=local");

    private <T> void withBean(Class<T> type, Consumer<T> test) {
        runner.withBean(type).run(context -> test.accept(context.getBean(type)));
    }

    private static RuntimeException wrapRefusal() {
        RuntimeException error = createRefusal();
        for (int i = 0; i < 100; i++) {
            error = new IllegalStateException("wrapper", error);
        }
        return error;
    }

    @Test
    void handlesDeeplyWrappedRefusalForEachReturnType() {
        withBean(Agent.class, agent -> {
            assertThat(agent.runBlocking(wrapRefusal())).isEqualTo("llm in task");
            assertThat(agent.runFuture(wrapRefusal()).join()).isEqualTo("fallback");
            assertThat(agent.runReactive(wrapRefusal(), false).block()).isEqualTo("fallback");
            assertThat(agent.runReactive(wrapRefusal(), true).block()).isEqualTo("fallback");
        });
    }

    @Test
    void otherErrorsPassUnchanged() {
        RuntimeException error = new IllegalStateException();
        error.initCause(new IllegalStateException("circular", error));

        withBean(Agent.class, agent -> {
            assertThatThrownBy(() -> agent.runBlocking(error)).isSameAs(error);
            assertThatThrownBy(() -> agent.runFuture(error).join()).cause().isSameAs(error);
        });
    }

    @Test
    void handlesMethodsOwnRefusalAfterItsQuotasFallback() {
        withBean(Agent.class, agent -> {
            agent.runLimited(createRefusal());
            agent.runWithBothFallbacks(createRefusal());

            assertThat(agent.runLimited(createRefusal())).startsWith("own in ");
            assertThat(agent.runWithBothFallbacks(createRefusal())).startsWith("llm in ");
        });
    }

    @Test
    void classAnnotationDoesNotApplyToFallback() {
        withBean(AnnotatedAgent.class, agent -> assertThat(agent.getAnswer()).isEqualTo("fallback"));
    }

    @Test
    void missingFallbackFailsStartup() {
        runner.withBean(InvalidAgent.class)
                .run(context -> assertThat(context).getFailure().hasStackTraceContaining("no fallback 'missing'"));
    }
}
