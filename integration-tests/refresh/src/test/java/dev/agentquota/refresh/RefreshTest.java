package dev.agentquota.refresh;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.Quotas;
import dev.agentquota.ai.QuotaAdvisor;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.autoconfigure.QuotasCustomizer;
import dev.agentquota.llm.tool.ToolQuotas;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.chat.messages.AssistantMessage;
import org.springframework.ai.chat.metadata.ChatResponseMetadata;
import org.springframework.ai.chat.metadata.DefaultUsage;
import org.springframework.ai.chat.model.ChatModel;
import org.springframework.ai.chat.model.ChatResponse;
import org.springframework.ai.chat.model.Generation;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.cloud.context.refresh.ContextRefresher;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;

/** Tests Spring Cloud's {@code ContextRefresher} with a configuration file that changes. */
@ExtendWith(OutputCaptureExtension.class)
class RefreshTest {
    private static final String INITIAL_YAML = """
            agent-quota:
              zone: UTC
              tools:
                "[web_*]": {quotas: budget, cost: 2 usd}
              ai:
                quotas: budget
                prices:
                  small: {input: 1, output: 0}
              quotas:
                search:
                  max-wait: 0
                  total: {rate: 2/h sliding-window}
                budget:
                  total: {rate: 100 usd/day}
            """;

    private Path file;
    private ConfigurableApplicationContext context;

    static class Tools {
        @RateLimited(quota = "search")
        public void search() {}

        @RateLimited(quota = "lines", value = "10/min")
        public Stream<String> lines() {
            return Stream.empty();
        }
    }

    @EnableAutoConfiguration
    static class App {
        @Bean
        ManualTimeSource time() {
            return new ManualTimeSource();
        }

        @Bean
        QuotasCustomizer inCode() {
            return builder -> builder.quota("in-code", quota -> quota.totalRate("7/min"));
        }

        /** Each response reports one million input tokens. */
        @Bean
        ChatModel model() {
            return prompt -> new ChatResponse(
                    List.of(new Generation(new AssistantMessage("answer"))),
                    ChatResponseMetadata.builder()
                            .model("small")
                            .usage(new DefaultUsage(1_000_000, 0))
                            .build());
        }
    }

    @BeforeEach
    void startApplication(@TempDir Path directory) throws IOException {
        file = Files.writeString(directory.resolve("application.yml"), INITIAL_YAML);
        context = new SpringApplicationBuilder(App.class, Tools.class)
                .run(
                        "--spring.config.location=" + file.toUri(),
                        "--agent-quota.file.directory=" + file.resolveSibling("quotas"));
    }

    @AfterEach
    void stopApplication() {
        context.close();
    }

    private void refreshWith(String yaml) throws IOException {
        Files.writeString(file, yaml);
        context.getBean(ContextRefresher.class).refresh();
    }

    private Quotas getQuotas() {
        return context.getBean(Quotas.class);
    }

    private void assertRemainingSearches(int expectedCount) {
        Tools tools = context.getBean(Tools.class);
        for (int i = 0; i < expectedCount; i++) {
            tools.search();
        }
        assertThatThrownBy(tools::search).isInstanceOf(QuotaExceededException.class);
    }

    private void assertSpentAfterCall(ChatClient client, double expectedUsd) {
        client.prompt("question").call().content();
        assertThat(getQuotas().snapshot("budget").total().get(0).used()).isCloseTo(expectedUsd, within(1e-6));
    }

    @Test
    void appliesChangedLimitAndKeepsUsageAndOtherLayers() throws IOException {
        assertRemainingSearches(2);
        getQuotas().set("search", "max-queue", "3");
        refreshWith(INITIAL_YAML.replace("2/h", "5/h") + "    added: {total: {rate: 1/s}}");

        assertRemainingSearches(3);
        assertThat(getQuotas().snapshot("search").settings()).containsEntry("max-queue", "3");
        assertThat(getQuotas().snapshot("in-code").settings()).containsEntry("total.rate", "7/min");
        assertThat(getQuotas().snapshot("lines").settings()).containsEntry("total.rate", "10/min");
        assertThat(getQuotas().snapshot("added").settings()).containsEntry("total.rate", "1/s");
    }

    @Test
    void appliesChangedPriceToExistingClients() throws IOException {
        ChatClient autoConfiguredClient =
                context.getBean(ChatClient.Builder.class).build();
        ChatClient customClient = context.getBean(QuotaAdvisor.Builder.class)
                .quotas("budget")
                .price("large", 2, 2)
                .build()
                .applyTo(ChatClient.builder(context.getBean(ChatModel.class)))
                .build();
        assertSpentAfterCall(autoConfiguredClient, 1);
        refreshWith(INITIAL_YAML.replace("input: 1", "input: 10"));

        assertSpentAfterCall(autoConfiguredClient, 11);
        assertSpentAfterCall(customClient, 21);
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            100 usd/day | 100 usd                                              | quotas.budget.total.rate
            output: 0   | output: free                                         | prices.small.output
            zone: UTC   | zoen: UTC                                            | agent-quota.zoen
            'search:'   | 'serach:'                                            | search
            'max-wait: 0' | 'per-key: {rate: 9 tokens/min}'                    | tokens
            zone: UTC   | 'quotas.lines.total.concurrency: 1'                  | cannot limit concurrency
            """)
    void invalidRefreshIsLoggedAndChangesNothing(String validText, String invalidText, String cause, CapturedOutput log)
            throws IOException {
        String changed = INITIAL_YAML.replace("2/h", "5/h").replace("input: 1", "input: 10");
        refreshWith(changed.replace(validText, invalidText));

        assertThat(log.getOut()).containsPattern("ERROR.*Refresh rejected; quotas and prices are unchanged.*" + cause);
        assertRemainingSearches(2);
        assertSpentAfterCall(context.getBean(ChatClient.Builder.class).build(), 1);

        refreshWith(changed);
        assertRemainingSearches(3);
    }

    @Test
    void warnsWhenChangeRequiresRestart(CapturedOutput log) throws IOException {
        refreshWith(INITIAL_YAML
                .replace("UTC", "Asia/Tokyo")
                .replace("input: 1", "input: 2")
                .replace("2/h", "5/h"));

        assertThat(log.getOut()).contains("only at the next start: [agent-quota.zone]");
    }

    private void assertSpentAfterToolCall(double expectedUsd) {
        context.getBean(ToolQuotas.class).call("web_search", "{}", () -> "found");
        assertThat(getQuotas().balance("budget", null, "usd").spent().doubleValue())
                .isEqualTo(expectedUsd);
    }

    @Test
    void appliesChangedToolSettings(CapturedOutput log) throws IOException {
        assertSpentAfterToolCall(2);

        refreshWith(INITIAL_YAML.replace("2 usd}", "3 usd}\n    web_search: {quotas: added}")
                + "    added: {total: {rate: 1/h}}");

        assertSpentAfterToolCall(5);
        assertThat(getQuotas().snapshot("added").total().getFirst().used()).isOne();
        assertThat(log.getOut()).doesNotContain("only at the next start");
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
        '"[web_*]": {quotas: bugdet, cost: 3 usd}' | agent-quota.tools rejected
        'fetch: {quotas: budget, cost: 3 usd}'     | only at the next start
        """)
    void keepsToolSettingsIfNewOnesCannotApply(String rule, String expectedLog, CapturedOutput log) throws IOException {
        refreshWith(INITIAL_YAML.replace("\"[web_*]\": {quotas: budget, cost: 2 usd}", rule));

        assertSpentAfterToolCall(2);
        assertThat(log.getOut()).contains(expectedLog);
    }
}
