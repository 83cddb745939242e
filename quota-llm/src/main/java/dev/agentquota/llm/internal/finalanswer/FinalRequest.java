package dev.agentquota.llm.internal.finalanswer;

import dev.agentquota.llm.internal.wire.ModelEndpoint;
import dev.agentquota.spi.RunHandle;
import org.jspecify.annotations.Nullable;

/** The decision that a tool loop's request is its last. */
public final class FinalRequest {
    private final RunHandle run;
    private final FinalAnswerState state;
    private final ToolChoiceFormat format;
    private final long outputCap;

    FinalRequest(RunHandle run, FinalAnswerState state, ToolChoiceFormat format, long outputCap) {
        this.run = run;
        this.state = state;
        this.format = format;
        this.outputCap = outputCap;
    }

    /** Returns the cap on each choice's output, or 0 if the request keeps its own. */
    public long getOutputCap() {
        return outputCap;
    }

    /** Returns {@code body} with tools disabled and the output capped. */
    public byte[] rewriteBody(byte[] body, ModelEndpoint endpoint, @Nullable String model) {
        return format.toFinalRequest(body, outputCap, endpoint, model);
    }

    /** Marks the run as truncated, once the request has been admitted. */
    public void recordAdmission() {
        state.recordFinalRequest();
        run.markFinalAnswer();
    }
}
