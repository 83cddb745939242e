package dev.agentquota.llm;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Caller;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.tool.ToolCallSkippedException;
import dev.agentquota.llm.tool.ToolQuotas;
import dev.langchain4j.data.message.AiMessage;
import dev.langchain4j.model.chat.ChatModel;
import dev.langchain4j.model.chat.request.ChatRequest;
import dev.langchain4j.model.chat.response.ChatResponse;
import dev.langchain4j.service.AiServices;
import dev.langchain4j.service.Result;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Input is free and an output token costs 0.00001 usd, so that a request's estimate is exactly 0.01 usd. */
class FinalAnswerTest extends ModelExchangeFixture {
    private static final String TOOL_REQUEST = "{'model':'m','messages':['hi'],'tools':[{}]}";

    interface Assistant {
        Result<String> answer(String question);
    }

    interface AsyncAssistant {
        CompletableFuture<Result<String>> answer(String question);
    }

    private Scope runScope;

    @BeforeEach
    void startRun() {
        configurePrice(ModelPrice.of(0, 10));
        runScope = Caller.none().withRun().enter();
    }

    @AfterEach
    void endRun() {
        runScope.close();
    }

    private void configurePrice(ModelPrice price) {
        configureModels(
                builder -> builder.price("m", price).expectedOutputTokens(1000).finalAnswer(true));
    }

    private void limitRun(String limit) {
        quotas.set("budget", "per-run", limit);
    }

    /** Sends a request whose response has the expected output, and returns the body that was sent. */
    private String sendRequest(String url, String body) {
        ModelExchange exchange = admitExchange(url, body);
        byte[] sentBody = exchange.getBodyBytes(toJsonBytes(body));
        assertThat(exchange.getBodyLength()).isEqualTo(sentBody.length);
        exchange.onResponse(200, _ -> null).readBody("{}");
        return new String(sentBody, UTF_8).replace('"', '\'');
    }

