package dev.agentquota.llm.mcp.internal;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.spi.CallerContext;
import io.modelcontextprotocol.server.McpServerFeatures;
import io.modelcontextprotocol.server.McpStatelessServerFeatures;
import io.modelcontextprotocol.server.McpStatelessSyncServer;
import io.modelcontextprotocol.server.McpSyncServer;
import io.modelcontextprotocol.spec.McpSchema.CallToolRequest;
import io.modelcontextprotocol.spec.McpSchema.CallToolResult;
import java.lang.reflect.Field;
import java.util.List;
import java.util.Objects;
import java.util.function.BiFunction;
import reactor.core.publisher.Mono;

/**
 * Carries the caller of an HTTP request to a synchronous tool. Unless it is built with {@code immediateExecution}, a
 * server runs such a tool on a Reactor worker and gives it no Reactor context. The SDK has no hook before that switch, so
 * the server's own asynchronous handlers are wrapped, and the caller travels with the request object.
 */
public final class SyncServerCallers {
    /** Keyed by identity. An entry lasts for one call. */
    private static final Cache<CallToolRequest, Caller> CALLERS =
            Caffeine.newBuilder().weakKeys().executor(Runnable::run).build();

    private SyncServerCallers() {}

    /** Wraps the tools of {@code server} if it is a synchronous MCP server, and otherwise does nothing. */
    @SuppressWarnings("unchecked") // the fields' declared types
    public static void captureCallers(Object server) {
        if (server instanceof McpSyncServer) {
            ((List<McpServerFeatures.AsyncToolSpecification>) readTools(server))
                    .replaceAll(spec ->
                            new McpServerFeatures.AsyncToolSpecification(spec.tool(), wrapHandler(spec.callHandler())));
        } else if (server instanceof McpStatelessSyncServer) {
            ((List<McpStatelessServerFeatures.AsyncToolSpecification>) readTools(server))
                    .replaceAll(spec -> new McpStatelessServerFeatures.AsyncToolSpecification(
                            spec.tool(), wrapHandler(spec.callHandler())));
        }
    }

    /** Enters the caller that was captured for {@code request}, if any. */
    static Scope enterCaller(CallToolRequest request) {
        return Objects.requireNonNullElse(CALLERS.getIfPresent(request), Caller.none())
                .enter();
    }

    private static <C> BiFunction<C, CallToolRequest, Mono<CallToolResult>> wrapHandler(
            BiFunction<C, CallToolRequest, Mono<CallToolResult>> handler) {
        return (exchange, request) -> Mono.deferContextual(context -> {
            CALLERS.put(request, context.<Caller>getOrEmpty(Caller.class).orElseGet(CallerContext::capture));
            return handler.apply(exchange, request).doFinally(_ -> CALLERS.invalidate(request));
        });
    }

    private static Object readTools(Object syncServer) {
        try {
            return readField(readField(syncServer, "asyncServer"), "tools");
        } catch (ReflectiveOperationException e) {
            throw new IllegalStateException(
                    "Unsupported MCP SDK version: cannot read the tools of "
                            + syncServer.getClass().getName(),
                    e);
        }
    }

    private static Object readField(Object owner, String name) throws ReflectiveOperationException {
        Field field = owner.getClass().getDeclaredField(name);
        field.setAccessible(true);
        return field.get(owner);
    }
}
