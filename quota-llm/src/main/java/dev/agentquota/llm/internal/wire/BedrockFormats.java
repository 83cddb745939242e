package dev.agentquota.llm.internal.wire;

import dev.agentquota.llm.internal.json.JsonPathTrie;

/** Bedrock's Converse format. The path names the model, and the input count excludes the cache. */
final class BedrockFormats {
    static final WireFormat CONVERSE = new WireFormat(
            ModelProvider.BEDROCK,
            ModelOperation.CHAT,
            JsonPathTrie.of(RequestField.DOCUMENT)
                    .addPaths(RequestField.OUTPUT_CAP, "inferenceConfig.maxTokens")
                    .addPaths(RequestField.SERVICE_TIER, "serviceTier.type")
                    .addPaths(RequestField.MESSAGES, "messages")
                    .addPaths(RequestField.PREAMBLE, "system", "toolConfig")
                    .addPaths(RequestField.TEXT, "messages.content.text")
                    .addPaths(
                            RequestField.ATTACHMENT,
                            "messages.content.image",
                            "messages.content.document",
                            "messages.content.video")
                    .addPaths(
                            RequestField.ACCOUNT_REFERENCE,
                            "guardrailConfig",
                            "messages.content.image.source.s3Location",
                            "messages.content.document.source.s3Location",
                            "messages.content.video.source.s3Location",
                            "messages.content.reasoningContent")
                    .addPaths(
                            RequestField.CACHE_CONTROL,
                            "system.cachePoint",
                            "messages.content.cachePoint",
                            "toolConfig.tools.cachePoint"),
            WireFormat.createResponsePaths()
                    .addPaths(ResponseField.FINISH_REASON, "stopReason")
                    .addPaths(ResponseField.SERVICE_TIER, "serviceTier.type")
                    .addPaths(
                            ResponseField.TEXT,
                            "output.message.content.text",
                            "delta.text",
                            "delta.toolUse.input",
                            "delta.reasoningContent.text")
                    .addPaths(ResponseField.INPUT_TOKENS, "usage.inputTokens")
                    .addPaths(ResponseField.CACHE_READ, "usage.cacheReadInputTokens")
                    .addPaths(ResponseField.CACHE_WRITE, "usage.cacheWriteInputTokens")
                    .addPaths(ResponseField.CACHE_WRITE_DETAIL, "usage.cacheDetails")
                    .addPaths(ResponseField.ELEMENT_TYPE, "usage.cacheDetails.ttl")
                    .addPaths(ResponseField.ELEMENT_COUNT, "usage.cacheDetails.inputTokens")
                    .addPaths(ResponseField.OUTPUT_TOKENS, "usage.outputTokens"));

    private BedrockFormats() {}
}
