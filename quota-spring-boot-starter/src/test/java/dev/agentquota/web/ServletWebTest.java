package dev.agentquota.web;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.spi.QuotaIntegration;
import jakarta.servlet.Filter;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.net.http.HttpResponse;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.boot.WebApplicationType;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.security.config.Customizer;
import org.springframework.security.config.annotation.web.builders.HttpSecurity;
import org.springframework.security.core.userdetails.User;
import org.springframework.security.core.userdetails.UserDetailsService;
import org.springframework.security.web.SecurityFilterChain;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.servlet.HandlerExceptionResolver;
import org.springframework.web.servlet.ModelAndView;
import org.springframework.web.servlet.function.RouterFunction;
import org.springframework.web.servlet.function.RouterFunctions;
import org.springframework.web.servlet.function.ServerResponse;

class ServletWebTest extends WebContract {

    @RestController
    @Import({SharedRoutes.class, LimitsConfiguration.class})
    static class MvcRoutes {
        private final Quotas quotas;

        MvcRoutes(Quotas quotas) {
            this.quotas = quotas;
        }

        @GetMapping("/caller/*")
        String describeCaller() {
            return SharedRoutes.describeCaller(Caller.current());
        }

        @GetMapping("/forward")
        ModelAndView forwardRequest() {
            return new ModelAndView("forward:/ok/ip/a");
        }

        @GetMapping({"/slot/nested", "/work"})
        String acquireNestedSlot(@RequestParam(defaultValue = "NORMAL") Priority priority) {
            try (Permit permit = QuotaIntegration.of(quotas)
                    .acquireNested(QuotaRequest.of("slot").priority(priority))) {
                return "worked";
            }
        }

        @GetMapping("/slot/raw")
        void startAsyncAndTimeOut(HttpServletRequest request, HttpServletResponse response) {
            request.startAsync().setTimeout(1);
        }

        @Bean
        RouterFunction<ServerResponse> functionalRoutes() {
            return RouterFunctions.route()
                    .GET("/refuse/function", request -> {
                        throw SharedRoutes.createRefusal();
                    })
                    .build();
        }

        @Bean
        Filter refusingFilter() {
            return (request, response, chain) -> {
                if (((HttpServletRequest) request).getRequestURI().equals("/refuse/filter")) {
                    throw SharedRoutes.createRefusal();
                }
                chain.doFilter(request, response);
            };
        }

        @Bean
        SecurityFilterChain security(HttpSecurity http) {
            return http.httpBasic(Customizer.withDefaults()).build();
        }

        @Bean
        UserDetailsService users() {
            return name -> User.withUsername(name).password("{noop}pw").build();
        }
    }

    static class CallerResolverConfiguration {
        @Bean
        ServletCallerResolver resolver() {
            return request -> request.getHeader("X-Who") == null ? null : Caller.tenant(request.getHeader("X-Who"));
        }
    }

    static class Status418Configuration {
        @Bean
        HandlerExceptionResolver status418Resolver() {
            return (request, response, handler, error) -> {
                response.setStatus(418);
                return new ModelAndView();
            };
        }
    }

