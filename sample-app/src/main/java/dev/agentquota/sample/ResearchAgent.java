package dev.agentquota.sample;

import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.AgentRun;
import dev.agentquota.llm.FinalAnswers;
import io.modelcontextprotocol.client.McpSyncClient;
import org.jspecify.annotations.Nullable;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.mcp.SyncMcpToolCallbackProvider;
import org.springframework.ai.tool.ToolCallbackProvider;
import org.springframework.stereotype.Service;

/** Runs a tool loop over a remote MCP server's search, which {@code agent-quota.tools} limits and prices. */
@Service
@AgentPriority(agent = "research")
public class ResearchAgent {
    private final ChatClient model;
    private final ToolCallbackProvider searchTools;

    ResearchAgent(ChatClient model, McpSyncClient searchClient) {
        this.model = model;
        searchTools =
                SyncMcpToolCallbackProvider.builder().mcpClients(searchClient).build();
    }

    /** Each round of the tool loop, each search and the reply count towards the same run limit. */
    @AgentRun
    public @Nullable String investigateQuestion(String question) {
        String findings =
                model.prompt().user(question).tools(searchTools).call().content();
        if (FinalAnswers.isRunTruncated()) {
            return "(partial) " + findings;
        }
        return model.prompt()
                .system("Turn these findings into a reply to the customer.")
                .user("Findings: " + findings)
                .call()
                .content();
    }
}
