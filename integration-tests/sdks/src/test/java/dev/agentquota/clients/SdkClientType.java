package dev.agentquota.clients;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.anthropic.client.AnthropicClient;
import com.anthropic.client.okhttp.AnthropicOkHttpClient;
import com.anthropic.models.messages.MessageCreateParams;
import com.google.genai.ResponseStream;
import com.google.genai.types.GenerateContentResponse;
import com.google.genai.types.HttpOptions;
import com.google.genai.types.HttpRetryOptions;
import com.openai.client.OpenAIClient;
import com.openai.client.okhttp.OpenAIOkHttpClient;
import com.openai.models.chat.completions.ChatCompletionCreateParams;
import com.openai.models.responses.ResponseCreateParams;
import dev.agentquota.ai.http.MeteredRestClient;
import dev.agentquota.ai.http.MeteredWebClient;
import dev.agentquota.contract.MockUsage;
import dev.agentquota.llm.ModelQuotas;
import dev.agentquota.llm.anthropic.MeteredAnthropic;
import dev.agentquota.llm.gemini.MeteredGemini;
import dev.agentquota.llm.langchain4j.MeteredLangChain4j;
import dev.agentquota.llm.okhttp.MeteredOkHttp;
import dev.agentquota.llm.openai.MeteredOpenAi;
import dev.langchain4j.model.openai.OpenAiChatModel;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.net.http.HttpClient;
import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import okhttp3.Call;
import okhttp3.Callback;
import okhttp3.MediaType;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import okhttp3.RequestBody;
import okhttp3.Response;
import org.springframework.http.client.JdkClientHttpRequestFactory;
import org.springframework.http.client.reactive.JdkClientHttpConnector;
import org.springframework.web.client.RestClient;
import org.springframework.web.reactive.function.client.WebClient;
import reactor.core.publisher.Flux;
import reactor.core.publisher.FluxSink;
import reactor.core.publisher.Mono;

/** Creates and meters each supported client as a user would. Clients that retry do so once. */
enum SdkClientType {
    OPENAI {
        @Override
        Chat createChat(ModelQuotas models, String url, Duration timeout) {
            OpenAIClient client = MeteredOpenAi.client(
                    models, createOpenAiBuilder(url, timeout).build());
            return new Chat(
                    () -> client.chat()
                            .completions()
                            .create(CHAT_PARAMS)
                            .choices()
                            .get(0)
                            .message()
                            .content()
                            .orElseThrow(),
                    Flux.create(sink -> {
                        var stream = client.async().chat().completions().createStreaming(CHAT_PARAMS);
                        // A usage chunk has no choices, and would fail here.
                        stream.subscribe(chunk ->
                                chunk.choices().get(0).delta().content().ifPresent(sink::next));
                        forwardCompletion(sink, stream.onCompleteFuture(), stream::close);
                    }));
        }
    },

    OPENAI_RESPONSES {
        @Override
        Chat createChat(ModelQuotas models, String url, Duration timeout) {
            OpenAIClient client = MeteredOpenAi.client(
                    models, createOpenAiBuilder(url, timeout).build());
            var params =
                    ResponseCreateParams.builder().model("mock").input("Hi").build();
            return new Chat(
                    () -> client.async()
                            .responses()
                            .create(params)
                            .join()
                            .output()
                            .get(0)
                            .asMessage()
                            .content()
                            .get(0)
                            .asOutputText()
                            .text(),
                    Flux.create(sink -> {
                        var stream = client.async().responses().createStreaming(params);
                        stream.subscribe(event -> event.outputTextDelta().ifPresent(delta -> sink.next(delta.delta())));
                        forwardCompletion(sink, stream.onCompleteFuture(), stream::close);
                    }));
        }
    },

