package dev.agentquota.bench;

import static java.util.Objects.requireNonNull;

import com.anthropic.client.AnthropicClient;
import com.anthropic.models.messages.MessageCreateParams;
import com.openai.client.OpenAIClient;
import com.openai.models.chat.completions.ChatCompletionCreateParams;
import dev.agentquota.Quotas;
import dev.agentquota.ai.QuotaAdvisor;
import dev.agentquota.ai.http.MeteredRestClient;
import dev.agentquota.ai.http.MeteredWebClient;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.anthropic.MeteredAnthropic;
import dev.agentquota.llm.langchain4j.MeteredLangChain4j;
import dev.agentquota.llm.okhttp.MeteredOkHttp;
import dev.agentquota.llm.openai.MeteredOpenAi;
import dev.langchain4j.http.client.HttpClientBuilder;
import dev.langchain4j.model.chat.response.ChatResponse;
import dev.langchain4j.model.chat.response.StreamingChatResponseHandler;
import dev.langchain4j.model.openai.OpenAiStreamingChatModel;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiFunction;
import java.util.function.Supplier;
import okhttp3.MediaType;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import okhttp3.RequestBody;
import okhttp3.Response;
import org.jspecify.annotations.Nullable;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.openai.OpenAiChatModel;
import org.springframework.ai.openai.OpenAiChatOptions;
import org.springframework.web.client.RestClient;
import org.springframework.web.reactive.function.client.WebClient;
import reactor.core.Exceptions;
import reactor.util.retry.Retry;
import tools.jackson.databind.json.JsonMapper;

/**
 * Creates, meters and calls each model client as an application would. The plain HTTP clients serialize with Jackson
 * and do not stream.
 */
