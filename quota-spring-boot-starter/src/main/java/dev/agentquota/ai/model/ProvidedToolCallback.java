package dev.agentquota.ai.model;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.support.ReactorCaller;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import org.springframework.ai.chat.model.ToolContext;
import org.springframework.ai.chat.prompt.Prompt;
import org.springframework.ai.model.tool.ToolCallingChatOptions;
import org.springframework.ai.model.tool.internal.ToolCallReactiveContextHolder;
import org.springframework.ai.tool.ToolCallback;
import org.springframework.ai.tool.definition.ToolDefinition;
import org.springframework.ai.tool.metadata.ToolMetadata;
import reactor.util.context.ContextView;

/** A tool of a provider bean or of a prompt to a model bean, which stays limited in a {@code ChatClient} that has none of our advisors. */
public record ProvidedToolCallback(ToolCallback original, ToolCallback limited) implements ToolCallback {
    /** The entry that Spring AI's MCP server puts in the context. There the tool's specification is limited instead. */
    private static final String MCP_EXCHANGE_KEY = "exchange";

    /** Returns {@code tool} itself if no rule matches it. */
    public static ToolCallback wrapTool(ToolCallback tool, ToolLimiter limiter) {
        return tool instanceof ProvidedToolCallback || !limiter.hasRuleFor(ToolCallbackLimiter.identifyTool(tool))
                ? tool
                : new ProvidedToolCallback(tool, RunScopedToolCallback.wrapTool(tool, Caller.none(), limiter));
    }

    /**
     * Limits the tools of a prompt that no advisor has seen. Its options are changed in place, because the tool loop that
     * sent the prompt takes the callbacks from them once the model has answered.
     */
    static void wrapToolsInPlace(Prompt prompt, ToolLimiter limiter) {
        if (!(prompt.getOptions() instanceof ToolCallingChatOptions options) || options.getToolCallbacks() == null) {
            return;
        }
        List<ToolCallback> tools = options.getToolCallbacks();
        List<ToolCallback> limitedTools = tools.stream()
                .map(tool -> tool instanceof RunScopedToolCallback ? tool : wrapTool(tool, limiter))
                .toList();
        if (!limitedTools.equals(tools)) {
            PrivateFields.setValue(options, "toolCallbacks", limitedTools);
        }
    }

    /** Returns the caller of the stream whose tools this thread is running, if any. */
    public static Caller getStreamCaller() {
        ContextView context = ToolCallReactiveContextHolder.getContext();
        return context.<Caller>getOrEmpty(Caller.class)
                .or(() -> Optional.ofNullable(ReactorCaller.findWaitingCaller(context)))
                .orElse(Caller.none());
    }

    @Override
    public ToolDefinition getToolDefinition() {
        return original.getToolDefinition();
    }

    @Override
    public ToolMetadata getToolMetadata() {
        return original.getToolMetadata();
    }

    @Override
    public String call(String input) {
        return limited.call(input);
    }

    @Override
    public String call(String input, @Nullable ToolContext context) {
        Object exchange = context == null ? null : context.getContext().get(MCP_EXCHANGE_KEY);
        if (exchange != null && exchange.getClass().getName().startsWith("io.modelcontextprotocol.")) {
            return original.call(input, context);
        }
        try (Scope _ = getStreamCaller().enter()) {
            return limited.call(input, context);
        }
    }
}
