package dev.agentquota.llm.tool;

/** A tool call was not run, and the loop should continue. The message is written for the model. */
public final class ToolCallSkippedException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    public ToolCallSkippedException(String message) {
        super(message, null, false, false);
    }
}
