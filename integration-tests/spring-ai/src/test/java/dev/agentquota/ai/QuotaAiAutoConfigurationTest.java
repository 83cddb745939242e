package dev.agentquota.ai;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.agentquota.llm.BillableItem;
import dev.agentquota.llm.ModelAlternative;
import dev.agentquota.llm.ModelPrice;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.internal.meter.ModelMeter;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.chat.client.ChatClientBuilderCustomizer;
import org.springframework.ai.chat.metadata.DefaultUsage;
import org.springframework.ai.model.tool.autoconfigure.ToolCallingAutoConfiguration;
import org.springframework.ai.tool.definition.ToolDefinition;
import org.springframework.ai.tool.execution.ToolExecutionException;
import org.springframework.ai.tool.execution.ToolExecutionExceptionProcessor;
import org.springframework.aot.hint.MemberCategory;
import org.springframework.aot.hint.RuntimeHints;
import org.springframework.aot.hint.predicate.RuntimeHintsPredicates;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.env.YamlPropertySourceLoader;
import org.springframework.boot.test.context.FilteredClassLoader;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.context.ApplicationContext;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.springframework.core.io.ByteArrayResource;
import org.springframework.mock.env.MockEnvironment;
import reactor.core.publisher.Flux;

class QuotaAiAutoConfigurationTest {
    private final ApplicationContextRunner runner = new ApplicationContextRunner()
            .withConfiguration(AutoConfigurations.of(QuotaAutoConfiguration.class, QuotaAiAutoConfiguration.class))
            .withBean(ManualTimeSource.class, ManualTimeSource::new)
            .withPropertyValues("agent-quota.quotas.llm.total.rate=1000 tokens/min");

    private ApplicationContextRunner withAlternative(String... fields) {
        return runner.withBean("tokens", Supplier.class, () -> () -> "token")
                .withPropertyValues(Stream.of(fields)
                        .map("agent-quota.ai.models.gpt-4.1.alternatives"::concat)
                        .toArray(String[]::new));
    }

    @Test
    void runLimitRefusalEndsToolLoopWithoutAdvisor() {
        ToolDefinition tool = ToolDefinition.builder()
                .name("test_action")
                .description("Looks")
                .inputSchema("{}")
                .build();
        Function<Reason, ToolExecutionException> createToolException =
                reason -> new ToolExecutionException(tool, new QuotaExceededException(reason, "llm", null, "", null));
        runner.withConfiguration(AutoConfigurations.of(ToolCallingAutoConfiguration.class))
                .run(context -> {
                    ToolExecutionExceptionProcessor processor = context.getBean(ToolExecutionExceptionProcessor.class);
                    assertThat(processor.process(createToolException.apply(Reason.LIMIT)))
                            .contains("LIMIT");
                    assertThatThrownBy(() -> processor.process(createToolException.apply(Reason.RUN_LIMIT)))
                            .isInstanceOf(QuotaExceededException.class);
                });
    }

    @Test
    void bindsAlternativesWithRelaxedNames() {
        withAlternative(
                        "[0].name=second",
                        "[0].apiKey=secret",
                        "[0].base_url=https://b.example",
                        "[0].quotas[0]=llm",
                        "[1].model=gpt-4.1-mini",
                        "[1].After-Waiting=5s",
                        "[1].when-spent=80 %",
                        "[2].credentials=tokens")
                .run(context -> {
                    List<ModelAlternative> alternatives = ModelMeter.of(context.getBean(ModelQuotas.class))
                            .getSettings()
                            .alternatives()
                            .get("gpt-4.1");

                    assertThat(alternatives)
                            .hasSize(3)
                            .startsWith(
                                    ModelAlternative.named("second")
                                            .withApiKey("secret")
                                            .withBaseUrl("https://b.example")
                                            .withQuotas("llm"),
                                    ModelAlternative.ofModel("gpt-4.1-mini")
                                            .withAfterWaiting(Duration.ofSeconds(5))
                                            .withWhenSpent(0.8));
                    assertThat(alternatives.get(2).credentials().get()).isEqualTo("token");
                });
    }

    @Test
    void invalidAlternativeFailsStartupWithoutRevealingApiKey() {
        Map.of(
                        "[0].api-kye=secret",
                        "entries take",
                        "[0].api-key=a secret",
                        "api-key must",
                        "[0].api-key=${UNSET_KEY}",
                        "placeholder",
                        "[0].base-url=b.example?key=secret",
                        "base-url must",
                        "[0].when-spent=80",
                        "percentage",
                        "[0].credentials=secret",
                        "Name a bean",
                        "[0].quotas=nowhere",
                        "nowhere",
                        "[0].after-waiting=soon",
                        "after-waiting",
                        "=secret",
                        "are a list")
                .forEach((field, message) -> withAlternative("[0].model=gpt-4.1-mini", field)
                        .run(context -> assertThat(context.getStartupFailure())
                                .hasStackTraceContaining(message)
                                .hasMessageNotContaining("secret")));
    }

