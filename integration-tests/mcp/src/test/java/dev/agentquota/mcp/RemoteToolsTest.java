package dev.agentquota.mcp;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Caller;
import dev.agentquota.Scope;
import dev.agentquota.SpendBy;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.spi.QuotaIntegration;
import jakarta.servlet.Filter;
import jakarta.servlet.http.HttpServletResponse;
import java.time.Duration;
import java.time.LocalDate;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.chat.messages.AssistantMessage;
import org.springframework.ai.chat.messages.ToolResponseMessage;
import org.springframework.ai.chat.model.ChatModel;
import org.springframework.ai.chat.model.ChatResponse;
import org.springframework.ai.chat.model.Generation;
import org.springframework.ai.chat.prompt.ChatOptions;
import org.springframework.ai.chat.prompt.Prompt;
import org.springframework.ai.mcp.SyncMcpToolCallbackProvider;
import org.springframework.ai.mcp.annotation.McpTool;
import org.springframework.ai.model.tool.ToolCallingChatOptions;
import org.springframework.ai.model.tool.ToolCallingManager;
import org.springframework.ai.tool.ToolCallback;
import org.springframework.ai.tool.annotation.Tool;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.util.context.Context;

/**
 * A chat's tool loop over a real MCP connection. The server names its tool {@code web-search} and the client renames it
 * to {@code web_search}, so only the client's side is limited.
 */
@SpringBootTest(
        classes = {
            ToolServerFixture.ServerConfiguration.class,
            RemoteToolsTest.RemoteServer.class,
            RemoteToolsTest.LocalTools.class,
            RemoteToolsTest.ScriptedModel.class
        },
        webEnvironment = SpringBootTest.WebEnvironment.RANDOM_PORT,
        properties = {
            "agent-quota.quotas.search.total.rate=3/min",
            "agent-quota.quotas.search.total.concurrency=1",
            "agent-quota.quotas.search.backoff=true",
            "agent-quota.tools.web_search.quotas=budget, search",
            "agent-quota.tools.web_search.cost=0.005 usd",
            "agent-quota.tools.web_search.max-repeats=2"
        })
public class RemoteToolsTest extends ToolServerFixture {
    private static final Semaphore BLOCKED_CALLS = new Semaphore(0);
    private static final AtomicBoolean SERVER_THROTTLES = new AtomicBoolean();
    private static final Caller TENANT = Caller.tenant("acme").withMaxWait(Duration.ZERO);

    public static class RemoteServer {
        @McpTool(name = "web-search", description = "Searches")
        public String search(String query) throws InterruptedException {
            if (query.equals("error")) {
                throw new IllegalStateException("no results");
            }
            return query.equals("block") && BLOCKED_CALLS.tryAcquire(1, TimeUnit.MINUTES) ? "late" : "found";
        }

        @Bean
        Filter throttlingFilter() {
            return (request, response, chain) -> {
                if (SERVER_THROTTLES.get()) {
                    ((HttpServletResponse) response).setStatus(429);
                } else {
                    chain.doFilter(request, response);
                }
            };
        }
    }

    public static class LocalTools {
        @RateLimited(quota = "search")
        @Tool(name = "web_search", description = "Searches")
        public String search(String query) {
            return "found";
        }
    }

    /** Requests one parallel search for each word of the question, and then answers with the results. */
    public static class ScriptedModel implements ChatModel {
        @Override
        public ChatResponse call(Prompt prompt) {
            AssistantMessage.Builder<?> message = AssistantMessage.builder();
            if (prompt.getInstructions().getLast() instanceof ToolResponseMessage results) {
                message.content(results.getResponses().stream()
                        .map(ToolResponseMessage.ToolResponse::responseData)
                        .collect(Collectors.joining("\n")));
            } else {
                String[] queries = prompt.getUserMessage().getText().split(" ", -1);
                message.toolCalls(IntStream.range(0, queries.length)
                        .mapToObj(i -> new AssistantMessage.ToolCall(
                                "call-" + i, "function", "web_search", "{\"query\":\"" + queries[i] + "\"}"))
                        .toList());
            }
            return new ChatResponse(List.of(new Generation(message.build())));
        }

        @Override
        public Flux<ChatResponse> stream(Prompt prompt) {
            return Flux.just(call(prompt));
        }

        @Override
        public ChatOptions getOptions() {
            return ToolCallingChatOptions.builder().build();
        }
    }

    @Autowired
    ChatClient.Builder clientBuilder;

    private List<ToolCallback> remoteTools;

    @BeforeEach
    void listRemoteTools() {
        remoteTools = List.of(SyncMcpToolCallbackProvider.builder()
                .mcpClients(connectAs("client"))
                .build()
                .getToolCallbacks());
    }

    @AfterEach
    void releaseServer() {
        SERVER_THROTTLES.set(false);
        BLOCKED_CALLS.release(BLOCKED_CALLS.getQueueLength());
    }

    @Override
    Duration getRequestTimeout() {
        return Duration.ofSeconds(8);
    }

    private Flux<String> streamAnswer(Caller caller, String question) {
        return clientBuilder.build().prompt(question).tools(remoteTools.toArray()).stream()
                .content()
                .contextWrite(context -> context.put(Caller.class, caller));
    }

