package dev.agentquota.llm.mcp;

import dev.agentquota.llm.internal.tool.ToolIdentity;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.mcp.internal.McpToolAdapter;
import dev.agentquota.llm.tool.ToolQuotas;

/**
 * Limits the tools that a server of the MCP Java SDK serves. Under Boot, tool beans are limited without this.
 *
 * <p>A call is made by the caller in the Reactor context, or else by that of the handling thread. A refused or skipped
 * call is answered with {@code isError}, and with the reason and the wait as its text.
 */
public final class LimitedMcpTools {
    private LimitedMcpTools() {}

    /**
     * Returns a limited copy of a {@code SyncToolSpecification} or an {@code AsyncToolSpecification}, stateless or not,
     * or of an {@code McpSyncTool} or an {@code McpAsyncTool}.
     *
     * @throws IllegalArgumentException if {@code tool} has another type
     */
    public static <T> T limitTool(ToolQuotas toolQuotas, T tool) {
        String name = McpToolAdapter.findToolName(tool);
        if (name == null) {
            throw new IllegalArgumentException(
                    "Not an MCP tool specification: " + tool.getClass().getName());
        }
        return McpToolAdapter.limitTool(ToolLimiter.of(toolQuotas), ToolIdentity.of(name), tool);
    }
}
