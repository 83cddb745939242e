package dev.agentquota.llm.internal.wire;

/** Ollama's wire formats. A stream is newline-delimited JSON. */
final class OllamaFormats {
    static final WireFormat CHAT = new WireFormat(
            ModelProvider.OLLAMA,
            ModelOperation.CHAT,
            WireFormat.createRequestPaths()
                    .addPaths(RequestField.STREAM, "stream")
                    .addPaths(RequestField.OUTPUT_CAP, "options.num_predict")
                    .addPaths(RequestField.MESSAGES, "messages", "prompt")
                    .addPaths(RequestField.PREAMBLE, "system", "tools")
                    .addPaths(RequestField.TEXT, "messages.content")
                    .addPaths(RequestField.ATTACHMENT, "messages.images"),
            WireFormat.createResponsePaths()
                    .addPaths(ResponseField.DONE, "done")
                    .addPaths(ResponseField.SERVICE_NANOS, "load_duration", "prompt_eval_duration", "eval_duration")
                    .addPaths(
                            ResponseField.TEXT,
                            "response",
                            "thinking",
                            "message.content",
                            "message.thinking",
                            "message.tool_calls")
                    .addPaths(ResponseField.INPUT_TOKENS, "prompt_eval_count")
                    .addPaths(ResponseField.OUTPUT_TOKENS, "eval_count"));

    static final WireFormat EMBED = new WireFormat(
            ModelProvider.OLLAMA,
            ModelOperation.EMBEDDING,
            WireFormat.createRequestPaths().addPaths(RequestField.PREAMBLE, "input", "prompt"),
            WireFormat.createResponsePaths().addPaths(ResponseField.INPUT_TOKENS, "prompt_eval_count"));

    private OllamaFormats() {}
}
