package com.example;

import dev.agentquota.Priority;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.ConcurrencyQuota;
import dev.agentquota.annotation.Cost;
import dev.agentquota.annotation.RateLimited;
import java.util.concurrent.CompletableFuture;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.stereotype.Service;

@SpringBootApplication
public class PlainConsumerApplication {
    public static void main(String[] args) {
        SpringApplication.run(PlainConsumerApplication.class, args);
    }

    @Service
    @AgentPriority(value = Priority.LOW, agent = "research")
    public static class Agent {
        @RateLimited(
                quota = "llm",
                fallback = "getCachedResponse",
                cost = @Cost(estimate = "#tokens", actual = "#result.length()"))
        public String ask(int tokens) {
            return "x".repeat(400);
        }

        String getCachedResponse(int tokens) {
            return "cached";
        }

        @ConcurrencyQuota(value = 1, maxWait = "0")
        public CompletableFuture<String> render(CompletableFuture<String> result) {
            return result;
        }
    }

    @Service
    public static class Search {
        public String find() {
            return "found";
        }
    }
}
