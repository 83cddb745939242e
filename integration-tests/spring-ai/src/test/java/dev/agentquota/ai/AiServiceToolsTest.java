package dev.agentquota.ai;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Quotas;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.langchain4j.agent.tool.Tool;
import dev.langchain4j.agent.tool.ToolExecutionRequest;
import dev.langchain4j.data.message.AiMessage;
import dev.langchain4j.data.message.ToolExecutionResultMessage;
import dev.langchain4j.model.chat.ChatModel;
import dev.langchain4j.model.chat.request.ChatRequest;
import dev.langchain4j.model.chat.response.ChatResponse;
import dev.langchain4j.service.AiServices;
import org.junit.jupiter.api.Test;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.autoconfigure.aop.AopAutoConfiguration;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.context.ApplicationContext;

/** LangChain4j's tools under Boot, limited by configuration alone. */
class AiServiceToolsTest {
    interface Assistant {
        String answer(String question);
    }

    public static class SearchTools {
        @RateLimited(quota = "search")
        @Tool(name = "web_search")
        public String search() {
            return "found";
        }
    }

    public static class SearchingModel implements ChatModel {
        @Override
        public ChatResponse doChat(ChatRequest request) {
            AiMessage message = request.messages().getLast() instanceof ToolExecutionResultMessage result
                    ? AiMessage.from(result.text())
                    : AiMessage.from(ToolExecutionRequest.builder()
                            .id("1")
                            .name("web_search")
                            .arguments("{}")
                            .build());
            return ChatResponse.builder().aiMessage(message).build();
        }
    }

    private final ApplicationContextRunner runner = new ApplicationContextRunner()
            .withConfiguration(AutoConfigurations.of(
                    AopAutoConfiguration.class, QuotaAutoConfiguration.class, QuotaAiAutoConfiguration.class))
            .withBean(SearchTools.class)
            .withBean(SearchingModel.class)
            .withPropertyValues(
                    "agent-quota.store=local",
                    "agent-quota.quotas.search.total.rate=2/h",
                    "agent-quota.quotas.budget.total.rate=1 usd/month",
                    "agent-quota.tools.web_search.quotas=budget, search",
                    "agent-quota.tools.web_search.cost=0.005 usd");

    private static Assistant createAssistant(ApplicationContext context) {
        return AiServices.builder(Assistant.class)
                .chatModel(context.getBean(ChatModel.class))
                .tools(context.getBean(SearchTools.class))
                .build();
    }

    private static double getSpentUsd(ApplicationContext context) {
        return context.getBean(Quotas.class)
                .balance("budget", null, "usd")
                .spent()
                .doubleValue();
    }

    @Test
    void annotatedAndConfiguredToolPaysEachQuotaOnce() {
        runner.run(context -> {
            Assistant assistant = createAssistant(context);

            assertThat(assistant.answer("?")).isEqualTo("found");
            assertThat(assistant.answer("?")).isEqualTo("found");
            assertThat(assistant.answer("?")).contains("retry after");
            assertThat(getSpentUsd(context)).isEqualTo(0.01);
        });
    }

    @Test
    void serviceIsLimitedByContextOfItsModel() {
        runner.run(earlierContext -> runner.run(laterContext -> {
            createAssistant(earlierContext).answer("?");

            assertThat(getSpentUsd(earlierContext)).isEqualTo(0.005);
            assertThat(getSpentUsd(laterContext)).isZero();
        }));
    }
}
