package dev.agentquota.mcp;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Priority;
import dev.agentquota.Quotas;
import dev.agentquota.web.ServletCallerResolver;
import io.modelcontextprotocol.client.McpClient;
import io.modelcontextprotocol.client.McpSyncClient;
import io.modelcontextprotocol.client.transport.HttpClientStreamableHttpTransport;
import java.net.http.HttpRequest;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Timeout;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;
import org.springframework.test.annotation.DirtiesContext;
import org.springframework.test.context.TestPropertySource;

/** An MCP server on loopback whose callers come from request headers, with a manual clock. */
@Tag("integration")
@Timeout(120)
@DirtiesContext
@TestPropertySource(
        properties = {
            "server.address=127.0.0.1",
            "server.shutdown=immediate",
            "spring.ai.mcp.server.protocol=STREAMABLE",
            "agent-quota.store=local",
            "agent-quota.quotas.budget.key-by=tenant",
            "agent-quota.quotas.budget.per-key.rate=1000/month, 1 usd/month"
        })
abstract class ToolServerFixture {
    @EnableAutoConfiguration
    static class ServerConfiguration {
        @Bean
        ManualTimeSource timeSource() {
            return new ManualTimeSource();
        }

        @Bean
        ServletCallerResolver callerResolver() {
            return request -> Caller.none()
                    .withTenant(request.getHeader("X-Tenant"))
                    .withPriority("urgent".equals(request.getHeader("X-Tenant")) ? Priority.CRITICAL : null);
        }
    }

    @Autowired
    Quotas quotas;

    @Autowired
    ManualTimeSource timeSource;

    @Value("${local.server.port}")
    int port;

    private final List<McpSyncClient> clients = new ArrayList<>();

    @BeforeEach
    void resetUsage() {
        timeSource.advance(Duration.ofMinutes(10));
        quotas.names().forEach(quotas::resetAllUsage);
    }

    @AfterEach
    void closeClients() {
        clients.forEach(McpSyncClient::close);
    }

    McpSyncClient connectAs(String tenant) {
        McpSyncClient client = McpClient.sync(HttpClientStreamableHttpTransport.builder("http://127.0.0.1:" + port)
                        .requestBuilder(HttpRequest.newBuilder().header("X-Tenant", tenant))
                        .build())
                .requestTimeout(getRequestTimeout())
                .initializationTimeout(Duration.ofMinutes(1))
                .build();
        clients.add(client);
        client.initialize();
        return client;
    }

    Duration getRequestTimeout() {
        return Duration.ofMinutes(1);
    }

    long countWaitingCalls(String quota) {
        return Stream.of(Priority.values())
                .mapToLong(quotas.stats(quota)::waiting)
                .sum();
    }

    double getSpentUsd(String tenant) {
        return quotas.balance("budget", tenant, "usd").spent().doubleValue();
    }
}