    @Test
    void requestIsFinalOnceRemainderIsBelowTwiceItsEstimate() {
        limitRun("0.03 usd");

        assertThat(sendRequest(OPENAI_URL, TOOL_REQUEST)).isEqualTo(TOOL_REQUEST);
        assertThat(sendRequest(OPENAI_URL, TOOL_REQUEST)).isEqualTo(TOOL_REQUEST);
        assertThat(FinalAnswers.isRunTruncated()).isFalse();
        assertThat(sendRequest(OPENAI_URL, TOOL_REQUEST))
                .isEqualTo(
                        "{'model':'m','messages':['hi'],'tools':[{}],'tool_choice':'none','max_completion_tokens':1000}");

        assertThat(FinalAnswers.isRunTruncated()).isTrue();
        assertThat(quotas.snapshot("budget").runs())
                .extracting(QuotaSnapshot.Run::finalAnswer)
                .containsExactly(true);
        assertThatThrownBy(() -> sendRequest(OPENAI_URL, TOOL_REQUEST)).hasMessageContaining("RUN_LIMIT");
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '`', textBlock = """
            http://localhost/v1/chat/completions | 'tools':[{}],'tool_choice':{'type':'function'} | 'tools':[{}],'tool_choice':'none','max_tokens':500
            http://localhost/v1/chat/completions | 'functions':[{}],'max_tokens':900,'n':2 | 'functions':[{}],'max_tokens':250,'n':2,'function_call':'none'
            http://localhost/v1/chat/completions | 'tools':[{}],'max_completion_tokens':400 | 'tools':[{}],'max_completion_tokens':400,'tool_choice':'none'
            http://localhost/v1/responses | 'tools':[{}],'tool_choice':'auto','max_output_tokens':null | 'tools':[{}],'tool_choice':'none','max_output_tokens':500
            http://localhost/v1/messages | 'max_tokens':4096,'tools':[{}],'tool_choice':{'type':'any'} | 'max_tokens':500,'tools':[{}],'tool_choice':{'type':'none'}
            http://localhost/v1/messages | 'max_tokens':4096,'tools':[{}],'thinking':{'budget_tokens':2048} | 'max_tokens':500,'tools':[{}],'thinking':{'type':'disabled'},'tool_choice':{'type':'none'}
            http://localhost/v1beta/models/m:generateContent | 'tools':[{'functionDeclarations':[{}]}],'generationConfig':{} | 'tools':[{'functionDeclarations':[{}]}],'generationConfig':{'maxOutputTokens':500},'toolConfig':{'functionCallingConfig':{'mode':'NONE'}}
            http://localhost/v1beta/models/m:generateContent | 'tools':[{'function_declarations':[{}]}],'tool_config':{'function_calling_config':{'mode':'ANY','allowed_function_names':['a']}} | 'tools':[{'function_declarations':[{}]}],'tool_config':{'function_calling_config':{'mode':'NONE'}},'generationConfig':{'maxOutputTokens':500}
            https://generativelanguage.googleapis.com/v1beta/interactions | 'tools':[{}] | 'tools':[{}],'generation_config':{'tool_choice':'none','max_output_tokens':500}
            """)
    void disablesToolsAndCapsOutputInEachFormat(String url, String members, String expectedMembers) {
        limitRun("0.005 usd");

        assertThat(sendRequest(url, "{'model':'m'," + members + "}"))
                .isEqualTo("{'model':'m'," + expectedMembers + "}");
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '`', textBlock = """
            http://localhost:11434/api/chat | 'tools':[{}]
            http://localhost/v1/chat/completions | 'tools':[]
            http://localhost/v1/chat/completions | 'tools':[{}],'tool_choice':'none'
            http://localhost/v1beta/models/m:generateContent | 'tools':[{'googleSearch':{}}]
            """)
    void requestThatCannotBeFinalIsRefusedAsUsual(String url, String members) {
        limitRun("0.005 usd");

        assertThatThrownBy(() -> sendRequest(url, "{'model':'m'," + members + "}"))
                .hasMessageContaining("RUN_LIMIT");
        assertThat(FinalAnswers.isRunTruncated()).isFalse();
    }

    @Test
    void inputThatDoesNotFitIsRefused() {
        configurePrice(PRICE);
        limitRun("0.002 usd");

        assertThatThrownBy(() -> sendRequest(OPENAI_URL, createRequestJson("m", "'tools':[{}],")))
                .hasMessageContaining("RUN_LIMIT");
    }

    @Test
    void limitsInOtherUnitsDecideToo() {
        limitRun("2 requests, 1500 output-tokens");
        assertThat(sendRequest(OPENAI_URL, TOOL_REQUEST)).contains("'none'", "'max_completion_tokens':1500");

        runScope.close();
        startRun();
        limitRun("2 requests, unlimited output-tokens");
        assertThat(sendRequest(OPENAI_URL, TOOL_REQUEST)).isEqualTo(TOOL_REQUEST);
        assertThat(sendRequest(OPENAI_URL, TOOL_REQUEST)).endsWith("'tool_choice':'none'}");
    }

    @Test
    void limitInDerivedUnitCapsOutput() {
        try (Quotas pointQuotas = Quotas.builder()
                .unit("points", "0.001 usd")
                .quota("budget", q -> q.set("per-run", "15 points"))
                .build()) {
            models = ModelQuotas.builder(pointQuotas)
                    .quotas("budget")
                    .price("m", ModelPrice.of(0, 10))
                    .expectedOutputTokens(1000)
                    .finalAnswer(true)
                    .build();

            assertThat(sendRequest(OPENAI_URL, TOOL_REQUEST)).endsWith("'max_completion_tokens':1500}");
        }
    }

