package dev.agentquota.ai.model;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNullElse;

import dev.agentquota.llm.internal.wire.ModelProvider;
import dev.agentquota.llm.internal.wire.ModelRequest;
import dev.agentquota.llm.internal.wire.RateLimitHeaders;
import dev.agentquota.llm.internal.wire.ResponseReport;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.ai.chat.messages.AssistantMessage;
import org.springframework.ai.chat.messages.Message;
import org.springframework.ai.chat.messages.ToolResponseMessage;
import org.springframework.ai.chat.metadata.EmptyRateLimit;
import org.springframework.ai.chat.metadata.RateLimit;
import org.springframework.ai.chat.metadata.Usage;
import org.springframework.ai.chat.model.ChatModel;
import org.springframework.ai.chat.model.ChatResponse;
import org.springframework.ai.chat.prompt.ChatOptions;
import org.springframework.ai.chat.prompt.Prompt;
import org.springframework.ai.content.MediaContent;
import org.springframework.ai.embedding.EmbeddingRequest;
import org.springframework.ai.embedding.EmbeddingResponse;
import org.springframework.ai.model.tool.ToolCallingChatOptions;
import org.springframework.ai.tool.ToolCallback;
import org.springframework.ai.tool.definition.ToolDefinition;
import org.springframework.util.StringUtils;

/**
 * Converts the prompts and responses of Spring AI, for a model whose HTTP requests cannot be intercepted.
 */
final class SpringAiAdapter {

    /** The serialized size of a message in addition to its text. */
    private static final int MESSAGE_OVERHEAD_BYTES = 16;

    private SpringAiAdapter() {}

    static @Nullable ChatOptions getDefaultOptions(ChatModel model) {
        return model.getOptions();
    }

    static ModelRequest toModelRequest(ModelProvider provider, Prompt prompt, @Nullable ChatOptions defaultOptions) {
        List<ChatOptions> options = Stream.of(prompt.getOptions(), defaultOptions)
                .filter(Objects::nonNull)
                .toList();
        long byteCount = 0;
        for (Message message : prompt.getInstructions()) {
            byteCount += MESSAGE_OVERHEAD_BYTES + countBytes(message);
        }
        if (prompt.getOptions() instanceof ToolCallingChatOptions toolOptions
                && toolOptions.getToolCallbacks() != null) {
            for (ToolCallback callback : toolOptions.getToolCallbacks()) {
                ToolDefinition tool = callback.getToolDefinition();
                byteCount += countBytes(tool.name()) + countBytes(tool.description()) + countBytes(tool.inputSchema());
            }
        }
        Integer outputCap = findFirstOption(options, ChatOptions::getMaxTokens);
        return ModelRequest.ofPromptSize(
                provider,
                false,
                findFirstOption(options, ChatOptions::getModel),
                byteCount,
                outputCap == null ? 0 : Math.max(0, outputCap));
    }

    static ModelRequest toModelRequest(EmbeddingRequest request) {
        return ModelRequest.ofPromptSize(
                ModelProvider.UNKNOWN,
                true,
                request.getOptions() == null ? null : request.getOptions().getModel(),
                request.getInstructions().stream()
                        .mapToLong(SpringAiAdapter::countBytes)
                        .sum(),
                0);
    }

    private static <T> @Nullable T findFirstOption(
            List<ChatOptions> options, Function<ChatOptions, @Nullable T> getter) {
        return options.stream().map(getter).filter(Objects::nonNull).findFirst().orElse(null);
    }

    private static long countBytes(Message message) {
        long byteCount = countBytes(message.getText());
        if (message instanceof MediaContent content) {
            byteCount +=
                    (long) ModelRequest.ATTACHMENT_BYTES * content.getMedia().size();
        }
        if (message instanceof AssistantMessage assistant) {
            for (AssistantMessage.ToolCall toolCall : assistant.getToolCalls()) {
                byteCount += countBytes(toolCall.name()) + countBytes(toolCall.arguments());
            }
        } else if (message instanceof ToolResponseMessage results) {
            for (ToolResponseMessage.ToolResponse result : results.getResponses()) {
                byteCount += countBytes(result.responseData());
            }
        }
        return byteCount;
    }

    private static long countBytes(@Nullable String text) {
        return text == null ? 0 : text.getBytes(UTF_8).length;
    }

    /** Records a response, or one chunk of it, in {@code report}. */
    static void recordResponse(@Nullable Object response, ResponseReport report) {
        synchronized (report) {
            if (response instanceof ChatResponse chatResponse) {
                chatResponse
                        .getResults()
                        .forEach(generation -> report.recordOutput(countBytes(generation.getOutput())));
                if (StringUtils.hasText(chatResponse.getMetadata().getId())) {
                    report.setResponseId(chatResponse.getMetadata().getId());
                }
                recordUsage(
                        chatResponse.getMetadata().getModel(),
                        chatResponse.getMetadata().getUsage(),
                        report);
            } else if (response instanceof EmbeddingResponse embeddingResponse) {
                recordUsage(
                        embeddingResponse.getMetadata().getModel(),
                        embeddingResponse.getMetadata().getUsage(),
                        report);
            }
        }
    }

    private static void recordUsage(@Nullable String model, Usage usage, ResponseReport report) {
        if (StringUtils.hasText(model)) {
            report.setModel(model);
        }
        Long cacheWriteTokens = usage.getCacheWriteInputTokens();
        // Providers that charge for cache writes exclude cached tokens from the prompt token count.
        report.recordUsage(
                toLongOrZero(usage.getPromptTokens()),
                toLongOrZero(usage.getCacheReadInputTokens()),
                toLongOrZero(cacheWriteTokens),
                cacheWriteTokens != null,
                toLongOrZero(usage.getCompletionTokens()),
                toLongOrZero(usage.getTotalTokens()));
    }

    /** Returns the rate limits in the metadata of {@code response}. */
    static List<RateLimitHeaders.ReportedLimit> getRateLimits(@Nullable Object response) {
        RateLimit rateLimit = response instanceof ChatResponse chatResponse
                ? chatResponse.getMetadata().getRateLimit()
                : null;
        return rateLimit == null || rateLimit instanceof EmptyRateLimit
                ? List.of()
                : List.of(
                        createReportedLimit("requests", rateLimit.getRequestsLimit(), rateLimit.getRequestsRemaining()),
                        createReportedLimit("tokens", rateLimit.getTokensLimit(), rateLimit.getTokensRemaining()));
    }

    private static RateLimitHeaders.ReportedLimit createReportedLimit(
            String unit, @Nullable Long limit, @Nullable Long remaining) {
        return new RateLimitHeaders.ReportedLimit(
                unit,
                requireNonNullElse(limit, -1L),
                requireNonNullElse(remaining, -1L),
                RateLimitHeaders.DEFAULT_PERIOD_SECONDS);
    }

    private static long toLongOrZero(@Nullable Number count) {
        return count == null ? 0 : count.longValue();
    }
}