    ANTHROPIC {
        @Override
        Chat createChat(ModelQuotas models, String url, Duration timeout) {
            AnthropicClient client = MeteredAnthropic.client(
                    models,
                    AnthropicOkHttpClient.builder()
                            .baseUrl(url)
                            .apiKey("test")
                            .timeout(timeout)
                            .maxRetries(1)
                            .build());
            var params = MessageCreateParams.builder()
                    .model("mock")
                    .maxTokens(8000)
                    .addUserMessage("Hi")
                    .build();
            return new Chat(
                    () -> client.messages()
                            .create(params)
                            .content()
                            .get(0)
                            .asText()
                            .text(),
                    Flux.create(sink -> {
                        var stream = client.async().messages().createStreaming(params);
                        stream.subscribe(event -> event.contentBlockDelta()
                                .ifPresent(block ->
                                        sink.next(block.delta().asText().text())));
                        forwardCompletion(sink, stream.onCompleteFuture(), stream::close);
                    }));
        }
    },

    GEMINI {
        @Override
        Chat createChat(ModelQuotas models, String url, Duration timeout) {
            var client = MeteredGemini.client(
                    models,
                    com.google.genai.Client.builder()
                            .apiKey("test")
                            .httpOptions(HttpOptions.builder()
                                    .baseUrl(url)
                                    .timeout((int) timeout.toMillis())
                                    .retryOptions(HttpRetryOptions.builder()
                                            .attempts(2)
                                            .initialDelay(0.001)
                                            .build())
                                    .build())
                            .build());
            return new Chat(
                    () -> client.models.generateContent("mock", "Hi", null).text(),
                    Flux.using(
                                    () -> client.models.generateContentStream("mock", "Hi", null),
                                    stream -> Flux.<GenerateContentResponse>generate(sink -> {
                                        if (stream.iterator().hasNext()) {
                                            sink.next(stream.iterator().next());
                                        } else {
                                            sink.complete();
                                        }
                                    }),
                                    ResponseStream::close)
                            .mapNotNull(GenerateContentResponse::text)
                            .filter(text -> !text.isEmpty()));
        }
    },

    /** Streaming is tested in {@link LangChain4jTest}. */
    LANGCHAIN4J {
        @Override
        Chat createChat(ModelQuotas models, String url, Duration timeout) {
            OpenAiChatModel model = OpenAiChatModel.builder()
                    .httpClientBuilder(MeteredLangChain4j.httpClientBuilder(models))
                    .baseUrl(url)
                    .apiKey("test")
                    .modelName("mock")
                    .timeout(timeout)
                    .maxRetries(1)
                    .build();
            return new Chat(() -> model.chat("Hi"), Flux.empty());
        }
    },

    OKHTTP {
        @Override
        Chat createChat(ModelQuotas models, String url, Duration timeout) {
            OkHttpClient client = MeteredOkHttp.client(
                    models,
                    new OkHttpClient.Builder()
                            .callTimeout(timeout)
                            .readTimeout(timeout)
                            .build());
            Function<Boolean, Call> callFactory = streaming -> client.newCall(new Request.Builder()
                    .url(url + CHAT_COMPLETIONS_PATH)
                    .post(RequestBody.create(createRequestBody(streaming), MediaType.get("application/json")))
                    .build());
            return new Chat(
                    () -> {
                        try (Response response = callFactory.apply(false).execute()) {
                            return extractText(requireSuccess(
                                    response.code(), response.body().string()));
                        } catch (IOException e) {
                            throw new UncheckedIOException(e);
                        }
                    },
                    Mono.<Response>create(sink -> callFactory.apply(true).enqueue(new Callback() {
                                @Override
                                public void onResponse(Call call, Response response) {
                                    sink.success(response);
                                }

                                @Override
                                public void onFailure(Call call, IOException error) {
                                    sink.error(error);
                                }
                            }))
                            .flatMapMany(response ->
                                    readChunks(response.code(), response.body().byteStream())));
        }
    },

