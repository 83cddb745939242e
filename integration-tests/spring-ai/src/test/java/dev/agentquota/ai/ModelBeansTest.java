package dev.agentquota.ai;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import dev.agentquota.Caller;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Quotas;
import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import dev.agentquota.contract.ClientContract;
import dev.agentquota.contract.MockProvider;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.langchain4j.MeteredLangChain4j;
import dev.langchain4j.data.audio.Audio;
import dev.langchain4j.data.message.UserMessage;
import dev.langchain4j.model.anthropic.AnthropicBatchChatModel;
import dev.langchain4j.model.batch.BatchRequest;
import dev.langchain4j.model.chat.DisabledChatModel;
import dev.langchain4j.model.chat.request.ChatRequest;
import dev.langchain4j.model.embedding.listener.EmbeddingModelListener;
import dev.langchain4j.model.openai.OpenAiAudioTranscriptionModel;
import dev.langchain4j.model.openai.OpenAiChatModel;
import dev.langchain4j.model.openai.OpenAiEmbeddingModel;
import dev.langchain4j.model.openai.OpenAiImageModel;
import java.time.Duration;
import java.util.List;
import java.util.function.Function;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.springframework.ai.audio.transcription.TranscriptionModel;
import org.springframework.ai.audio.tts.TextToSpeechModel;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.chat.metadata.DefaultUsage;
import org.springframework.ai.chat.model.ChatModel;
import org.springframework.ai.chat.model.ChatResponse;
import org.springframework.ai.chat.prompt.ChatOptions;
import org.springframework.ai.chat.prompt.Prompt;
import org.springframework.ai.document.Document;
import org.springframework.ai.embedding.Embedding;
import org.springframework.ai.embedding.EmbeddingModel;
import org.springframework.ai.embedding.EmbeddingRequest;
import org.springframework.ai.embedding.EmbeddingResponse;
import org.springframework.ai.embedding.EmbeddingResponseMetadata;
import org.springframework.ai.image.ImageModel;
import org.springframework.ai.image.ImagePrompt;
import org.springframework.ai.model.openai.autoconfigure.OpenAiAudioSpeechAutoConfiguration;
import org.springframework.ai.model.openai.autoconfigure.OpenAiAudioTranscriptionAutoConfiguration;
import org.springframework.ai.model.openai.autoconfigure.OpenAiImageAutoConfiguration;
import org.springframework.ai.ollama.OllamaChatModel;
import org.springframework.ai.ollama.api.OllamaApi;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.ApplicationContext;
import org.springframework.core.io.ByteArrayResource;
import org.springframework.test.util.ReflectionTestUtils;
import reactor.core.publisher.Flux;
import software.amazon.awssdk.services.bedrockruntime.model.ThrottlingException;

/** Tests application-defined model beans. Those without a known HTTP client are metered by a proxy. */
@ExtendWith(OutputCaptureExtension.class)
class ModelBeansTest {
    private static final StubModel STUB = StubModel.withUsage("m", new DefaultUsage(100, 20));

    private final ApplicationContextRunner runner = new ApplicationContextRunner()
            .withConfiguration(AutoConfigurations.of(QuotaAutoConfiguration.class, QuotaAiAutoConfiguration.class))
            .withBean(ManualTimeSource.class, ManualTimeSource::new)
            .withPropertyValues(
                    "agent-quota.ai.quotas=llm",
                    "agent-quota.ai.prices[m].input=3",
                    "agent-quota.ai.prices[m].output=15",
                    "agent-quota.quotas.llm.total.rate=100/min, 100k tokens/min, 1 usd/day",
                    "agent-quota.quotas.llm.backoff=true");

    static class CustomChatModel implements ChatModel {
        private final String name;
        Function<Prompt, ChatResponse> responder = STUB::call;

        CustomChatModel(String name) {
            this.name = name;
        }

        @Override
        public ChatResponse call(Prompt prompt) {
            return responder.apply(prompt);
        }

        @Override
        public Flux<ChatResponse> stream(Prompt prompt) {
            return STUB.chunks();
        }

        @Override
        public ChatOptions getOptions() {
            return ChatOptions.builder().model(name).build();
        }
    }

