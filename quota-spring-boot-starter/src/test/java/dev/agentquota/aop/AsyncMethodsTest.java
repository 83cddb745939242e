package dev.agentquota.aop;

import static dev.agentquota.TestApp.catchRefusal;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Attempt;
import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Scope;
import dev.agentquota.TestApp;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.ConcurrencyQuota;
import dev.agentquota.annotation.Cost;
import dev.agentquota.annotation.RateLimited;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Flow;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.slf4j.MDC;
import org.springframework.security.authentication.TestingAuthenticationToken;
import org.springframework.security.core.context.SecurityContextHolder;
import reactor.adapter.JdkFlowAdapter;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;

@SuppressWarnings("FutureReturnValueIgnored")
class AsyncMethodsTest {
    @RegisterExtension
    final TestApp app = new TestApp()
            .withProperties(
                    "agent-quota.quotas.slot.total.concurrency=1", "agent-quota.quotas.llm.total.rate=1000 tokens/day");

    static class AsyncService {
        @ConcurrencyQuota(quota = "slot")
        public <T> CompletableFuture<T> callFuture(Supplier<CompletableFuture<T>> body) {
            return body.get();
        }

        @ConcurrencyQuota(quota = "slot")
        public <T> Mono<T> callMono(Supplier<Mono<T>> body) {
            return body.get();
        }

        @ConcurrencyQuota(quota = "slot")
        public <T> Flux<T> callFlux(Flux<T> body) {
            return body;
        }

        @ConcurrencyQuota(quota = "slot")
        public Flow.Publisher<Object> callJdkPublisher() {
            return JdkFlowAdapter.publisherToFlowPublisher(Flux.never());
        }

        @RateLimited("1/day")
        public Flux<Integer> streamChunks() {
            return Flux.range(0, 500);
        }

        @RateLimited(quota = "llm", cost = @Cost(estimate = "500", actual = "#result"))
        public Flux<Integer> streamUsage(Flux<Integer> usage) {
            return usage;
        }

        @RateLimited(quota = "llm", cost = @Cost(estimate = "100", actual = "#result"))
        public Mono<Integer> reportUsageInMono(int usage) {
            return Mono.just(usage);
        }

        @RateLimited(quota = "llm", cost = @Cost(estimate = "100", actual = "#result"))
        public CompletionStage<Integer> reportUsageInStage(CompletionStage<Integer> usage) {
            return usage;
        }

        @AgentPriority(agent = "chat")
        @ConcurrencyQuota(quota = "slot", maxWait = "1s", fallback = "recoverFuture")
        public CompletableFuture<String> callFutureWithFallback(CompletableFuture<String> body) {
            return body;
        }

        CompletableFuture<String> recoverFuture(CompletableFuture<String> body, QuotaExceededException e) {
            return CompletableFuture.completedFuture(
                    e.reason() + " " + Caller.current().agent());
        }

        @AgentPriority(agent = "chat")
        @ConcurrencyQuota(quota = "slot", maxWait = "1s", fallback = "recoverMono")
        public Mono<String> callMonoWithFallback(Mono<String> body) {
            return body;
        }

        Mono<String> recoverMono(Mono<String> body, QuotaExceededException e) {
            return Mono.just(e.reason() + " " + Caller.current().agent());
        }
    }

    private AsyncService service;

    @BeforeEach
    void startApplication() {
        service = app.start(AsyncService.class);
    }

    private Permit acquireOnlySlot() {
        return app.getQuotas().acquire(QuotaRequest.of("slot"));
    }

    private void assertIdle() {
        assertThat(app.getInFlightCount("slot")).isZero();
        assertThat(app.getWaitingCount("slot")).isZero();
        try (Attempt first = app.getQuotas().tryAcquire(QuotaRequest.of("slot"));
                Attempt second = app.getQuotas().tryAcquire(QuotaRequest.of("slot"))) {
            assertThat(List.of(first.admitted(), second.admitted())).containsExactly(true, false);
        }
    }

