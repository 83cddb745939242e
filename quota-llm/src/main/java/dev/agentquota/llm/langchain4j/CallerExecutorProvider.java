package dev.agentquota.llm.langchain4j;

import dev.agentquota.Caller;
import dev.agentquota.spi.CallerContext;
import dev.langchain4j.spi.CapturedContext;
import dev.langchain4j.spi.ExecutorProvider;
import dev.langchain4j.spi.ServiceHelper;
import java.util.concurrent.Executor;
import org.jspecify.annotations.Nullable;

/**
 * Carries the caller into the tasks that LangChain4j offloads, such as concurrent tools and asynchronous agents.
 * LangChain4j has one global provider, so this one decorates the application's.
 */
record CallerExecutorProvider(@Nullable ExecutorProvider delegate) implements ExecutorProvider {

    /** Call this before each invocation, because the application may replace the provider at any time. */
    static void install() {
        ExecutorProvider provider = ExecutorProvider.get();
        if (!(provider instanceof CallerExecutorProvider)) {
            ExecutorProvider.set(new CallerExecutorProvider(
                    provider != null ? provider : ServiceHelper.loadFactory(ExecutorProvider.class)));
        }
    }

    /** Null selects LangChain4j's virtual threads, which inherit the caller. */
    @Override
    public @Nullable Executor executor() {
        Executor executor = delegate == null ? null : delegate.executor();
        return executor == null ? null : CallerContext.wrapInheriting(executor);
    }

    @Override
    public CapturedContext captureContext() {
        CapturedContext applicationContext = delegate == null ? CapturedContext.NONE : delegate.captureContext();
        Caller caller = CallerContext.capture();
        return task -> applicationContext.wrap(caller.wrapTask(task));
    }
}
