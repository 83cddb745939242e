package dev.agentquota.llm;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNullElse;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import dev.agentquota.llm.internal.http.ModelExchange;
import dev.agentquota.llm.internal.meter.ModelAttempt;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** When a request is sent again, on which route, and which outcome the client receives. */
class ModelFailoverTest extends ModelExchangeFixture {
    private record Reply(int status, String body) {}

    private static final Reply SUCCESS = new Reply(200, createUsageJson(100, 20));

    private final List<String> sentKeys = new ArrayList<>();
    private final List<String> sentBodies = new ArrayList<>();

    @BeforeEach
    void configureSpareKey() {
        requestHeaders = Map.of("authorization", "Bearer own");
        configureModels(settings -> settings.price("m", PRICE)
                .modelQuotas("m", "other")
                .alternatives(
                        "m",
                        ModelAlternative.named("spare").withApiKey("spare").withQuotas(),
                        ModelAlternative.named("duplicate").withApiKey("spare").withQuotas()));
    }

    /** Sends a request whose attempts get {@code replies} in turn, and returns the status that the client receives. */
    private int sendRequest(String url, String request, Reply... replies) {
        Deque<Reply> remaining = new ArrayDeque<>(List.of(replies));
        ModelExchange exchange = openExchange(url, toJsonBytes(request));
        int status = exchange.sendWithFailover(
                ModelAttempt::awaitAdmission,
                () -> {
                    sentKeys.add(requireNonNullElse(
                            exchange.getAttempt().getRoute().alternative().apiKey(), "own"));
                    sentBodies.add(new String(exchange.getBodyBytes(toJsonBytes(request)), UTF_8));
                    Reply reply = remaining.remove();
                    exchange.onResponse(reply.status, _ -> null).readBody(reply.body.replace('\'', '"'));
                    return reply.status;
                },
                _ -> {});
        assertThat(remaining).isEmpty();
        return status;
    }

    private int sendChat(Reply... replies) {
        return sendRequest(OPENAI_URL, createRequestJson("m", ""), replies);
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            401 | {}
            402 | {}
            429 | {'error':{'code':'insufficient_quota'}}
            400 | {'error':{'message':'Your credit balance is too low'}}
            200 | {'error':{'code':402}}
            """)
    void accountErrorFailsOverOnlyForConfiguredKey(int status, String body) {
        assertThat(sendChat(new Reply(status, body), SUCCESS)).isEqualTo(200);
        sendChat(SUCCESS);
        assertThat(sentKeys).containsExactly("own", "spare", "spare");

        requestHeaders = Map.of("authorization", "Bearer customer");
        assertThat(sendChat(new Reply(status, body))).isEqualTo(status);
        assertThat(sendChat(new Reply(status, body))).isEqualTo(status);
        assertThat(sentKeys).endsWith("own", "own");
        assertThat(getSpentUsd()).isCloseTo(2 * 0.0006, within(1e-9));
    }

    @Test
    void customersUnusableKeyCoolsDownOnlyItsOwnRoute() {
        configureModels(settings -> settings.price("*", PRICE)
                .alternatives(
                        "m", ModelAlternative.named("spare").withApiKey("spare"), ModelAlternative.ofModel("mini")));
        sendChat(SUCCESS);
        requestHeaders = Map.of("authorization", "Bearer customer");
        assertThat(sendChat(new Reply(402, "{}"))).isEqualTo(402);

        sendChat(SUCCESS);
        requestHeaders = Map.of("authorization", "Bearer own");
        sendChat(SUCCESS);
        requestHeaders = Map.of("authorization", "Bearer customer");
        timeSource.advance(Duration.ofMinutes(1));
        sendChat(SUCCESS);

        assertThat(sentBodies)
                .extracting(body -> body.contains("mini"))
                .containsExactly(false, false, true, false, false);
        assertThat(sentKeys).doesNotContain("spare");
    }

    @Test
    void clientReceivesRetryableErrorInsteadOfSpareKeysFault() {
        assertThat(sendChat(new Reply(429, "{}"), new Reply(401, "{}"))).isEqualTo(429);
    }

    @Test
    void requestFaultOnPrimaryRouteIsReturned() {
        assertThat(sendChat(new Reply(400, "{}"))).isEqualTo(400);
    }

    @Test
    void errorAfterOutputIsNotSentAgainButStartsCooldown() {
        sendRequest(
                OPENAI_URL,
                createRequestJson("m", "'stream':true,"),
                new Reply(
                        200,
                        formatEvents(
                                "{'choices':[{'delta':{'content':'Hi'}}]}",
                                "{'error':{'code':'insufficient_quota'}}")));
        sendChat(SUCCESS);

        assertThat(sentKeys).containsExactly("own", "spare");
        assertThat(getSpentUsd()).isGreaterThan(0.003);
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            /v1/responses        | 'input':[{'type':'reasoning','encrypted_content':'gAAA'}]
            /v1/responses        | 'input':[{'type':'item_reference','id':'msg_1'}]
            /v1/responses        | 'input':[{'content':[{'file_id':'file-1'}]}]
            /v1/responses        | 'tools':[{'vector_store_ids':['vs_1']}]
            /v1/responses        | 'tools':[{'container':'cntr_1'}]
            /v1/chat/completions | 'messages':[{'content':[{'file':{'file_id':'file-1'}}]}]
            /v1/messages         | 'messages':[{'content':[{'source':{'file_id':'file_1'}}]}]
            /v1/messages         | 'container':'container_1'
            /v1/interactions     | 'previous_interaction_id':'1'
            /v1/models/m:generateContent | 'contents':[{'parts':[{'file_data':{'file_uri':'https://generativelanguage.googleapis.com/v1beta/files/1'}}]}]
            """)
    void requestThatRefersToAccountStateKeepsItsAccount(String path, String member) {
        assertThat(sendRequest("https://provider.example" + path, "{'model':'m'," + member + "}", new Reply(429, "{}")))
                .isEqualTo(429);
    }

    @Test
    void encryptedReasoningReturnsToAccountThatCreatedIt() {
        sendRequest(
                RESPONSES_URL,
                "{'model':'m'}",
                new Reply(429, "{}"),
                new Reply(200, "{'output':[{'encrypted_content':'gAAA'}]}"));
        timeSource.advance(Duration.ofMinutes(2));

        sendRequest(RESPONSES_URL, "{'model':'m','input':[{'encrypted_content':'gAAA'}]}", SUCCESS);
        sendRequest(
                RESPONSES_URL, "{'model':'m','tools':[{'container':{'type':'auto'}}]}", new Reply(429, "{}"), SUCCESS);

        assertThat(sentKeys).containsExactly("own", "spare", "spare", "own", "spare");
    }

    @Test
    void requestRejectedWithStreamOptionsIsSentAgainUnchanged() {
        String request = createRequestJson("m", "'stream':true,");
        Reply stream = new Reply(200, formatEvents("[DONE]"));

        assertThat(sendRequest(
                        "https://strict.example/v1/chat/completions", request, new Reply(422, "Extra inputs"), stream))
                .isEqualTo(200);
        sendRequest("https://strict.example/v1/chat/completions", request, stream);

        assertThat(sentBodies)
                .extracting(body -> body.contains("stream_options"))
                .containsExactly(true, false, false);
        assertThat(sentKeys).containsOnly("own");
    }
}