    static class CustomEmbeddingModel implements EmbeddingModel {
        @Override
        public EmbeddingResponse call(EmbeddingRequest request) {
            return new EmbeddingResponse(
                    List.of(new Embedding(new float[1], 0)),
                    new EmbeddingResponseMetadata("m", new DefaultUsage(7, 0)));
        }

        @Override
        public float[] embed(Document document) {
            return embed(document.getText());
        }
    }

    private static double getUsed(ApplicationContext context, String unit) {
        return ClientContract.getUsedAmount(context.getBean(Quotas.class), "llm", unit);
    }

    @Test
    void chargesOnceForEachInvocationStyle() {
        runner.withBean(CustomChatModel.class, () -> new CustomChatModel("m")).run(context -> {
            CustomChatModel model = context.getBean(CustomChatModel.class);
            ChatClient advised = context.getBean(QuotaAdvisor.Builder.class)
                    .quotas("llm")
                    .build()
                    .applyTo(ChatClient.builder(model))
                    .build();

            model.call("Hi");
            model.stream("Hi").repeat(1).blockLast();
            advised.prompt("Hi").call().content();
            advised.prompt("Hi").stream().content().blockLast();

            assertThat(getUsed(context, "requests")).isEqualTo(5);
            assertThat(getUsed(context, "usd")).isCloseTo(5 * 0.0006, within(1e-7));
        });
    }

    @Test
    void chargesDelegatedCallOnceAndRecursiveCallSeparately() {
        CustomChatModel outer = new CustomChatModel("m");
        runner.withBean("inner", CustomChatModel.class, () -> new CustomChatModel("m"))
                .withBean("outer", CustomChatModel.class, () -> outer)
                .run(context -> {
                    ChatModel proxy = context.getBean("outer", ChatModel.class);
                    outer.responder = context.getBean("inner", ChatModel.class)::call;
                    proxy.call("Hi");
                    assertThat(getUsed(context, "tokens")).isEqualTo(120);

                    outer.responder = prompt -> {
                        outer.responder = STUB::call;
                        proxy.call("What a tool asks");
                        return STUB.call(prompt);
                    };
                    proxy.call("Hi");
                    assertThat(getUsed(context, "tokens")).isEqualTo(3 * 120);
                });
    }

    @Test
    void bedrockThrottlingCostsNothingAndPausesQuota() {
        CustomChatModel model = new CustomChatModel("m");
        model.responder = prompt -> {
            throw ThrottlingException.builder()
                    .message("Too many tokens, please try again in 7s")
                    .build();
        };
        runner.withBean(CustomChatModel.class, () -> model).run(context -> {
            assertThatThrownBy(() -> context.getBean(ChatModel.class).call("Hi"))
                    .isInstanceOf(ThrottlingException.class);

            assertThat(getUsed(context, "usd")).isZero();
            assertThat(ClientContract.assertRefused(() -> ClientContract.callAs(
                                    Caller.none().withMaxWait(Duration.ZERO),
                                    () -> context.getBean(ChatModel.class).call("Hi")))
                            .retryAfter())
                    .contains(Duration.ofSeconds(7));
        });
    }

    @Test
    void embeddingsUseChatQuotasUnlessOverridden() {
        ApplicationContextRunner embedding = runner.withBean(CustomEmbeddingModel.class);
        Function<ApplicationContext, Double> embedAndGetTokens = context -> {
            context.getBean(EmbeddingModel.class).embed("Hi");
            return getUsed(context, "tokens");
        };

        embedding.run(context -> assertThat(embedAndGetTokens.apply(context)).isEqualTo(7));
        embedding
                .withPropertyValues("agent-quota.ai.embedding-quotas=")
                .run(context -> assertThat(embedAndGetTokens.apply(context)).isZero());
    }

