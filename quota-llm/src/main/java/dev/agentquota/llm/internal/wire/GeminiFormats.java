package dev.agentquota.llm.internal.wire;

import dev.agentquota.llm.internal.json.JsonPathTrie;

/** The formats of Gemini and Vertex AI. Except for interactions, the path names the model and request keys have two spellings. */
final class GeminiFormats {
    static final WireFormat GENERATE = new WireFormat(
            ModelProvider.GEMINI,
            ModelOperation.CHAT,
            JsonPathTrie.of(RequestField.DOCUMENT)
                    .addPaths(RequestField.OUTPUT_CAP, "generationConfig.maxOutputTokens")
                    .addPaths(RequestField.CHOICES, "generationConfig.candidateCount")
                    .addPaths(RequestField.SERVICE_TIER, "serviceTier")
                    .addPaths(RequestField.MESSAGES, "contents")
                    .addPaths(RequestField.PREAMBLE, "systemInstruction", "tools")
                    .addPaths(RequestField.TEXT, "contents.parts.text")
                    .addPaths(RequestField.ATTACHMENT, "contents.parts.inlineData")
                    .addPaths(RequestField.STORED_ATTACHMENT, "contents.parts.fileData.fileUri")
                    .addPaths(
                            RequestField.ACCOUNT_REFERENCE,
                            "contents.parts.thoughtSignature",
                            "tools.fileSearch.fileSearchStoreNames",
                            "tools.retrieval")
                    .addPaths(RequestField.PROVIDER_STATE, "cachedContent")
                    .alsoInSnakeCase(),
            addModalities(
                            addModalities(
                                    addModalities(
                                            WireFormat.createResponsePaths(),
                                            ResponseField.INPUT_MODALITY,
                                            "usageMetadata.promptTokensDetails"),
                                    ResponseField.CACHED_MODALITY,
                                    "usageMetadata.cacheTokensDetails"),
                            ResponseField.OUTPUT_MODALITY,
                            "usageMetadata.candidatesTokensDetails")
                    .addPaths(ResponseField.ID, "responseId")
                    .addPaths(ResponseField.MODEL, "modelVersion")
                    .addPaths(ResponseField.FINISH_REASON, "candidates.finishReason")
                    .addPaths(
                            ResponseField.TEXT,
                            "candidates.content.parts.text",
                            "candidates.content.parts.functionCall")
                    .addPaths(ResponseField.ACCOUNT_REFERENCE, "candidates.content.parts.thoughtSignature")
                    .addPaths(
                            ResponseField.SEARCH_QUERY,
                            "candidates.groundingMetadata.webSearchQueries",
                            "candidates.groundingMetadata.imageSearchQueries")
                    .addPaths(ResponseField.SERVICE_TIER, "usageMetadata.serviceTier", "usageMetadata.trafficType")
                    .addPaths(ResponseField.INPUT_TOKENS, "usageMetadata.promptTokenCount")
                    .addPaths(ResponseField.TOOL_INPUT_TOKENS, "usageMetadata.toolUsePromptTokenCount")
                    .addPaths(ResponseField.CACHE_READ, "usageMetadata.cachedContentTokenCount")
                    .addPaths(ResponseField.OUTPUT_TOKENS, "usageMetadata.candidatesTokenCount")
                    .addPaths(ResponseField.REASONING_TOKENS, "usageMetadata.thoughtsTokenCount"));

