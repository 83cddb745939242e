package dev.agentquota.clients;

import static dev.agentquota.contract.MockProvider.respondWithError;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import com.google.genai.types.HttpOptions;
import com.openai.client.OpenAIClient;
import com.openai.models.chat.completions.ChatCompletionStreamOptions;
import com.openai.models.embeddings.EmbeddingCreateParams;
import dev.agentquota.Quotas;
import dev.agentquota.ai.http.MeteredRestClient;
import dev.agentquota.ai.http.MeteredWebClient;
import dev.agentquota.contract.CapabilityContracts;
import dev.agentquota.contract.ClientContract;
import dev.agentquota.contract.EndpointContract;
import dev.agentquota.contract.MockEndpoint;
import dev.agentquota.contract.MockProvider;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.gemini.MeteredGemini;
import dev.agentquota.llm.openai.MeteredOpenAi;
import java.lang.ref.WeakReference;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.Test;
import org.springframework.http.client.JdkClientHttpRequestFactory;
import org.springframework.web.client.RestClient;
import org.springframework.web.reactive.function.client.WebClient;
import reactor.core.publisher.Flux;

/** Runs the client contract on the providers' SDKs and on plain HTTP clients. */
class SdkClientsTest {
    abstract static class SdkContract extends ClientContract implements EndpointContract {
        private final SdkClientType clientType;
        private SdkClientType.Chat chat;
        ModelQuotas models;

        SdkContract(SdkClientType clientType) {
            this.clientType = clientType;
        }

        @Override
        protected Quotas startClient() {
            Quotas quotas = createQuotas();
            models = createModelQuotasBuilder(quotas).build();
            chat = clientType.createChat(models, provider.getBaseUrl(), TIMEOUT);
            return quotas;
        }

        @Override
        protected ModelQuotas getModelQuotas() {
            return models;
        }

        @Override
        public Map<MockEndpoint, Supplier<?>> createEndpointCalls() {
            return new EndpointCalls(models, provider.getBaseUrl()).createCalls(clientType);
        }

        @Override
        protected String callModel() {
            return chat.call().get();
        }

        @Override
        protected Flux<String> streamModel() {
            return chat.stream().get();
        }
    }

    @Nested
    class OpenAi extends SdkContract
            implements CapabilityContracts.RetryContract,
                    CapabilityContracts.NonBlockingWaitContract,
                    CapabilityContracts.CancellationContract,
                    CapabilityContracts.EmbeddingContract {
        OpenAi() {
            super(SdkClientType.OPENAI);
        }

        private OpenAIClient createUnmeteredClient() {
            return SdkClientType.createOpenAiBuilder(provider.getBaseUrl(), TIMEOUT)
                    .build();
        }

        @Override
        public float[] embed() {
            List<Float> vector = MeteredOpenAi.client(models, createUnmeteredClient())
                    .embeddings()
                    .create(EmbeddingCreateParams.builder()
                            .model("mock")
                            .input("Hi")
                            .build())
                    .data()
                    .get(0)
                    .embedding();
            return new float[] {vector.get(0), vector.get(1)};
        }

        @Test
        void blockingStreamKeepsRequestedUsageChunk() {
            var paramsWithUsage = SdkClientType.CHAT_PARAMS.toBuilder()
                    .streamOptions(ChatCompletionStreamOptions.builder()
                            .includeUsage(true)
                            .build())
                    .build();
            try (var stream = MeteredOpenAi.client(models, createUnmeteredClient())
                    .chat()
                    .completions()
                    .createStreaming(paramsWithUsage)) {
                assertThat(stream.stream().flatMap(chunk -> chunk.usage().stream()))
                        .hasSize(1);
            }

            assertChargesMatchBill(1);
        }

        @Test
        void doublyMeteredClientChargesOnceAndAcquiresQuotasAtomically() {
            OpenAIClient doublyMetered = MeteredOpenAi.client(
                    models.with("budget"),
                    MeteredOpenAi.client(
                            createModelQuotasBuilder(getQuotas()).quotas("llm").build(), createUnmeteredClient()));
            doublyMetered.chat().completions().create(SdkClientType.CHAT_PARAMS);
            doublyMetered
                    .async()
                    .chat()
                    .completions()
                    .create(SdkClientType.CHAT_PARAMS)
                    .join();
            assertChargesMatchBill(2);

            overrideSetting("budget", "total.rate", "2/day");
            assertRefused(() -> doublyMetered.chat().completions().create(SdkClientType.CHAT_PARAMS));
            assertThat(getUsedAmount("llm", "requests")).isEqualTo(2);
        }

        @Test
        void meteredClientClosesDelegateOnCloseButNotOnGarbageCollection() {
            OpenAIClient unmeteredClient = createUnmeteredClient();
            WeakReference<?> weakReference = new WeakReference<>(MeteredOpenAi.client(models, unmeteredClient));
            await().until(() -> {
                System.gc();
                return weakReference.get() == null;
            });
            OpenAIClient meteredClient = MeteredOpenAi.client(models, unmeteredClient);
            meteredClient
                    .async()
                    .chat()
                    .completions()
                    .create(SdkClientType.CHAT_PARAMS)
                    .join();

            meteredClient.close();
            assertThatThrownBy(() -> unmeteredClient
                            .withOptions(options -> options.maxRetries(0))
                            .async()
                            .chat()
                            .completions()
                            .create(SdkClientType.CHAT_PARAMS)
                            .join())
                    .hasStackTraceContaining("closed");
            assertChargesMatchBill(1);
        }
    }