    @Test
    void metersLangChain4jBeanOnceWithOrWithoutExplicitAdapter() {
        try (MockProvider provider = new MockProvider()) {
            Supplier<OpenAiChatModel.OpenAiChatModelBuilder> model = () ->
                    OpenAiChatModel.builder().baseUrl(provider.getBaseUrl()).modelName("m");
            runner.withBean(OpenAiChatModel.class, () -> model.get().build()).run(context -> {
                context.getBean(OpenAiChatModel.class).chat("Hi");
                OpenAiChatModel doublyMetered = model.get()
                        .httpClientBuilder(MeteredLangChain4j.httpClientBuilder(context.getBean(ModelQuotas.class)))
                        .build();
                context.getAutowireCapableBeanFactory().initializeBean(doublyMetered, "twice");
                doublyMetered.chat("Hi");

                assertThat(getUsed(context, "tokens")).isEqualTo(240);
            });
        }
    }

    @Test
    void logsUnmeteredModelsAtStartup(CapturedOutput log) {
        runner.withBean("painter", ImageModel.class, () -> prompt -> null)
                .withBean("foreign", DisabledChatModel.class)
                .withBean("metered", CustomChatModel.class, () -> new CustomChatModel("m"))
                .withInitializer(
                        context -> context.getBeanFactory().registerSingleton("early", new CustomChatModel("m")))
                .run(context -> assertThat(log.getAll()
                                .lines()
                                .filter(line -> line.contains("is not metered"))
                                .map(line -> line.split("'", -1)[1]))
                        .containsExactlyInAnyOrder("painter", "foreign", "early"));
    }

    /** Stands for a library version that has moved to an HTTP client which cannot be metered. */
    private static OpenAiChatModel createModelWithUnknownClient() {
        OpenAiChatModel model = OpenAiChatModel.builder().modelName("m").build();
        ReflectionTestUtils.setField(ReflectionTestUtils.getField(model, "client"), "httpClient", null);
        return model;
    }

    @Test
    void billableBeanThatCannotBeMeteredFailsStartupUnderMoneyBudget() {
        ApplicationContextRunner unmeteredRunner =
                runner.withBean("legacy", OpenAiChatModel.class, ModelBeansTest::createModelWithUnknownClient);

        unmeteredRunner.run(context ->
                assertThat(context).getFailure().hasMessageContaining("add legacy to agent-quota.ai.unmetered-beans"));
        unmeteredRunner
                .withPropertyValues("agent-quota.ai.unmetered-beans=other, legacy")
                .run(context -> assertThat(context).hasNotFailed());
        unmeteredRunner
                .withPropertyValues("agent-quota.quotas.llm.total.rate=5/s")
                .run(context -> assertThat(context).hasNotFailed());
    }

    @Test
    void chatModelWithOnlySomeClientsFoundIsMeteredAboveThem(CapturedOutput log) {
        OllamaApi api = OllamaApi.builder().build();
        ReflectionTestUtils.setField(api, "webClient", null);

        runner.withBean(
                        "partial",
                        ChatModel.class,
                        () -> OllamaChatModel.builder().ollamaApi(api).build())
                .run(_ -> assertThat(log.getAll()).contains("'partial' has no known HTTP client"));
    }

    @Test
    void metersModelInsideLangChain4jDecorator() {
        try (MockProvider provider = new MockProvider()) {
            var decorated = OpenAiEmbeddingModel.builder()
                    .baseUrl(provider.getBaseUrl())
                    .modelName("m")
                    .build()
                    .addListener(new EmbeddingModelListener() {});
            runner.withBean(dev.langchain4j.model.embedding.EmbeddingModel.class, () -> decorated)
                    .run(context -> {
                        decorated.embed("Hi");

                        assertThat(getUsed(context, "tokens")).isEqualTo(100);
                    });
        }
    }

