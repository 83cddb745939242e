package dev.agentquota.bench;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import com.anthropic.client.AnthropicClient;
import com.anthropic.client.AnthropicClientImpl;
import com.openai.client.OpenAIClient;
import com.openai.client.OpenAIClientImpl;
import dev.langchain4j.http.client.HttpClient;
import dev.langchain4j.http.client.HttpClientBuilder;
import dev.langchain4j.http.client.HttpRequest;
import dev.langchain4j.http.client.SuccessfulHttpResponse;
import dev.langchain4j.http.client.sse.ServerSentEventListener;
import dev.langchain4j.http.client.sse.ServerSentEventParser;
import java.io.ByteArrayInputStream;
import java.io.InputStream;
import java.io.OutputStream;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import okhttp3.Interceptor;
import okhttp3.Protocol;
import okhttp3.ResponseBody;
import okio.BufferedSink;
import okio.Okio;
import org.springframework.http.HttpStatus;
import org.springframework.mock.http.client.MockClientHttpRequest;
import org.springframework.mock.http.client.MockClientHttpResponse;
import org.springframework.web.client.RestClient;
import org.springframework.web.reactive.function.client.WebClient;
import reactor.core.publisher.Mono;

/**
 * Stub transports for the model clients. Each consumes the request body and responds immediately, streaming if {@code
 * chunkCount > 0}.
 */
final class InMemoryTransports {
    private static final com.openai.core.http.Headers OPENAI_HEADERS =
            com.openai.core.http.Headers.builder().build();
    private static final com.anthropic.core.http.Headers ANTHROPIC_HEADERS =
            com.anthropic.core.http.Headers.builder().build();

    /** The methods common to both SDKs' response interfaces. */
    abstract static class StubResponse {
        private final InputStream body;

        StubResponse(byte[] bytes) {
            body = new ByteArrayInputStream(bytes);
        }

        public int statusCode() {
            return 200;
        }

        public InputStream body() {
            return body;
        }

        public void close() {}
    }

    private InMemoryTransports() {}

    private static byte[] toJsonBytes(String singleQuoted) {
        return singleQuoted.replace('\'', '"').getBytes(UTF_8);
    }

    private static byte[] createOpenAiResponse(int chunkCount) {
        String prefix =
                "{'id':'chatcmpl-1','object':'chat.completion','created':1,'model':'gpt-4.1-2025-04-14','choices':";
        String usage =
                "'usage':{'prompt_tokens':800,'completion_tokens':3,'total_tokens':803,'prompt_tokens_details':{'cached_tokens':0}}}";
        return toJsonBytes(
                chunkCount == 0
                        ? prefix
                                + "[{'index':0,'finish_reason':'stop','message':{'role':'assistant','content':'Roll back.'}}],"
                                + usage
                        : ("data: " + prefix + "[{'index':0,'delta':{'content':'Roll'},'finish_reason':null}]}\n\n")
                                        .repeat(chunkCount)
                                + "data: " + prefix + "[]," + usage + "\n\ndata: [DONE]\n\n");
    }

    private static byte[] createAnthropicResponse(int chunkCount) {
        String message =
                "{'id':'1','type':'message','role':'assistant','model':'claude-haiku-4-5','content':[{'type':'text',"
                        + "'text':'Roll back.'}],'stop_reason':'end_turn','usage':{'input_tokens':800,'output_tokens':3}}";
        String event = "event: %1$s\ndata: {'type':'%1$s',%2$s}\n\n";
        return toJsonBytes(
                chunkCount == 0
                        ? message
                        : event.formatted("message_start", "'message':" + message)
                                + event.formatted(
                                                "content_block_delta",
                                                "'index':0,'delta':{'type':'text_delta','text':'Roll'}")
                                        .repeat(chunkCount)
                                + event.formatted("message_stop", "'index':0"));
    }

    static OpenAIClient createOpenAiClient(int chunkCount) {
        byte[] responseBody = createOpenAiResponse(chunkCount);
        final class Response extends StubResponse implements com.openai.core.http.HttpResponse {
            Response() {
                super(responseBody);
            }

            @Override
            public com.openai.core.http.Headers headers() {
                return OPENAI_HEADERS;
            }
        }
        com.openai.core.http.HttpClient http = new com.openai.core.http.HttpClient() {
            @Override
            public Response execute(com.openai.core.http.HttpRequest request, com.openai.core.RequestOptions options) {
                requireNonNull(request.body()).writeTo(OutputStream.nullOutputStream());
                return new Response();
            }

            @Override
            public CompletableFuture<com.openai.core.http.HttpResponse> executeAsync(
                    com.openai.core.http.HttpRequest request, com.openai.core.RequestOptions options) {
                return CompletableFuture.completedFuture(execute(request, options));
            }

            @Override
            public void close() {}
        };
        return new OpenAIClientImpl(com.openai.core.ClientOptions.builder()
                .httpClient(http)
                .apiKey("key")
                .build());
    }

