package com.example;

import dev.agentquota.Caller;
import dev.agentquota.annotation.RateLimited;
import java.util.concurrent.CompletableFuture;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.scheduling.annotation.Async;
import org.springframework.scheduling.annotation.EnableAsync;
import org.springframework.stereotype.Service;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.servlet.function.RouterFunction;
import org.springframework.web.servlet.function.RouterFunctions;
import org.springframework.web.servlet.function.ServerResponse;

@SpringBootApplication
@EnableAsync
public class MvcConsumerApplication {
    public static void main(String[] args) {
        SpringApplication.run(MvcConsumerApplication.class, args);
    }

    @Bean
    RouterFunction<ServerResponse> functionalRoute() {
        return RouterFunctions.route()
                .GET(
                        "/api/function",
                        request -> ServerResponse.ok().body(Caller.current().tenant()))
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
        public String getGreeting() {
            return "hello";
        }

        @GetMapping({"/api/ping", "/gpu"})
        public String ping() {
            return "pong";
        }

        @GetMapping("/api/ask")
        public CompletableFuture<String> askModel() {
            return model.askModel();
        }
    }

    @Service
    public static class ModelService {
        @Async
        @RateLimited(quota = "model")
        public CompletableFuture<String> askModel() {
            return CompletableFuture.completedFuture(
                    "answer for " + Caller.current().tenant());
        }
    }
}
