package dev.agentquota.contract;

/** The response bodies of each provider. Single quotes are replaced by double quotes when a body is sent. */
enum MockWireFormat {
    OPENAI {
        private static final String TOOL_CALL_JSON =
                "'tool_calls':[{'index':0,'id':'t1','type':'function','function':{'name':'test_action','arguments':'{}'}}]";

        @Override
        String formatResponse(MockUsage usage) {
            return "{'id':'1','object':'chat.completion','created':1,'model':'mock','choices':[{'index':0,"
                    + "'finish_reason':'" + getStopReason(usage) + "','message':{'role':'assistant',"
                    + (usage.callsTool() ? TOOL_CALL_JSON : "'content':'" + getResponseText(usage) + "'") + "}}],"
                    + formatUsage(usage) + "}";
        }

        @Override
        String formatStreamOutput(MockUsage usage) {
            return usage.callsTool()
                    ? formatDelta("'role':'assistant'," + TOOL_CALL_JSON, "null")
                    : formatDelta("'content':'" + MockUsage.CHUNK_TEXT + "'", "null")
                            .repeat(usage.chunkCount());
        }

        @Override
        String formatStreamEnd(MockUsage usage, String requestBody) {
            return formatDelta("", "'" + getStopReason(usage) + "'")
                    + (requestBody.contains("\"include_usage\":true")
                                    || requestBody.contains("\"include_usage\" : true")
                            ? formatChunk("[]," + formatUsage(usage))
                            : "")
                    + "data: [DONE]\n\n";
        }

        private String formatDelta(String delta, String stopReason) {
            return formatChunk("[{'index':0,'delta':{" + delta + "},'finish_reason':" + stopReason + "}]");
        }

        private String formatChunk(String choices) {
            return "data: {'id':'1','object':'chat.completion.chunk','created':1,'model':'mock','choices':" + choices
                    + "}\n\n";
        }

        private String getStopReason(MockUsage usage) {
            return usage.callsTool() ? "tool_calls" : "stop";
        }

        private String formatUsage(MockUsage usage) {
            return ("'usage':{'prompt_tokens':%d,'completion_tokens':%d,'total_tokens':%d,"
                            + "'prompt_tokens_details':{'cached_tokens':%d,'cache_write_tokens':%d}}")
                    .formatted(
                            usage.getInputTokens(),
                            usage.outputTokens(),
                            usage.getInputTokens() + usage.outputTokens(),
                            usage.cacheReadTokens(),
                            usage.cacheWriteTokens());
        }
    },

    RESPONSES {
        @Override
        String formatResponse(MockUsage usage) {
            return ("{'id':'1','object':'response','model':'mock','error':null,'output':[{'type':'message','id':'m','role':'assistant',"
                            + "'status':'completed','content':[{'type':'output_text','annotations':[],'text':'%s'}]}],'usage':{'input_tokens':%d,'output_tokens':%d,"
                            + "'input_tokens_details':{'cached_tokens':%d,'cache_write_tokens':%d}}}")
                    .formatted(
                            getResponseText(usage),
                            usage.getInputTokens(),
                            usage.outputTokens(),
                            usage.cacheReadTokens(),
                            usage.cacheWriteTokens());
        }

        @Override
        String formatStreamOutput(MockUsage usage) {
            return formatEvent(
                            "response.output_text.delta",
                            "'item_id':'m','output_index':0,'content_index':0,'logprobs':[],'sequence_number':1,'delta':'"
                                    + MockUsage.CHUNK_TEXT + "'")
                    .repeat(usage.chunkCount());
        }

        @Override
        String formatStreamEnd(MockUsage usage, String requestBody) {
            return formatEvent("response.completed", "'sequence_number':2,'response':" + formatResponse(usage));
        }
    },

    ANTHROPIC {
        private static final String TOOL_CALL_JSON = "{'type':'tool_use','id':'t1','name':'test_action','input':{}}";

        @Override
        String formatResponse(MockUsage usage) {
            return formatMessage(
                    usage,
                    usage.callsTool() ? TOOL_CALL_JSON : "{'type':'text','text':'" + getResponseText(usage) + "'}",
                    getStopReason(usage),
                    usage.outputTokens());
        }

        @Override
        String formatStreamOutput(MockUsage usage) {
            return formatEvent("message_start", "'message':" + formatMessage(usage, "", "null", 1))
                    + formatEvent(
                            "content_block_start",
                            "'index':0,'content_block':"
                                    + (usage.callsTool() ? TOOL_CALL_JSON : "{'type':'text','text':''}"))
                    + (usage.callsTool()
                            ? formatDelta("'input_json_delta','partial_json':'{}'")
                            : formatDelta("'text_delta','text':'" + MockUsage.CHUNK_TEXT + "'")
                                    .repeat(usage.chunkCount()));
        }

        @Override
        String formatStreamEnd(MockUsage usage, String requestBody) {
            return formatEvent("content_block_stop", "'index':0")
                    + formatEvent(
                            "message_delta",
                            "'delta':{'stop_reason':" + getStopReason(usage) + "},'usage':{'output_tokens':"
                                    + usage.outputTokens() + "}")
                    + "event: message_stop\ndata: {'type':'message_stop'}\n\n";
        }

        private String formatMessage(MockUsage usage, String content, String stopReason, int outputTokens) {
            return ("{'id':'1','type':'message','role':'assistant','model':'mock','content':[%s],'stop_reason':%s,"
                            + "'usage':{'input_tokens':%d,'cache_read_input_tokens':%d,"
                            + "'cache_creation_input_tokens':%d,'output_tokens':%d}}")
                    .formatted(
                            content,
                            stopReason,
                            usage.uncachedTokens(),
                            usage.cacheReadTokens(),
                            usage.cacheWriteTokens(),
                            outputTokens);
        }

        private String formatDelta(String delta) {
            return formatEvent("content_block_delta", "'index':0,'delta':{'type':" + delta + "}");
        }

        private String getStopReason(MockUsage usage) {
            return usage.callsTool() ? "'tool_use'" : "'end_turn'";
        }
    },

