package dev.agentquota.ai.model;

import dev.langchain4j.model.chat.ChatModel;
import dev.langchain4j.model.chat.StreamingChatModel;
import org.jspecify.annotations.Nullable;

/** Inspects LangChain4j models. */
final class LangChain4jModels {
    private LangChain4jModels() {}

    static @Nullable String getDefaultModelName(Object model) {
        if (model instanceof ChatModel chatModel) {
            return chatModel.defaultRequestParameters().modelName();
        }
        return model instanceof StreamingChatModel chatModel
                ? chatModel.defaultRequestParameters().modelName()
                : null;
    }
}
