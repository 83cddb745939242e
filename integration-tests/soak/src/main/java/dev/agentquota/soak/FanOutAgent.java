package dev.agentquota.soak;

import dev.agentquota.Caller;
import dev.agentquota.Priority;
import dev.agentquota.Scope;
import java.time.Duration;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Consumer;

/** A run whose sub-agents each call the model and a paid tool, with only the caller that their thread inherits. */
final class FanOutAgent {
    /** Their calls exceed {@link SoakSettings#RUN_REQUEST_LIMIT}, so a sub-agent that escapes the run is detected. */
    private static final int SUB_AGENT_COUNT = 4;

    private static final int PROMPT_LENGTH = 100;

    private final RateLimitedOperations operations;
    private final CallLogger callLogger;

    FanOutAgent(RateLimitedOperations operations, CallLogger callLogger) {
        this.operations = operations;
        this.callLogger = callLogger;
    }

    /** Runs {@code onStarted} between the first call of the run and those of its sub-agents. */
    void executeRun(Runnable onStarted) {
        Caller parent = Caller.agent("planner")
                .withTenant(SoakSettings.FAN_OUT_TENANT)
                .withPriority(Priority.HIGH)
                .withMaxWait(Duration.ofSeconds(30))
                .withRun(callLogger.createUniqueName());
        try (Scope scope = parent.enter();
                ExecutorService subAgents = Executors.newVirtualThreadPerTaskExecutor()) {
            executeCall(parent, SoakSettings.TOOL_NAME, operations::callTool);
            onStarted.run();
            for (int i = 0; i < SUB_AGENT_COUNT; i++) {
                subAgents.execute(() -> {
                    executeCall(parent, SoakSettings.LLM_QUOTA, callId -> operations.callModel(callId, PROMPT_LENGTH));
                    executeCall(parent, SoakSettings.TOOL_NAME, operations::callTool);
                });
            }
        }
    }

    private void executeCall(Caller parent, String target, Consumer<String> call) {
        String callId = callLogger.logRequest(parent, target, SoakSettings.FAN_OUT_TENANT);
        try {
            call.accept(callId);
            callLogger.logOutcome(callId, "done");
        } catch (RuntimeException e) {
            callLogger.logOutcome(callId, CallLogger.describeOutcome(e));
        }
    }
}
