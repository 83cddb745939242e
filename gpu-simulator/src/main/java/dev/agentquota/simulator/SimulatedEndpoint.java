package dev.agentquota.simulator;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * An {@link InferenceServer} in real time, behind a loopback endpoint for OpenAI's chat completions. A prompt has one
 * token for every four bytes of the request, and an answer has as many as the request allows.
 */
public final class SimulatedEndpoint implements AutoCloseable {
    private static final Pattern MAX_TOKENS = Pattern.compile("\"max_(?:completion_)?tokens\"\\s*:\\s*(\\d{1,4})");
    private static final Pattern STREAM = Pattern.compile("\"stream\"\\s*:\\s*true");
    private static final int DEFAULT_OUTPUT_TOKENS = 100;

    private final ScheduledExecutorService serverThread = Executors.newSingleThreadScheduledExecutor(
            Thread.ofPlatform().name("simulated-gpu").daemon().factory());
    private final ExecutorService handlers = Executors.newVirtualThreadPerTaskExecutor();
    private final AtomicInteger openRequestCount = new AtomicInteger();
    private final InferenceServer server;
    private final HttpServer http;
    private final boolean reportsTimings;

    /** Starts the endpoint. With {@code reportsTimings}, responses have vLLM's {@code metrics.queue_time_ms}. */
    @SuppressWarnings("FutureReturnValueIgnored") // a step reports through the sequences' listeners
    public SimulatedEndpoint(int cacheTokens, boolean reportsTimings) {
        this.reportsTimings = reportsTimings;
        this.server = new InferenceServer(
                StepCost.H100,
                cacheTokens,
                () -> System.nanoTime() / 1000,
                (task, delayMicros) -> serverThread.schedule(task, delayMicros, TimeUnit.MICROSECONDS));
        try {
            http = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 1024);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        http.setExecutor(handlers);
        http.createContext("/v1/chat/completions", this::handleRequest);
        http.start();
    }

    public String getBaseUrl() {
        return "http://127.0.0.1:" + http.getAddress().getPort() + "/v1";
    }

    /** Returns the number of requests that are running or queued. */
    public int getOpenRequestCount() {
        return openRequestCount.get();
    }

    private void handleRequest(HttpExchange exchange) throws IOException {
        openRequestCount.incrementAndGet();
        try (exchange) {
            String body = new String(exchange.getRequestBody().readAllBytes(), UTF_8);
            Matcher maxTokens = MAX_TOKENS.matcher(body);
            CompletableFuture<Sequence> firstToken = new CompletableFuture<>();
            CompletableFuture<Sequence> completion = new CompletableFuture<>();
            Sequence sequence = new Sequence(
                    body.length() / 4,
                    maxTokens.find() ? Integer.parseInt(maxTokens.group(1)) : DEFAULT_OUTPUT_TOKENS,
                    null,
                    0,
                    new Sequence.Listener() {
                        @Override
                        public void onFirstToken(Sequence started) {
                            firstToken.complete(started);
                        }

                        @Override
                        public void onComplete(Sequence completed) {
                            completion.complete(completed);
                        }

                        @Override
                        public void onAbort(Sequence aborted) {
                            firstToken.cancel(false);
                            completion.cancel(false);
                        }
                    });
            CompletableFuture.runAsync(() -> server.submit(sequence), serverThread)
                    .join();
            if (STREAM.matcher(body).find()) {
                sendStream(exchange, firstToken, completion);
            } else {
                sendCompletion(exchange, completion.join());
            }
        } finally {
            openRequestCount.decrementAndGet();
        }
    }

    private void sendCompletion(HttpExchange exchange, Sequence sequence) throws IOException {
        exchange.getResponseHeaders().set("Content-Type", "application/json");
        exchange.sendResponseHeaders(200, 0);
        String choice = """
                {"index":0,"finish_reason":"length","message":{"role":"assistant","content":"A simulated answer."}}""";
        writeText(exchange, formatResponse("chat.completion", choice, formatUsage(sequence)));
    }

    private void sendStream(
            HttpExchange exchange, CompletableFuture<Sequence> firstToken, CompletableFuture<Sequence> completion)
            throws IOException {
        exchange.getResponseHeaders().set("Content-Type", "text/event-stream");
        exchange.sendResponseHeaders(200, 0);
        writeChunk(exchange, "{\"index\":0,\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}", "");
        firstToken.join();
        writeChunk(exchange, "{\"index\":0,\"delta\":{\"content\":\"A simulated\"}}", "");
        Sequence sequence = completion.join();
        writeChunk(exchange, "{\"index\":0,\"delta\":{\"content\":\" answer.\"},\"finish_reason\":\"length\"}", "");
        writeChunk(exchange, "", formatUsage(sequence));
        writeText(exchange, "data: [DONE]\n\n");
    }

    private String formatUsage(Sequence sequence) {
        return ",\"usage\":{\"prompt_tokens\":%s,\"completion_tokens\":%s,\"total_tokens\":%s}"
                        .formatted(
                                sequence.inputTokens,
                                sequence.outputTokens,
                                sequence.inputTokens + sequence.outputTokens)
                + (reportsTimings
                        ? ",\"metrics\":{\"queue_time_ms\":" + (double) sequence.getQueueMicros() / 1e3 + "}"
                        : "");
    }

    private static String formatResponse(String type, String choice, String extraFields) {
        return "{\"id\":\"simulated\",\"object\":\"%s\",\"created\":0,\"model\":\"llama-8b\",\"choices\":[%s]%s}"
                .formatted(type, choice, extraFields);
    }

    private static void writeChunk(HttpExchange exchange, String choice, String extraFields) throws IOException {
        writeText(exchange, "data: " + formatResponse("chat.completion.chunk", choice, extraFields) + "\n\n");
    }

    private static void writeText(HttpExchange exchange, String text) throws IOException {
        exchange.getResponseBody().write(text.getBytes(UTF_8));
        exchange.getResponseBody().flush();
    }

    @Override
    public void close() {
        http.stop(0);
        CompletableFuture.runAsync(server::restart, serverThread).join();
        serverThread.shutdownNow();
        handlers.shutdownNow();
    }
}
