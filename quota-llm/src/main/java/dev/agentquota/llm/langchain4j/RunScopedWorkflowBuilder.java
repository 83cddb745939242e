package dev.agentquota.llm.langchain4j;

import dev.agentquota.Caller;
import dev.agentquota.spi.CallerContext;
import dev.langchain4j.agentic.UntypedAgent;
import dev.langchain4j.agentic.declarative.ConditionalAgent;
import dev.langchain4j.agentic.declarative.LoopAgent;
import dev.langchain4j.agentic.declarative.ParallelAgent;
import dev.langchain4j.agentic.declarative.ParallelMapperAgent;
import dev.langchain4j.agentic.declarative.SequenceAgent;
import dev.langchain4j.agentic.internal.AgentUtil;
import dev.langchain4j.agentic.planner.Planner;
import dev.langchain4j.agentic.workflow.ConditionalAgentService;
import dev.langchain4j.agentic.workflow.LoopAgentService;
import dev.langchain4j.agentic.workflow.ParallelAgentService;
import dev.langchain4j.agentic.workflow.ParallelMapperService;
import dev.langchain4j.agentic.workflow.SequentialAgentService;
import dev.langchain4j.agentic.workflow.WorkflowAgentsBuilder;
import dev.langchain4j.agentic.workflow.impl.ConditionalAgentServiceImpl;
import dev.langchain4j.agentic.workflow.impl.LoopAgentServiceImpl;
import dev.langchain4j.agentic.workflow.impl.ParallelAgentServiceImpl;
import dev.langchain4j.agentic.workflow.impl.ParallelMapperServiceImpl;
import dev.langchain4j.agentic.workflow.impl.SequentialAgentServiceImpl;
import java.lang.annotation.Annotation;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.concurrent.Executor;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Makes one invocation of an agentic workflow one run, and carries its caller into the workflow's executor.
 * LangChain4j discovers this class through the service loader.
 */
public final class RunScopedWorkflowBuilder implements WorkflowAgentsBuilder {

    /** For the service loader. */
    public RunScopedWorkflowBuilder() {}

    @Override
    public SequentialAgentService<UntypedAgent> sequenceBuilder() {
        return sequenceBuilder(UntypedAgent.class);
    }

    @Override
    public <T> SequentialAgentService<T> sequenceBuilder(Class<T> type) {
        return new SequentialAgentServiceImpl<>(type, findAgentMethod(type, SequenceAgent.class)) {
            @Override
            public T build(Supplier<Planner> plannerSupplier) {
                executor = wrapExecutor(executor);
                return wrapWorkflow(super.build(plannerSupplier));
            }
        };
    }

    @Override
    public ParallelAgentService<UntypedAgent> parallelBuilder() {
        return parallelBuilder(UntypedAgent.class);
    }

    @Override
    public <T> ParallelAgentService<T> parallelBuilder(Class<T> type) {
        return new ParallelAgentServiceImpl<>(type, findAgentMethod(type, ParallelAgent.class)) {
            @Override
            public T build(Supplier<Planner> plannerSupplier) {
                executor = wrapExecutor(executor);
                return wrapWorkflow(super.build(plannerSupplier));
            }
        };
    }

    @Override
    public LoopAgentService<UntypedAgent> loopBuilder() {
        return loopBuilder(UntypedAgent.class);
    }

    @Override
    public <T> LoopAgentService<T> loopBuilder(Class<T> type) {
        return new LoopAgentServiceImpl<>(type, findAgentMethod(type, LoopAgent.class)) {
            @Override
            public T build(Supplier<Planner> plannerSupplier) {
                executor = wrapExecutor(executor);
                return wrapWorkflow(super.build(plannerSupplier));
            }
        };
    }

    @Override
    public ConditionalAgentService<UntypedAgent> conditionalBuilder() {
        return conditionalBuilder(UntypedAgent.class);
    }

    @Override
    public <T> ConditionalAgentService<T> conditionalBuilder(Class<T> type) {
        return new ConditionalAgentServiceImpl<>(type, findAgentMethod(type, ConditionalAgent.class)) {
            @Override
            public T build(Supplier<Planner> plannerSupplier) {
                executor = wrapExecutor(executor);
                return wrapWorkflow(super.build(plannerSupplier));
            }
        };
    }

    @Override
    public ParallelMapperService<UntypedAgent> parallelMapperBuilder() {
        return parallelMapperBuilder(UntypedAgent.class);
    }

    @Override
    public <T> ParallelMapperService<T> parallelMapperBuilder(Class<T> type) {
        return new ParallelMapperServiceImpl<>(type, findAgentMethod(type, ParallelMapperAgent.class)) {
            @Override
            public T build(Supplier<Planner> plannerSupplier) {
                executor = wrapExecutor(executor);
                return wrapWorkflow(super.build(plannerSupplier));
            }
        };
    }

    private static @Nullable Method findAgentMethod(Class<?> type, Class<? extends Annotation> annotation) {
        return type == UntypedAgent.class ? null : AgentUtil.validateAgentClass(type, false, annotation);
    }

    private static @Nullable Executor wrapExecutor(@Nullable Executor executor) {
        return executor == null ? null : CallerContext.wrapInheriting(executor);
    }

    /** An instance from a framework's {@code agentInstanceFactory} is returned unchanged, since it is used by its class. */
    private static <T> T wrapWorkflow(T workflow) {
        return Proxy.isProxyClass(workflow.getClass())
                ? RunScopedProxy.createProxy(workflow, false, _ -> Caller.none())
                : workflow;
    }
}
