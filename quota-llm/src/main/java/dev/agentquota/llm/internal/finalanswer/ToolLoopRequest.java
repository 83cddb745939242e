package dev.agentquota.llm.internal.finalanswer;

import dev.agentquota.Caller;
import dev.agentquota.llm.internal.wire.ModelEndpoint;
import dev.agentquota.llm.internal.wire.RepeatableBody;
import dev.agentquota.spi.RunHandle;
import dev.agentquota.spi.RunRemainder;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A model request of a run that allows tool calls, in a format that can disable them. It decides whether it is final. */
public final class ToolLoopRequest {
    /** The costs of the request on one route, in the unit of a run limit. */
    public interface CostModel {
        /** Returns the cost with the predicted output, and with no input read from the provider's cache. */
        double getUncachedEstimate(RunRemainder remainder);

        /** Returns the cost of the final request, if each of its choices has {@code outputTokens}. */
        double getFinalCost(RunRemainder remainder, long outputTokens);

        /** Returns whether disabling tools invalidates the cached prompt, as it does at Anthropic. */
        boolean losesCacheWhenFinal();

        /** Returns the request's own cap for each choice, or 0. */
        long getOutputCap();

        /** Returns the output that is assumed to be the most for a request with no cap. */
        long getAssumedMaxOutput();
    }

    /**
     * The share of the predicted cache hits that the estimate counts as misses. One miss costs about ten cached rounds,
     * so without a margin it would leave nothing for the answer. Chosen by replaying coding agents' runs.
     */
    private static final double CACHE_MISS_MARGIN = 0.25;

    /** A provider rejects a cap above its model's maximum, which is unknown here. Current models accept this one. */
    private static final long MAX_ADDED_OUTPUT_CAP = 8192;

    /** Keeps a rounding error from deciding when a remainder equals a cost. */
    private static final double TOLERANCE = 1 + 1e-12;

    private final RunHandle run;
    private final FinalAnswerState state;
    private final ToolChoiceFormat format;

    private ToolLoopRequest(RunHandle run, ToolChoiceFormat format) {
        this.run = run;
        this.format = format;
        state = run.getOrCreateState(FinalAnswerState.class, FinalAnswerState::new);
    }

    /** Returns null if the request cannot be a final one. */
    public static @Nullable ToolLoopRequest find(Caller caller, ModelEndpoint endpoint, RepeatableBody body) {
        RunHandle run = RunHandle.of(caller);
        if (run == null) {
            return null;
        }
        ToolChoiceFormat format = ToolChoiceFormat.of(endpoint);
        if (format != null) {
            return format.allowsToolCalls(body) ? new ToolLoopRequest(run, format) : null;
        }
        FinalAnswerState state = run.findState(FinalAnswerState.class);
        if (state != null) {
            state.recordUnchangedRequest();
        }
        return null;
    }

    /** Returns null if the request is not final on the route that {@code costs} describes, or if its input does not fit. */
    public @Nullable FinalRequest decideFinalRequest(List<RunRemainder> remainders, CostModel costs) {
        boolean isFinal = state.isFinalRequestRequired();
        boolean inputFits = isAffordable(remainders, costs, format.getMinOutputTokens());
        double missShare = costs.losesCacheWhenFinal() ? 1 : CACHE_MISS_MARGIN;
        for (RunRemainder remainder : remainders) {
            double missCost = Math.max(0, costs.getUncachedEstimate(remainder) - remainder.estimate());
            isFinal |= remainder.amount() * TOLERANCE < 2 * (remainder.estimate() + missShare * missCost);
            state.setReserve(remainder, inputFits ? costs.getFinalCost(remainder, format.getMinOutputTokens()) : 0);
        }
        if (!inputFits) {
            state.recordUnchangedRequest();
        }
        if (!isFinal || !inputFits) {
            return null;
        }
        long maxOutput = costs.getOutputCap() > 0 ? costs.getOutputCap() : costs.getAssumedMaxOutput();
        if (isAffordable(remainders, costs, maxOutput)) {
            return new FinalRequest(run, state, format, 0);
        }
        // A binary search, because a price need not be linear in the output.
        long affordable = format.getMinOutputTokens();
        for (long unaffordable = maxOutput; unaffordable - affordable > 1; ) {
            long middle = (affordable + unaffordable) / 2;
            if (isAffordable(remainders, costs, middle)) {
                affordable = middle;
            } else {
                unaffordable = middle;
            }
        }
        return new FinalRequest(
                run, state, format, costs.getOutputCap() > 0 ? affordable : Math.min(affordable, MAX_ADDED_OUTPUT_CAP));
    }

    private static boolean isAffordable(List<RunRemainder> remainders, CostModel costs, long outputTokens) {
        return remainders.stream()
                .allMatch(remainder -> costs.getFinalCost(remainder, outputTokens) <= remainder.amount() * TOLERANCE);
    }
}
