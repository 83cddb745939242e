package dev.agentquota.llm;

import dev.agentquota.Caller;
import dev.agentquota.llm.internal.finalanswer.FinalAnswerState;

/** Tells a run that {@code final-answer} cut short from a complete one. */
public final class FinalAnswers {
    /**
     * The key that is set to true on a final answer: in the metadata of Spring AI's {@code ChatResponse}, and in the
     * attributes of LangChain4j's {@code AiMessage}.
     */
    public static final String METADATA_KEY = "agent-quota.final-answer";

    private FinalAnswers() {}

    /** Returns whether a tool loop of the current caller's run has been ended with a final answer. */
    public static boolean isRunTruncated() {
        return FinalAnswerState.countFinalRequests(Caller.current()) > 0;
    }
}
