package dev.agentquota.ai;

import java.util.List;
import org.springframework.ai.chat.messages.AssistantMessage;
import org.springframework.ai.chat.metadata.ChatResponseMetadata;
import org.springframework.ai.chat.metadata.Usage;
import org.springframework.ai.chat.model.ChatModel;
import org.springframework.ai.chat.model.ChatResponse;
import org.springframework.ai.chat.model.Generation;
import org.springframework.ai.chat.prompt.ChatOptions;
import org.springframework.ai.chat.prompt.Prompt;
import org.springframework.ai.model.tool.ToolCallingChatOptions;
import reactor.core.publisher.Flux;

/** A chat model that reports the usage that a test specifies. */
record StubModel(Flux<ChatResponse> chunks) implements ChatModel {

    static StubModel withUsage(String model, Usage... usages) {
        return new StubModel(Flux.just(usages)
                .map(usage -> new ChatResponse(
                        List.of(new Generation(new AssistantMessage("Hello"))),
                        ChatResponseMetadata.builder().model(model).usage(usage).build())));
    }

    @Override
    public ChatResponse call(Prompt prompt) {
        return chunks.blockLast();
    }

    @Override
    public Flux<ChatResponse> stream(Prompt prompt) {
        return chunks;
    }

    @Override
    public ChatOptions getOptions() {
        return ToolCallingChatOptions.builder().build();
    }
}