public enum ModelClientType {
    SPRING_AI("Spring AI") {
        @Override
        Supplier<Object> createCall(CallSettings settings) {
            OpenAIClient sdk = InMemoryTransports.createOpenAiClient(settings.chunkCount);
            ChatClient.Builder builder = ChatClient.builder(OpenAiChatModel.builder()
                    .openAiClient(sdk)
                    .openAiClientAsync(sdk.async())
                    .options(OpenAiChatOptions.builder().model(MODEL).build())
                    .build());
            ChatClient client = (settings.quotas == null
                            ? builder
                            : QuotaAdvisor.builder(settings.quotas)
                                    .quotas("llm")
                                    .build()
                                    .applyTo(builder))
                    .build();
            return settings.chunkCount == 0
                    ? () -> requireNonNull(
                            client.prompt().user(settings.prompt).call().content())
                    : () -> requireNonNull(client.prompt().user(settings.prompt).stream()
                            .content()
                            // The model's bufferUntil operator occasionally overflows with such a fast source.
                            .retryWhen(Retry.max(3).filter(Exceptions::isOverflow))
                            .blockLast());
        }
    },
    OPENAI("OpenAI SDK") {
        @Override
        Supplier<Object> createCall(CallSettings settings) {
            OpenAIClient client = settings.applyMetering(
                    InMemoryTransports.createOpenAiClient(settings.chunkCount), MeteredOpenAi::client);
            return () -> {
                var request = ChatCompletionCreateParams.builder()
                        .model(MODEL)
                        .addUserMessage(settings.prompt)
                        .build();
                if (settings.chunkCount == 0) {
                    return client.chat().completions().create(request);
                }
                try (var stream = client.chat().completions().createStreaming(request)) {
                    return stream.stream().count();
                }
            };
        }
    },
    ANTHROPIC("Anthropic SDK") {
        @Override
        Supplier<Object> createCall(CallSettings settings) {
            AnthropicClient client = settings.applyMetering(
                    InMemoryTransports.createAnthropicClient(settings.chunkCount), MeteredAnthropic::client);
            return () -> {
                var request = MessageCreateParams.builder()
                        .model("claude-haiku-4-5")
                        .maxTokens(8000)
                        .addUserMessage(settings.prompt)
                        .build();
                if (settings.chunkCount == 0) {
                    return client.messages().create(request);
                }
                try (var stream = client.messages().createStreaming(request)) {
                    return stream.stream().count();
                }
            };
        }
    },
    LANGCHAIN4J("LangChain4j") {
        @Override
        Supplier<Object> createCall(CallSettings settings) {
            HttpClientBuilder http = settings.applyMetering(
                    InMemoryTransports.createLangChain4jClientBuilder(settings.chunkCount),
                    MeteredLangChain4j::httpClientBuilder);
            var chat = dev.langchain4j.model.openai.OpenAiChatModel.builder()
                    .httpClientBuilder(http)
                    .modelName(MODEL)
                    .build();
            var streaming = OpenAiStreamingChatModel.builder()
                    .httpClientBuilder(http)
                    .modelName(MODEL)
                    .build();
            return settings.chunkCount == 0
                    ? () -> chat.chat(settings.prompt)
                    : () -> {
                        CompletableFuture<Object> completion = new CompletableFuture<>();
                        streaming.chat(settings.prompt, new StreamingChatResponseHandler() {
                            @Override
                            public void onPartialResponse(String partialResponse) {}

                            @Override
                            public void onCompleteResponse(ChatResponse response) {
                                completion.complete(response);
                            }

                            @Override
                            public void onError(Throwable error) {
                                completion.completeExceptionally(error);
                            }
                        });
                        return completion.join();
                    };
        }
    },
    OKHTTP("OkHttp") {
        @Override
        Supplier<Object> createCall(CallSettings settings) {
            OkHttpClient client = settings.applyMetering(new OkHttpClient(), MeteredOkHttp::client)
                    .newBuilder()
                    .addInterceptor(InMemoryTransports.createOkHttpInterceptor())
                    .build();
            return () -> {
                RequestBody body = RequestBody.create(
                        JsonMapper.shared().writeValueAsBytes(settings.createRequestBody()),
                        MediaType.get("application/json"));
                try (Response response = client.newCall(
                                new Request.Builder().url(URL).post(body).build())
                        .execute()) {
                    return requireNonNull(response.body()).string();
                } catch (IOException e) {
                    throw new UncheckedIOException(e);
                }
            };
        }
    },
    REST_CLIENT("RestClient") {
        @Override
        Supplier<Object> createCall(CallSettings settings) {
            RestClient client =
                    settings.applyMetering(InMemoryTransports.createRestClient(), MeteredRestClient::client);
            return () -> requireNonNull(client.post()
                    .uri(URL)
                    .body(settings.createRequestBody())
                    .retrieve()
                    .body(String.class));
        }
    },
    WEB_CLIENT("WebClient") {
        @Override
        Supplier<Object> createCall(CallSettings settings) {
            WebClient client = settings.applyMetering(InMemoryTransports.createWebClient(), MeteredWebClient::client);
            return () -> requireNonNull(client.post()
                    .uri(URL)
                    .bodyValue(settings.createRequestBody())
                    .retrieve()
                    .bodyToMono(String.class)
                    .block());
        }
    };

    static final String MODEL = "gpt-4.1";
    private static final String URL = "https://provider.invalid/v1/chat/completions";

    /**
     * Parameters of one benchmarked call.
     *
     * @param quotas null to disable metering
     */
    record CallSettings(
            String prompt, int chunkCount, @Nullable Quotas quotas) {
        <C> C applyMetering(C client, BiFunction<ModelQuotas, C, C> adapter) {
            return quotas == null
                    ? client
                    : adapter.apply(ModelQuotas.builder(quotas).quotas("llm").build(), client);
        }

        Map<String, Object> createRequestBody() {
            return Map.of("model", MODEL, "messages", List.of(Map.of("role", "user", "content", prompt)));
        }
    }

    final String label;

    ModelClientType(String label) {
        this.label = label;
    }

    abstract Supplier<Object> createCall(CallSettings settings);
}
