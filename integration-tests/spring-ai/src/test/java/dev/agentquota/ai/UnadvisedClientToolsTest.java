package dev.agentquota.ai;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Caller;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import java.util.List;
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
import org.springframework.ai.model.tool.ToolCallingChatOptions;
import org.springframework.ai.tool.annotation.Tool;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import reactor.core.publisher.Flux;

/** Tools of a {@code ChatClient} that is built on a model bean without any of our advisors. */
class UnadvisedClientToolsTest {
    public static class SearchTools {
        @Tool(name = "web_search", description = "Searches the web")
        public String search() {
            return "found";
        }
    }

    public static class SearchingModel implements ChatModel {
        @Override
        public ChatOptions getOptions() {
            return ToolCallingChatOptions.builder().build();
        }

        @Override
        public ChatResponse call(Prompt prompt) {
            AssistantMessage message = prompt.getInstructions().getLast() instanceof ToolResponseMessage results
                    ? new AssistantMessage(results.getResponses().getFirst().responseData())
                    : AssistantMessage.builder()
                            .toolCalls(List.of(new AssistantMessage.ToolCall("1", "function", "web_search", "{}")))
                            .build();
            return new ChatResponse(List.of(new Generation(message)));
        }

        @Override
        public Flux<ChatResponse> stream(Prompt prompt) {
            return Flux.just(call(prompt));
        }
    }

    private final ApplicationContextRunner runner = new ApplicationContextRunner()
            .withConfiguration(AutoConfigurations.of(QuotaAutoConfiguration.class, QuotaAiAutoConfiguration.class))
            .withBean(SearchingModel.class)
            .withPropertyValues(
                    "agent-quota.store=local",
                    "agent-quota.ai.quotas=llm",
                    "agent-quota.quotas.llm.total.rate=100/min",
                    "agent-quota.quotas.budget.key-by=tenant",
                    "agent-quota.quotas.budget.per-key.rate=2 usd/month",
                    "agent-quota.tools.web_search.quotas=budget",
                    "agent-quota.tools.web_search.cost=1 usd");

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void toolPaysOnceForEachCall(boolean isStreamed) {
        runner.run(context -> {
            ChatClient client = ChatClient.builder(context.getBean(ChatModel.class))
                    .defaultTools(new SearchTools())
                    .build();

            try (Scope _ = Caller.tenant("acme").enter()) {
                assertThat(getAnswer(client, isStreamed)).contains("found");
                assertThat(getAnswer(client, isStreamed)).contains("found");
                assertThat(getAnswer(client, isStreamed)).contains("retry after");
            }
            assertThat(context.getBean(Quotas.class)
                            .balance("budget", "acme", "usd")
                            .spent())
                    .isEqualByComparingTo("2");
        });
    }

    private static String getAnswer(ChatClient client, boolean isStreamed) {
        return isStreamed
                ? client.prompt("?").stream().content().blockLast()
                : client.prompt("?").call().content();
    }
}
