package dev.agentquota.web;

import static dev.agentquota.web.WebTestServer.getHeader;
import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import com.jayway.jsonpath.JsonPath;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.QuotasCustomizer;
import java.io.IOException;
import java.net.Socket;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Base64;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.context.annotation.Bean;
import org.springframework.core.Ordered;
import org.springframework.core.annotation.Order;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ControllerAdvice;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.method.HandlerMethod;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;

/** The tests that both web stacks must pass, run against real servers. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class WebContract {
    private static final Duration TIMEOUT = Duration.ofSeconds(60);
    private static final String RULES = toRuleProperties(
            "quota=all; path=/**",
            "quota=ip; path=/ok/ip/*; key=IP",
            "quota=user; path=/ok/user; key=user",
            "quota=tenant; path=/ok/tenant; key=Header: X-Tenant; tier=header:X-Tier",
            "quota=tenant; path=/ok/secret; key=header:Authorization",
            "quota=ip; path=/ok/both; key=ip",
            "quota=tenant; path=/ok/both; key=header:X-Tenant",
            "quota=all; path=/ok/both",
            "quota=all; path=/caller/**; key=ip",
            "quota=tenant; path=/caller/named; key=header:X-Tenant; tier=header:X-Tier; max-wait=5 s",
            "quota=slot; path=/slot/**",
            "quota=slot; path=ok/slot; max-wait=1min",
            "quota=breaker; path=/breaker/*; key=header:X-Tenant");

    WebTestServer server;

    /**
     * Starts a server with {@link SharedRoutes} and the stack-specific routes: /caller/**, /refuse/function and
     * /refuse/filter.
     */
    abstract WebTestServer createServer(String properties, Class<?>... sources);

    /** Returns a configuration with a resolver that reads the tenant from the X-Who header. */
    abstract Class<?> getResolverConfiguration();

    /** Returns a configuration with a low-level exception handler that responds to refusals with 418. */
    abstract Class<?> getLowLevelHandlerConfiguration();

    static String toRuleProperties(String... rules) {
        StringBuilder properties = new StringBuilder();
        for (int i = 0; i < rules.length; i++) {
            for (String setting : rules[i].split("; ", -1)) {
                properties.append("agent-quota.rules[" + i + "]." + setting + "\n");
            }
        }
        return properties.toString();
    }

    static class LimitsConfiguration {
        @Bean
        QuotasCustomizer limits() {
            return builder -> builder.quota("all", q -> q.totalRate("1000/min"))
                    .quota("ip", q -> q.perKeyRate("2/min"))
                    .quota("user", q -> q.perKeyRate("1/min"))
                    .quota(
                            "tenant",
                            q -> q.perKeyRate("1/min").set("key-by", "tenant").set("tiers.pro.rate", "3/min"))
                    .quota("slot", q -> q.totalConcurrency(1))
                    .quota(
                            "breaker",
                            q -> q.perKeyRate("100/min")
                                    .set("breaker.failure-rate", "50%")
                                    .set("breaker.min-calls", "4"));
        }
    }

    @BeforeAll
    void startServer() {
        server = createServer(RULES + "management.endpoint.health.probes.add-additional-paths=true");
    }

    @AfterAll
    void stopServer() {
        server.close();
    }

    @BeforeEach
    void resetState() {
        Quotas quotas = server.getBean(Quotas.class);
        quotas.names().forEach(quotas::resetAllUsage);
        server.getBean(SharedRoutes.class).pendingResponse = new CompletableFuture<>();
        server.getBean(SharedRoutes.class).events = Sinks.many().replay().all();
    }

    static void waitUntil(Callable<Boolean> condition) {
        await().pollInterval(Duration.ofMillis(10)).atMost(TIMEOUT).until(condition);
    }

    @ParameterizedTest
    @ValueSource(strings = {"plain", "joined", "future", "mono", "events", "function", "filter"})
    void refusalReturnsProblemDetailWithoutKey(String route) {
        HttpResponse<String> response = server.sendGet("/refuse/" + route, "Accept", "text/html, text/event-stream");

        assertThat(response.statusCode()).isEqualTo(429);
        assertThat(response.headers().allValues("Content-Type"))
                .singleElement()
                .asString()
                .startsWith("application/problem+json");
        assertThat(getHeader(response, "Retry-After")).isEqualTo("3");
        assertThat(JsonPath.<Map<String, Object>>read(response.body(), "$"))
                .containsEntry("type", "https://iana.org/assignments/http-problem-types#quota-exceeded")
                .containsEntry("status", 429)
                .containsEntry("quota", "llm")
                .containsEntry("reason", "LIMIT")
                .containsEntry("violated-policies", List.of("llm:20/min"));
        assertThat(response.headers() + response.body()).doesNotContain("secret", "Evil");
    }

    @ParameterizedTest
    @CsvSource({
        "LIMIT, 1, 429, 1",
        "LIMIT, 1500, 429, 2",
        "LIMIT, 2000, 429, 2",
        "TIMEOUT, 0, 429, 1",
        "QUEUE_FULL, , 429,",
        "TOO_LARGE, , 429,",
        "PAUSED, 40000, 429, 40",
        "TOO_MANY_KEYS, , 429,",
        "RUN_LIMIT, , 429,",
        "SHED, 2001, 503, 3",
        "STORE_UNAVAILABLE, , 503,",
        "SHUTDOWN, , 503,"
    })
    void mapsReasonToStatusAndRoundsRetryAfterUp(
            String reason, Long millis, int expectedStatus, String expectedRetryAfter) {
        HttpResponse<String> response =
                server.sendGet("/refuse?reason=" + reason + (millis == null ? "" : "&millis=" + millis));

        assertThat(response.statusCode()).isEqualTo(expectedStatus);
        assertThat(getHeader(response, "Retry-After")).isEqualTo(expectedRetryAfter);
        assertThat(JsonPath.<String>read(response.body(), "$.quota")).isEqualTo("a\"é\n");
    }

    @Test
    void wrappingExceptionKeepsItsStatus() {
        assertThat(server.getStatus("/refuse/translated")).isEqualTo(502);
    }

    @Test
    void headersReportRemainingAndRetrySucceedsAfterRetryAfter() {
        HttpResponse<String> first = server.sendGet("/ok/ip/a");
        assertThat(getHeader(first, "RateLimit-Policy"))
                .isEqualTo("\"all:1000/min\";q=1000;w=60, \"ip:2/min\";q=2;w=60");
        assertThat(getHeader(first, "RateLimit")).isEqualTo("\"all:1000/min\";a=999;r=999, \"ip:2/min\";a=1;r=1");
        server.sendGet("/ok/ip/b");

        HttpResponse<String> refused = server.sendGet("/ok/ip/c");
        assertThat(refused.statusCode()).isEqualTo(429);
        assertThat(getHeader(refused, "Retry-After")).isEqualTo("30");
        assertThat(getHeader(refused, "RateLimit")).endsWith("a=998;r=998, \"ip:2/min\";a=0;r=0");

        server.getBean(ManualTimeSource.class).advance(Duration.ofSeconds(30));
        assertThat(server.getStatus("/ok/ip/c")).isEqualTo(200);
    }

    @ParameterizedTest
    @ValueSource(strings = {"/ok/%69p/a", "/%6Fk/ip/a", "/ok/ip/a?x=1"})
    void equivalentPathEncodingsMatchSameRule(String path) {
        assertThat(List.of(server.getStatus(path), server.getStatus(path), server.getStatus("/ok/ip/a")))
                .containsExactly(200, 200, 429);
    }

    @Test
    void ignoresForwardedHeadersByDefault() {
        assertThat(server.sendGet("/caller/any", "X-Forwarded-For", "192.0.2.1", "Forwarded", "for=192.0.2.1")
                        .body())
                .isEqualTo("127.0.0.1 null null");
    }

    @Test
    void ruleSetsCallerWithoutLeakingToNextRequest() {
        assertThat(server.sendGet("/caller/named", "X-Tenant", "acme", "X-Tier", "pro")
                        .body())
                .isEqualTo("acme pro PT5S");
        for (int i = 0; i < 20; i++) {
            assertThat(server.sendGet("/caller/any").body()).isEqualTo("127.0.0.1 null null");
        }
    }

    @Test
    void appliesTierLimitToEachKey() {
        assertThat(countAdmitted("/ok/tenant", "X-Tenant", "a")).isEqualTo(1);
        assertThat(countAdmitted("/ok/tenant", "X-Tenant", "b", "X-Tier", "pro"))
                .isEqualTo(3);
        assertThat(countAdmitted("/ok/tenant", "X-Tenant", "c", "X-Tier", "unlisted"))
                .isEqualTo(1);
    }

    private long countAdmitted(String path, String... headers) {
        return IntStream.range(0, 5)
                .filter(i -> server.getStatus(path, headers) == 200)
                .count();
    }

    @Test
    void missingOrTooLongKeyIsClientErrorAndUsesNoQuota() {
        HttpResponse<String> missing = server.sendGet("/ok/tenant");
        assertThat(missing.statusCode()).isEqualTo(400);
        assertThat(missing.body()).contains("needs the header X-Tenant");
        assertThat(server.getStatus("/ok/tenant", "X-Tenant", "")).isEqualTo(400);
        HttpResponse<String> tooLong = server.sendGet("/ok/tenant", "X-Tenant", "k".repeat(1025));
        assertThat(tooLong.statusCode()).isEqualTo(400);
        assertThat(tooLong.body()).contains("longer than 1024");
        assertThat(server.getStatus("/ok/user")).isEqualTo(401);

        assertThat(getHeader(server.sendGet("/ok/tenant", "X-Tenant", "k".repeat(1024)), "RateLimit"))
                .contains("a=999");
    }

    @Test
    void missingKeyIsAdmittedInShadowMode() {
        Quotas quotas = server.getBean(Quotas.class);
        quotas.set("tenant", "mode", "shadow");
        try {
            assertThat(server.getStatus("/ok/tenant")).isEqualTo(200);
        } finally {
            quotas.unset("tenant", "mode");
        }
    }

    @Test
    void maxWaitOfRuleInShadowModeDoesNotApplyToNestedCalls() {
        Quotas quotas = server.getBean(Quotas.class);
        quotas.set("tenant", "mode", "shadow");
        try {
            assertThat(server.sendGet("/caller/named", "X-Tenant", "acme", "X-Tier", "pro")
                            .body())
                    .isEqualTo("acme pro null");
        } finally {
            quotas.unset("tenant", "mode");
        }
    }

    @Test
    void usesSpringSecurityPrincipalAsUserKey() {
        assertThat(countAdmitted("/ok/user", "Authorization", createBasicAuthHeader("one")))
                .isEqualTo(1);
        assertThat(countAdmitted("/ok/user", "Authorization", createBasicAuthHeader("two")))
                .isEqualTo(1);
    }

    private static String createBasicAuthHeader(String user) {
        return "Basic " + Base64.getEncoder().encodeToString((user + ":pw").getBytes(StandardCharsets.UTF_8));
    }

    @Test
    void hashesCredentialIndependentlyOfSchemeFormat() {
        assertThat(server.getStatus("/ok/secret", "Authorization", "Bearer abc"))
                .isEqualTo(200);
        assertThat(server.getStatus("/ok/secret", "Authorization", "bearer   abc"))
                .isEqualTo(429);
        assertThat(server.getStatus("/ok/secret", "Authorization", "Bearer " + "x".repeat(2000)))
                .isEqualTo(200);

        QuotaSnapshot.Key key =
                server.getBean(Quotas.class).snapshot("tenant", "sha256-ba7816bf8f01cfea414140de5dae2223");
        assertThat(key.limits().get(0).remaining()).isZero();
        assertThat(server.getBean(Quotas.class).snapshot("tenant").toString()).doesNotContain("abc,", "xxxx");
    }

    @Test
    void chargesMatchingRulesAtomicallyAndEachQuotaOnce() {
        assertThat(countAdmitted("/ok/both", "X-Tenant", "a")).isEqualTo(1);

        HttpResponse<String> other = server.sendGet("/ok/both", "X-Tenant", "b");
        assertThat(other.statusCode()).isEqualTo(200);
        assertThat(getHeader(other, "RateLimit")).contains("a=998");
    }

    @Test
    void allowsPreflightAndAddsCorsHeadersToRefusal() {
        String origin = "http://app.example";
        HttpResponse<String> preflight = server.sendRequest(
                server.newRequest("/ok/tenant", "Origin", origin, "Access-Control-Request-Method", "GET")
                        .method("OPTIONS", HttpRequest.BodyPublishers.noBody()));
        assertThat(preflight.statusCode()).isEqualTo(200);

        server.sendGet("/ok/tenant", "X-Tenant", "a");
        HttpResponse<String> refused = server.sendGet("/ok/tenant", "X-Tenant", "a", "Origin", origin);
        assertThat(refused.statusCode()).isEqualTo(429);
        assertThat(getHeader(refused, "Access-Control-Allow-Origin")).isEqualTo("*");
    }

    @Test
    void asyncRequestHoldsSlotUntilResponseAndIsChargedOnce() {
        CompletableFuture<HttpResponse<String>> running = server.sendGetAsync("/slot/future");
        waitUntil(() -> server.getBean(SharedRoutes.class).pendingResponse.getNumberOfDependents() > 0);
        assertThat(server.getStatus("/slot/future")).isEqualTo(429);

        server.getBean(SharedRoutes.class).pendingResponse.complete("done");
        assertThat(running.join().body()).isEqualTo("done");
        assertThat(getHeader(running.join(), "RateLimit-Policy")).contains("q=1;qu=\"concurrent-requests\"");
        waitUntil(() -> server.getInFlightCount("slot") == 0);
        assertThat(getHeader(server.sendGet("/ok/free"), "RateLimit")).contains("a=998");
    }

    @ParameterizedTest
    @ValueSource(strings = {"text", "json", "file", "empty", "async", "failed"})
    void releasesSlotBeforeClientReceivesCompleteResponse(String kind) {
        List<HttpClient> connections = Stream.generate(() -> HttpClient.newBuilder()
                        .version(HttpClient.Version.HTTP_1_1)
                        .build())
                .limit(2)
                .toList();
        for (int i = 0; i < 100; i++) {
            HttpResponse<String> response = connections
                    .get(i % 2)
                    .sendAsync(
                            server.newRequest("/slot/response/" + kind).build(), HttpResponse.BodyHandlers.ofString())
                    .join();
            assertThat(server.getInFlightCount("slot")).isZero();
            assertThat(response.statusCode()).isNotIn(404, 429);
        }
    }

    @Test
    void holdsSlotUntilStreamCompletes() {
        Sinks.Many<String> events = server.getBean(SharedRoutes.class).events;
        events.tryEmitNext("one");
        CompletableFuture<HttpResponse<String>> running = server.sendGetAsync("/slot/events");
        waitUntil(() -> events.currentSubscriberCount() == 1);
        assertThat(server.getStatus("/slot/events")).isEqualTo(429);

        events.tryEmitComplete();
        assertThat(running.join().body()).contains("one");
        waitUntil(() -> server.getInFlightCount("slot") == 0);
    }

    @Test
    void releasesSlotOnDisconnectAndOnError() throws IOException {
        Sinks.Many<String> events = server.getBean(SharedRoutes.class).events;
        for (int i = 0; i < 5; i++) {
            try (Socket stream = server.openRawRequest("/slot/events")) {
                waitUntil(() -> server.getInFlightCount("slot") == 1);
            }
            // A servlet container detects the disconnect only when it writes.
            waitUntil(() -> events.tryEmitNext("more").isSuccess() && server.getInFlightCount("slot") == 0);
        }
        assertThat(server.getStatus("/slot/broken")).isEqualTo(500);
        waitUntil(() -> server.getInFlightCount("slot") == 0);
    }

    @Test
    void ruleWithMaxWaitQueuesRequests() {
        CompletableFuture<HttpResponse<String>> waiter;
        try (Permit heldPermit = server.getBean(Quotas.class).acquire(QuotaRequest.of("slot"))) {
            CompletableFuture<HttpResponse<String>> timedOutRequest = server.sendGetAsync("/ok/slot");
            waitUntil(() -> server.getWaitingCount("slot") == 1);
            server.getBean(ManualTimeSource.class).advance(Duration.ofMinutes(1));
            assertThat(timedOutRequest.join().statusCode()).isEqualTo(429);

            waiter = server.sendGetAsync("/ok/slot");
            waitUntil(() -> server.getWaitingCount("slot") == 1);
        }
        assertThat(waiter.join().statusCode()).isEqualTo(200);
        waitUntil(() -> server.getInFlightCount("slot") == 0);
    }

    @Test
    void serverErrorsTripTheBreakerAndClientErrorsDoNot() {
        for (int i = 0; i < 6; i++) {
            server.sendGet("/breaker/client-error", "X-Tenant", "client-error");
            server.sendGet("/breaker/broken", "X-Tenant", "broken");
        }
        waitUntil(() -> !server.getBean(Quotas.class)
                .snapshot("breaker", "broken")
                .adaptations()
                .isEmpty());
        assertThat(server.getBean(Quotas.class)
                        .snapshot("breaker", "client-error")
                        .adaptations())
                .isEmpty();
    }

    @Test
    void wildcardRuleExemptsActuator() {
        server.getBean(Quotas.class).set("all", "total.rate", "0/min");
        try {
            assertThat(Stream.of("/actuator", "/actuator/health", "/actuator/health/liveness", "/livez"))
                    .allSatisfy(path -> assertThat(server.getStatus(path)).isEqualTo(200));
            assertThat(server.getStatus("/actuator-like")).isEqualTo(429);
        } finally {
            server.getBean(Quotas.class).unset("all", "total.rate");
        }
    }

    @ControllerAdvice
    static class CatchAll {
        @ExceptionHandler(Exception.class)
        ResponseEntity<String> handleAny() {
            return ResponseEntity.internalServerError().body("caught");
        }
    }

    @ControllerAdvice
    static class RefusalAdvice {
        @ExceptionHandler
        ResponseEntity<String> handleRefusal(QuotaExceededException refusal) {
            return ResponseEntity.status(402).body(refusal.quota());
        }
    }

    @Test
    void applicationAdviceTakesPrecedenceAndForwardedHeadersFollowBootSetting() {
        try (WebTestServer customServer =
                createServer(RULES + "server.forward-headers-strategy=framework", RefusalAdvice.class)) {
            assertThat(customServer.getStatus("/refuse/future")).isEqualTo(402);
            assertThat(customServer.getStatus("/refuse/function")).isEqualTo(402);
            assertThat(customServer
                            .sendGet("/caller/any", "X-Forwarded-For", "192.0.2.1")
                            .body())
                    .startsWith("192.0.2.1 ");
            assertThat(Stream.of("2001:db8:0:1::7", "[2001:DB8:0:1:ffff::8]", "::ffff:192.0.2.1", "64:ff9b::1")
                            .map(client -> customServer
                                    .sendGet("/caller/any", "X-Forwarded-For", client)
                                    .body()))
                    .containsExactly(
                            "2001:db8:0:1::/64 null null",
                            "2001:db8:0:1::/64 null null",
                            "192.0.2.1 null null",
                            "64:ff9b:0:0:0:0:0:1 null null");

            Map<String, String> expectedKeysByAddress = Map.of(
                    "203.0.113.7:50001", "203.0.113.7",
                    "203.0.113.7:50002, 10.0.0.1", "203.0.113.7",
                    "[2001:db8:0:1::7]:50001", "2001:db8:0:1::/64",
                    "2001:db8:0:1::7:50002", "2001:db8:0:1::/64",
                    "2001:db8:0:1:2:3:4:5:443", "2001:db8:0:1::/64",
                    "[::ffff:203.0.113.7]:80", "203.0.113.7",
                    "::ffff:203.0.113.7:50001", "203.0.113.7",
                    "[fe80::1%eth0]:80", "fe80:0:0:0::/64");
            expectedKeysByAddress.forEach((client, key) -> assertThat(customServer
                            .sendGet("/caller/any", "X-Forwarded-For", client)
                            .body())
                    .as(client)
                    .isEqualTo(key + " null null"));

            customServer.getBean(Quotas.class).set("all", "total.rate", "0/min");
            assertThat(customServer.sendGet("/ok/any").body()).isEqualTo("all");
        }
    }

    @Test
    void resolverSuppliesCallerAndRuleRefusalBypassesCatchAll() {
        try (WebTestServer customServer = createServer(
                toRuleProperties("quota=tenant; path=/ok/**"), getResolverConfiguration(), CatchAll.class)) {
            assertThat(customServer.getStatus("/ok/a", "X-Who", "acme")).isEqualTo(200);
            assertThat(customServer.getStatus("/ok/a", "X-Who", "acme")).isEqualTo(429);
            assertThat(customServer.getStatus("/ok/a", "X-Who", "other")).isEqualTo(200);
            assertThat(customServer.getStatus("/ok/a")).isEqualTo(400);
            assertThat(customServer.getStatus("/caller/any", "X-Who", "k".repeat(1025)))
                    .isEqualTo(400);
            assertThat(customServer.sendGet("/caller/any", "X-Who", "acme").body())
                    .startsWith("acme ");
            assertThat(customServer.sendGet("/slot/broken").body()).isEqualTo("caught");
            for (String route : List.of("plain", "joined", "future", "mono", "events", "function", "filter")) {
                assertThat(getHeader(customServer.sendGet("/refuse/" + route), "Retry-After"))
                        .as(route)
                        .isEqualTo("3");
            }
            assertThat(customServer.sendGet("/refuse/translated").body()).isEqualTo("caught");
        }
    }

    @RestController
    static class WrappingController {
        @GetMapping("/wrapped")
        Mono<String> throwWrappedRefusal() {
            return Mono.error(new UnsupportedOperationException("upgrade", SharedRoutes.createRefusal()));
        }
    }

    @Order(Ordered.HIGHEST_PRECEDENCE)
    @ControllerAdvice(assignableTypes = {WrappingController.class, SharedRoutes.class})
    static class HighestPrecedenceAdvice extends CatchAll {
        @ExceptionHandler
        ResponseEntity<String> handleWrapper(
                UnsupportedOperationException wrapper, HandlerMethod method, Locale locale) {
            return ResponseEntity.status(402)
                    .body(wrapper.getMessage() + " " + method.getMethod().getName());
        }
    }

    @RestController
    static class CatchAllController {
        @GetMapping("/own/{refused}")
        Mono<String> throwError(@PathVariable boolean refused) {
            return Mono.error(refused ? SharedRoutes.createRefusal() : new IllegalStateException());
        }

        @ExceptionHandler(Exception.class)
        ResponseEntity<String> handleAny() {
            return ResponseEntity.internalServerError().body("controller catch-all");
        }
    }

    @Test
    void refusalBypassesEveryCatchAllButNotWrapperHandler() {
        try (WebTestServer customServer =
                createServer("", HighestPrecedenceAdvice.class, WrappingController.class, CatchAllController.class)) {
            assertThat(customServer.getStatus("/refuse/plain")).isEqualTo(429);
            assertThat(customServer.sendGet("/wrapped").body()).isEqualTo("upgrade throwWrappedRefusal");
            assertThat(customServer.getStatus("/own/true")).isEqualTo(429);
            assertThat(customServer.sendGet("/own/false").body()).isEqualTo("controller catch-all");
        }
    }

    @ControllerAdvice
    static class RethrowingAdvice extends CatchAll {
        @ExceptionHandler
        void handleRefusal(QuotaExceededException refusal) {
            throw refusal;
        }
    }

    @Test
    void rethrownRefusalGetsStandardResponse() {
        try (WebTestServer customServer = createServer("", RethrowingAdvice.class)) {
            assertThat(customServer.getStatus("/refuse/mono")).isEqualTo(429);
        }
    }

    @Test
    void disabledStarterAppliesNoRuleAndLowLevelHandlerTakesPrecedence() {
        try (WebTestServer disabledServer =
                createServer(RULES + "agent-quota.enabled=false", getLowLevelHandlerConfiguration())) {
            HttpResponse<String> response = disabledServer.sendGet("/ok/tenant");
            assertThat(response.statusCode()).isEqualTo(200);
            assertThat(getHeader(response, "RateLimit")).isNull();
            assertThat(disabledServer.getStatus("/refuse/plain")).isEqualTo(418);
        }
    }
}
