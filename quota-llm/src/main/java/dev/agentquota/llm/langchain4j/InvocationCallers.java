package dev.agentquota.llm.langchain4j;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.Caller;
import dev.agentquota.spi.CallerContext;
import dev.langchain4j.internal.CurrentInvocation;
import dev.langchain4j.invocation.CapturedContextSupport;
import dev.langchain4j.invocation.InvocationContext;
import dev.langchain4j.observability.api.AiServiceListenerRegistrar;
import dev.langchain4j.observability.api.listener.AiServiceRequestIssuedListener;
import java.util.Objects;
import java.util.UUID;

/**
 * Finds the caller of a non-blocking AI Service invocation. Its model requests are sent by whichever thread completed the
 * previous stage, such as a tool's future, so they are matched by the invocation id that LangChain4j makes current.
 */
final class InvocationCallers {
    /** An entry lasts as long as its invocation references the id. */
    private static final Cache<UUID, Caller> CALLERS_BY_INVOCATION_ID =
            Caffeine.newBuilder().weakKeys().executor(Runnable::run).build();

    private InvocationCallers() {}

    static void registerListener(AiServiceListenerRegistrar registrar) {
        registrar.register((AiServiceRequestIssuedListener) event -> recordCaller(event.invocationContext()));
    }

    /** The context that {@link CallerExecutorProvider} captured can be read only by running a task in it. */
    private static void recordCaller(InvocationContext context) {
        CapturedContextSupport.restoringIn(Runnable::run, context)
                .execute(() -> CALLERS_BY_INVOCATION_ID.put(context.invocationId(), CallerContext.capture()));
    }

    /** Returns the current invocation's caller, unless {@code threadCaller} is in the same run and so is more specific. */
    static Caller resolveCaller(Caller threadCaller) {
        UUID invocationId = CurrentInvocation.invocationId();
        Caller caller = invocationId == null ? null : CALLERS_BY_INVOCATION_ID.getIfPresent(invocationId);
        return caller == null || Objects.equals(caller.run(), threadCaller.run()) ? threadCaller : caller;
    }
}