    @Test
    void futureHoldsSlotUntilWorkCompletesDespiteCallerTimeout() {
        CompletableFuture<String> running = new CompletableFuture<>();
        service.callFuture(() -> running).completeExceptionally(new TimeoutException());
        CompletableFuture<String> next = service.callFuture(() -> CompletableFuture.completedFuture("next"));
        assertThat(next).isNotDone();

        running.complete("late");
        assertThat(next).isCompletedWithValue("next");
        assertIdle();
    }

    @Test
    void cancelledWaiterIsDequeuedAndNeverRuns() {
        AtomicInteger invocationCount = new AtomicInteger();
        try (Permit heldPermit = acquireOnlySlot()) {
            service.callFuture(() -> CompletableFuture.completedFuture(invocationCount.incrementAndGet()))
                    .cancel(true);
            service.callMono(() -> Mono.just(invocationCount.incrementAndGet()))
                    .subscribe()
                    .dispose();
            service.callFutureWithFallback(new CompletableFuture<>()).cancel(true);
            assertThat(app.getWaitingCount("slot")).isZero();
        }
        assertThat(invocationCount).hasValue(0);
        assertIdle();
    }

    @Test
    void releasesSlotWhenBodyThrowsOrReturnsNull() {
        Error error = new AssertionError("boom");
        assertThatThrownBy(service.callFuture(() -> {
                    throw error;
                })::join)
                .cause()
                .isSameAs(error);
        assertThatThrownBy(service.callMono(() -> {
                            throw error;
                        })
                        .toFuture()::join)
                .cause()
                .isSameAs(error);
        assertThat(service.callFuture(() -> null)).isCompletedWithValue(null);
        assertThat(service.callMono(() -> null).blockOptional()).isEmpty();
        assertIdle();
    }

    @Test
    void eachSubscriptionIsOneCallAndReleasesSlotBeforeDownstreamRuns() {
        AtomicInteger invocationCount = new AtomicInteger();
        Mono<Integer> call = service.callMono(() -> Mono.just(invocationCount.incrementAndGet()));
        assertThat(invocationCount).hasValue(0);
        assertThat(call.flatMap(first -> call).toFuture()).isCompletedWithValue(2);
        assertThat(call.repeat(2).collectList().toFuture()).isCompletedWithValue(List.of(3, 4, 5));
        assertIdle();
    }

    @Test
    void cancelledStreamsDoNotLeakSlots() {
        for (int i = 0; i < 100; i++) {
            assertThat(service.callFlux(Flux.range(0, 10))
                            .take(3, false)
                            .count()
                            .toFuture())
                    .isCompletedWithValue(3L);
        }
        Disposable running = service.callMono(Mono::never).subscribe();
        assertThat(app.getInFlightCount("slot")).isOne();
        running.dispose();
        Disposable adapted =
                JdkFlowAdapter.flowPublisherToFlux(service.callJdkPublisher()).subscribe();
        assertThat(app.getInFlightCount("slot")).isOne();
        adapted.dispose();
        assertIdle();
    }

    @Test
    void cancellationRacingGrantOrCompletionDoesNotLeakSlot() {
        ExecutorService executor = Executors.newSingleThreadExecutor();
        try {
            for (int i = 0; i < 3000; i++) {
                Permit heldPermit = acquireOnlySlot();
                Mono<String> body = i % 2 == 0 ? Mono.never() : Mono.just("done");
                Disposable waiter = service.callMono(() -> body).subscribe();
                CompletableFuture<?> future = service.callFuture(() -> CompletableFuture.completedFuture(""));
                CompletableFuture<Void> release = CompletableFuture.runAsync(heldPermit::close, executor);
                for (int spin = i % 500; spin > 0; spin--) {
                    Thread.onSpinWait();
                }
                waiter.dispose();
                future.cancel(true);
                release.join();
                assertIdle();
            }
        } finally {
            executor.shutdown();
        }
    }

    @Test
    void thousandWaitersBlockNoThread() {
        Scheduler eventLoop = Schedulers.newSingle("loop");
        try {
            Permit heldPermit = acquireOnlySlot();
            CompletableFuture<Long> completedCount = Flux.range(0, 1000)
                    .flatMap(i -> service.callMono(() -> Mono.just(i)), 1000)
                    .count()
                    .subscribeOn(eventLoop)
                    .toFuture();
            await().until(() -> app.getWaitingCount("slot") == 1000);
            Mono.fromRunnable(heldPermit::close).subscribeOn(eventLoop).block();
            assertThat(completedCount.join()).isEqualTo(1000);
        } finally {
            eventLoop.dispose();
        }
    }

