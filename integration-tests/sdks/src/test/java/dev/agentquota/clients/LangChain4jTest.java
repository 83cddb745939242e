package dev.agentquota.clients;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Quotas;
import dev.agentquota.contract.CapabilityContracts;
import dev.agentquota.contract.EndpointContract;
import dev.agentquota.contract.LangChain4jContract;
import dev.agentquota.contract.MockEndpoint;
import dev.agentquota.contract.MockProvider;
import dev.agentquota.llm.ModelAlternative;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.langchain4j.MeteredLangChain4j;
import dev.langchain4j.http.client.HttpClient;
import dev.langchain4j.http.client.HttpClientBuilder;
import dev.langchain4j.http.client.HttpMethod;
import dev.langchain4j.http.client.HttpRequest;
import dev.langchain4j.http.client.sse.DefaultServerSentEventParser;
import dev.langchain4j.http.client.sse.ServerSentEvent;
import dev.langchain4j.model.anthropic.AnthropicChatModel;
import dev.langchain4j.model.anthropic.AnthropicStreamingChatModel;
import dev.langchain4j.model.chat.ChatModel;
import dev.langchain4j.model.chat.StreamingChatModel;
import dev.langchain4j.model.googleai.GoogleAiGeminiChatModel;
import dev.langchain4j.model.googleai.GoogleAiGeminiStreamingChatModel;
import dev.langchain4j.model.ollama.OllamaChatModel;
import dev.langchain4j.model.ollama.OllamaEmbeddingModel;
import dev.langchain4j.model.ollama.OllamaStreamingChatModel;
import dev.langchain4j.model.openai.OpenAiChatModel;
import dev.langchain4j.model.openai.OpenAiEmbeddingModel;
import dev.langchain4j.model.openai.OpenAiStreamingChatModel;
import java.util.Map;
import java.util.function.Supplier;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.Test;
import reactor.adapter.JdkFlowAdapter;
import reactor.core.publisher.Flux;

/** Runs the client contract on LangChain4j's models, each with a metered HTTP client builder. */
class LangChain4jTest {
    abstract static class ModelContract extends LangChain4jContract {
        private ModelQuotas models;
        ChatModel chatModel;
        StreamingChatModel streamingModel;

        abstract void createModels(String url);

        @Override
        protected Quotas startClient() {
            Quotas quotas = createQuotas();
            models = createModelQuotasBuilder(quotas).build();
            createModels(provider.getBaseUrl());
            return quotas;
        }

        @Override
        protected ModelQuotas getModelQuotas() {
            return models;
        }

        HttpClientBuilder createMeteredClientBuilder() {
            return MeteredLangChain4j.httpClientBuilder(models);
        }

        @Override
        protected ChatModel getChatModel() {
            return chatModel;
        }

        @Override
        protected StreamingChatModel getStreamingModel() {
            return streamingModel;
        }
    }

    @Nested
    class OpenAi extends ModelContract implements CapabilityContracts.EmbeddingContract, EndpointContract {
        @Override
        public Map<MockEndpoint, Supplier<?>> createEndpointCalls() {
            return new EndpointCalls(getModelQuotas(), provider.getBaseUrl()).createCalls(SdkClientType.LANGCHAIN4J);
        }

        @Override
        void createModels(String url) {
            chatModel = OpenAiChatModel.builder()
                    .httpClientBuilder(createMeteredClientBuilder())
                    .baseUrl(url)
                    .modelName("mock")
                    .maxRetries(1)
                    .build();
            streamingModel = OpenAiStreamingChatModel.builder()
                    .httpClientBuilder(createMeteredClientBuilder())
                    .baseUrl(url)
                    .modelName("mock")
                    .build();
        }

        @Override
        public float[] embed() {
            return OpenAiEmbeddingModel.builder()
                    .httpClientBuilder(createMeteredClientBuilder())
                    .baseUrl(provider.getBaseUrl())
                    .modelName("mock")
                    .build()
                    .embed("Hi")
                    .content()
                    .vector();
        }

