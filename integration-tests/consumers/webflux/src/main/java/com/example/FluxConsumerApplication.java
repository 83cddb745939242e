package com.example;

import dev.agentquota.Caller;
import dev.agentquota.annotation.RateLimited;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Service;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.reactive.function.server.RouterFunction;
import org.springframework.web.reactive.function.server.RouterFunctions;
import org.springframework.web.reactive.function.server.ServerResponse;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

@SpringBootApplication
public class FluxConsumerApplication {
    public static void main(String[] args) {
        SpringApplication.run(FluxConsumerApplication.class, args);
    }

    @Bean
    RouterFunction<ServerResponse> functionalRoute() {
        return RouterFunctions.route()
                .GET(
                        "/api/function",
                        request ->
                                ServerResponse.ok().bodyValue(Caller.current().tenant()))
                .build();
    }

    @RestController
    public static class ApiController {
        private final ModelService model;

        ApiController(ModelService model) {
            this.model = model;
        }

        @GetMapping("/hello")
        @RateLimited(value = "1/day sliding-window", quota = "hello")
        public Mono<String> getGreeting() {
            return Mono.just("hello");
        }

        @GetMapping({"/api/ping", "/gpu"})
        public String ping() {
            return "pong";
        }

        @GetMapping("/api/ask")
        public Mono<String> askModel() {
            return Mono.defer(model::askModel).subscribeOn(Schedulers.parallel());
        }
    }

    @Service
    public static class ModelService {
        @RateLimited(quota = "model")
        public Mono<String> askModel() {
            return Mono.fromSupplier(() -> "answer for " + Caller.current().tenant());
        }
    }
}
