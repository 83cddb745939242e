package dev.agentquota.bench;

import dev.agentquota.Quotas;
import dev.agentquota.ai.QuotaAdvisor;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.chat.messages.AssistantMessage;
import org.springframework.ai.chat.metadata.ChatResponseMetadata;
import org.springframework.ai.chat.metadata.DefaultUsage;
import org.springframework.ai.chat.model.ChatModel;
import org.springframework.ai.chat.model.ChatResponse;
import org.springframework.ai.chat.model.Generation;
import org.springframework.boot.WebApplicationType;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

/**
 * Measures the overhead of a path rule (over loopback HTTP) and of the advisor (on a stub model), each against an
 * unlimited baseline.
 */
public class AdapterBenchmark {
    @RestController
    public static class PageController {
        @GetMapping("/page")
        public String getPage() {
            return "ok";
        }
    }

    @State(Scope.Benchmark)
    public static class ServerState {
        @Param("false")
        public boolean limited;

        ConfigurableApplicationContext context;

        @Setup
        public void startServer() {
            context = BenchmarkApplication.builder(PageController.class)
                    .web(WebApplicationType.SERVLET)
                    .properties("agent-quota.quotas.api.per-key.rate=" + BenchmarkApplication.HIGH_RATE)
                    .properties(
                            limited
                                    ? Map.of(
                                            "agent-quota.rules[0].quota",
                                            "api",
                                            "agent-quota.rules[0].path",
                                            "/**",
                                            "agent-quota.rules[0].key",
                                            "ip")
                                    : Map.of())
                    .run();
        }

        @TearDown
        public void stopServer() {
            context.close();
        }
    }

    @State(Scope.Benchmark)
    public static class ChatState {
        @Param("false")
        public boolean limited;

        final String prompt = "The checkout service has been timing out since the last deploy. ".repeat(64);
        ChatClient client;

        @Setup
        public void createClient() {
            ChatResponse response = new ChatResponse(
                    List.of(new Generation(new AssistantMessage("Roll back."))),
                    ChatResponseMetadata.builder()
                            .usage(new DefaultUsage(800, 3))
                            .build());
            ChatModel model = request -> response;
            Quotas quotas = Quotas.builder()
                    .quota(
                            "llm",
                            q -> q.totalRate(BenchmarkApplication.HIGH_RATE + ", 1000000M tokens/s")
                                    .totalConcurrency(100))
                    .build();
            ChatClient.Builder builder = ChatClient.builder(model);
            client = (limited
                            ? QuotaAdvisor.builder(quotas).quotas("llm").build().applyTo(builder)
                            : builder)
                    .build();
        }
    }

    @Benchmark
    public int sendRequest(ServerState server) throws IOException {
        return BenchmarkApplication.fetchBodyLength(BenchmarkApplication.getUrl(server.context, "/page"));
    }

    @Benchmark
    public @Nullable String callChatClient(ChatState chat) {
        return chat.client.prompt().user(chat.prompt).call().content();
    }
}