    @Nested
    class OpenAiResponses extends SdkContract
            implements CapabilityContracts.RetryContract,
                    CapabilityContracts.NonBlockingWaitContract,
                    CapabilityContracts.CancellationContract {
        OpenAiResponses() {
            super(SdkClientType.OPENAI_RESPONSES);
        }
    }

    @Nested
    class Anthropic extends SdkContract
            implements CapabilityContracts.RetryContract,
                    CapabilityContracts.NonBlockingWaitContract,
                    CapabilityContracts.CancellationContract {
        Anthropic() {
            super(SdkClientType.ANTHROPIC);
        }
    }

    @Nested
    class Gemini extends SdkContract implements CapabilityContracts.RetryContract {
        Gemini() {
            super(SdkClientType.GEMINI);
        }

        @Test
        void asyncCallKeepsCaller() {
            overrideSetting("llm", "per-key.rate", "10/min");
            var client = MeteredGemini.client(
                    models,
                    com.google.genai.Client.builder()
                            .apiKey("test")
                            .httpOptions(HttpOptions.builder()
                                    .baseUrl(provider.getBaseUrl())
                                    .build())
                            .build());

            callAs(AGENT_CALLER, () -> client.async.models.generateContent("mock", "Hi", null))
                    .join();
            callAs(AGENT_CALLER, () -> client.async.models.generateContentStream("mock", "Hi", null))
                    .join()
                    .forEach(chunk -> {});

            assertChargedToAgent(2);
        }
    }

    @Nested
    class OkHttp extends SdkContract {
        OkHttp() {
            super(SdkClientType.OKHTTP);
        }
    }

    @Nested
    class SpringRestClient extends SdkContract {
        SpringRestClient() {
            super(SdkClientType.REST_CLIENT);
        }

        @Test
        void nonModelRequestIsNotMeteredOrModified() {
            RestClient client = MeteredRestClient.client(
                    models,
                    RestClient.builder()
                            .requestFactory(new JdkClientHttpRequestFactory())
                            .build());

            overrideSetting("budget", "total.rate", "0/day");

            client.post()
                    .uri(provider.getBaseUrl() + "/v1/files")
                    .body(SdkClientType.createRequestBody(true))
                    .retrieve()
                    .body(String.class);
            client.get()
                    .uri(provider.getBaseUrl() + SdkClientType.CHAT_COMPLETIONS_PATH)
                    .retrieve()
                    .body(String.class);

            assertThat(provider.getRequests())
                    .extracting(MockProvider.RecordedRequest::body)
                    .containsExactly(SdkClientType.createRequestBody(true), "");
            assertThat(getUsedAmount("llm", "requests")).isZero();
        }
    }

    @Nested
    class SpringWebClient extends SdkContract
            implements CapabilityContracts.NonBlockingWaitContract,
                    CapabilityContracts.CancellationContract,
                    CapabilityContracts.ReactorContract {
        SpringWebClient() {
            super(SdkClientType.WEB_CLIENT);
        }

        @Test
        void doublyMeteredClientChargesEachFilterRetryOnce() {
            WebClient retryingClient = WebClient.builder()
                    .filter((request, next) -> next.exchange(request)
                            .flatMap(first -> first.releaseBody().then(next.exchange(request))))
                    .build();
            provider.enqueueResponses(respondWithError(500));

            MeteredWebClient.client(models, MeteredWebClient.client(models, retryingClient))
                    .post()
                    .uri(provider.getBaseUrl() + SdkClientType.CHAT_COMPLETIONS_PATH)
                    .bodyValue(Map.of("model", "mock", "stream", true))
                    .retrieve()
                    .bodyToFlux(String.class)
                    .blockLast(TIMEOUT);

            assertChargesMatchBill(2);
        }
    }
}
