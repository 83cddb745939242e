package dev.agentquota.llm.mcp.internal;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.llm.internal.tool.ToolIdentity;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.internal.tool.ToolResultReader;
import dev.agentquota.spi.CallerContext;
import io.modelcontextprotocol.modern.McpSchema.CallToolOutcome;
import io.modelcontextprotocol.modern.McpSchema.CallToolResult;
import io.modelcontextprotocol.modern.McpSchema.TextContent;
import io.modelcontextprotocol.modern.server.McpAsyncNotifier;
import io.modelcontextprotocol.modern.server.McpAsyncResponse;
import io.modelcontextprotocol.modern.server.McpSyncNotifier;
import io.modelcontextprotocol.modern.server.McpSyncResponse;
import io.modelcontextprotocol.modern.server.feature.McpAsyncTool;
import io.modelcontextprotocol.modern.server.feature.McpSyncTool;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/**
 * Wraps the tools of the SDK's {@code modern} server. A handler there may return a body that runs later or never, so
 * the limited handler always streams, and admits the call inside its body. No permit is then left open.
 */
final class ModernMcpToolAdapter {
    private static final ToolResultReader<CallToolOutcome> RESULT_READER = new ToolResultReader<>(
            outcome -> outcome instanceof CallToolResult result && Boolean.TRUE.equals(result.isError()),
            outcome -> outcome instanceof CallToolResult result
                            && !result.content().isEmpty()
                            && result.content().getFirst() instanceof TextContent text
                    ? text.text() + "\n" + result
                    : outcome.toString());

    private ModernMcpToolAdapter() {}

    static @Nullable String findToolName(Object tool) {
        return switch (tool) {
            case McpSyncTool syncTool -> syncTool.definition().name();
            case McpAsyncTool asyncTool -> asyncTool.definition().name();
            default -> null;
        };
    }

    static Object limitTool(ToolLimiter limiter, ToolIdentity identity, Object tool) {
        McpCallHandler<CallToolOutcome> handler = new McpCallHandler<>(
                limiter,
                identity,
                RESULT_READER,
                message -> CallToolResult.builder()
                        .addContent(TextContent.builder(message).build())
                        .isError(true)
                        .build());
        return tool instanceof McpSyncTool syncTool
                ? limitSyncTool(handler, syncTool)
                : limitAsyncTool(handler, (McpAsyncTool) tool);
    }

    private static McpSyncTool limitSyncTool(McpCallHandler<CallToolOutcome> handler, McpSyncTool tool) {
        return McpSyncTool.of(tool.definition(), tool.requiredCapabilities(), (context, request) -> {
            Caller caller = CallerContext.capture();
            return McpSyncResponse.streaming(notifier -> {
                try (Scope _ = caller.restore()) {
                    return handler.handleCall(
                            request.arguments(), () -> getOutcome(tool.handler().call(context, request), notifier));
                }
            });
        });
    }

    private static McpAsyncTool limitAsyncTool(McpCallHandler<CallToolOutcome> handler, McpAsyncTool tool) {
        return McpAsyncTool.of(tool.definition(), tool.requiredCapabilities(), (context, request) -> {
            Caller caller = CallerContext.capture();
            return Mono.just(McpAsyncResponse.streaming(notifier -> {
                try (Scope _ = caller.restore()) {
                    return handler.handleCallAsync(
                            request.arguments(),
                            () -> tool.handler()
                                    .call(context, request)
                                    .flatMap(response -> getOutcome(response, notifier)));
                }
            }));
        });
    }

    private static CallToolOutcome getOutcome(McpSyncResponse<CallToolOutcome> response, McpSyncNotifier notifier) {
        return response instanceof McpSyncResponse.Streaming<CallToolOutcome> streaming
                ? streaming.body().run(notifier)
                : ((McpSyncResponse.Result<CallToolOutcome>) response).result();
    }

    private static Mono<CallToolOutcome> getOutcome(
            McpAsyncResponse<CallToolOutcome> response, McpAsyncNotifier notifier) {
        return response instanceof McpAsyncResponse.Streaming<CallToolOutcome> streaming
                ? streaming.body().run(notifier)
                : Mono.just(((McpAsyncResponse.Result<CallToolOutcome>) response).result());
    }
}
