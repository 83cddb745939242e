package dev.agentquota.aop;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Caller;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.annotation.AgentRun;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.boot.test.util.TestPropertyValues;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** Tests that an {@code @AgentRun} method frees its run's space in a {@code kv-cache} when its work ends. */
class RunEndTest {
    private final AnnotationConfigApplicationContext context = new AnnotationConfigApplicationContext();
    private Agent agent;

    @AgentRun
    static class Agent {
        public long runBlocking(Supplier<Long> body) {
            return body.get();
        }

        public CompletableFuture<Long> runFuture(Supplier<CompletableFuture<Long>> body) {
            return body.get();
        }

        @AgentRun(fallback = "answerRefusal")
        public long runWithFallback(Supplier<Long> body, Supplier<Long> fallbackBody) {
            return body.get();
        }

        long answerRefusal(Supplier<Long> body, Supplier<Long> fallbackBody, QuotaExceededException refusal) {
            return fallbackBody.get();
        }

        @AgentRun(fallback = "answerMonoRefusal")
        public Mono<Long> runMonoWithFallback(Supplier<Long> body, Supplier<Long> fallbackBody) {
            return Mono.just(body.get());
        }

        Mono<Long> answerMonoRefusal(Supplier<Long> body, Supplier<Long> fallbackBody, QuotaExceededException refusal) {
            return Mono.just(fallbackBody.get());
        }

        public Mono<Long> runMono(Supplier<Mono<Long>> body) {
            return body.get();
        }

        public Flux<Long> runFlux(Supplier<Flux<Long>> body) {
            return body.get();
        }
    }

    @BeforeEach
    void startContext() {
        TestPropertyValues.of("agent-quota.quotas.gpu.kv-cache=100k tokens", "agent-quota.quotas.tool.per-run=1")
                .applyTo(context);
        context.register(Agent.class, QuotaAutoConfiguration.class);
        context.refresh();
        agent = context.getBean(Agent.class);
    }

    @AfterEach
    void closeContext() {
        context.close();
    }

    /** Makes a call in the current run, and returns the number of active runs. */
    private long callModel() {
        context.getBean(Quotas.class)
                .acquire(QuotaRequest.of("gpu").cost("input-tokens", 10))
                .close();
        return getActiveRunCount();
    }

    private long getActiveRunCount() {
        return context.getBean(Quotas.class).snapshot("gpu").kvCache().activeRuns();
    }

    @Test
    void blockingMethodEndsRunOnReturnOrException() {
        assertThat(agent.runBlocking(this::callModel)).isOne();
        assertThat(getActiveRunCount()).isZero();

        assertThatThrownBy(() -> agent.runBlocking(() -> callModel() + Long.parseLong("x")))
                .isInstanceOf(NumberFormatException.class);
        assertThat(getActiveRunCount()).isZero();
    }

    @Test
    void nestedMethodDoesNotEndOuterRun() {
        Caller outer = Caller.none().withRun();
        outer.wrapTask(() -> {
                    agent.runBlocking(this::callModel);
                    agent.runMono(() -> Mono.just(callModel())).block();
                })
                .run();

        assertThat(getActiveRunCount()).isOne();
    }

    @Test
    void futureEndsRunWhenItCompletes() {
        CompletableFuture<Long> result = agent.runFuture(() -> {
            callModel();
            return new CompletableFuture<>();
        });
        assertThat(getActiveRunCount()).isOne();

        result.complete(0L);
        assertThat(getActiveRunCount()).isZero();
    }

    @Test
    void publisherEndsRunWhenItTerminatesOrIsCancelled() {
        assertThat(agent.runMono(() -> Mono.just(callModel())).block()).isOne();
        assertThat(getActiveRunCount()).isZero();

        Disposable subscription = agent.runFlux(() -> Flux.just(callModel()).concatWith(Flux.never()))
                .subscribe();
        assertThat(getActiveRunCount()).isOne();
        subscription.dispose();
        assertThat(getActiveRunCount()).isZero();
    }

    @Test
    void runEndsAfterItsFallback() {
        Supplier<Long> exceedRunLimit = () -> {
            callModel();
            while (true) {
                context.getBean(Quotas.class).acquire(QuotaRequest.of("tool")).close();
            }
        };

        assertThat(agent.runWithFallback(exceedRunLimit, this::callModel)).isOne();
        assertThat(getActiveRunCount()).isZero();
        assertThat(agent.runMonoWithFallback(exceedRunLimit, this::callModel).block())
                .isOne();
        assertThat(getActiveRunCount()).isZero();
    }
}
