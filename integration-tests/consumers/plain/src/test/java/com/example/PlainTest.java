package com.example;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.Quotas;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.boot.SpringBootVersion;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.util.ClassUtils;

/** Tests the starter in an application without a web stack. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class PlainTest {
    private ConfigurableApplicationContext context;

    @BeforeAll
    void startApplication(@TempDir Path directory) {
        context = runApplication(directory);
    }

    private static ConfigurableApplicationContext runApplication(Path directory) {
        return new SpringApplicationBuilder(PlainConsumerApplication.class)
                .main(PlainConsumerApplication.class)
                .run("--agent-quota.file.directory=" + directory);
    }

    @AfterAll
    void stopApplication() {
        context.close();
    }

    @Test
    void starterAddsNoOptionalDependencyAndKeepsBootVersion() {
        assertThat(SpringBootVersion.getVersion()).isEqualTo(System.getProperty("consumer.boot"));
        assertThat(List.of(
                        "org.springframework.http.HttpStatus",
                        "jakarta.servlet.Filter",
                        "reactor.core.publisher.Mono",
                        "io.lettuce.core.RedisClient",
                        "io.micrometer.core.instrument.MeterRegistry",
                        "io.micrometer.context.ContextRegistry",
                        "org.springframework.boot.actuate.endpoint.annotation.Endpoint",
                        "org.springframework.security.core.Authentication",
                        "org.springframework.transaction.TransactionManager",
                        "org.springframework.ai.chat.client.ChatClient",
                        "org.h2.mvstore.MVStore",
                        "com.openai.client.OpenAIClient",
                        "com.anthropic.client.AnthropicClient",
                        "com.google.genai.Client",
                        "dev.langchain4j.http.client.HttpClient",
                        "okhttp3.OkHttpClient",
                        "kotlin.Unit"))
                .noneMatch(name -> ClassUtils.isPresent(name, null));
    }

    @Test
    void settlesCostsAndInvokesFallbackOnRefusal() {
        PlainConsumerApplication.Agent agent = context.getBean(PlainConsumerApplication.Agent.class);

        assertThat(agent.ask(900)).hasSize(400);
        assertThat(agent.ask(600)).hasSize(400);
        assertThat(agent.ask(201)).isEqualTo("cached");
    }

    @Test
    void budgetPersistsAcrossRestart(@TempDir Path directory) {
        try (ConfigurableApplicationContext first = runApplication(directory)) {
            assertThat(first.getBean(PlainConsumerApplication.Search.class).find()).isEqualTo("found");
        }
        try (ConfigurableApplicationContext second = runApplication(directory)) {
            assertThatThrownBy(second.getBean(PlainConsumerApplication.Search.class)::find)
                    .isInstanceOf(QuotaExceededException.class);
        }
    }

    @Test
    void tierWithoutSettingsIsDeclared() {
        assertThat(context.getBean(Quotas.class).snapshot("llm", "trial").tier()).isEqualTo("free");
    }

    @Test
    void futureHoldsSlotUntilCompletion() {
        PlainConsumerApplication.Agent agent = context.getBean(PlainConsumerApplication.Agent.class);
        CompletableFuture<String> pendingResult = new CompletableFuture<>();
        CompletableFuture<String> first = agent.render(pendingResult);

        assertThatThrownBy(() -> agent.render(pendingResult).join()).hasCauseInstanceOf(QuotaExceededException.class);
        pendingResult.complete("done");
        assertThat(first.join()).isEqualTo("done");
        assertThat(agent.render(pendingResult).join()).isEqualTo("done");
    }

    @Test
    void pointcutRuleLimitsBeanAndCanBeReconfigured() {
        PlainConsumerApplication.Search search = context.getBean(PlainConsumerApplication.Search.class);

        assertThat(search.find()).isEqualTo("found");
        assertThatThrownBy(search::find).isInstanceOf(QuotaExceededException.class);
        context.getBean(Quotas.class).set("search", "total.rate", "2/day sliding-window");
        assertThat(search.find()).isEqualTo("found");
    }
}
