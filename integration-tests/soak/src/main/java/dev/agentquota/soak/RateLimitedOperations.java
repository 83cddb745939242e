package dev.agentquota.soak;

import dev.agentquota.annotation.Cost;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.soak.SoakLogEntry.EventType;
import java.time.Duration;
import org.springframework.ai.chat.client.ChatClient;
import reactor.core.publisher.Mono;

/** The rate-limited methods under test. Each logs from inside its body, without querying the library. */
class RateLimitedOperations {
    private final ChatClient chatClient;
    private final ModelRequestLogger requestLogger;
    private final SoakLog eventLog;
    private final PaidTool paidTool;

    RateLimitedOperations(
            ChatClient chatClient, ModelRequestLogger requestLogger, SoakLog eventLog, PaidTool paidTool) {
        this.paidTool = paidTool;
        this.chatClient = chatClient;
        this.requestLogger = requestLogger;
        this.eventLog = eventLog;
    }

    /** Sends a blocking request to the simulated provider through the sample's own client. */
    public void callModel(String callId, int promptLength) {
        requestLogger.runWithCallId(
                callId, () -> chatClient.prompt("a".repeat(promptLength)).call().content());
    }

    public void callTool(String callId) {
        requestLogger.runWithCallId(callId, () -> paidTool.getToolCallbacks()[0].call(callId));
    }

    @RateLimited(quota = SoakSettings.LLM_QUOTA, cost = @Cost(estimate = "#tokens + 100", actual = "#result"))
    public Mono<Integer> callLlmQuota(String callId, int tokens, Duration duration) {
        return simulateWork(callId, tokens, duration);
    }

    @RateLimited(quota = SoakSettings.KEYED_QUOTA, cost = @Cost(estimate = "#estimate", actual = "#result"))
    public Mono<Integer> callKeyedQuota(String callId, int estimate, int tokens, Duration duration) {
        return simulateWork(callId, tokens, duration);
    }

    @RateLimited(quota = SoakSettings.SHARED_QUOTA)
    public Mono<Integer> callSharedQuota(String callId) {
        return simulateWork(callId, 0, Duration.ZERO);
    }

    /** Holds the slot for {@code duration} without blocking a thread. */
    private Mono<Integer> simulateWork(String callId, int tokens, Duration duration) {
        eventLog.writeEntry(EventType.ADMIT, callId, "-");
        Runnable logRelease = () -> eventLog.writeEntry(EventType.RELEASE, callId, tokens);
        return Mono.delay(duration)
                .thenReturn(tokens)
                .doOnSuccess(usedTokens -> logRelease.run())
                .doOnCancel(logRelease);
    }
}
