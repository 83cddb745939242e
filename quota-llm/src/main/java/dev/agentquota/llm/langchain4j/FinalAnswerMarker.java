package dev.agentquota.llm.langchain4j;

import dev.agentquota.Caller;
import dev.agentquota.llm.FinalAnswers;
import dev.agentquota.llm.internal.finalanswer.FinalAnswerState;
import dev.langchain4j.data.message.AiMessage;
import dev.langchain4j.model.chat.response.ChatResponse;
import dev.langchain4j.service.Result;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Marks the response of an AI Service call during which its run sent a final request.
 *
 * @param initialCount the run's final requests before the call
 */
record FinalAnswerMarker(Caller caller, int initialCount) {
    static FinalAnswerMarker startCall(Caller caller) {
        return new FinalAnswerMarker(caller, FinalAnswerState.countFinalRequests(caller));
    }

    /** Returns {@code value}, or a marked copy if it has a response and the call was truncated. */
    @Nullable
    Object markValue(@Nullable Object value) {
        if (value instanceof CompletableFuture<?> future) {
            return markOnCompletion(future);
        }
        if (FinalAnswerState.countFinalRequests(caller) == initialCount) {
            return value;
        }
        return switch (value) {
            case AiMessage message -> markMessage(message);
            case ChatResponse response -> markResponse(response);
            case Result<?> result
            when result.finalResponse() != null ->
                Result.builder()
                        .content(result.content())
                        .tokenUsage(result.tokenUsage())
                        .sources(result.sources())
                        .finishReason(result.finishReason())
                        .toolExecutions(result.toolExecutions())
                        .intermediateResponses(result.intermediateResponses())
                        .finalResponse(markResponse(result.finalResponse()))
                        .build();
            case null, default -> value;
        };
    }

    @SuppressWarnings("FutureReturnValueIgnored") // the stages only forward the outcome and a cancellation
    private Object markOnCompletion(CompletableFuture<?> future) {
        // Unlike thenApply, this does not wrap an error in a CompletionException.
        CompletableFuture<@Nullable Object> marked = new CompletableFuture<>();
        future.whenComplete((value, error) -> {
            if (error == null) {
                marked.complete(markValue(value));
            } else {
                marked.completeExceptionally(error);
            }
        });
        marked.whenComplete((_, _) -> {
            if (marked.isCancelled()) {
                future.cancel(true);
            }
        });
        return marked;
    }

    @SuppressWarnings("unchecked") // a marked copy has the type of its original
    Consumer<@Nullable Object> wrapHandler(Object handler) {
        return response -> ((Consumer<@Nullable Object>) handler).accept(markValue(response));
    }

    private static ChatResponse markResponse(ChatResponse response) {
        return response.toBuilder().aiMessage(markMessage(response.aiMessage())).build();
    }

    private static AiMessage markMessage(AiMessage message) {
        Map<String, Object> attributes = new HashMap<>(message.attributes());
        attributes.put(FinalAnswers.METADATA_KEY, true);
        return message.toBuilder().attributes(attributes).build();
    }
}