    static final WireFormat INTERACTIONS = new WireFormat(
            ModelProvider.GEMINI,
            ModelOperation.CHAT,
            WireFormat.createRequestPaths()
                    .addPaths(RequestField.MODEL, "agent")
                    .addPaths(RequestField.STREAM, "stream")
                    .addPaths(RequestField.BACKGROUND, "background")
                    .addPaths(RequestField.SERVICE_TIER, "service_tier")
                    .addPaths(RequestField.OUTPUT_CAP, "generation_config.max_output_tokens")
                    .addPaths(RequestField.MESSAGES, "input")
                    .addPaths(RequestField.PREAMBLE, "system_instruction", "tools")
                    .addPaths(RequestField.TEXT, "input.text", "input.content", "input.content.text")
                    .addPaths(RequestField.ATTACHMENT, "input.data", "input.content.data")
                    .addPaths(RequestField.STORED_ATTACHMENT, "input.uri", "input.content.uri")
                    .addPaths(
                            RequestField.ACCOUNT_REFERENCE,
                            "input.signature",
                            "input.content.signature",
                            "tools.file_search_store_names")
                    .addPaths(RequestField.PROVIDER_STATE, "previous_interaction_id"),
            addModalities(
                            addModalities(
                                    addModalities(
                                            WireFormat.createResponsePaths(),
                                            ResponseField.INPUT_MODALITY,
                                            "usage.input_tokens_by_modality"),
                                    ResponseField.CACHED_MODALITY,
                                    "usage.cached_tokens_by_modality"),
                            ResponseField.OUTPUT_MODALITY,
                            "usage.output_tokens_by_modality")
                    .addPaths(ResponseField.ID, "id")
                    .addPaths(ResponseField.MODEL, "model", "agent")
                    .addPaths(ResponseField.STATUS, "status")
                    .addPaths(ResponseField.SERVICE_TIER, "service_tier")
                    .addPaths(ResponseField.ACCOUNT_REFERENCE, "outputs.signature", "steps.signature")
                    .addPaths(ResponseField.TEXT, "outputs.text", "steps.content.text")
                    .addPaths(ResponseField.INPUT_TOKENS, "usage.total_input_tokens")
                    .addPaths(ResponseField.TOOL_INPUT_TOKENS, "usage.total_tool_use_tokens")
                    .addPaths(ResponseField.CACHE_READ, "usage.total_cached_tokens")
                    .addPaths(ResponseField.OUTPUT_TOKENS, "usage.total_output_tokens")
                    .addPaths(ResponseField.REASONING_TOKENS, "usage.total_thought_tokens")
                    .addPaths(ResponseField.GROUNDING_TOOL, "usage.grounding_tool_count")
                    .addPaths(ResponseField.ELEMENT_TYPE, "usage.grounding_tool_count.type")
                    .addPaths(ResponseField.ELEMENT_COUNT, "usage.grounding_tool_count.count")
                    .alsoNestedIn("interaction")
                    .addPaths(ResponseField.EVENT_TYPE, "event_type")
                    .addPaths(ResponseField.ACCOUNT_REFERENCE, "delta.signature")
                    .addPaths(ResponseField.TEXT, "delta.text", "delta.arguments"));

    static final WireFormat EMBED = new WireFormat(
            ModelProvider.GEMINI,
            ModelOperation.EMBEDDING,
            JsonPathTrie.of(RequestField.DOCUMENT)
                    .addPaths(RequestField.PREAMBLE, "content", "instances")
                    .addPaths(RequestField.MESSAGES, "requests"),
            addModalities(
                            addModalities(
                                    WireFormat.createResponsePaths(),
                                    ResponseField.INPUT_MODALITY,
                                    "usageMetadata.promptTokenDetails"),
                            ResponseField.INPUT_MODALITY,
                            "usageMetadata.promptTokensDetails")
                    .addPaths(ResponseField.INPUT_TOKENS, "usageMetadata.promptTokenCount")
                    .addPaths(ResponseField.BATCH_ITEM_INPUT_TOKENS, "predictions.embeddings.statistics.token_count"));

    static final WireFormat IMAGEN = new WireFormat(
            ModelProvider.GEMINI,
            ModelOperation.IMAGE,
            JsonPathTrie.of(RequestField.DOCUMENT).addPaths(RequestField.CHOICES, "parameters.sampleCount"),
            WireFormat.createResponsePaths()
                    .addPaths(ResponseField.GENERATED_IMAGE, "predictions.bytesBase64Encoded", "predictions.gcsUri"));

    private GeminiFormats() {}

    /** Adds the array at {@code path}, whose elements give a modality and its tokens. */
    private static JsonPathTrie<ResponseField> addModalities(
            JsonPathTrie<ResponseField> paths, ResponseField field, String path) {
        return paths.addPaths(field, path)
                .addPaths(ResponseField.ELEMENT_TYPE, path + ".modality")
                .addPaths(ResponseField.ELEMENT_COUNT, path + ".tokenCount", path + ".tokens");
    }
}
