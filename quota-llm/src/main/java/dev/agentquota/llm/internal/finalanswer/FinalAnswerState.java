package dev.agentquota.llm.internal.finalanswer;

import dev.agentquota.Caller;
import dev.agentquota.llm.tool.ToolCallSkippedException;
import dev.agentquota.spi.RunHandle;
import dev.agentquota.spi.RunRemainder;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * What the model requests and the tools of one run share. A run has this state once it has made a request that could be
 * final. From then on, a tool call that would end the run is skipped instead, and makes the next request final. That
 * works once: if the model calls tools after that request, the run ends. Thread-safe.
 */
public final class FinalAnswerState {
    /** Bounds a loop whose model is not metered, and so never sends the final request. */
    private static final int MAX_SKIPPED_CALLS = 128;

    /** For each quota and unit, the least that a final request is expected to cost. */
    private final Map<String, Map<String, Double>> reservesByQuota = new HashMap<>();

    private int skippedCallCount;
    private boolean isExhausted;
    private volatile int finalRequestCount;

    public static @Nullable FinalAnswerState find(Caller caller) {
        RunHandle run = RunHandle.of(caller);
        return run == null ? null : run.findState(FinalAnswerState.class);
    }

    /** Returns how many final requests the run of {@code caller} has sent. */
    public static int countFinalRequests(Caller caller) {
        FinalAnswerState state = find(caller);
        return state == null ? 0 : state.finalRequestCount;
    }

    /** Makes the next request final and returns the message for the model, or returns null if the run must end. */
    public synchronized @Nullable ToolCallSkippedException trySkipTool(String limit) {
        if (isExhausted || skippedCallCount == MAX_SKIPPED_CALLS) {
            return null;
        }
        skippedCallCount++;
        return new ToolCallSkippedException(
                "This call was skipped: the run has reached its limit (" + limit + "). Answer now with what you have.");
    }

    public synchronized boolean hasReserveOn(Set<String> quotas) {
        return quotas.stream().anyMatch(reservesByQuota::containsKey);
    }

    /** Skips a tool call whose cost would leave too little for the final request. */
    public synchronized void skipToolIfReserveNeeded(List<RunRemainder> remainders) {
        for (RunRemainder remainder : remainders) {
            double reserve =
                    reservesByQuota.getOrDefault(remainder.quota(), Map.of()).getOrDefault(remainder.unit(), 0.0);
            if (remainder.estimate() > 0 && remainder.amount() - remainder.estimate() < reserve) {
                ToolCallSkippedException skip = trySkipTool("per-run " + remainder.unit());
                if (skip != null) {
                    throw skip;
                }
            }
        }
    }

    synchronized void setReserve(RunRemainder remainder, double amount) {
        reservesByQuota.computeIfAbsent(remainder.quota(), _ -> new HashMap<>()).put(remainder.unit(), amount);
    }

    synchronized boolean isFinalRequestRequired() {
        return skippedCallCount > 0;
    }

    synchronized void recordFinalRequest() {
        finalRequestCount++;
        isExhausted |= skippedCallCount > 0;
    }

    /** Records a request that cannot be made final. If the model was told to answer, the run is truncated all the same. */
    synchronized void recordUnchangedRequest() {
        if (skippedCallCount > 0) {
            recordFinalRequest();
        }
    }
}
