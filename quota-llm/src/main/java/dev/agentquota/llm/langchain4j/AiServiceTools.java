package dev.agentquota.llm.langchain4j;

import dev.agentquota.llm.internal.tool.ToolIdentity;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.langchain4j.service.tool.AiServiceTool;
import dev.langchain4j.service.tool.DefaultToolExecutor;
import dev.langchain4j.service.tool.ToolExecutor;
import dev.langchain4j.service.tool.ToolProvider;
import dev.langchain4j.service.tool.ToolProviderRequest;
import dev.langchain4j.service.tool.ToolProviderResult;
import dev.langchain4j.service.tool.ToolService;
import java.lang.reflect.Field;
import java.lang.reflect.Proxy;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Replaces the tool executors and tool providers of an AI Service with limited ones. */
final class AiServiceTools {
    /** LangChain4j's Spring Boot starters may bring a release that has no hints. */
    private static final boolean HAS_HINTS = Stream.of(AiServiceTool.class.getMethods())
            .anyMatch(method -> method.getName().equals("hints"));

    private record LimitedToolProvider(ToolLimiter limiter, ToolProvider delegate) implements ToolProvider {
        @Override
        public @Nullable ToolProviderResult provideTools(ToolProviderRequest request) {
            ToolProviderResult result = delegate.provideTools(request);
            return result == null
                    ? null
                    : new ToolProviderResult(result.aiServiceTools().stream()
                            .map(this::limitTool)
                            .toList());
        }

        @Override
        public boolean isDynamic() {
            return delegate.isDynamic();
        }

        private AiServiceTool limitTool(AiServiceTool tool) {
            ToolExecutor executor = limitExecutor(limiter, tool.name(), tool.toolExecutor());
            AiServiceTool.Builder builder = tool.toBuilder().toolExecutor(executor);
            return (HAS_HINTS ? builder.hints(tool.hints()) : builder).build();
        }
    }

    private AiServiceTools() {}

    @SuppressWarnings("unchecked") // the field's declared type
    static void limitTools(ToolLimiter limiter, ToolService tools) {
        tools.toolExecutors().replaceAll((name, executor) -> limitExecutor(limiter, name, executor));
        // The accessor returns a copy, and no method removes a provider.
        Set<ToolProvider> providers = (Set<ToolProvider>) readField(ToolService.class, "toolProviders", tools);
        List<ToolProvider> limitedProviders = providers.stream()
                .map(provider ->
                        provider instanceof LimitedToolProvider ? provider : new LimitedToolProvider(limiter, provider))
                .toList();
        providers.clear();
        providers.addAll(limitedProviders);
    }

    private static ToolExecutor limitExecutor(ToolLimiter limiter, String name, ToolExecutor executor) {
        if (executor instanceof LimitedToolExecutor || executor instanceof LimitedToolExecutor.MethodExecutor) {
            return executor;
        }
        limiter.recordTool(ToolIdentity.of(name));
        if (!(executor instanceof DefaultToolExecutor methodExecutor)) {
            return new LimitedToolExecutor(limiter, ToolIdentity.of(name), executor);
        }
        // Quota annotations take effect only on a proxy.
        Class<?> type = readField(DefaultToolExecutor.class, "object", executor).getClass();
        boolean isProxy = Proxy.isProxyClass(type) || type.getName().contains("$$");
        ToolIdentity identity = new ToolIdentity(name, null, isProxy ? methodExecutor.originalMethod() : null);
        return new LimitedToolExecutor.MethodExecutor(
                methodExecutor, new LimitedToolExecutor(limiter, identity, executor));
    }

    private static Object readField(Class<?> type, String name, Object owner) {
        try {
            Field field = type.getDeclaredField(name);
            field.setAccessible(true);
            return field.get(owner);
        } catch (ReflectiveOperationException e) {
            throw new IllegalStateException(
                    "Unsupported LangChain4j version: cannot read " + type.getSimpleName() + "." + name, e);
        }
    }
}
