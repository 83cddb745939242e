package dev.agentquota.ai.model;

import java.util.Objects;
import org.springframework.ai.tool.execution.ToolExecutionException;

/** A refusal whose message is a JSON object, because Spring AI's Gemini model fails on any other tool result. */
final class JsonToolException extends ToolExecutionException {
    private static final long serialVersionUID = 1L;

    JsonToolException(ToolExecutionException refusal) {
        super(refusal.getToolDefinition(), Objects.requireNonNull(refusal.getCause()));
    }

    @Override
    public String getMessage() {
        String text = String.valueOf(super.getMessage());
        return "{\"error\":\"" + text.replaceAll("[\"\\\\]", "\\\\$0").replaceAll("\\p{Cntrl}", " ") + "\"}";
    }
}
