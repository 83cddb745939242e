package dev.agentquota.llm.langchain4j;

import dev.agentquota.Caller;
import dev.agentquota.spi.CallerContext;
import dev.langchain4j.agentic.planner.AgentInstance;
import dev.langchain4j.agentic.scope.AgenticScope;
import dev.langchain4j.agentic.scope.DefaultAgenticScope;
import dev.langchain4j.agentic.supervisor.PlannerAgent;
import dev.langchain4j.agentic.supervisor.SupervisorPlanner;
import dev.langchain4j.invocation.LangChain4jManaged;
import java.lang.reflect.Field;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * Resolves the caller of an AI Service that is part of a workflow. Loaded only with {@code langchain4j-agentic}.
 *
 * <p>Supervisors and custom planners have no hook for an invocation. Outside a run, their first AI Service call starts one,
 * and their other calls find it in the agentic scope. A scope with a memory id spans invocations. There, a supervisor's next
 * invocation is recognised by the list of agents that it passes to its planner, a string that it rebuilds each time.
 */
final class AgentCallers {
    private static final String EXECUTION_CONTEXT_KEY = Caller.class.getName();

    /** @param agentList the argument of the planner call that started the run, if a planner did */
    private record WorkflowRun(Caller caller, @Nullable Object agentList) {}

    private final Class<?> serviceType;
    private volatile @Nullable AgentInstance agent;

    AgentCallers(Class<?> serviceType) {
        this.serviceType = serviceType;
    }

    /** An agent registers itself as a listener of its AI Service. */
    void onListenerRegistered(Object listener) {
        if (listener instanceof AgentInstance instance) {
            agent = instance;
        }
    }

    /** Returns the caller to enter for one invocation of the service. */
    Caller resolveCaller(Object @Nullable [] arguments) {
        if (!(LangChain4jManaged.current(AgenticScope.class) instanceof DefaultAgenticScope scope)) {
            return Caller.none();
        }
        Caller threadCaller = CallerContext.capture();
        Object agentList =
                serviceType == PlannerAgent.class && arguments != null && arguments.length > 1 ? arguments[1] : null;
        WorkflowRun run = threadCaller.run() == null ? findOrStartRun(scope, threadCaller, agentList) : null;
        Caller caller = run == null ? Caller.none() : threadCaller.mergeWithOuter(run.caller);
        AgentInstance instance = agent;
        return instance == null ? caller : caller.withAgent(instance.name());
    }

    @SuppressWarnings("ReferenceEquality") // an equal list that is another object belongs to a later invocation
    private @Nullable WorkflowRun findOrStartRun(
            DefaultAgenticScope scope, Caller threadCaller, @Nullable Object agentList) {
        synchronized (AgentCallers.class) {
            WorkflowRun run =
                    scope.executionContext(EXECUTION_CONTEXT_KEY) instanceof WorkflowRun stored ? stored : null;
            if (isEphemeral(scope)) {
                return run != null ? run : startRun(scope, threadCaller, agentList);
            }
            if (run != null && !Objects.equals(run.caller.tenant(), threadCaller.tenant())) {
                run = null;
            }
            if (agentList == null) {
                return hasSupervisorAsRoot() ? run : null;
            }
            return run == null || (agentList.equals(run.agentList) && agentList != run.agentList)
                    ? startRun(scope, threadCaller, agentList)
                    : run;
        }
    }

    private static WorkflowRun startRun(DefaultAgenticScope scope, Caller threadCaller, @Nullable Object agentList) {
        WorkflowRun run = new WorkflowRun(CallerContext.withImplicitRun(threadCaller), agentList);
        scope.writeExecutionContext(EXECUTION_CONTEXT_KEY, run);
        return run;
    }

    /** A service that is not an agent, such as the one that scores responses, is the supervisor's own. */
    private boolean hasSupervisorAsRoot() {
        AgentInstance root = agent;
        while (root != null && root.parent() != null) {
            root = root.parent();
        }
        return root == null || root.plannerType() == SupervisorPlanner.class;
    }

    private static boolean isEphemeral(DefaultAgenticScope scope) {
        try {
            Field kind = DefaultAgenticScope.class.getDeclaredField("kind");
            kind.setAccessible(true);
            return kind.get(scope) == DefaultAgenticScope.Kind.EPHEMERAL;
        } catch (ReflectiveOperationException e) {
            throw new IllegalStateException("Unsupported LangChain4j version: cannot read DefaultAgenticScope.kind", e);
        }
    }
}
