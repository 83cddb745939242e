package dev.agentquota.ai.model;

import dev.agentquota.llm.internal.tool.ToolErrors;
import dev.agentquota.llm.internal.tool.ToolIdentity;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.internal.tool.ToolResultReader;
import java.lang.reflect.Method;
import java.util.Optional;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.springframework.ai.chat.model.ToolContext;
import org.springframework.ai.tool.ToolCallback;
import org.springframework.ai.tool.execution.ToolExecutionException;
import org.springframework.ai.tool.method.MethodToolCallback;
import org.springframework.aop.support.AopUtils;
import org.springframework.util.ReflectionUtils;

/** Applies {@code agent-quota.tools} to a call of a Spring AI tool. */
final class ToolCallbackLimiter {
    private record AdmittedCall(String toolName, @Nullable ToolContext context) {}

    /**
     * Keeps a call from paying twice when an application's decorator stands between two of our wrappers. A sub-agent's
     * call of a tool with the same name has another context.
     */
    private static final ScopedValue<AdmittedCall> ADMITTED_CALL = ScopedValue.newInstance();

    /** The accessor that the callbacks of MCP clients have, which are an optional dependency. */
    private static final ClassValue<Optional<Method>> REMOTE_NAME_ACCESSORS = new ClassValue<>() {
        @Override
        protected Optional<Method> computeValue(Class<?> type) {
            return Optional.ofNullable(ReflectionUtils.findMethod(type, "getOriginalToolName"))
                    .filter(Method::trySetAccessible);
        }
    };

    private ToolCallbackLimiter() {}

    static ToolIdentity identifyTool(ToolCallback tool) {
        String remoteName = REMOTE_NAME_ACCESSORS
                .get(tool.getClass())
                .map(accessor -> String.valueOf(ReflectionUtils.invokeMethod(accessor, tool)))
                .orElse(null);
        // Quota annotations take effect only on a proxy.
        boolean isProxyMethod =
                tool instanceof MethodToolCallback && AopUtils.isAopProxy(PrivateFields.getValue(tool, "toolObject"));
        return new ToolIdentity(
                tool.getToolDefinition().name(),
                remoteName,
                isProxyMethod ? (Method) PrivateFields.getValue(tool, "toolMethod") : null);
    }

    @SuppressWarnings("ReferenceEquality") // a context identifies one round of tool calls
    static String callTool(
            ToolLimiter limiter,
            ToolCallback tool,
            String input,
            @Nullable ToolContext context,
            Supplier<String> body) {
        ToolIdentity identity = identifyTool(tool);
        if (ADMITTED_CALL.isBound()
                && ADMITTED_CALL.get().toolName.equals(identity.name())
                && (context == null || context == ADMITTED_CALL.get().context)) {
            return body.get();
        }
        try {
            return limiter.getTool(identity)
                    .call(
                            input,
                            () -> ScopedValue.where(ADMITTED_CALL, new AdmittedCall(identity.name(), context))
                                    .call(body::get),
                            ToolResultReader.forPlainValues());
        } catch (RuntimeException e) {
            // Spring AI sends the model only the errors of this type.
            throw ToolErrors.isMessageForModel(e) ? new ToolExecutionException(tool.getToolDefinition(), e) : e;
        }
    }
}
