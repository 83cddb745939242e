package dev.agentquota.mcp;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;
import org.springframework.ai.mcp.annotation.McpTool;
import org.springframework.ai.mcp.customizer.McpSyncServerCustomizer;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Primary;

/** A synchronous server that runs its tools on Reactor's workers instead of the request's thread. */
@SpringBootTest(
        classes = {ToolServerFixture.ServerConfiguration.class, OffloadedServedToolsTest.Tools.class},
        webEnvironment = SpringBootTest.WebEnvironment.RANDOM_PORT,
        properties = {"agent-quota.tools.search.quotas=budget", "agent-quota.tools.search.cost=0.4 usd"})
public class OffloadedServedToolsTest extends ToolServerFixture {
    public static class Tools {
        @McpTool(description = "Searches")
        public String search(String query) {
            return Thread.currentThread().getName();
        }

        @Bean
        @Primary
        McpSyncServerCustomizer offloadingCustomizer() {
            return server -> server.immediateExecution(false);
        }
    }

    @Test
    void chargesTenantOfHttpRequest() {
        assertThat(ServedToolsTest.callTool(connectAs("acme"), "search", "q").toString())
                .containsIgnoringCase("boundedElastic");

        assertThat(getSpentUsd("acme")).isEqualTo(0.4);
    }
}