    @Test
    void batchBeanNeedsEndpointCost() {
        try (MockProvider provider = new MockProvider()) {
            ApplicationContextRunner batchRunner = runner.withBean(
                    AnthropicBatchChatModel.class,
                    () -> AnthropicBatchChatModel.builder()
                            .baseUrl(provider.getBaseUrl() + "/v1/")
                            .apiKey("test")
                            .modelName("m")
                            .build());
            var batch = new BatchRequest<>(List.of(
                    ChatRequest.builder().messages(UserMessage.from("Hi")).build()));

            batchRunner.run(context -> assertThatThrownBy(
                            () -> context.getBean(AnthropicBatchChatModel.class).submit(batch))
                    .hasMessageContaining("agent-quota.ai.endpoints[/v1/messages/batches].cost"));
            assertThat(provider.getRequests()).isEmpty();

            provider.enqueueResponses(MockProvider.respondWithBody(
                    200, "application/json", "{'id':'b1','processing_status':'in_progress'}"));
            batchRunner
                    .withPropertyValues("agent-quota.ai.endpoints.[/v1/messages/batches].cost=0.50 usd")
                    .run(context -> {
                        context.getBean(AnthropicBatchChatModel.class).submit(batch);
                        assertThat(getUsed(context, "usd")).isEqualTo(0.5);
                    });
        }
    }

    @Test
    void metersImageSpeechAndTranscriptionBeansOfBothLibraries() {
        try (MockProvider provider = new MockProvider()) {
            String url = provider.getBaseUrl() + "/v1";
            runner.withConfiguration(AutoConfigurations.of(
                            OpenAiImageAutoConfiguration.class,
                            OpenAiAudioSpeechAutoConfiguration.class,
                            OpenAiAudioTranscriptionAutoConfiguration.class))
                    .withPropertyValues(
                            "spring.ai.openai.base-url=" + url,
                            "spring.ai.openai.api-key=test",
                            "spring.ai.openai.image.model=poster",
                            "spring.ai.openai.audio.speech.model=tts-1",
                            "spring.ai.openai.audio.transcription.model=whisper-1",
                            "agent-quota.ai.prices.poster.image=0.07",
                            "agent-quota.ai.prices.poster.tiers.hd=2")
                    .withBean(
                            "lc4jImage",
                            OpenAiImageModel.class,
                            () -> OpenAiImageModel.builder()
                                    .baseUrl(url)
                                    .modelName("poster")
                                    .quality("hd")
                                    .build())
                    .withBean(
                            "lc4jTranscription",
                            OpenAiAudioTranscriptionModel.class,
                            () -> OpenAiAudioTranscriptionModel.builder()
                                    .baseUrl(url)
                                    .modelName("whisper-1")
                                    .build())
                    .run(context -> {
                        var image = MockProvider.respondWithBody(
                                200, "application/json", "{'created':1,'data':[{'url':'http://localhost/1.png'}]}");
                        var transcript = MockProvider.respondWithBody(
                                200, "application/json", "{'text':'Hi','usage':{'type':'duration','seconds':600}}");
                        provider.enqueueResponses(
                                image,
                                image,
                                MockProvider.respondWithBody(200, "audio/mpeg", "ID3"),
                                transcript,
                                transcript);

                        context.getBean(ImageModel.class).call(new ImagePrompt("A cat"));
                        context.getBean(OpenAiImageModel.class).generate("A cat");
                        context.getBean(TextToSpeechModel.class).call("é".repeat(1000));
                        context.getBean(TranscriptionModel.class).transcribe(new ByteArrayResource(new byte[100]));
                        context.getBean(OpenAiAudioTranscriptionModel.class)
                                .transcribeToText(Audio.builder()
                                        .binaryData(new byte[100])
                                        .mimeType("audio/wav")
                                        .build());

                        assertThat(getUsed(context, "usd")).isCloseTo(0.07 + 0.14 + 0.015 + 0.06 + 0.06, within(1e-7));
                    });
        }
    }

    @Test
    void unpricedDefaultModelFailsStartupOnlyWithUsdLimit() {
        ApplicationContextRunner unpricedRunner =
                runner.withBean(CustomChatModel.class, () -> new CustomChatModel("homemade"));

        unpricedRunner.run(context ->
                assertThat(context).getFailure().hasMessageContaining("agent-quota.ai.prices[homemade].input"));
        unpricedRunner
                .withPropertyValues("agent-quota.ai.models.homemade.priced-as=gpt-4.1")
                .run(context -> assertThat(context).hasNotFailed());
        unpricedRunner
                .withPropertyValues("agent-quota.quotas.llm.total.rate=5/s")
                .run(context -> assertThat(context).hasNotFailed());
    }
}
