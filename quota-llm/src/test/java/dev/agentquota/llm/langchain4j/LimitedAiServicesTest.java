package dev.agentquota.llm.langchain4j;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.llm.tool.ToolQuotas;
import dev.langchain4j.agent.tool.Tool;
import dev.langchain4j.agent.tool.ToolExecutionRequest;
import dev.langchain4j.agent.tool.ToolSpecification;
import dev.langchain4j.data.message.AiMessage;
import dev.langchain4j.data.message.ToolExecutionResultMessage;
import dev.langchain4j.invocation.InvocationContext;
import dev.langchain4j.model.chat.ChatModel;
import dev.langchain4j.model.chat.request.ChatRequest;
import dev.langchain4j.model.chat.response.ChatResponse;
import dev.langchain4j.service.AiServices;
import dev.langchain4j.service.tool.ToolExecutionResult;
import dev.langchain4j.service.tool.ToolExecutor;
import dev.langchain4j.service.tool.ToolProviderResult;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class LimitedAiServicesTest {
    interface Assistant {
        String answer(String question);

        CompletableFuture<String> answerAsync(String question);
    }

    public static final class SearchTools {
        final AtomicInteger executionCount = new AtomicInteger();

        @Tool(name = "web_search")
        public String search() {
            executionCount.incrementAndGet();
            return "found";
        }
    }

    /** Requests parallel searches for some rounds, and then answers with all tool results. */
    private record SearchingModel(int roundCount, int callsPerRound) implements ChatModel {
        @Override
        public ChatResponse doChat(ChatRequest request) {
            List<String> results = request.messages().stream()
                    .filter(ToolExecutionResultMessage.class::isInstance)
                    .map(message -> ((ToolExecutionResultMessage) message).text())
                    .toList();
            AiMessage message = results.size() >= roundCount * callsPerRound
                    ? AiMessage.from(String.join("|", results))
                    : AiMessage.from(IntStream.range(0, callsPerRound)
                            .mapToObj(index -> ToolExecutionRequest.builder()
                                    .id(results.size() + "-" + index)
                                    .name("web_search")
                                    .arguments("{}")
                                    .build())
                            .toList());
            return ChatResponse.builder().aiMessage(message).build();
        }

        @Override
        public CompletableFuture<ChatResponse> doChatAsync(ChatRequest request) {
            return CompletableFuture.completedFuture(doChat(request));
        }
    }

    private final Quotas quotas = Quotas.builder()
            .timeSource(new ManualTimeSource())
            .quota("budget", q -> q.set("key-by", "tenant").set("per-key.rate", "1 usd/day"))
            .quota("search", q -> q.totalRate("3/min").maxWait(Duration.ZERO))
            .build();
    private final SearchTools searchTools = new SearchTools();

    @AfterEach
    void closeQuotas() {
        quotas.close();
    }

    private AiServices<Assistant> createBuilder(int maxRepeats, ChatModel model) {
        ToolQuotas tools = ToolQuotas.builder(quotas)
                .tool(
                        "web_search",
                        tool -> tool.quotas("budget", "search")
                                .cost("0.005 usd")
                                .maxRepeats(maxRepeats))
                .build();
        return LimitedAiServices.builder(tools, Assistant.class).chatModel(model);
    }

    private static String askAsTenant(AiServices<Assistant> builder, boolean isAsync) {
        try (Scope _ = Caller.tenant("acme").enter()) {
            return isAsync
                    ? builder.build().answerAsync("?").join()
                    : builder.build().answer("?");
        }
    }

    private double getSpentUsd() {
        return quotas.balance("budget", "acme", "usd").spent().doubleValue();
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void refusalAnswersModelWithWait(boolean isAsync) {
        String answer = askAsTenant(createBuilder(9, new SearchingModel(4, 1)).tools(searchTools), isAsync);

        assertThat(answer).startsWith("found|found|found|").contains("retry after 20000 ms");
        assertThat(getSpentUsd()).isEqualTo(0.015);
    }

    @Test
    void concurrentToolsPayAsInvokingCaller() {
        askAsTenant(
                createBuilder(9, new SearchingModel(1, 5)).tools(searchTools).executeToolsConcurrently(), false);

        assertThat(searchTools.executionCount).hasValue(3);
        assertThat(getSpentUsd()).isEqualTo(0.015);
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void repeatIsSkippedAndThenEndsLoop(boolean isAsync) {
        assertThat(askAsTenant(createBuilder(1, new SearchingModel(2, 1)).tools(searchTools), isAsync))
                .contains("same result");
        assertThatThrownBy(() ->
                        askAsTenant(createBuilder(1, new SearchingModel(3, 1)).tools(searchTools), isAsync))
                .hasMessageContaining("RUN_LIMIT (max-repeats 1)");
        assertThat(searchTools.executionCount).hasValue(2);
    }

    @Test
    void providedToolIsLimitedAndItsErrorResultRefunded() {
        AtomicInteger callCount = new AtomicInteger();
        ToolExecutor executor = new ToolExecutor() {
            @Override
            public String execute(ToolExecutionRequest request, Object memoryId) {
                throw new UnsupportedOperationException();
            }

            @Override
            public ToolExecutionResult executeWithContext(ToolExecutionRequest request, InvocationContext context) {
                return ToolExecutionResult.builder()
                        .resultText("result")
                        .isError(callCount.incrementAndGet() == 1)
                        .build();
            }
        };
        AiServices<Assistant> builder = createBuilder(9, new SearchingModel(4, 1))
                .toolProvider(_ -> new ToolProviderResult(
                        Map.of(ToolSpecification.builder().name("web_search").build(), executor)));
        builder.build();

        askAsTenant(builder, false);

        assertThat(callCount).hasValue(3);
        assertThat(getSpentUsd()).isEqualTo(0.01);
    }

    @Test
    void missingKeyReachesApplication() {
        Assistant assistant =
                createBuilder(9, new SearchingModel(1, 1)).tools(searchTools).build();

        assertThatThrownBy(() -> assistant.answer("?")).hasMessageContaining("no key");
    }
}
