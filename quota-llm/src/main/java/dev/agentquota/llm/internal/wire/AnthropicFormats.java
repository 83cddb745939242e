package dev.agentquota.llm.internal.wire;

/** Anthropic's format. Its input count excludes the cache, and a stream's {@code message_delta} may omit any count. */
final class AnthropicFormats {
    static final WireFormat MESSAGES = new WireFormat(
            ModelProvider.ANTHROPIC,
            ModelOperation.CHAT,
            WireFormat.createRequestPaths()
                    .addPaths(RequestField.STREAM, "stream")
                    .addPaths(RequestField.OUTPUT_CAP, "max_tokens")
                    .addPaths(RequestField.SPEED, "speed")
                    .addPaths(RequestField.INFERENCE_REGION, "inference_geo")
                    .addPaths(RequestField.TOOL_TYPE, "tools.type")
                    .addPaths(RequestField.MESSAGES, "messages")
                    .addPaths(RequestField.PREAMBLE, "system", "tools")
                    .addPaths(RequestField.TEXT, "messages.content", "messages.content.text", "messages.content.id")
                    .addPaths(
                            RequestField.ATTACHMENT,
                            "messages.content.source.data",
                            "messages.content.source.url",
                            "messages.content.content.source.data")
                    .addPaths(
                            RequestField.STORED_ATTACHMENT,
                            "messages.content.source.file_id",
                            "messages.content.content.source.file_id")
                    .addPaths(
                            RequestField.ACCOUNT_REFERENCE,
                            "container",
                            "container.id",
                            "container.skills.skill_id",
                            "messages.content.file_id",
                            "messages.content.signature",
                            "messages.content.data")
                    .addPaths(
                            RequestField.CACHE_CONTROL,
                            "cache_control",
                            "system.cache_control",
                            "tools.cache_control",
                            "messages.content.cache_control"),
            WireFormat.createResponsePaths()
                    .addPaths(ResponseField.ID, "id")
                    .addPaths(ResponseField.MODEL, "model")
                    .addPaths(ResponseField.CONTAINER, "container.id")
                    .addPaths(ResponseField.ACCOUNT_REFERENCE, "content.signature", "content.data")
                    .addPaths(ResponseField.SPEED, "usage.speed")
                    .addPaths(ResponseField.INFERENCE_REGION, "usage.inference_geo")
                    .addPaths(ResponseField.COST_USD, "usage.cost")
                    .addPaths(ResponseField.UPSTREAM_COST_USD, "usage.cost_details.upstream_inference_cost")
                    .addPaths(ResponseField.USES_OWN_KEY, "usage.is_byok")
                    .addPaths(ResponseField.INPUT_TOKENS, "usage.input_tokens")
                    .addPaths(ResponseField.CACHE_READ, "usage.cache_read_input_tokens")
                    .addPaths(ResponseField.CACHE_WRITE, "usage.cache_creation_input_tokens")
                    .addPaths(ResponseField.CACHE_WRITE_1H, "usage.cache_creation.ephemeral_1h_input_tokens")
                    .addPaths(ResponseField.ITERATION, "usage.iterations")
                    .addPaths(ResponseField.ELEMENT_TYPE, "usage.iterations.type")
                    .addPaths(ResponseField.ELEMENT_MODEL, "usage.iterations.model")
                    .addPaths(ResponseField.ELEMENT_INPUT, "usage.iterations.input_tokens")
                    .addPaths(ResponseField.ELEMENT_CACHE_READ, "usage.iterations.cache_read_input_tokens")
                    .addPaths(ResponseField.ELEMENT_CACHE_WRITE, "usage.iterations.cache_creation_input_tokens")
                    .addPaths(
                            ResponseField.ELEMENT_CACHE_WRITE_1H,
                            "usage.iterations.cache_creation.ephemeral_1h_input_tokens")
                    .addPaths(ResponseField.ELEMENT_OUTPUT, "usage.iterations.output_tokens")
                    .addPaths(ResponseField.OUTPUT_TOKENS, "usage.output_tokens")
                    .addPaths(ResponseField.SEARCH_COUNT, "usage.server_tool_use.web_search_requests")
                    .alsoNestedIn("message")
                    .addPaths(ResponseField.EVENT_TYPE, "type")
                    .addPaths(ResponseField.FINISH_REASON, "delta.stop_reason")
                    .addPaths(ResponseField.CONTAINER, "delta.container.id")
                    .addPaths(ResponseField.ACCOUNT_REFERENCE, "delta.signature", "content_block.data")
                    .addPaths(
                            ResponseField.TEXT,
                            "content.text",
                            "content.thinking",
                            "content.input",
                            "delta.text",
                            "delta.thinking",
                            "delta.partial_json"));

    private AnthropicFormats() {}
}