    @Test
    void preservesExactModelNames() throws IOException {
        MockEnvironment environment = new MockEnvironment().withProperty("dear", "9");
        new YamlPropertySourceLoader()
                .load("yaml", new ByteArrayResource("""
                        agent-quota:
                          ai:
                            prices:
                              gpt-4.1: { input: 2, output: 8, cachedInput: 0.5 }
                              gpt-41: { input: $1.50, output: "${dear}" }
                              GPT-4.1: { Input: 0.00001, output: 0, cache_write: 7 }
                              "[org/llama3:8b]": { input: .25, output: " 1 " }
                              my_model.input: 3
                              my_model.output: 4
                              claude-*:
                                { input: 3, output: 15, cache-write: 3.75, cache-write-1h: 6, web-search: 10,
                                  long-context: { above: 200k, input: 6, output: 22.50 } }
                            models:
                              gpt-4.1: { quotas: [a, b] }
                              "[o*]": { Quotas: "a , b" }
                              prod: { pricedAs: gpt-4.1 }
                        """.getBytes(StandardCharsets.UTF_8)))
                .forEach(environment.getPropertySources()::addLast);

        assertThat(ModelProperties.readFrom(environment).prices().getEntries())
                .isEqualTo(Map.of(
                        "gpt-4.1", ModelPrice.of(2, 8).with(BillableItem.CACHED_INPUT, 0.5),
                        "gpt-41", ModelPrice.of(1.5, 9),
                        "GPT-4.1", ModelPrice.of(0.00001, 0).with(BillableItem.CACHE_WRITE, 7),
                        "org/llama3:8b", ModelPrice.of(0.25, 1),
                        "my_model", ModelPrice.of(3, 4),
                        "claude-*",
                                ModelPrice.of(3, 15)
                                        .with(BillableItem.CACHE_WRITE, 3.75)
                                        .with(BillableItem.CACHE_WRITE_1H, 6)
                                        .withWebSearch(10)
                                        .above(200_000, ModelPrice.of(6, 22.5))));
        assertThat(ModelProperties.readFrom(environment).quotas().getEntries())
                .isEqualTo(Map.of("gpt-4.1", List.of("a", "b"), "o*", List.of("a", "b")));
        assertThat(ModelProperties.readFrom(environment).pricedAs().getEntries())
                .isEqualTo(Map.of("prod", "gpt-4.1"));
    }

