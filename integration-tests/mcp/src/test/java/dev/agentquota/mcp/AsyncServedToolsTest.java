package dev.agentquota.mcp;

import static org.assertj.core.api.Assertions.assertThat;

import io.modelcontextprotocol.client.McpSyncClient;
import org.junit.jupiter.api.Test;
import org.springframework.ai.tool.ToolCallbackProvider;
import org.springframework.ai.tool.annotation.Tool;
import org.springframework.ai.tool.method.MethodToolCallbackProvider;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.context.annotation.Bean;
import org.springframework.test.context.TestPropertySource;

/** An asynchronous, stateless server whose tools are callbacks. */
@SpringBootTest(
        classes = {ToolServerFixture.ServerConfiguration.class, AsyncServedToolsTest.Tools.class},
        webEnvironment = SpringBootTest.WebEnvironment.RANDOM_PORT)
@TestPropertySource(
        properties = {
            "spring.ai.mcp.server.protocol=STATELESS",
            "spring.ai.mcp.server.type=ASYNC",
            "agent-quota.tools.search.quotas=budget",
            "agent-quota.tools.search.cost=0.4 usd"
        })
public class AsyncServedToolsTest extends ToolServerFixture {
    public static class Tools {
        @Tool(description = "Searches")
        public String search(String query) {
            return "found";
        }

        @Bean
        ToolCallbackProvider callbacks() {
            return MethodToolCallbackProvider.builder().toolObjects(this).build();
        }
    }

    @Test
    void chargesTenantOfHttpRequest() {
        McpSyncClient client = connectAs("acme");

        assertThat(ServedToolsTest.callTool(client, "search", "q").isError()).isFalse();
        assertThat(ServedToolsTest.callTool(client, "search", "q").isError()).isFalse();
        assertThat(ServedToolsTest.callTool(client, "search", "q").toString()).contains("isError=true", "retry after");
        assertThat(ServedToolsTest.callTool(connectAs("globex"), "search", "q").isError())
                .isFalse();

        assertThat(getSpentUsd("acme")).isEqualTo(0.8);
    }
}
