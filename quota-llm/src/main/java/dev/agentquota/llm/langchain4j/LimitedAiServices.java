package dev.agentquota.llm.langchain4j;

import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.tool.ToolQuotas;
import dev.langchain4j.service.AiServiceContext;
import dev.langchain4j.service.AiServices;

/**
 * Builds AI Services whose tools are limited, including those of tool providers and MCP clients. Under Boot,
 * {@code AiServices.builder} applies {@code agent-quota.tools} without this.
 *
 * <pre>{@code
 * LimitedAiServices.builder(toolQuotas, Assistant.class).chatModel(model).tools(new SearchTools()).build();
 * }</pre>
 */
public final class LimitedAiServices {
    private LimitedAiServices() {}

    /** Like {@code AiServices.builder(serviceType)}. */
    public static <T> AiServices<T> builder(ToolQuotas toolQuotas, Class<T> serviceType) {
        return RunScopedAiServicesFactory.createBuilder(
                AiServiceContext.create(serviceType), ToolLimiter.of(toolQuotas));
    }
}