        @Test
        void futureAndPublisherFailOverToAlternative() {
            try (MockProvider alternativeProvider = new MockProvider()) {
                Supplier<HttpClient> client = () -> MeteredLangChain4j.httpClientBuilder(createModelQuotasBuilder(
                                        getQuotas())
                                .alternatives(
                                        "mock",
                                        ModelAlternative.named("second").withBaseUrl(alternativeProvider.getBaseUrl()))
                                .build())
                        .build();
                provider.enqueueResponses(MockProvider.respondWithError(503), MockProvider.respondWithError(503));

                client.get().executeAsync(createRequest(false)).join();
                assertThat(JdkFlowAdapter.flowPublisherToFlux(
                                        client.get().stream(createRequest(true), new DefaultServerSentEventParser()))
                                .ofType(ServerSentEvent.class)
                                .collectList()
                                .block(TIMEOUT))
                        .hasSize(3);

                assertThat(alternativeProvider.getRequests()).hasSize(2);
            }
        }

        private HttpRequest createRequest(boolean streaming) {
            return HttpRequest.builder()
                    .method(HttpMethod.POST)
                    .url(provider.getBaseUrl() + SdkClientType.CHAT_COMPLETIONS_PATH)
                    .body(SdkClientType.createRequestBody(streaming))
                    .build();
        }

        @Test
        void metersFuturesAndEachPublisherSubscription() {
            overrideSetting("budget", "total.rate", "3/day");
            HttpClient client = createMeteredClientBuilder().build();

            Flux<ServerSentEvent> events = JdkFlowAdapter.flowPublisherToFlux(
                            client.stream(createRequest(true), new DefaultServerSentEventParser()))
                    .ofType(ServerSentEvent.class);

            client.executeAsync(createRequest(false)).join();
            assertThat(events.repeat(1).collectList().block(TIMEOUT))
                    .hasSize(6)
                    .noneMatch(event -> event.data().contains("usage"));

            assertRefused(() -> events.blockLast(TIMEOUT));
            assertRefused(() -> client.executeAsync(createRequest(false)).join());
            assertChargesMatchBill(3);
        }
    }

    @Nested
    class Anthropic extends ModelContract {
        @Override
        void createModels(String url) {
            chatModel = AnthropicChatModel.builder()
                    .httpClientBuilder(createMeteredClientBuilder())
                    .baseUrl(url + "/v1")
                    .apiKey("test")
                    .modelName("mock")
                    .maxRetries(1)
                    .build();
            streamingModel = AnthropicStreamingChatModel.builder()
                    .httpClientBuilder(createMeteredClientBuilder())
                    .baseUrl(url + "/v1")
                    .apiKey("test")
                    .modelName("mock")
                    .build();
        }
    }

    @Nested
    class Gemini extends ModelContract {
        @Override
        void createModels(String url) {
            chatModel = GoogleAiGeminiChatModel.builder()
                    .httpClientBuilder(createMeteredClientBuilder())
                    .baseUrl(url)
                    .apiKey("test")
                    .modelName("mock")
                    .maxRetries(1)
                    .build();
            streamingModel = GoogleAiGeminiStreamingChatModel.builder()
                    .httpClientBuilder(createMeteredClientBuilder())
                    .baseUrl(url)
                    .apiKey("test")
                    .modelName("mock")
                    .build();
        }
    }

    @Nested
    class Ollama extends ModelContract implements CapabilityContracts.EmbeddingContract {
        @Override
        void createModels(String url) {
            chatModel = OllamaChatModel.builder()
                    .httpClientBuilder(createMeteredClientBuilder())
                    .baseUrl(url)
                    .modelName("mock")
                    .maxRetries(1)
                    .build();
            streamingModel = OllamaStreamingChatModel.builder()
                    .httpClientBuilder(createMeteredClientBuilder())
                    .baseUrl(url)
                    .modelName("mock")
                    .build();
        }

        @Override
        public float[] embed() {
            return OllamaEmbeddingModel.builder()
                    .httpClientBuilder(createMeteredClientBuilder())
                    .baseUrl(provider.getBaseUrl())
                    .modelName("mock")
                    .build()
                    .embed("Hi")
                    .content()
                    .vector();
        }
    }
}