    static AnthropicClient createAnthropicClient(int chunkCount) {
        byte[] responseBody = createAnthropicResponse(chunkCount);
        final class Response extends StubResponse implements com.anthropic.core.http.HttpResponse {
            Response() {
                super(responseBody);
            }

            @Override
            public com.anthropic.core.http.Headers headers() {
                return ANTHROPIC_HEADERS;
            }
        }
        com.anthropic.core.http.HttpClient http = new com.anthropic.core.http.HttpClient() {
            @Override
            public Response execute(
                    com.anthropic.core.http.HttpRequest request, com.anthropic.core.RequestOptions options) {
                request.body().orElseThrow().writeTo(OutputStream.nullOutputStream());
                return new Response();
            }

            @Override
            public CompletableFuture<com.anthropic.core.http.HttpResponse> executeAsync(
                    com.anthropic.core.http.HttpRequest request, com.anthropic.core.RequestOptions options) {
                return CompletableFuture.completedFuture(execute(request, options));
            }

            @Override
            public void close() {}
        };
        return new AnthropicClientImpl(
                com.anthropic.core.ClientOptions.builder().httpClient(http).build());
    }

    static HttpClientBuilder createLangChain4jClientBuilder(int chunkCount) {
        byte[] responseBody = createOpenAiResponse(chunkCount);
        final class StubHttpClient implements HttpClient, HttpClientBuilder {
            @Override
            public SuccessfulHttpResponse execute(HttpRequest request) {
                // A real transport must encode the request.
                int requestLength = request.body().getBytes(UTF_8).length;
                return SuccessfulHttpResponse.builder()
                        .statusCode(200)
                        .headers(Map.of("received", List.of(Integer.toString(requestLength))))
                        .body(chunkCount == 0 ? responseBody : new byte[0])
                        .build();
            }

            @Override
            public void execute(HttpRequest request, ServerSentEventParser parser, ServerSentEventListener listener) {
                listener.onOpen(execute(request));
                parser.parse(new ByteArrayInputStream(responseBody), listener);
                listener.onClose();
            }

            @Override
            public Duration connectTimeout() {
                return Duration.ofMinutes(1);
            }

            @Override
            public HttpClientBuilder connectTimeout(Duration timeout) {
                return this;
            }

            @Override
            public Duration readTimeout() {
                return Duration.ofMinutes(1);
            }

            @Override
            public HttpClientBuilder readTimeout(Duration timeout) {
                return this;
            }

            @Override
            public HttpClient build() {
                return this;
            }
        }
        return new StubHttpClient();
    }

    static Interceptor createOkHttpInterceptor() {
        byte[] responseBody = createOpenAiResponse(0);
        return chain -> {
            try (BufferedSink sink = Okio.buffer(Okio.blackhole())) {
                requireNonNull(chain.request().body()).writeTo(sink);
            }
            return new okhttp3.Response.Builder()
                    .request(chain.request())
                    .protocol(Protocol.HTTP_2)
                    .code(200)
                    .message("OK")
                    .body(ResponseBody.create(responseBody, null))
                    .build();
        };
    }

    static RestClient createRestClient() {
        byte[] responseBody = createOpenAiResponse(0);
        return RestClient.builder()
                .requestFactory((uri, method) -> {
                    MockClientHttpRequest request = new MockClientHttpRequest(method, uri);
                    request.setResponse(new MockClientHttpResponse(responseBody, HttpStatus.OK));
                    return request;
                })
                .build();
    }

    static WebClient createWebClient() {
        String responseBody = new String(createOpenAiResponse(0), UTF_8);
        return WebClient.builder()
                .clientConnector((method, uri, requestCallback) -> {
                    var response =
                            new org.springframework.mock.http.client.reactive.MockClientHttpResponse(HttpStatus.OK);
                    response.setBody(responseBody);
                    return requestCallback
                            .apply(new org.springframework.mock.http.client.reactive.MockClientHttpRequest(method, uri))
                            .then(Mono.just(response));
                })
                .build();
    }
}
