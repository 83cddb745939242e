package dev.agentquota.contract;

import dev.langchain4j.agent.tool.Tool;
import dev.langchain4j.model.chat.ChatModel;
import dev.langchain4j.model.chat.StreamingChatModel;
import dev.langchain4j.model.chat.response.ChatResponse;
import dev.langchain4j.model.chat.response.PartialResponse;
import dev.langchain4j.model.chat.response.PartialResponseContext;
import dev.langchain4j.model.chat.response.StreamingChatResponseHandler;
import dev.langchain4j.service.AiServices;
import dev.langchain4j.service.TokenStream;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Flux;
import reactor.core.publisher.FluxSink;

/** The client contract for a blocking and a streaming LangChain4j model, and for an AI Service that uses them. */
public abstract class LangChain4jContract extends ClientContract
        implements CapabilityContracts.RetryContract,
                CapabilityContracts.NonBlockingWaitContract,
                CapabilityContracts.ToolLoopContract {
    /** An AI Service. */
    public interface Assistant {
        String askQuestion(String question);

        TokenStream streamResponse(String question);
    }

    /** The tool that the mock provider calls by the name {@code test_action}. */
    public record TestTools(Runnable action) {
        @Tool(name = "test_action", value = "Runs the test action")
        public String runAction() {
            action.run();
            return "nothing";
        }
    }

    protected abstract ChatModel getChatModel();

    protected abstract StreamingChatModel getStreamingModel();

    @Override
    protected boolean exposesErrorHeaders() {
        return false;
    }

    @Override
    protected String callModel() {
        return getChatModel().chat("Hi");
    }

    @Override
    protected Flux<String> streamModel() {
        return Flux.create(sink -> getStreamingModel().chat("Hi", createHandler(sink)));
    }

    private static StreamingChatResponseHandler createHandler(FluxSink<String> sink) {
        Disposable.Swap cancellation = Disposables.swap();
        sink.onCancel(cancellation);
        return new StreamingChatResponseHandler() {
            @Override
            public void onPartialResponse(PartialResponse chunk, PartialResponseContext context) {
                cancellation.replace(context.streamingHandle()::cancel);
                sink.next(chunk.text());
            }

            @Override
            public void onCompleteResponse(ChatResponse response) {
                sink.complete();
            }

            @Override
            public void onError(Throwable error) {
                sink.error(error);
            }
        };
    }

    private Assistant createAssistant(Runnable toolAction) {
        return AiServices.builder(Assistant.class)
                .chatModel(getChatModel())
                .streamingChatModel(getStreamingModel())
                .tools(new TestTools(toolAction))
                .build();
    }

    @Override
    public String callWithTool(Runnable toolAction) {
        return createAssistant(toolAction).askQuestion("Hi");
    }

    @Override
    public Flux<String> streamWithTool(Runnable toolAction) {
        return Flux.create(sink -> createAssistant(toolAction)
                .streamResponse("Hi")
                .onPartialResponse(sink::next)
                .onCompleteResponse(response -> sink.complete())
                .onError(sink::error)
                .start());
    }
}