    private String ask(String question, boolean isStreamed) {
        if (isStreamed) {
            return streamAnswer(TENANT, question).blockLast();
        }
        try (Scope _ = TENANT.enter()) {
            return clientBuilder
                    .build()
                    .prompt(question)
                    .tools(remoteTools.toArray())
                    .call()
                    .content();
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void parallelCallsArePricedAndRefusalAnswersModel(boolean isStreamed) {
        List<String> results = ask("a error b c", isStreamed).lines().toList();

        assertThat(results.getFirst()).contains("found");
        assertThat(results.getLast()).contains("retry after 20000 ms").doesNotContain("acme");
        assertThat(getSpentUsd("acme")).isEqualTo(0.01);
    }

    @Test
    void monthsReportNamesTool() {
        streamAnswer(Caller.tenant("globex"), "a error b").blockLast();

        LocalDate today = QuotaIntegration.of(quotas).getCurrentDate();
        assertThat(quotas.spendReport("budget", "globex", today.withDayOfMonth(1), today, SpendBy.TOOL))
                .singleElement()
                .satisfies(row -> {
                    assertThat(row.tool()).isEqualTo("web_search");
                    assertThat(row.amount("requests")).isEqualByComparingTo("3");
                    assertThat(row.amount("usd")).isEqualByComparingTo("0.01");
                });
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void repeatIsSkippedAndThenEndsRun(boolean isStreamed) {
        assertThat(ask("a a a", isStreamed)).contains("same result");
        resetUsage();

        assertThatThrownBy(() -> ask("a a a a", isStreamed)).hasMessageContaining("RUN_LIMIT (max-repeats 2)");
        assertThat(getSpentUsd("acme")).isEqualTo(0.01);
    }

    @Test
    void callWaitsInQueueUntilRateHasCapacity() {
        ask("a b c", false);

        CompletableFuture<String> answer =
                streamAnswer(Caller.tenant("acme"), "d").last().toFuture();
        await().atMost(Duration.ofSeconds(30)).until(() -> countWaitingCalls("search") == 1);
        timeSource.advance(Duration.ofSeconds(20));

        assertThat(answer.join()).contains("found");
    }

    @Test
    void timeoutIsCharged() {
        assertThat(ask("block", false)).contains("TimeoutException");

        assertThat(getSpentUsd("acme")).isEqualTo(0.005);
    }

    @Test
    void cancellationIsChargedAndReleasesSlot() {
        Disposable subscription = streamAnswer(TENANT, "block").subscribe();
        await().atMost(Duration.ofSeconds(30)).until(BLOCKED_CALLS::hasQueuedThreads);

        subscription.dispose();

        await().atMost(Duration.ofSeconds(30))
                .until(() -> quotas.stats("search").inFlight() == 0);
        assertThat(getSpentUsd("acme")).isEqualTo(0.005);
    }

    @Test
    void http429DrivesBackoff() {
        SERVER_THROTTLES.set(true);

        assertThat(ask("a b", false)).contains("PAUSED");

        assertThat(getSpentUsd("acme")).isZero();
        timeSource.advance(Duration.ofHours(1));
    }

    @Test
    void missingTenantReachesApplication() {
        assertThatThrownBy(() -> streamAnswer(Caller.none(), "a").blockLast()).hasMessageContaining("no key");
    }

    @Test
    void annotatedAndConfiguredToolPaysEachQuotaOnce(@Autowired LocalTools bean) {
        for (LocalTools tools : List.of(bean, new LocalTools())) {
            resetUsage();
            try (Scope _ = TENANT.enter()) {
                String answer = clientBuilder
                        .build()
                        .prompt("a b c d")
                        .tools(tools)
                        .call()
                        .content();

                assertThat(answer.lines())
                        .filteredOn(line -> line.contains("found"))
                        .hasSize(3);
            }
            assertThat(getSpentUsd("acme")).isEqualTo(0.015);
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void providerBeanIsLimitedOnceInAnyClient(
            boolean usesBootsBuilder, @Autowired ConfigurableApplicationContext context) {
        SyncMcpToolCallbackProvider provider = (SyncMcpToolCallbackProvider) context.getBeanFactory()
                .initializeBean(
                        SyncMcpToolCallbackProvider.builder()
                                .mcpClients(connectAs("client"))
                                .build(),
                        "provider");
        ChatClient client = usesBootsBuilder ? clientBuilder.build() : ChatClient.create(new ScriptedModel());

        client.prompt("a").tools(provider).stream()
                .content()
                .contextWrite(Context.of(Caller.class, TENANT))
                .blockLast();

        assertThat(getSpentUsd("acme")).isEqualTo(0.005);
    }

    @Test
    void applicationsOwnToolLoopIsLimited(@Autowired ToolCallingManager manager) {
        Prompt prompt = new Prompt(
                "a", ToolCallingChatOptions.builder().toolCallbacks(remoteTools).build());

        try (Scope _ = TENANT.enter()) {
            manager.executeToolCalls(prompt, new ScriptedModel().call(prompt));
        }

        assertThat(getSpentUsd("acme")).isEqualTo(0.005);
    }
}
