package dev.agentquota.web;

import static java.nio.charset.StandardCharsets.US_ASCII;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.support.ReactorCaller;
import java.net.Socket;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.springframework.boot.WebApplicationType;
import org.springframework.context.annotation.Bean;
import org.springframework.scheduling.concurrent.SimpleAsyncTaskScheduler;
import org.springframework.security.config.annotation.web.builders.HttpSecurity;
import org.springframework.security.web.SecurityFilterChain;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.context.request.async.DeferredResult;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;

/** Tests the caller of requests, scheduled tasks and Reactor pipelines in an application on virtual threads. */
class RequestCallerTest {
    private static final BlockingQueue<PendingRequest> PENDING_REQUESTS = new LinkedBlockingQueue<>();
    private static WebTestServer server;

    record PendingRequest(DeferredResult<String> result, Thread thread) {}

    @RestController
    static class Routes {
        @GetMapping("/deferred")
        DeferredResult<String> deferResponse() {
            DeferredResult<String> result = new DeferredResult<>();
            PENDING_REQUESTS.add(new PendingRequest(result, Thread.currentThread()));
            return result;
        }

        @GetMapping("/tenant")
        String getTenant() {
            return "tenant=" + Caller.current().tenant();
        }

        @GetMapping("/flux")
        Flux<String> streamWaitingTenant() {
            return Flux.deferContextual(context ->
                    Flux.just(ReactorCaller.findWaitingCaller(context).tenant()));
        }
    }

    static class SubAgent {
        @AgentPriority(agent = "sub")
        @RateLimited("1000/s")
        public Mono<Caller> getCaller() {
            return Mono.just(Caller.current());
        }
    }

    static class WebConfiguration {
        @Bean
        SecurityFilterChain permitAllRequests(HttpSecurity http) {
            return http.build();
        }

        @Bean
        ServletCallerResolver createResolver() {
            return request -> request.getHeader("Tenant") == null ? null : Caller.tenant(request.getHeader("Tenant"));
        }
    }

    @BeforeAll
    static void startServer() {
        server = new WebTestServer(
                WebApplicationType.SERVLET,
                "spring.threads.virtual.enabled=true",
                Routes.class,
                SubAgent.class,
                WebConfiguration.class);
    }

    @AfterAll
    static void stopServer() {
        server.close();
    }

    /** The thread that completes a response creates the container thread, which then reads the next request. */
    @Test
    void nextRequestOnKeepAliveConnectionInheritsNothing() throws Exception {
        try (Socket socket = server.openRawRequest("/deferred");
                Scope _ = Caller.tenant("acme").withRun().enter()) {
            socket.setSoTimeout(60_000);
            PendingRequest pending = PENDING_REQUESTS.poll(20, SECONDS);
            socket.getOutputStream()
                    .write("GET /tenant HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".getBytes(US_ASCII));
            assertThat(pending.thread().isVirtual()).isTrue();
            await().atMost(60, SECONDS).until(() -> !pending.thread().isAlive());
            pending.result().setResult("first");

            assertThat(new String(socket.getInputStream().readAllBytes(), US_ASCII))
                    .contains("first")
                    .endsWith("tenant=null");
        }
    }

    @Test
    void scheduledTaskInheritsNothing() throws Exception {
        CompletableFuture<Caller> observed = new CompletableFuture<>();
        try (Scope _ = Caller.tenant("acme").enter();
                SimpleAsyncTaskScheduler scheduler = new SimpleAsyncTaskScheduler()) {
            scheduler.setVirtualThreads(true);
            assertThat(scheduler
                            .schedule(() -> observed.complete(Caller.current()), Instant.now())
                            .isCancelled())
                    .isFalse();
            assertThat(observed.get(60, SECONDS)).isSameAs(Caller.none());
        }
    }

    /** With virtual threads, Reactor's {@code boundedElastic} starts each queued task from the thread of the previous one. */
    @Test
    void taskOfBoundedElasticInheritsNothingFromPreviousTask() throws Exception {
        Scheduler scheduler = new Schedulers.Factory() {}.newThreadPerTaskBoundedElastic(
                1, 10, Thread.ofVirtual().factory());
        scheduler.init();
        CompletableFuture<Void> secondQueued = new CompletableFuture<>();
        CompletableFuture<Caller> observed = new CompletableFuture<>();
        try (Scope _ = Caller.tenant("acme").enter()) {
            scheduler.schedule(secondQueued::join);
            Caller.tenant("beta")
                    .wrapTask(() -> scheduler.schedule(() -> observed.complete(Caller.current())))
                    .run();
            secondQueued.complete(null);

            assertThat(observed.get(60, SECONDS)).isSameAs(Caller.none());
        } finally {
            scheduler.dispose();
        }
    }

    @Test
    void pipelineReturnedByControllerHasCallerOfRequest() {
        assertThat(server.sendGet("/flux", "Tenant", "acme").body()).isEqualTo("acme");
    }

    private static Flux<Caller> callSubAgentsAfterDelay() {
        return Flux.range(0, 3)
                .delayElements(Duration.ofMillis(1))
                .concatMap(_ -> server.getBean(SubAgent.class).getCaller());
    }

    @Test
    void annotatedMethodInBlockedPipelineHasBlockingCaller() {
        Caller parent = Caller.tenant("acme").withRun();
        try (Scope _ = parent.enter()) {
            assertThat(callSubAgentsAfterDelay().collectList().block())
                    .extracting(caller -> List.of(caller.tenant(), caller.agent(), caller.run()))
                    .containsOnly(List.of("acme", "sub", parent.run()));
        }
    }

    @Test
    void pipelineThatNobodyWaitsForInheritsNothing() throws Exception {
        CompletableFuture<Caller> observed = new CompletableFuture<>();
        try (Scope _ = Caller.tenant("acme").enter()) {
            callSubAgentsAfterDelay().subscribe(observed::complete);
            assertThat(observed.get(60, SECONDS).tenant()).isNull();
        }
    }

    @Test
    void methodInvokedForAnotherTenantKeepsThatTenant() {
        Mono<Caller> invocation = Caller.tenant("beta")
                .wrapSupplier(server.getBean(SubAgent.class)::getCaller)
                .get();
        try (Scope _ = Caller.tenant("acme").withRun().enter()) {
            assertThat(invocation.block())
                    .extracting(Caller::tenant, Caller::run)
                    .containsExactly("beta", null);
        }
    }
}