    @Test
    void streamCostsOneRequestOnlyWhenSubscribed() {
        Flux<Integer> unused = service.streamChunks();
        assertThat(service.streamChunks().count().block()).isEqualTo(500);
        catchRefusal(unused::blockLast);
    }

    @ParameterizedTest
    @CsvSource({"0, 0, 120, 120", "40, 80, 120, 120", "0, 0, 0, 500", "0, 120, 0, 120"})
    void streamSettlesWithLastPositiveAmount(int first, int second, int third, double expectedCost) {
        service.streamUsage(Flux.just(first, second, third)).blockLast();
        assertThat(app.getUsed("llm")).isEqualTo(expectedCost);
    }

    @Test
    void cancelledOrFailedStreamIsChargedItsEstimate() {
        service.streamUsage(Flux.just(40, 80)).blockFirst();
        service.streamUsage(Flux.just(40).concatWith(Mono.error(new IOException())))
                .onErrorComplete()
                .blockLast();
        assertThat(app.getUsed("llm")).isEqualTo(1000);
    }

    @Test
    void monoAndFutureSettleWithTheirValue() {
        service.reportUsageInMono(7).block();
        service.reportUsageInMono(0).block();
        CompletableFuture<Integer> usage = new CompletableFuture<>();
        service.reportUsageInStage(usage);
        assertThat(app.getUsed("llm")).isEqualTo(107);
        usage.complete(3);
        assertThat(app.getUsed("llm")).isEqualTo(10);
    }

    @Test
    void fallbackHandlesTimeoutWithSameCaller() {
        try (Permit heldPermit = acquireOnlySlot()) {
            CompletableFuture<String> future = service.callFutureWithFallback(new CompletableFuture<>());
            CompletableFuture<String> mono =
                    service.callMonoWithFallback(Mono.never()).toFuture();
            app.time.advance(Duration.ofSeconds(1));
            assertThat(future).isCompletedWithValue("TIMEOUT chat");
            assertThat(mono).isCompletedWithValue("TIMEOUT chat");
        }
    }

    @Test
    void fallbackIgnoresRefusalFromMethodBody() {
        QuotaExceededException bodyRefusal = new QuotaExceededException(Reason.LIMIT, "slot", null, "", null);
        assertThat(catchRefusal(service.callFutureWithFallback(CompletableFuture.failedFuture(bodyRefusal))::join))
                .isSameAs(bodyRefusal);
        assertThat(catchRefusal(service.callMonoWithFallback(Mono.error(bodyRefusal))::block))
                .isSameAs(bodyRefusal);
    }

    @Test
    void restoresCallerThreadContextForBodyAfterWait() {
        Supplier<String> describeContext = () -> MDC.get("trace") + " "
                + Optional.ofNullable(SecurityContextHolder.getContext().getAuthentication())
                        .map(user -> user.getName())
                        .orElse("anonymous")
                + " " + Caller.current().tenant();
        Permit heldPermit = acquireOnlySlot();
        List<CompletableFuture<String>> calls;
        try (Scope scope = Caller.tenant("acme").enter();
                MDC.MDCCloseable trace = MDC.putCloseable("trace", "t1")) {
            SecurityContextHolder.getContext().setAuthentication(new TestingAuthenticationToken("ann", ""));
            calls = List.of(
                    service.callFuture(() -> CompletableFuture.completedFuture(describeContext.get())),
                    service.callMono(() -> Mono.just(describeContext.get())).toFuture(),
                    service.callMono(() -> Mono.fromSupplier(describeContext)).toFuture());
        } finally {
            SecurityContextHolder.clearContext();
        }
        String releasingThreadContext = CompletableFuture.supplyAsync(() -> {
                    heldPermit.close();
                    return describeContext.get();
                })
                .join();

        assertThat(calls).allSatisfy(call -> assertThat(call).isCompletedWithValue("t1 ann acme"));
        assertThat(releasingThreadContext).isEqualTo("null anonymous null");
    }
}
