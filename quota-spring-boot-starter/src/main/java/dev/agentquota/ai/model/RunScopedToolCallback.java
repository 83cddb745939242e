package dev.agentquota.ai.model;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.llm.internal.meter.RefusalExceptions;
import dev.agentquota.llm.internal.tool.ToolErrors;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.tool.ToolCallSkippedException;
import dev.agentquota.spi.CallerContext;
import java.util.List;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.springframework.ai.chat.model.ToolContext;
import org.springframework.ai.chat.prompt.Prompt;
import org.springframework.ai.model.tool.ToolCallingChatOptions;
import org.springframework.ai.tool.ToolCallback;
import org.springframework.ai.tool.definition.ToolDefinition;
import org.springframework.ai.tool.execution.ToolExecutionException;
import org.springframework.ai.tool.metadata.ToolMetadata;

/**
 * A tool that runs as the caller of its tool loop on any thread. A run limit refusal is rethrown unwrapped, which ends
 * the loop, because Spring AI sends the model only the errors that it has wrapped.
 */
public final class RunScopedToolCallback implements ToolCallback {
    private final ToolCallback delegate;
    private final Caller caller;
    private final @Nullable ToolLimiter limiter;

    /** Whether the model accepts only JSON as a tool's result. */
    private final boolean requiresJson;

    private RunScopedToolCallback(
            ToolCallback delegate, Caller caller, @Nullable ToolLimiter limiter, boolean requiresJson) {
        this.delegate = delegate;
        this.caller = caller;
        this.limiter = limiter;
        this.requiresJson = requiresJson;
    }

    /** Returns {@code tool} wrapped to run as {@code caller}, under the rules of {@code limiter}. */
    public static ToolCallback wrapTool(ToolCallback tool, Caller caller, @Nullable ToolLimiter limiter) {
        return wrapTool(tool, caller, limiter, false);
    }

    private static ToolCallback wrapTool(
            ToolCallback tool, Caller caller, @Nullable ToolLimiter limiter, boolean requiresJson) {
        if (tool instanceof ProvidedToolCallback provided) {
            return wrapTool(provided.limited(), caller, limiter, requiresJson);
        }
        if (tool instanceof RunScopedToolCallback wrapped) {
            return new RunScopedToolCallback(
                    wrapped.delegate,
                    wrapped.caller.mergeWithOuter(caller),
                    wrapped.limiter != null ? wrapped.limiter : limiter,
                    requiresJson);
        }
        if (limiter != null && limiter.hasUnreportedRules()) {
            limiter.recordTool(ToolCallbackLimiter.identifyTool(tool));
        }
        return new RunScopedToolCallback(tool, caller, limiter, requiresJson);
    }

    /** Returns {@code prompt} with each of its tools wrapped to run as {@code caller}. */
    public static Prompt wrapTools(Prompt prompt, Caller caller, @Nullable ToolLimiter limiter) {
        if (!(prompt.getOptions() instanceof ToolCallingChatOptions options)) {
            return prompt;
        }
        List<ToolCallback> originalTools = options.getToolCallbacks();
        if (originalTools == null || originalTools.isEmpty()) {
            return prompt;
        }
        boolean requiresJson = options.getClass().getName().startsWith("org.springframework.ai.google.");
        List<ToolCallback> tools = originalTools.stream()
                .map(tool -> wrapTool(tool, caller, limiter, requiresJson))
                .toList();
        if (limiter != null) {
            limiter.reportUnmatchedPatterns();
        }
        return new Prompt(
                prompt.getInstructions(), options.mutate().toolCallbacks(tools).build());
    }

    @Override
    public ToolDefinition getToolDefinition() {
        return delegate.getToolDefinition();
    }

    @Override
    public ToolMetadata getToolMetadata() {
        return delegate.getToolMetadata();
    }

    @Override
    public String call(String input) {
        return callAsCaller(input, null, () -> delegate.call(input));
    }

    @Override
    public String call(String input, @Nullable ToolContext context) {
        return callAsCaller(input, context, () -> delegate.call(input, context));
    }

    private String callAsCaller(String input, @Nullable ToolContext context, Supplier<String> invocation) {
        try (Scope _ = caller.enter()) {
            try (Scope _ = CallerContext.enterTool()) {
                return limiter == null || !limiter.hasRules()
                        ? invocation.get()
                        : ToolCallbackLimiter.callTool(limiter, delegate, input, context, invocation);
            } catch (RuntimeException e) {
                throw translateError(e);
            }
        }
    }

    private RuntimeException translateError(RuntimeException error) {
        ToolCallSkippedException skip = ToolErrors.findFinalAnswerSkip(Caller.current(), error);
        RuntimeException translated = skip == null ? error : new ToolExecutionException(getToolDefinition(), skip);
        RefusalExceptions.throwIfRunLimitReached(translated);
        return requiresJson
                        && translated instanceof ToolExecutionException refusal
                        && ToolErrors.isMessageForModel(refusal.getCause())
                ? new JsonToolException(refusal)
                : translated;
    }
}
