package dev.agentquota.llm.langchain4j;

import dev.agentquota.Caller;
import dev.agentquota.llm.internal.meter.RefusalExceptions;
import dev.agentquota.llm.internal.tool.ToolErrors;
import dev.agentquota.llm.internal.tool.ToolLimiter;
import dev.agentquota.llm.internal.tool.ToolLimiterRegistry;
import dev.agentquota.llm.tool.ToolCallSkippedException;
import dev.langchain4j.observability.api.event.AiServiceEvent;
import dev.langchain4j.observability.api.listener.AiServiceListener;
import dev.langchain4j.service.AiServiceContext;
import dev.langchain4j.service.AiServices;
import dev.langchain4j.service.tool.ToolErrorHandlerResult;
import dev.langchain4j.service.tool.ToolExecutionErrorHandler;
import dev.langchain4j.service.tool.ToolService;
import dev.langchain4j.spi.services.AiServicesFactory;
import java.lang.reflect.Constructor;
import java.lang.reflect.Method;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Starts a run for each AI Service call that is not already in one, and ends the tool loop when a run limit refuses a
 * tool. LangChain4j discovers this factory through the service loader.
 */
public final class RunScopedAiServicesFactory implements AiServicesFactory {
    private static final Set<String> ASYNC_RETURN_TYPES =
            Set.of("CompletableFuture", "CompletionStage", "Publisher", "Mono");

    /** For the service loader. */
    public RunScopedAiServicesFactory() {}

    @Override
    public <T> AiServices<T> create(AiServiceContext serviceContext) {
        return createBuilder(serviceContext, null);
    }

    /** @param explicitLimiter null to use the application context's, if there is one */
    static <T> AiServices<T> createBuilder(AiServiceContext serviceContext, @Nullable ToolLimiter explicitLimiter) {
        return new AiServices<T>(serviceContext) {
            private final @Nullable AgentCallers agentCallers =
                    LangChain4jFeatures.AGENTIC ? new AgentCallers(serviceContext.aiServiceClass) : null;

            @Override
            public <E extends AiServiceEvent> AiServices<T> registerListener(AiServiceListener<E> listener) {
                if (agentCallers != null) {
                    agentCallers.onListenerRegistered(listener);
                }
                return super.registerListener(listener);
            }

            @Override
            @SuppressWarnings("unchecked")
            public T build() {
                installRunLimitErrorHandler(context.toolService, context.aiServiceClass);
                ToolLimiter limiter = explicitLimiter != null
                        ? explicitLimiter
                        : ToolLimiterRegistry.findLimiter(
                                context.chatModel != null ? context.chatModel : context.streamingChatModel);
                if (limiter != null && limiter.hasRules()) {
                    AiServiceTools.limitTools(limiter, context.toolService);
                }
                if (LangChain4jFeatures.CURRENT_INVOCATION
                        && Stream.of(context.aiServiceClass.getMethods())
                                .anyMatch(RunScopedAiServicesFactory::isNonBlocking)) {
                    InvocationCallers.registerListener(context.eventListenerRegistrar);
                }
                Object service = createDefaultBuilder(context).build();
                boolean hasTools =
                        !context.toolService.toolExecutors().isEmpty() || hasToolProvider(context.toolService);
                return RunScopedProxy.createProxy(
                        (T) service, hasTools, agentCallers == null ? _ -> Caller.none() : agentCallers::resolveCaller);
            }
        };
    }

    /**
     * Uses reflection, because LangChain4j does not expose its default builder once a factory is registered. All
     * builder state is in {@code context}.
     */
    private static AiServices<?> createDefaultBuilder(AiServiceContext context) {
        try {
            Constructor<?> constructor = Class.forName(
                            "dev.langchain4j.service.DefaultAiServices", true, AiServices.class.getClassLoader())
                    .getDeclaredConstructor(AiServiceContext.class);
            constructor.setAccessible(true);
            return (AiServices<?>) constructor.newInstance(context);
        } catch (ReflectiveOperationException e) {
            throw new IllegalStateException("Unsupported LangChain4j version: cannot instantiate DefaultAiServices", e);
        }
    }

    @SuppressWarnings({"deprecation", "removal"}) // older releases have no toolProviders()
    private static boolean hasToolProvider(ToolService tools) {
        return tools.toolProvider() != null;
    }

    private static boolean isNonBlocking(Method method) {
        String returnType = method.getReturnType().getSimpleName();
        return ASYNC_RETURN_TYPES.contains(returnType) || returnType.equals("Flux");
    }

    /** Asynchronous methods have a different default error handler, which is preserved. */
    private static void installRunLimitErrorHandler(ToolService tools, Class<?> serviceType) {
        Set<String> asyncMethodNames = Stream.of(serviceType.getMethods())
                .filter(method -> !method.isDefault()
                        && ASYNC_RETURN_TYPES.contains(method.getReturnType().getSimpleName()))
                .map(Method::getName)
                .collect(Collectors.toSet());
        ToolExecutionErrorHandler syncHandler = tools.executionErrorHandler();
        ToolExecutionErrorHandler asyncHandler =
                asyncMethodNames.isEmpty() ? syncHandler : tools.asyncExecutionErrorHandler();
        tools.executionErrorHandler((error, errorContext) -> {
            Throwable skip = error instanceof ToolCallSkippedException
                    ? error
                    : ToolErrors.findFinalAnswerSkip(Caller.current(), error);
            if (skip != null) {
                return ToolErrorHandlerResult.text(skip.getMessage());
            }
            RefusalExceptions.throwIfRunLimitReached(error);
            ToolExecutionErrorHandler handler =
                    asyncMethodNames.contains(errorContext.invocationContext().methodName())
                            ? asyncHandler
                            : syncHandler;
            // Only the default handler of asynchronous methods differs, and it would end the loop at a refusal.
            return !handler.equals(syncHandler) && ToolErrors.isMessageForModel(error)
                    ? ToolErrorHandlerResult.text(error.getMessage())
                    : handler.handle(error, errorContext);
        });
    }
}
