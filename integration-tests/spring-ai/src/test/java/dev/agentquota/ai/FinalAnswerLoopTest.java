package dev.agentquota.ai;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import dev.agentquota.Quotas;
import dev.agentquota.llm.FinalAnswers;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.chat.model.ChatResponse;
import org.springframework.ai.tool.annotation.Tool;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;

/** A model that calls its tool until the request disables tools. Each request costs 0.01 usd, and each search 0.005. */
@Tag("integration")
class FinalAnswerLoopTest {
    @EnableAutoConfiguration
    static class Application {}

    static class SearchTools {
        final AtomicInteger searchCount = new AtomicInteger();

        @Tool(description = "Searches")
        String search() {
            return "page " + searchCount.incrementAndGet();
        }
    }

    private static HttpServer server;
    private static ConfigurableApplicationContext context;

    @BeforeAll
    static void startApplication() throws IOException {
        server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        server.createContext("/", FinalAnswerLoopTest::handleCompletion);
        server.start();
        context = new SpringApplicationBuilder(Application.class)
                .web(WebApplicationType.NONE)
                .properties(Map.of(
                        "spring.ai.openai.base-url",
                        "http://127.0.0.1:" + server.getAddress().getPort() + "/v1"))
                .properties(
                        "spring.ai.openai.api-key=key",
                        "spring.ai.openai.chat.model=m",
                        "spring.ai.model.chat=openai",
                        "spring.ai.model.embedding=none",
                        "spring.ai.model.image=none",
                        "spring.ai.model.moderation=none",
                        "spring.ai.model.audio.speech=none",
                        "spring.ai.model.audio.transcription=none",
                        "agent-quota.store=local",
                        "agent-quota.quotas.budget.total.rate=10 usd/month",
                        "agent-quota.quotas.budget.per-run=0.042 usd",
                        "agent-quota.tools.search.quotas=budget",
                        "agent-quota.tools.search.cost=0.005 usd",
                        "agent-quota.ai.quotas=budget",
                        "agent-quota.ai.final-answer=true",
                        "agent-quota.ai.expected-output-tokens=1000",
                        "agent-quota.ai.prices.m.input=0",
                        "agent-quota.ai.prices.m.output=10")
                .run();
    }

    @AfterAll
    static void stopApplication() {
        context.close();
        server.stop(0);
    }

    private static void handleCompletion(HttpExchange exchange) throws IOException {
        try (exchange) {
            String request = new String(exchange.getRequestBody().readAllBytes(), UTF_8);
            boolean isStream = request.contains("\"stream\":true");
            boolean callsTool = request.contains("\"tools\"") && !request.contains("\"tool_choice\":\"none\"");
            String json =
                    ("{'id':'1','created':0,'model':'m','usage':{'prompt_tokens':1,'completion_tokens':1000,'total_tokens':1001},"
                                    + "'choices':[{'index':0,'finish_reason':'%s','%s':{'role':'assistant',%s}}]}")
                            .formatted(
                                    callsTool ? "tool_calls" : "stop",
                                    isStream ? "delta" : "message",
                                    callsTool
                                            ? "'tool_calls':[{'index':0,'id':'1','type':'function','function':{'name':'search','arguments':'{}'}}]"
                                            : "'content':'The answer'")
                            .replace('\'', '"');
            exchange.getResponseHeaders().set("Content-Type", isStream ? "text/event-stream" : "application/json");
            exchange.sendResponseHeaders(200, 0);
            exchange.getResponseBody()
                    .write((isStream ? "data: " + json + "\n\ndata: [DONE]\n\n" : json).getBytes(UTF_8));
        }
    }

    private static ChatClient.ChatClientRequestSpec createPrompt() {
        return context.getBean(ChatClient.Builder.class).build().prompt("Search");
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void loopEndsInMarkedAnswerWithinRunLimit(boolean isStreamed) {
        Quotas quotas = context.getBean(Quotas.class);
        quotas.resetAllUsage("budget");
        SearchTools tools = new SearchTools();

        List<ChatResponse> responses = isStreamed
                ? createPrompt().tools(tools).stream()
                        .chatResponse()
                        .collectList()
                        .block()
                : List.of(createPrompt().tools(tools).call().chatResponse());

        assertThat(responses)
                .filteredOn(response -> response.getResult() != null
                        && "The answer".equals(response.getResult().getOutput().getText()))
                .singleElement()
                .matches(response -> response.getMetadata().containsKey(FinalAnswers.METADATA_KEY));
        assertThat(responses.getLast().getMetadata().keySet()).contains(FinalAnswers.METADATA_KEY);
        assertThat(tools.searchCount).hasValue(2);
        assertThat(quotas.balance("budget", null, "usd").spent()).isEqualByComparingTo("0.04");
    }

    @Test
    void completeAnswerIsNotMarked() {
        assertThat(createPrompt().call().chatResponse().getMetadata().keySet())
                .doesNotContain(FinalAnswers.METADATA_KEY);
    }
}
