package dev.agentquota.mcp;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.annotation.RateLimited;
import io.modelcontextprotocol.client.McpClient;
import io.modelcontextprotocol.client.McpSyncClient;
import io.modelcontextprotocol.client.transport.HttpClientStreamableHttpTransport;
import io.modelcontextprotocol.spec.McpSchema.CallToolRequest;
import io.modelcontextprotocol.spec.McpSchema.CallToolResult;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.ai.chat.messages.AssistantMessage;
import org.springframework.ai.chat.messages.Message;
import org.springframework.ai.chat.messages.ToolResponseMessage;
import org.springframework.ai.chat.model.ChatResponse;
import org.springframework.ai.chat.model.Generation;
import org.springframework.ai.chat.prompt.Prompt;
import org.springframework.ai.mcp.annotation.McpTool;
import org.springframework.ai.model.tool.ToolCallingChatOptions;
import org.springframework.ai.model.tool.ToolCallingManager;
import org.springframework.ai.tool.ToolCallbackProvider;
import org.springframework.ai.tool.annotation.Tool;
import org.springframework.ai.tool.method.MethodToolCallbackProvider;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.context.annotation.Bean;
import org.springframework.test.annotation.DirtiesContext;

/** The tool result for a refused call contains the retry delay and does not reveal the key. */
@DirtiesContext
@SpringBootTest(
        classes = {RefusedToolTest.App.class, RefusedToolTest.Tools.class},
        webEnvironment = SpringBootTest.WebEnvironment.RANDOM_PORT,
        properties = {
            "server.address=127.0.0.1",
            "server.shutdown=immediate",
            "spring.ai.mcp.server.protocol=STREAMABLE"
        })
public class RefusedToolTest {
    @RateLimited(quota = "tools", value = "1/min", key = "'account-' + #query", maxWait = "0")
    public static class Tools {
        @McpTool(name = "annotated", description = "Searches")
        public String annotated(String query) {
            return "found";
        }

        @Tool(name = "callback", description = "Searches")
        public String callback(String query) {
            return "found";
        }
    }

    @EnableAutoConfiguration
    static class App {
        @Bean
        ManualTimeSource time() {
            return new ManualTimeSource();
        }

        @Bean
        ToolCallbackProvider callbacks(Tools tools) {
            return MethodToolCallbackProvider.builder().toolObjects(tools).build();
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"annotated", "callback"})
    void reportsRetryDelayWithoutKeyOverMcp(String tool, @Value("${local.server.port}") int port) {
        try (McpSyncClient client = McpClient.sync(HttpClientStreamableHttpTransport.builder("http://127.0.0.1:" + port)
                        .build())
                .requestTimeout(Duration.ofMinutes(1))
                .build()) {
            client.initialize();
            CallToolRequest request = CallToolRequest.builder(tool)
                    .arguments(Map.of("query", tool))
                    .build();
            assertThat(client.callTool(request).content().toString()).contains("found");

            CallToolResult refused = client.callTool(request);
            assertThat(refused.isError()).isTrue();
            assertContainsRetryDelayButNoKey(refused.toString());
        }
    }

    @Test
    void reportsRetryDelayWithoutKeyInChatToolLoop(@Autowired ToolCallbackProvider callbacks) {
        Prompt prompt = new Prompt(
                "question",
                ToolCallingChatOptions.builder()
                        .toolCallbacks(callbacks.getToolCallbacks())
                        .build());
        AssistantMessage twoCalls = AssistantMessage.builder()
                .toolCalls(List.of(
                        new AssistantMessage.ToolCall("1", "function", "callback", "{\"query\":\"a\"}"),
                        new AssistantMessage.ToolCall("2", "function", "callback", "{\"query\":\"a\"}")))
                .build();

        List<Message> history = ToolCallingManager.builder()
                .build()
                .executeToolCalls(prompt, new ChatResponse(List.of(new Generation(twoCalls))))
                .conversationHistory();

        ToolResponseMessage toolResponse = (ToolResponseMessage) history.get(history.size() - 1);
        assertContainsRetryDelayButNoKey(toolResponse.getResponses().get(1).responseData());
    }

    private static void assertContainsRetryDelayButNoKey(String toolResult) {
        assertThat(toolResult).containsPattern("(?i)retry after (60|1 ?min)").doesNotContain("account-");
    }
}
