package dev.agentquota.llm.mcp.internal;

import static java.util.stream.Collectors.joining;

import dev.agentquota.Scope;
import dev.agentquota.llm.internal.tool.ToolIdentity;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.internal.tool.ToolResultReader;
import io.modelcontextprotocol.server.McpServerFeatures;
import io.modelcontextprotocol.server.McpStatelessServerFeatures;
import io.modelcontextprotocol.spec.McpSchema.CallToolRequest;
import io.modelcontextprotocol.spec.McpSchema.CallToolResult;
import io.modelcontextprotocol.spec.McpSchema.TextContent;
import java.util.function.BiFunction;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/** Wraps the handler of each kind of tool specification. */
public final class McpToolAdapter {
    private static final ToolResultReader<CallToolResult> RESULT_READER = new ToolResultReader<>(
            result -> Boolean.TRUE.equals(result.isError()),
            result -> result.content().stream()
                            .map(content -> content instanceof TextContent text ? text.text() : content.toString())
                            .collect(joining("\n"))
                    + "\n" + result.structuredContent());

    private McpToolAdapter() {}

    /** Returns null if {@code tool} is not a tool specification. */
    public static @Nullable String findToolName(Object tool) {
        return switch (tool) {
            case McpServerFeatures.SyncToolSpecification spec -> spec.tool().name();
            case McpServerFeatures.AsyncToolSpecification spec -> spec.tool().name();
            case McpStatelessServerFeatures.SyncToolSpecification spec ->
                spec.tool().name();
            case McpStatelessServerFeatures.AsyncToolSpecification spec ->
                spec.tool().name();
            // Tested by name, because an SDK without these classes must not load the adapter.
            default ->
                tool.getClass().getName().startsWith("io.modelcontextprotocol.modern.")
                        ? ModernMcpToolAdapter.findToolName(tool)
                        : null;
        };
    }

    /** Returns a limited copy of a tool specification, or {@code tool} itself if no rule matches it. */
    @SuppressWarnings("unchecked") // each copy has the final class of its original
    public static <T> T limitTool(ToolLimiter limiter, ToolIdentity identity, T tool) {
        if (!limiter.hasRuleFor(identity)) {
            return tool;
        }
        McpCallHandler<CallToolResult> handler = new McpCallHandler<>(
                limiter,
                identity,
                RESULT_READER,
                message -> CallToolResult.builder()
                        .addTextContent(message)
                        .isError(true)
                        .build());
        return (T)
                switch (tool) {
                    case McpServerFeatures.SyncToolSpecification spec ->
                        new McpServerFeatures.SyncToolSpecification(
                                spec.tool(), limitSync(handler, spec.callHandler()));
                    case McpServerFeatures.AsyncToolSpecification spec ->
                        new McpServerFeatures.AsyncToolSpecification(
                                spec.tool(), limitAsync(handler, spec.callHandler()));
                    case McpStatelessServerFeatures.SyncToolSpecification spec ->
                        new McpStatelessServerFeatures.SyncToolSpecification(
                                spec.tool(), limitSync(handler, spec.callHandler()));
                    case McpStatelessServerFeatures.AsyncToolSpecification spec ->
                        new McpStatelessServerFeatures.AsyncToolSpecification(
                                spec.tool(), limitAsync(handler, spec.callHandler()));
                    default -> ModernMcpToolAdapter.limitTool(limiter, identity, tool);
                };
    }

    private static <C> BiFunction<C, CallToolRequest, CallToolResult> limitSync(
            McpCallHandler<CallToolResult> handler, BiFunction<C, CallToolRequest, CallToolResult> delegate) {
        return (context, request) -> {
            try (Scope _ = SyncServerCallers.enterCaller(request)) {
                return handler.handleCall(request.arguments(), () -> delegate.apply(context, request));
            }
        };
    }

    private static <C> BiFunction<C, CallToolRequest, Mono<CallToolResult>> limitAsync(
            McpCallHandler<CallToolResult> handler, BiFunction<C, CallToolRequest, Mono<CallToolResult>> delegate) {
        return (context, request) ->
                handler.handleCallAsync(request.arguments(), () -> delegate.apply(context, request));
    }
}
