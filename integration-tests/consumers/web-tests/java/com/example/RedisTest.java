package com.example;

import static org.assertj.core.api.Assertions.assertThat;

import java.net.URI;
import java.net.http.HttpRequest;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.springframework.context.ConfigurableApplicationContext;

/** Runs the {@link LocalTest} cases with the Redis store, and checks that a second node shares the limits. */
class RedisTest extends LocalTest {
    @Override
    String getStoreType() {
        return "redis";
    }

    @Test
    void nodesShareUsage() {
        // Closing any WebFlux node stops the event loops that all nodes share, so this test starts both of its own.
        try (ConfigurableApplicationContext firstNode = startNode();
                ConfigurableApplicationContext otherNode = startNode()) {
            sendRequest(newRequest(firstNode, "/api/ping").header("X-Tenant", "shared")).join();
            assertThat(Stream.generate(() -> sendRequest(newRequest(otherNode, "/api/ping").header("X-Tenant", "shared"))
                                    .join()
                                    .statusCode())
                            .limit(2))
                    .containsExactly(200, 429);
        }
    }

    @Test
    void pathRulesDoNotApplyToManagementPort() {
        try (ConfigurableApplicationContext otherNode = startNode(
                "management.server.port=0",
                "management.server.address=127.0.0.1",
                "management.endpoints.web.base-path=/api")) {
            String port = otherNode.getEnvironment().getProperty("local.management.port");
            URI health = URI.create("http://127.0.0.1:" + port + "/api/health");

            assertThat(sendRequest(HttpRequest.newBuilder(health)).join().statusCode()).isEqualTo(200);
            assertThat(sendRequest(newRequest(otherNode, "/api/health")).join().statusCode()).isEqualTo(400);
        }
    }
}