    @Override
    WebTestServer createServer(String properties, Class<?>... sources) {
        return new WebTestServer(WebApplicationType.SERVLET, properties, MvcRoutes.class, sources);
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
    void forwardAppliesTargetRulesAndChargesEachQuotaOnce() {
        assertThat(WebTestServer.getHeader(server.sendGet("/forward"), "RateLimit"))
                .contains("\"ip:2/min\";a=1");
        assertThat(List.of(server.getStatus("/forward"), server.getStatus("/forward")))
                .containsExactly(200, 429);
        assertThat(WebTestServer.getHeader(server.sendGet("/ok/free"), "RateLimit"))
                .contains("a=996");
    }

    @Test
    void nestedCallReentersPathRuleSlot() {
        assertThat(server.sendGet("/slot/nested").body()).isEqualTo("worked");
        waitUntil(() -> server.getInFlightCount("slot") == 0);
    }

    @Test
    void releasesSlotOnContainerTimeout() {
        assertThat(server.getStatus("/slot/raw")).isEqualTo(500);
        waitUntil(() -> server.getInFlightCount("slot") == 0);
    }

    @Test
    void pathRulesHonorContextPathAndServletPath() {
        try (WebTestServer customServer = createServer(toRuleProperties("quota=ip; path=/ok/a b; key=ip") + """
                server.servlet.context-path=/app
                spring.mvc.servlet.path=/mvc
                """)) {
            assertThat(Stream.generate(() -> customServer.getStatus("/app/mvc/%6Fk/a%20b"))
                            .limit(3))
                    .containsExactly(200, 200, 429);
        }
    }

    @ParameterizedTest
    @CsvSource({"server.tomcat.threads.max=8, 4", "agent-quota.max-blocked-threads=2, 2"})
    void overloadBlocksNeitherCriticalCallNorActuator(String setting, int maxBlockedThreads) {
        try (WebTestServer customServer = createServer("server.tomcat.threads.min-spare=1\n" + setting)) {
            Quotas quotas = customServer.getBean(Quotas.class);
            Permit heldPermit = quotas.acquire(QuotaRequest.of("slot"));
            List<CompletableFuture<HttpResponse<String>>> lowPriorityRequests = Stream.generate(
                            () -> customServer.sendGetAsync("/work?priority=LOW"))
                    .limit(40)
                    .toList();
            waitUntil(() -> lowPriorityRequests.stream()
                            .filter(CompletableFuture::isDone)
                            .count()
                    == 40 - maxBlockedThreads);
            assertThat(customServer.getWaitingCount("slot")).isEqualTo(maxBlockedThreads);
            assertThat(customServer.getStatus("/actuator/health")).isEqualTo(200);

            CompletableFuture<Void> nonContainerCall = CompletableFuture.runAsync(
                    () -> quotas.acquire(QuotaRequest.of("slot")).close(), task -> new Thread(task).start());
            waitUntil(() -> customServer.getWaitingCount("slot") == maxBlockedThreads + 1);

            CompletableFuture<HttpResponse<String>> criticalRequest =
                    customServer.sendGetAsync("/work?priority=CRITICAL");
            waitUntil(() -> quotas.snapshot("slot").waiting().getOrDefault(Priority.CRITICAL, 0) == 1);
            heldPermit.close();

            assertThat(criticalRequest.join().statusCode()).isEqualTo(200);
            nonContainerCall.join();
            assertThat(lowPriorityRequests.stream()
                            .map(CompletableFuture::join)
                            .filter(response -> response.statusCode() != 200))
                    .hasSize(40 - maxBlockedThreads + 1)
                    .allSatisfy(response -> assertThat(response.body()).contains("QUEUE_FULL"));
        }
    }

    @RestController
    static class StepwiseWriteController {
        final Semaphore steps = new Semaphore(0);

        @GetMapping("/written")
        void writeResponse(HttpServletResponse response) throws IOException {
            response.setContentType("text/plain;charset=UTF-8");
            response.setHeader("Content-Length", "4");
            for (String chunk : List.of("é", "ü")) {
                response.getWriter().print(chunk);
                response.flushBuffer();
                steps.acquireUninterruptibly();
            }
        }
    }

    @Test
    void releasesSlotAtLastResponseByteBeforeHandlerReturns() {
        try (WebTestServer customServer =
                createServer(toRuleProperties("quota=slot; path=/written"), StepwiseWriteController.class)) {
            Semaphore steps = customServer.getBean(StepwiseWriteController.class).steps;
            CompletableFuture<HttpResponse<String>> response = customServer.sendGetAsync("/written");
            waitUntil(steps::hasQueuedThreads);
            assertThat(customServer.getInFlightCount("slot")).isOne();

            steps.release();
            assertThat(response.join().body()).isEqualTo("éü");
            assertThat(customServer.getInFlightCount("slot")).isZero();
            steps.release();
        }
    }
}