    @Test
    void environmentVariableOverridesPriceButCannotDefineModel() {
        MockEnvironment environment = new MockEnvironment()
                .withProperty("agent-quota.ai.prices.gpt-4.1.input", "2")
                .withProperty("agent-quota.ai.prices[gpt-4.1].output", "8");
        Map<String, Object> variables = new HashMap<>(Map.of(
                "AGENT_QUOTA_AI_PRICES_GPT_4_1_OUTPUT", "6",
                "AGENTQUOTA_AI_PRICES_GPT41_CACHED_INPUT", "1",
                "AGENT_QUOTA_AI_QUOTAS", "llm"));
        environment.getPropertySources().addFirst(new SystemEnvironmentPropertySource("variables", variables));

        assertThat(ModelProperties.readFrom(environment).prices().getEntries())
                .isEqualTo(Map.of("gpt-4.1", ModelPrice.of(2, 6).with(BillableItem.CACHED_INPUT, 1)));

        variables.put("AGENT_QUOTA_AI_PRICES_GPT_5_INPUT", "1");
        assertThatThrownBy(() -> ModelProperties.readFrom(environment)).hasMessageContaining("SPRING_APPLICATION_JSON");
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            ai.quota=llm                                   | There is no such property
            ai.prices.m.inputs=1                           | There is no such property
            ai.prices.m=1                                  | There is no such property
            ai.prices.m.input=1                            | Set agent-quota.ai.prices[m].output
            ai.prices.m.input=1,5 ai.prices.m.output=1     | A price is a number
            ai.prices.m.input=-1 ai.prices.m.output=1      | A price is a number
            ai.expected-output-tokens=-1                   | must not be negative
            ai.quotas=llm quotas.llm.per-key.rate=5/min    | set key-by
            ai.quotas=llm,lmm                              | lmm
            ai.quotas=llm quotas.llm.total.rate=5pages/day  | A model request pays
            ai.models.m.quotas=lmm                         | lmm
            ai.models.m.price=1                            | There is no such property
            ai.embedding-quotas=lmm                        | lmm
            ai.assumed-max-output-tokens=-1                | must not be negative
            """)
    void invalidPropertyFailsStartup(String properties, String message) {
        runner.withPropertyValues(Stream.of(properties.split(" ", -1))
                        .map(it -> "agent-quota." + it)
                        .toArray(String[]::new))
                .run(context -> assertThat(context).getFailure().hasStackTraceContaining(message));
    }

    @Test
    void reservesExpectedOutputTokens() {
        runner.withPropertyValues("agent-quota.ai.quotas[0]=llm", "agent-quota.ai.expected-output-tokens=95")
                .run(context -> {
                    ChatClient.Builder nonRespondingBuilder = ChatClient.builder(new StubModel(Flux.never()));
                    context.getBean(ChatClientBuilderCustomizer.class).customize(nonRespondingBuilder);
                    nonRespondingBuilder.build().prompt("Hi").stream().content().subscribe();

                    assertThat(context.getBean(Quotas.class)
                                    .snapshot("llm")
                                    .total()
                                    .get(0)
                                    .used())
                            .isEqualTo(100);
                });
    }

    @Test
    void metersNothingWithoutConfiguredQuotas() {
        runner.run(context -> assertThat(callAndGetUsedTokens(context)).isZero());
    }

    @Test
    void injectedAdvisorBuilderUsesConfiguredPrices() {
        runner.withPropertyValues(
                        "agent-quota.quotas.budget.total.rate=1 usd/day",
                        "agent-quota.ai.prices.m.input=1000",
                        "agent-quota.ai.prices.m.output=1000")
                .run(context -> {
                    QuotaAdvisor advisor = context.getBean(QuotaAdvisor.Builder.class)
                            .quotas("budget")
                            .build();
                    ChatClient.create(StubModel.withUsage("m", new DefaultUsage(100, 20)))
                            .prompt("Hi")
                            .advisors(advisor)
                            .call()
                            .content();
                    assertThat(context.getBean(Quotas.class)
                                    .stats("budget")
                                    .total()
                                    .get(0)
                                    .used())
                            .isCloseTo(0.12, within(1e-8));
                });
    }

    @Test
    void admitsEveryCallWhenDisabled() {
        runner.withPropertyValues(
                        "agent-quota.enabled=false",
                        "agent-quota.ai.quotas=llm",
                        "agent-quota.quotas.llm.total.rate=0 usd/day")
                .run(context -> {
                    assertThat(createClient(context).prompt("Hi").call().content())
                            .isEqualTo("Hello");
                    assertThat(createClient(context).prompt("Hi").stream()
                                    .content()
                                    .blockLast())
                            .isEqualTo("Hello");
                });
    }

    @Test
    void providesModelQuotasWithoutSpringAi() {
        runner.withClassLoader(new FilteredClassLoader("org.springframework.ai"))
                .withPropertyValues("agent-quota.ai.quotas=llm")
                .run(context -> assertThat(context)
                        .hasSingleBean(ModelQuotas.class)
                        .doesNotHaveBean(QuotaAdvisor.Builder.class));
    }

    @Test
    void registersReflectionHintsForProviderErrorsAndHttpClients() {
        RuntimeHints hints = new RuntimeHints();
        new AiRuntimeHints().registerHints(hints, getClass().getClassLoader());

        assertThat(RuntimeHintsPredicates.reflection()
                        .onMethodInvocation(com.openai.errors.OpenAIServiceException.class, "statusCode"))
                .accepts(hints);
        assertThat(List.of(
                        com.openai.core.ClientOptions.class,
                        com.openai.core.http.RetryingHttpClient.class,
                        com.anthropic.core.http.RetryingHttpClient.class))
                .allMatch(type -> RuntimeHintsPredicates.reflection()
                        .onType(type)
                        .withMemberCategory(MemberCategory.ACCESS_DECLARED_FIELDS)
                        .test(hints));
    }

    private static ChatClient createClient(ApplicationContext context) {
        ChatClient.Builder builder = ChatClient.builder(StubModel.withUsage("m", new DefaultUsage(100, 20)));
        context.getBean(ChatClientBuilderCustomizer.class).customize(builder);
        return builder.build();
    }

    private static double callAndGetUsedTokens(ApplicationContext context) {
        createClient(context).prompt("Hi").call().content();
        return context.getBean(Quotas.class).snapshot("llm").total().get(0).used();
    }
}
