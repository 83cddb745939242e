package dev.agentquota.llm.mcp.internal;

import dev.agentquota.Caller;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.llm.internal.tool.ToolIdentity;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.internal.tool.ToolResultReader;
import dev.agentquota.llm.tool.ToolCallSkippedException;
import dev.agentquota.spi.CallerContext;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/**
 * Runs the calls of one served tool. MCP has no error code for a rate limit, so a refusal is an error result.
 *
 * @param toErrorResult creates the error result that has a given text
 */
record McpCallHandler<R>(
        ToolLimiter limiter, ToolIdentity identity, ToolResultReader<R> reader, Function<String, R> toErrorResult) {

    R handleCall(@Nullable Object arguments, Supplier<R> body) {
        try {
            return limiter.getTool(identity).call(arguments, body, reader);
        } catch (QuotaExceededException | ToolCallSkippedException refusal) {
            return toErrorResult.apply(String.valueOf(refusal.getMessage()));
        }
    }

    Mono<R> handleCallAsync(@Nullable Object arguments, Supplier<Mono<R>> body) {
        Caller threadCaller = CallerContext.capture();
        return Mono.deferContextual(context -> {
                    Caller caller = context.<Caller>getOrEmpty(Caller.class).orElse(threadCaller);
                    Mono<R> result = Mono.defer(body)
                            .contextWrite(inner -> inner.putAll(context).put(Caller.class, caller));
                    return Mono.fromFuture(
                            limiter.getTool(identity).callAsync(caller, arguments, result::toFuture, reader));
                })
                .onErrorResume(
                        error -> error instanceof QuotaExceededException || error instanceof ToolCallSkippedException,
                        refusal -> Mono.just(toErrorResult.apply(String.valueOf(refusal.getMessage()))));
    }
}
