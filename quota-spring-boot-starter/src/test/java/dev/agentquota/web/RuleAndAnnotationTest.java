package dev.agentquota.web;

import static dev.agentquota.web.WebContract.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Caller;
import dev.agentquota.Quotas;
import dev.agentquota.SpendRow;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.spi.QuotaIntegration;
import java.net.http.HttpRequest;
import java.time.Duration;
import java.time.LocalDate;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.boot.WebApplicationType;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.http.client.ReactorResourceFactory;
import org.springframework.security.config.annotation.web.builders.HttpSecurity;
import org.springframework.security.config.annotation.web.configurers.CsrfConfigurer;
import org.springframework.security.config.web.server.ServerHttpSecurity;
import org.springframework.security.web.SecurityFilterChain;
import org.springframework.security.web.server.SecurityWebFilterChain;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RestController;
import reactor.core.publisher.Mono;

/** A path rule and annotated methods on one quota, on both web stacks. */
class RuleAndAnnotationTest {
    private static final String PROPERTIES =
            WebContract.toRuleProperties("quota=api; path=/**; key=header:X-Tenant") + """
            agent-quota.quotas.api.key-by=tenant
            agent-quota.quotas.api.ledger=true
            agent-quota.quotas.api.max-wait=0
            agent-quota.quotas.api.total.rate=100/h
            agent-quota.quotas.api.total.concurrency=1
            agent-quota.quotas.api.per-key.rate=3/h
            """;

    static class SearchService {
        private final CompletableFuture<String> backgroundResult = new CompletableFuture<>();

        @RateLimited(quota = "api")
        public Mono<String> search() {
            return Mono.just("found");
        }

        @RateLimited(quota = "api")
        public CompletableFuture<String> searchInBackground() {
            return backgroundResult;
        }

        public void finishBackgroundSearch() {
            backgroundResult.complete("found");
        }
    }

    @RestController
    @Import(SearchService.class)
    static class Routes {
        private final SearchService service;

        Routes(SearchService service) {
            this.service = service;
        }

        @GetMapping("/plain")
        @RateLimited(quota = "api")
        public String handleBlocking() {
            return "ok";
        }

        @PostMapping("/body")
        @RateLimited(quota = "api")
        public String handleBody(@RequestBody Map<String, String> body) {
            return body.get("text");
        }

        @GetMapping("/future")
        @RateLimited(quota = "api")
        public CompletableFuture<String> handleFuture() {
            return CompletableFuture.supplyAsync(() -> "ok");
        }

        @GetMapping("/mono")
        @RateLimited(quota = "api")
        public Mono<String> handleMono() {
            return Mono.just("ok");
        }

        @GetMapping("/other-key")
        @RateLimited(quota = "api", key = "'other'")
        public Mono<String> handleWithOtherKey() {
            return Mono.just("ok");
        }

        @GetMapping("/service")
        public Mono<String> callServiceOnce() {
            return service.search();
        }

        @GetMapping("/service-twice")
        public Mono<String> callServiceTwice() {
            return service.search().then(service.search());
        }

        @GetMapping("/background")
        @SuppressWarnings("FutureReturnValueIgnored") // the call outlives the request
        public Mono<String> startBackgroundSearch() {
            Caller threadCaller = Caller.current();
            return Mono.deferContextual(context -> {
                context.<Caller>getOrEmpty(Caller.class)
                        .orElse(threadCaller)
                        .wrapTask(service::searchInBackground)
                        .run();
                return Mono.just("started");
            });
        }

        /** Without this, closing one application stops the event loops of all applications. */
        @Bean
        ReactorResourceFactory privateEventLoops() {
            ReactorResourceFactory resources = new ReactorResourceFactory();
            resources.setUseGlobalResources(false);
            resources.setShutdownQuietPeriod(Duration.ZERO);
            return resources;
        }
    }

    @TestInstance(TestInstance.Lifecycle.PER_CLASS)
    abstract static class StackContract {
        private final WebApplicationType type;
        private WebTestServer server;
        private Quotas quotas;
        private int initialLedgerCount;