    @Test
    void aiServiceMarksMessageOfTruncatedCallOnly() {
        limitRun("2 requests");
        ChatModel model = new ChatModel() {
            @Override
            public ChatResponse doChat(ChatRequest request) {
                sendRequest(OPENAI_URL, TOOL_REQUEST);
                return ChatResponse.builder()
                        .aiMessage(AiMessage.from("The answer"))
                        .build();
            }
        };
        Assistant assistant = AiServices.create(Assistant.class, model);

        assertThat(assistant.answer("?").finalResponse().aiMessage().attributes())
                .isEmpty();
        assertThat(assistant.answer("?").finalResponse().aiMessage().attributes())
                .containsEntry(FinalAnswers.METADATA_KEY, true);
    }

    @Test
    void aiServiceMarksMessageOfFuture() {
        limitRun("1 request");
        CompletableFuture<ChatResponse> response = new CompletableFuture<>();
        ChatModel model = new ChatModel() {
            @Override
            public CompletableFuture<ChatResponse> doChatAsync(ChatRequest request) {
                return response;
            }
        };
        CompletableFuture<Result<String>> answer =
                AiServices.create(AsyncAssistant.class, model).answer("?");

        sendRequest(OPENAI_URL, TOOL_REQUEST);
        response.complete(
                ChatResponse.builder().aiMessage(AiMessage.from("The answer")).build());

        assertThat(answer.join().finalResponse().aiMessage().attributes())
                .containsEntry(FinalAnswers.METADATA_KEY, true);
    }

    @Test
    void streamGetsBothUsageOptionAndToolChoice() {
        limitRun("1 request");
        String body = "{'model':'m','stream':true,'tools':[{}]}";

        assertThat(new String(admitExchange(OPENAI_URL, body).getBodyBytes(toJsonBytes(body)), UTF_8))
                .contains("\"include_usage\":true", "\"tool_choice\":\"none\"");
    }

    @Test
    void requestIsUnchangedInShadowModeOrWithoutSetting() {
        limitRun("0.015 usd");
        quotas.set("budget", "mode", "shadow");
        assertThat(sendRequest(OPENAI_URL, TOOL_REQUEST)).isEqualTo(TOOL_REQUEST);

        runScope.close();
        startRun();
        quotas.set("budget", "mode", "enforce");
        configureModels(builder -> builder.price("m", ModelPrice.of(0, 10)).expectedOutputTokens(1000));
        assertThat(sendRequest(OPENAI_URL, TOOL_REQUEST)).isEqualTo(TOOL_REQUEST);
    }

    @Test
    void repeatThatWouldEndRunMakesNextRequestFinalOnce() {
        ToolQuotas tools =
                ToolQuotas.builder(quotas).tool("*", tool -> tool.maxRepeats(1)).build();
        sendRequest(OPENAI_URL, TOOL_REQUEST);
        tools.call("search", "{}", () -> "result");
        assertThatThrownBy(() -> tools.call("search", "{}", () -> "result")).hasMessageContaining("same result");
        assertThat(sendRequest(OPENAI_URL, TOOL_REQUEST)).isEqualTo(TOOL_REQUEST);

        assertThatThrownBy(() -> tools.call("search", "{}", () -> "result"))
                .isInstanceOf(ToolCallSkippedException.class)
                .hasMessageContaining("Answer now");
        assertThat(sendRequest(OPENAI_URL, TOOL_REQUEST)).endsWith("'tool_choice':'none'}");

        assertThatThrownBy(() -> tools.call("search", "{}", () -> "result")).hasMessageContaining("RUN_LIMIT");
    }

    @Test
    void toolDoesNotSpendWhatFinalRequestNeeds() {
        limitRun("3 requests");
        ToolQuotas tools = ToolQuotas.builder(quotas)
                .tool("*", tool -> tool.quotas("budget"))
                .build();
        sendRequest(OPENAI_URL, TOOL_REQUEST);

        assertThat(tools.call("search", "1", () -> "result")).isEqualTo("result");
        assertThatThrownBy(() -> tools.call("search", "2", () -> "result"))
                .isInstanceOf(ToolCallSkippedException.class);

        assertThat(sendRequest(OPENAI_URL, TOOL_REQUEST)).contains("'tool_choice':'none'");
    }
}
