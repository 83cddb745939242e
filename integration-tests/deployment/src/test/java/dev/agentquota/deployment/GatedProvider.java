package dev.agentquota.deployment;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.math.BigDecimal;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

/** An OpenAI mock that asks for a tool and then answers. It holds each question's first response until it is released. */
final class GatedProvider implements AutoCloseable {
    static final String ANSWER = "An answer.";

    /** The price of {@link #USAGE} on gpt-4.1, at 2 and 8 usd a million tokens. */
    private static final BigDecimal REQUEST_PRICE = new BigDecimal("0.0028");

    private static final String USAGE = "{\"prompt_tokens\":1000,\"completion_tokens\":100,\"total_tokens\":1100}";
    private static final String ANSWER_MESSAGE = "{\"role\":\"assistant\",\"content\":\"" + ANSWER + "\"}";
    private static final String TOOL_MESSAGE = """
            {"role":"assistant","tool_calls":[{"index":0,"id":"call","type":"function",\
            "function":{"name":"search","arguments":"{}"}}]}""";

    private final HttpServer server;
    private final Map<String, CompletableFuture<Void>> gatesByQuestion = new ConcurrentHashMap<>();
    private final AtomicInteger requestCount = new AtomicInteger();

    GatedProvider() throws IOException {
        server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        server.createContext("/v1/chat/completions", this::handleCompletion);
        server.setExecutor(Executors.newVirtualThreadPerTaskExecutor());
        server.start();
    }

    String getBaseUrl() {
        return "http://127.0.0.1:" + server.getAddress().getPort() + "/v1";
    }

    int getRequestCount() {
        return requestCount.get();
    }

    BigDecimal getBilledUsd() {
        return REQUEST_PRICE.multiply(BigDecimal.valueOf(requestCount.get()));
    }

    void releaseResponse(String question) {
        getGate(question).complete(null);
    }

    private CompletableFuture<Void> getGate(String question) {
        return gatesByQuestion.computeIfAbsent(question, _ -> new CompletableFuture<>());
    }

    private void handleCompletion(HttpExchange exchange) throws IOException {
        try (exchange) {
            JsonNode request = JsonMapper.shared().readTree(exchange.getRequestBody());
            requestCount.incrementAndGet();
            getGate(request.at("/messages/0/content").asString()).join();
            boolean isFinalRound = request.findValue("tool_call_id") != null;
            boolean isStream = request.path("stream").asBoolean(false);
            String completion = """
                    {"id":"mock","object":"%s","created":0,"model":"gpt-4.1",\
                    "choices":[{"index":0,"finish_reason":"%s","%s":%s}],"usage":%s}""".formatted(
                            isStream ? "chat.completion.chunk" : "chat.completion",
                            isFinalRound ? "stop" : "tool_calls",
                            isStream ? "delta" : "message",
                            isFinalRound ? ANSWER_MESSAGE : TOOL_MESSAGE,
                            USAGE);
            byte[] body = (isStream ? "data: " + completion + "\n\ndata: [DONE]\n\n" : completion).getBytes(UTF_8);
            exchange.getResponseHeaders().set("Content-Type", isStream ? "text/event-stream" : "application/json");
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
        }
    }

    @Override
    public void close() {
        gatesByQuestion.values().forEach(gate -> gate.complete(null));
        server.stop(0);
    }
}
