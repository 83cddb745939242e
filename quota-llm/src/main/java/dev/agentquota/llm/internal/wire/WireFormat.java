package dev.agentquota.llm.internal.wire;

import dev.agentquota.llm.internal.json.JsonPathTrie;

/** One kind of request, and the JSON paths that matter in it and in its response. */
record WireFormat(
        ModelProvider provider,
        ModelOperation operation,
        JsonPathTrie<RequestField> requestPaths,
        JsonPathTrie<ResponseField> responsePaths) {

    static final WireFormat UNPRICED = new WireFormat(
            ModelProvider.UNKNOWN,
            ModelOperation.UNPRICED,
            createRequestPaths(),
            JsonPathTrie.of(ResponseField.DOCUMENT));

    static JsonPathTrie<RequestField> createRequestPaths() {
        return JsonPathTrie.of(RequestField.DOCUMENT).addPaths(RequestField.MODEL, "model");
    }

    static JsonPathTrie<ResponseField> createResponsePaths() {
        return JsonPathTrie.of(ResponseField.DOCUMENT)
                .addPaths(ResponseField.ERROR, "error", "error.type", "error.code", "error.status", "error.message");
    }

    /** Returns the format of a request that reads a background response of this format. */
    WireFormat toPollFormat() {
        return new WireFormat(provider, ModelOperation.POLL, requestPaths, responsePaths);
    }
}