    REST_CLIENT {
        @Override
        Chat createChat(ModelQuotas models, String url, Duration timeout) {
            JdkClientHttpRequestFactory requestFactory = new JdkClientHttpRequestFactory(createHttpClient());
            requestFactory.setReadTimeout(timeout);
            RestClient client = MeteredRestClient.client(
                    models, RestClient.builder().requestFactory(requestFactory).build());
            return new Chat(
                    () -> extractText(client.post()
                            .uri(url + CHAT_COMPLETIONS_PATH)
                            .body(createRequestBody(false))
                            .retrieve()
                            .body(String.class)),
                    Flux.defer(() -> client.post()
                            .uri(url + CHAT_COMPLETIONS_PATH)
                            .body(createRequestBody(true))
                            .exchange(
                                    (request, response) ->
                                            readChunks(response.getStatusCode().value(), response.getBody()),
                                    false)));
        }
    },

    WEB_CLIENT {
        @Override
        Chat createChat(ModelQuotas models, String url, Duration timeout) {
            JdkClientHttpConnector connector = new JdkClientHttpConnector(createHttpClient());
            connector.setReadTimeout(timeout);
            WebClient client = MeteredWebClient.client(
                    models, WebClient.builder().clientConnector(connector).build());
            Function<Boolean, Flux<String>> callFactory = streaming -> client.post()
                    .uri(url + CHAT_COMPLETIONS_PATH)
                    .bodyValue(createRequestBody(streaming))
                    .retrieve()
                    .bodyToFlux(String.class)
                    .map(SdkClientType::extractText)
                    .filter(text -> !text.isEmpty());
            return new Chat(() -> callFactory.apply(false).blockLast(), () -> callFactory.apply(true));
        }
    };

    static final String CHAT_COMPLETIONS_PATH = "/v1/chat/completions";

    @SuppressWarnings("ImmutableEnumChecker") // the SDK's parameters are immutable
    static final ChatCompletionCreateParams CHAT_PARAMS = ChatCompletionCreateParams.builder()
            .model("mock")
            .addUserMessage("Hi")
            .build();

    /** A blocking call, and a stream that sends a request on each subscription. */
    record Chat(Supplier<String> call, Supplier<Flux<String>> stream) {
        Chat(Supplier<String> call, Flux<String> stream) {
            this(call, () -> stream);
        }
    }

    abstract Chat createChat(ModelQuotas models, String url, Duration timeout);

    static OpenAIOkHttpClient.Builder createOpenAiBuilder(String url, Duration timeout) {
        return OpenAIOkHttpClient.builder()
                .baseUrl(url)
                .apiKey("test")
                .timeout(timeout)
                .maxRetries(1);
    }

    static String createRequestBody(boolean streaming) {
        return "{\"model\":\"mock\",\"stream\":" + streaming
                + ",\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}]}";
    }

    static HttpClient createHttpClient() {
        return HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    }

    @SuppressWarnings("FutureReturnValueIgnored") // both outcomes are forwarded to the sink
    private static void forwardCompletion(
            FluxSink<String> sink, CompletableFuture<?> completion, Runnable closeAction) {
        sink.onCancel(closeAction::run);
        completion.whenComplete((_, error) -> {
            if (error == null) {
                sink.complete();
            } else if (!sink.isCancelled()) {
                sink.error(error);
            }
        });
    }

    static String requireSuccess(int status, String body) {
        if (status != 200) {
            throw new IllegalStateException(status + " " + body);
        }
        return body;
    }

    private static String extractText(String json) {
        assertThat(json).as("unrequested usage chunk").doesNotContain("\"choices\":[]");
        return Pattern.compile(MockUsage.CHUNK_TEXT)
                .matcher(json)
                .results()
                .map(MatchResult::group)
                .collect(Collectors.joining());
    }

    private static Flux<String> readChunks(int status, InputStream body) {
        BufferedReader reader = new BufferedReader(new InputStreamReader(body, UTF_8));
        return Flux.using(
                        () -> body,
                        stream -> Flux.<String>generate(sink -> {
                            try {
                                Optional.ofNullable(reader.readLine()).ifPresentOrElse(sink::next, sink::complete);
                            } catch (IOException e) {
                                sink.error(e);
                            }
                        }))
                .map(line -> extractText(requireSuccess(status, line)))
                .filter(text -> !text.isEmpty());
    }
}
