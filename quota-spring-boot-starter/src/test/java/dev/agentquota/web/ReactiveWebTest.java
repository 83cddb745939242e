package dev.agentquota.web;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.annotation.ConcurrencyQuota;
import java.io.IOException;
import java.net.Socket;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.boot.WebApplicationType;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.core.Ordered;
import org.springframework.core.annotation.Order;
import org.springframework.http.client.ReactorResourceFactory;
import org.springframework.http.server.reactive.ServerHttpResponse;
import org.springframework.security.config.Customizer;
import org.springframework.security.config.web.server.ServerHttpSecurity;
import org.springframework.security.core.userdetails.ReactiveUserDetailsService;
import org.springframework.security.core.userdetails.User;
import org.springframework.security.web.server.SecurityWebFilterChain;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.reactive.config.PathMatchConfigurer;
import org.springframework.web.reactive.config.WebFluxConfigurer;
import org.springframework.web.reactive.function.server.RouterFunction;
import org.springframework.web.reactive.function.server.RouterFunctions;
import org.springframework.web.reactive.function.server.ServerResponse;
import org.springframework.web.server.WebExceptionHandler;
import org.springframework.web.server.WebFilter;
import reactor.core.publisher.Mono;

class ReactiveWebTest extends WebContract {

    @RestController
    @Import({SharedRoutes.class, LimitsConfiguration.class})
    static class WebFluxRoutes {
        @GetMapping("/caller/*")
        Mono<String> describeCaller() {
            return Mono.deferContextual(context -> Mono.just(SharedRoutes.describeCaller(context.get(Caller.class))));
        }

        @GetMapping("/slot/plain")
        @ConcurrencyQuota(quota = "slot")
        String handleBlocking() {
            return "worked";
        }

        @GetMapping("/slot/mono")
        @ConcurrencyQuota(quota = "slot")
        Mono<String> handleMono() {
            return Mono.just("worked");
        }

        @Bean
        RouterFunction<ServerResponse> functionalRoutes() {
            return RouterFunctions.route()
                    .GET("/refuse/function", request -> Mono.error(SharedRoutes.createRefusal()))
                    .GET(
                            "/refuse/body",
                            request -> ServerResponse.ok().body(Mono.error(SharedRoutes.createRefusal()), String.class))
                    .build();
        }

        /** Without this, closing one application stops the event loops of all applications. */
        @Bean
        ReactorResourceFactory privateEventLoops() {
            ReactorResourceFactory resources = new ReactorResourceFactory();
            resources.setUseGlobalResources(false);
            resources.setShutdownQuietPeriod(Duration.ZERO);
            return resources;
        }

        @Bean
        WebFilter refusingFilter() {
            return (exchange, chain) -> exchange.getRequest().getPath().value().equals("/refuse/filter")
                    ? Mono.error(SharedRoutes.createRefusal())
                    : chain.filter(exchange);
        }

        @Bean
        SecurityWebFilterChain security(ServerHttpSecurity http) {
            return http.httpBasic(Customizer.withDefaults()).build();
        }

        @Bean
        ReactiveUserDetailsService users() {
            return name ->
                    Mono.just(User.withUsername(name).password("{noop}pw").build());
        }
    }

    static class CallerResolverConfiguration {
        @Bean
        ReactiveCallerResolver resolver() {
            return exchange -> Mono.justOrEmpty(
                            exchange.getRequest().getHeaders().getFirst("X-Who"))
                    .map(Caller::tenant);
        }
    }

    static class Status418Configuration {
        @Bean
        @Order(-2)
        WebExceptionHandler status418Handler() {
            return (exchange, error) ->
                    Mono.fromRunnable(() -> exchange.getResponse().setRawStatusCode(418));
        }
    }

    static class CaseInsensitiveConfiguration implements WebFluxConfigurer {
        @Override
        public void configurePathMatching(PathMatchConfigurer configurer) {
            configurer.setUseCaseSensitiveMatch(false);
        }
    }

    @Override
    WebTestServer createServer(String properties, Class<?>... sources) {
        return new WebTestServer(WebApplicationType.REACTIVE, properties, WebFluxRoutes.class, sources);
    }

    @Override
    Class<?> getResolverConfiguration() {
        return CallerResolverConfiguration.class;
    }

    @Override
    Class<?> getLowLevelHandlerConfiguration() {
        return Status418Configuration.class;
    }

    @Test
    void handlesRefusalInFunctionalRouteBody() {
        assertThat(server.getStatus("/refuse/body")).isEqualTo(429);
    }

    @ParameterizedTest
    @ValueSource(strings = {"/slot/plain", "/slot/mono"})
    void annotatedMethodUsesPathRuleSlot(String path) {
        assertThat(server.getStatus(path)).isEqualTo(200);
        waitUntil(() -> server.getInFlightCount("slot") == 0);
    }

    @Test
    void pathRulesHonorBasePathAndCaseInsensitiveMatching() {
        try (WebTestServer customServer = createServer(
                toRuleProperties("quota=ip; path=/ok/a; key=ip") + "spring.webflux.base-path=/app",
                CaseInsensitiveConfiguration.class)) {
            assertThat(Stream.generate(() -> customServer.getStatus("/app/OK/A"))
                            .limit(3))
                    .containsExactly(200, 200, 429);
        }
    }

    @Test
    void waitersBlockNoEventLoopAndDisconnectedWaiterIsDequeued() throws IOException {
        int waiterCount = 4 * Runtime.getRuntime().availableProcessors() + 20;
        List<CompletableFuture<HttpResponse<String>>> waiters;
        try (Permit heldPermit = server.getBean(Quotas.class).acquire(QuotaRequest.of("slot"))) {
            try (Socket abortedRequest = server.openRawRequest("/ok/slot")) {
                waitUntil(() -> server.getWaitingCount("slot") == 1);
            }
            waitUntil(() -> server.getWaitingCount("slot") == 0);

            waiters = Stream.generate(() -> server.sendGetAsync("/ok/slot"))
                    .limit(waiterCount)
                    .toList();
            waitUntil(() -> server.getWaitingCount("slot") == waiterCount);
            assertThat(server.getStatus("/ok/free")).isEqualTo(200);
        }
        assertThat(waiters)
                .allSatisfy(waiter -> assertThat(waiter.join().statusCode()).isEqualTo(200));
        waitUntil(() -> server.getInFlightCount("slot") == 0);
    }

    static class Status500Configuration {
        @Bean
        @Order(Ordered.HIGHEST_PRECEDENCE)
        WebExceptionHandler status500Handler() {
            return (exchange, error) -> {
                ServerHttpResponse response = exchange.getResponse();
                response.setRawStatusCode(500);
                response.getHeaders().setContentLength(4);
                return exchange.getRequest().getPath().value().endsWith("mono")
                        ? Mono.empty()
                        : response.writeWith(
                                Mono.just(response.bufferFactory().wrap("oops".getBytes(StandardCharsets.UTF_8))));
            };
        }
    }

    @Test
    void replacesCatchAll500ResponseForRefusals() {
        try (WebTestServer customServer = createServer("", Status500Configuration.class)) {
            for (String route : List.of("plain", "mono", "filter")) {
                HttpResponse<String> refused = customServer.sendGet("/refuse/" + route);
                assertThat(refused.statusCode()).isEqualTo(429);
                assertThat(refused.body()).endsWith("}").contains("\"quota\":\"llm\"");
            }
            assertThat(customServer.sendGet("/slot/broken").body()).isEqualTo("oops");
        }
    }
}
