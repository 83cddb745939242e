package dev.agentquota.llm.tool;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.Quotas;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Limits and prices an agent's tools by name. Under Boot this is a bean that {@code agent-quota.tools} configures.
 * Thread-safe.
 *
 * <pre>{@code
 * ToolQuotas tools = ToolQuotas.builder(quotas)
 *         .tool("web_search", tool -> tool.quotas("budget", "search").cost("0.005 usd"))
 *         .build();
 * }</pre>
 */
public interface ToolQuotas {
    static ToolQuotasBuilder builder(Quotas quotas) {
        return new ToolQuotasBuilder(quotas);
    }

    /**
     * Runs one call of a tool as the current caller, blocking until its quotas admit it. If {@code body} throws, the
     * cost is refunded, except on a timeout or a cancellation.
     *
     * @param arguments the call's arguments as JSON. The repeat check keeps only a hash of them and of the result.
     * @throws QuotaExceededException if the call is refused; unless the reason is {@code RUN_LIMIT}, give the model its
     *     message
     * @throws ToolCallSkippedException if the call is skipped; give the model its message
     */
    <T extends @Nullable Object> T call(String toolName, String arguments, Supplier<T> body);
}