    GEMINI {
        @Override
        MockUsage removeUnsupportedCacheUsage(MockUsage usage) {
            return new MockUsage(
                    usage.uncachedTokens(),
                    usage.cacheReadTokens(),
                    0,
                    usage.outputTokens(),
                    usage.chunkCount(),
                    usage.callsTool());
        }

        @Override
        String formatResponse(MockUsage usage) {
            int reasoningTokens = usage.outputTokens() / 4;
            return formatCandidate(
                    usage.callsTool()
                            ? "{'functionCall':{'name':'test_action','args':{}}}"
                            : "{'text':'" + getResponseText(usage) + "'}",
                    ",'finishReason':'STOP'",
                    "%d,'cachedContentTokenCount':%d,'candidatesTokenCount':%d,'thoughtsTokenCount':%d,'totalTokenCount':%d"
                            .formatted(
                                    usage.getInputTokens(),
                                    usage.cacheReadTokens(),
                                    usage.outputTokens() - reasoningTokens,
                                    reasoningTokens,
                                    usage.getInputTokens() + usage.outputTokens()));
        }

        @Override
        String formatStreamOutput(MockUsage usage) {
            return ("data: "
                            + formatCandidate(
                                    "{'text':'" + MockUsage.CHUNK_TEXT + "'}", "", "" + usage.getInputTokens())
                            + "\r\n\r\n")
                    .repeat(usage.chunkCount());
        }

        @Override
        String formatStreamEnd(MockUsage usage, String requestBody) {
            return "data: " + formatResponse(removeChunks(usage)) + "\r\n\r\n";
        }

        private String formatCandidate(String part, String stopReason, String usageJson) {
            return "{'candidates':[{'content':{'role':'model','parts':[" + part + "]},'index':0" + stopReason
                    + "}],'usageMetadata':{'promptTokenCount':" + usageJson + "},'modelVersion':'mock'}";
        }
    },

    OLLAMA {
        private static final String TOOL_CALL_JSON =
                "'content':'','tool_calls':[{'function':{'name':'test_action','arguments':{}}}]";

        @Override
        MockUsage removeUnsupportedCacheUsage(MockUsage usage) {
            return new MockUsage(
                    usage.uncachedTokens(), 0, 0, usage.outputTokens(), usage.chunkCount(), usage.callsTool());
        }

        @Override
        String formatResponse(MockUsage usage) {
            return formatLine(
                    usage.callsTool() ? TOOL_CALL_JSON : "'content':'" + getResponseText(usage) + "'",
                    "true,'done_reason':'stop','prompt_eval_count':" + usage.getInputTokens() + ",'eval_count':"
                            + usage.outputTokens());
        }

        @Override
        String formatStreamOutput(MockUsage usage) {
            return formatLine("'content':'" + MockUsage.CHUNK_TEXT + "'", "false")
                    .repeat(usage.chunkCount());
        }

        @Override
        String formatStreamEnd(MockUsage usage, String requestBody) {
            return formatResponse(removeChunks(usage));
        }

        private String formatLine(String message, String done) {
            return "{'model':'mock','created_at':'2027-01-01T00:00:00Z','message':{'role':'assistant'," + message
                    + "},'done':" + done + "}\n";
        }
    };

    static MockWireFormat of(String path) {
        if (path.endsWith("/responses")) {
            return RESPONSES;
        }
        return path.endsWith("/messages")
                ? ANTHROPIC
                : path.contains("/api/") ? OLLAMA : path.contains("/models/") ? GEMINI : OPENAI;
    }

    /** Returns {@code usage} without the cache token types that this provider does not support. */
    MockUsage removeUnsupportedCacheUsage(MockUsage usage) {
        return usage;
    }

    abstract String formatResponse(MockUsage usage);

    /** Formats the events of a stream up to the end of its output. */
    abstract String formatStreamOutput(MockUsage usage);

    abstract String formatStreamEnd(MockUsage usage, String requestBody);

    String formatEmbedding(int tokens) {
        return this == OLLAMA
                ? "{'model':'mock','embeddings':[[0.5,0.25]],'prompt_eval_count':" + tokens + "}"
                : "{'object':'list','model':'mock','data':[{'object':'embedding','index':0,'embedding':[0.5,0.25]}],"
                        + "'usage':{'prompt_tokens':" + tokens + ",'total_tokens':" + tokens + "}}";
    }

    String formatError(int status) {
        String message = "'message':'No. Please try again in 7s.'";
        return switch (this) {
            case OPENAI, RESPONSES -> "{'error':{" + message + ",'type':'requests','param':null,'code':'no'}}";
            case ANTHROPIC -> "{'type':'error','error':{'type':'api_error'," + message + "}}";
            case GEMINI -> "{'error':{'code':" + status + "," + message + ",'status':'NO'}}";
            case OLLAMA -> "{'error':'No. Please try again in 7s.'}";
        };
    }

    static String formatEvent(String type, String fields) {
        return "event: " + type + "\ndata: {'type':'" + type + "'," + fields + "}\n\n";
    }

    static String getResponseText(MockUsage usage) {
        return MockUsage.CHUNK_TEXT.repeat(usage.chunkCount());
    }

    static MockUsage removeChunks(MockUsage usage) {
        return new MockUsage(
                usage.uncachedTokens(),
                usage.cacheReadTokens(),
                usage.cacheWriteTokens(),
                usage.outputTokens(),
                0,
                usage.callsTool());
    }
}
