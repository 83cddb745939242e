package dev.agentquota.llm.langchain4j;

import dev.agentquota.llm.internal.tool.LimitedTool;
import dev.agentquota.llm.internal.tool.ToolIdentity;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.internal.tool.ToolResultReader;
import dev.agentquota.spi.CallerContext;
import dev.langchain4j.agent.tool.ToolExecutionRequest;
import dev.langchain4j.data.message.TextContent;
import dev.langchain4j.invocation.InvocationContext;
import dev.langchain4j.service.tool.DefaultToolExecutor;
import dev.langchain4j.service.tool.ToolExecutionResult;
import dev.langchain4j.service.tool.ToolExecutor;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;

/** Admits and settles the calls of one tool. A refusal is thrown, for the service's error handler to answer. */
record LimitedToolExecutor(ToolLimiter limiter, ToolIdentity identity, ToolExecutor delegate) implements ToolExecutor {
    private static final ToolResultReader<ToolExecutionResult> RESULT_READER = new ToolResultReader<>(
            ToolExecutionResult::isError,
            result -> result.resultContents().stream()
                    .map(content -> content instanceof TextContent text ? text.text() : "#" + content.hashCode())
                    .collect(Collectors.joining("\n")));

    /** LangChain4j reads a tool's guardrails and approval settings from the method of this class of executor. */
    static final class MethodExecutor extends DefaultToolExecutor {
        private final DefaultToolExecutor original;
        private final ToolExecutor limited;

        MethodExecutor(DefaultToolExecutor original, ToolExecutor limited) {
            super(original, original.originalMethod());
            this.original = original;
            this.limited = limited;
        }

        @Override
        public Class<?> targetClass() {
            return original.targetClass();
        }

        @Override
        public ToolExecutionResult executeWithContext(ToolExecutionRequest request, InvocationContext context) {
            return limited.executeWithContext(request, context);
        }

        @Override
        public CompletableFuture<ToolExecutionResult> executeAsync(
                ToolExecutionRequest request, InvocationContext context) {
            return limited.executeAsync(request, context);
        }
    }

    @Override
    public String execute(ToolExecutionRequest request, Object memoryId) {
        return getTool()
                .call(
                        request.arguments(),
                        () -> delegate.execute(request, memoryId),
                        ToolResultReader.forPlainValues());
    }

    @Override
    public ToolExecutionResult executeWithContext(ToolExecutionRequest request, InvocationContext context) {
        return getTool().call(request.arguments(), () -> delegate.executeWithContext(request, context), RESULT_READER);
    }

    @Override
    public CompletableFuture<ToolExecutionResult> executeAsync(
            ToolExecutionRequest request, InvocationContext context) {
        return getTool()
                .callAsync(
                        CallerContext.capture(),
                        request.arguments(),
                        () -> delegate.executeAsync(request, context),
                        RESULT_READER);
    }

    private LimitedTool getTool() {
        limiter.reportUnmatchedPatterns();
        return limiter.getTool(identity);
    }
}