        StackContract(WebApplicationType type) {
            this.type = type;
        }

        @BeforeAll
        void startServer() {
            server = new WebTestServer(
                    type,
                    PROPERTIES,
                    Routes.class,
                    type == WebApplicationType.SERVLET ? ServletSecurity.class : ReactiveSecurity.class);
            quotas = server.getBean(Quotas.class);
        }

        @AfterAll
        void stopServer() {
            server.close();
        }

        @BeforeEach
        void resetUsage() {
            quotas.resetAllUsage("api");
            initialLedgerCount = readLedgerCount();
        }

        private int readLedgerCount() {
            LocalDate today = QuotaIntegration.of(quotas).getCurrentDate();
            return quotas.spendReport("api", today, today).stream()
                    .map((SpendRow row) -> row.amount("requests").intValueExact())
                    .reduce(0, Integer::sum);
        }

        private int getStatus(String path) {
            return server.getStatus(path, "X-Tenant", "acme");
        }

        private void assertPaidRequests(int expectedTotal, int expectedForKey) {
            waitUntil(() -> server.getInFlightCount("api") == 0);
            assertThat(quotas.snapshot("api").total())
                    .filteredOn(use -> use.period() != null)
                    .singleElement()
                    .returns((double) expectedTotal, use -> use.used());
            assertThat(quotas.snapshot("api", "acme").limits().getFirst().used())
                    .isEqualTo(expectedForKey);
            assertThat(readLedgerCount() - initialLedgerCount).isEqualTo(expectedTotal);
        }

        @ParameterizedTest
        @ValueSource(strings = {"/plain", "/future", "/mono", "/service"})
        void requestPaysOnceAndNeedsOneSlot(String path) {
            assertThat(Stream.generate(() -> getStatus(path)).limit(4)).containsExactly(200, 200, 200, 429);
            assertPaidRequests(3, 3);
        }

        @Test
        void requestWithBodyPaysOnce() {
            HttpRequest.Builder request = server.newRequest(
                            "/body", "X-Tenant", "acme", "Content-Type", "application/json")
                    .POST(HttpRequest.BodyPublishers.ofString("{\"text\":\"" + "x".repeat(100_000) + "\"}"));

            assertThat(server.sendRequest(request).body()).hasSize(100_000);
            assertPaidRequests(1, 1);
        }

        @Test
        void secondAnnotatedCallPaysItsOwnRequest() {
            assertThat(getStatus("/service-twice")).isEqualTo(200);
            assertPaidRequests(2, 2);
        }

        @Test
        void otherKeyPaysItsOwnLimits() {
            assertThat(getStatus("/other-key")).isEqualTo(200);
            assertPaidRequests(1, 1);
            assertThat(quotas.snapshot("api", "other").limits().getFirst().used())
                    .isOne();
        }

        @Test
        void slotIsHeldUntilCallThatOutlivesRequestEnds() {
            assertThat(getStatus("/background")).isEqualTo(200);
            assertThat(getStatus("/plain")).isEqualTo(429);

            server.getBean(SearchService.class).finishBackgroundSearch();

            assertPaidRequests(1, 1);
            assertThat(getStatus("/plain")).isEqualTo(200);
        }
    }

    static class ServletSecurity {
        @Bean
        SecurityFilterChain permitAll(HttpSecurity http) {
            return http.csrf(CsrfConfigurer::disable).build();
        }
    }

    static class ReactiveSecurity {
        @Bean
        SecurityWebFilterChain permitAll(ServerHttpSecurity http) {
            return http.csrf(ServerHttpSecurity.CsrfSpec::disable).build();
        }
    }

    @Nested
    class OnMvc extends StackContract {
        OnMvc() {
            super(WebApplicationType.SERVLET);
        }
    }

    @Nested
    class OnWebFlux extends StackContract {
        OnWebFlux() {
            super(WebApplicationType.REACTIVE);
        }
    }
}
