package dev.agentquota.contract;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNullElse;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.regex.Pattern;
import java.util.zip.GZIPOutputStream;

/**
 * A loopback HTTP server that implements every provider's wire format, sends the responses that a test has enqueued,
 * and records the usage that it bills.
 */
public final class MockProvider implements AutoCloseable {
    static {
        System.setProperty("sun.net.httpserver.nodelay", "true");
    }

    /** Sends the response to one request. */
    public interface ResponseScript {
        void sendResponse(MockExchange exchange) throws IOException, InterruptedException;
    }

    /** A request as it was received. Header names are in lower case. */
    public record RecordedRequest(String path, Map<String, String> headers, String body) {
        boolean isModelRequest() {
            return !body.isEmpty() && !path.endsWith("/files");
        }
    }

    private final Queue<ResponseScript> scripts = new ConcurrentLinkedQueue<>();
    private final List<RecordedRequest> requests = new CopyOnWriteArrayList<>();
    private final List<MockUsage> billedUsage = new CopyOnWriteArrayList<>();
    private final List<MockEndpoint> billedEndpoints = new CopyOnWriteArrayList<>();
    private final ExecutorService executor = Executors.newCachedThreadPool();
    private volatile HttpServer server;
    private volatile CountDownLatch resumeLatch = new CountDownLatch(1);
    private volatile Runnable requestListener = () -> {};

    public MockProvider() {
        startServer(0);
    }

    /** Closes every connection, as a keep-alive timeout does, by restarting the server on its port. */
    public void closeConnections() {
        int port = server.getAddress().getPort();
        server.stop(0);
        startServer(port);
    }

    private void startServer(int port) {
        try {
            server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), port), 0);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        server.createContext("/", this::handleRequest);
        server.setExecutor(executor);
        server.start();
    }

    public static ResponseScript respondWithUsage(MockUsage usage) {
        return exchange -> exchange.sendModelResponse(usage, false);
    }

    /** Streams the output, then blocks until {@link #resumeResponses} before it ends the stream. */
    public static ResponseScript stallAfterOutput(MockUsage usage) {
        return exchange -> exchange.sendModelResponse(usage, true);
    }

    /** Sends nothing until {@link #resumeResponses}. */
    public static ResponseScript stallBeforeResponse() {
        return exchange -> {
            exchange.awaitResume();
            exchange.sendModelResponse(MockUsage.DEFAULT, false);
        };
    }

    /** Closes the connection without a response. */
    public static ResponseScript dropConnection() {
        return exchange -> {
            throw new IOException("The mock provider dropped the connection");
        };
    }

    public static ResponseScript respondWithError(int status) {
        return exchange -> exchange.sendHeadersAndBody(status, "application/json", exchange.format.formatError(status));
    }

    /** Sends the 429 of the endpoint's provider, and tells the SDKs not to retry. */
    public static ResponseScript respondWithRateLimit() {
        return exchange -> {
            MockRateLimit rateLimit = MockRateLimit.of(exchange.request.path);
            rateLimit.headers.forEach(exchange.httpExchange.getResponseHeaders()::set);
            addHeaders(respondWithBody(429, "application/json", rateLimit.body), "x-should-retry", "false")
                    .sendResponse(exchange);
        };
    }

    /** Sends {@code body} with its single quotes replaced by double quotes. */
    public static ResponseScript respondWithBody(int status, String contentType, String body) {
        return exchange -> exchange.sendHeadersAndBody(status, contentType, body);
    }

    /** Reports error {@code status} under status 200, as the body or as the first event of a stream. */
    public static ResponseScript respondWithErrorUnderStatus200(int status) {
        return exchange -> {
            String error = "{'type':'error','error':{'code':" + status + ",'message':'No.'}}";
            if (exchange.isStreaming() && exchange.format != MockWireFormat.OLLAMA) {
                exchange.sendHeadersAndBody(200, "text/event-stream", "data: " + error + "\n\n");
            } else {
                exchange.sendHeadersAndBody(200, "application/json", error + "\n");
            }
        };
    }

    /** Rejects a request that has {@code stream_options}, as some compatible servers do, and answers any other. */
    public static ResponseScript rejectStreamOptions() {
        return exchange -> (exchange.request.body.contains("stream_options")
                        ? respondWithError(400)
                        : respondWithUsage(MockUsage.DEFAULT))
                .sendResponse(exchange);
    }

    /** Sends {@code body} compressed with gzip. */
    public static ResponseScript respondWithGzip(String body) {
        return exchange -> {
            exchange.httpExchange.getResponseHeaders().set("Content-Encoding", "gzip");
            exchange.sendHeadersAndBody(200, "application/json", "");
            try (OutputStream out = new GZIPOutputStream(exchange.httpExchange.getResponseBody())) {
                out.write(body.replace('\'', '"').getBytes(UTF_8));
            }
        };
    }

    /** Adds response headers to {@code script}. {@code headers} alternates names and values. */
    public static ResponseScript addHeaders(ResponseScript script, String... headers) {
        return exchange -> {
            for (int i = 0; i < headers.length; i += 2) {
                exchange.httpExchange.getResponseHeaders().set(headers[i], headers[i + 1]);
            }
            script.sendResponse(exchange);
        };
    }

    public String getBaseUrl() {
        return "http://127.0.0.1:" + server.getAddress().getPort();
    }

    /** Enqueues the next responses. With an empty queue, the server responds as a {@link MockEndpoint}, or with {@link MockUsage#DEFAULT}. */
    public void enqueueResponses(ResponseScript... newScripts) {
        Collections.addAll(scripts, newScripts);
    }

    public void setRequestListener(Runnable action) {
        requestListener = action;
    }

    public List<RecordedRequest> getRequests() {
        return requests;
    }

    public double getBilledUsd() {
        return billedUsage.stream().mapToDouble(MockUsage::computeCostUsd).sum()
                + billedEndpoints.stream()
                        .mapToDouble(endpoint -> endpoint.billedUsd)
                        .sum();
    }

    public double getBilledOutputTokens() {
        return billedUsage.stream().mapToDouble(MockUsage::outputTokens).sum();
    }

    public void resumeResponses() {
        resumeLatch.countDown();
    }

    /** Clears the enqueued responses, recorded requests and billed usage, and resumes stalled responses. */
    public void resetState() {
        resumeResponses();
        resumeLatch = new CountDownLatch(1);
        scripts.clear();
        requests.clear();
        billedUsage.clear();
        billedEndpoints.clear();
    }

    private void handleRequest(HttpExchange httpExchange) throws IOException {
        Map<String, String> headers = new HashMap<>();
        httpExchange
                .getRequestHeaders()
                .forEach((name, values) -> headers.put(name.toLowerCase(Locale.ROOT), values.get(0)));
        RecordedRequest request = new RecordedRequest(
                httpExchange.getRequestURI().getPath(),
                headers,
                new String(httpExchange.getRequestBody().readAllBytes(), UTF_8));
        MockExchange exchange = new MockExchange(httpExchange, request);
        ResponseScript script = requireNonNullElse(scripts.poll(), MockExchange::sendDefaultResponse);
        requests.add(request);
        requestListener.run();
        try {
            script.sendResponse(exchange);
            httpExchange.close();
        } catch (InterruptedException interruption) {
            Thread.currentThread().interrupt();
        }
    }

    /** One request and its response in progress. */
    public final class MockExchange {
        private static final Pattern STREAM_FLAG = Pattern.compile("\"stream\" ?: ?true");

        private final HttpExchange httpExchange;
        private final RecordedRequest request;
        private final MockWireFormat format;
        private final CountDownLatch requestResumeLatch = resumeLatch;

        private MockExchange(HttpExchange httpExchange, RecordedRequest request) {
            this.httpExchange = httpExchange;
            this.request = request;
            format = MockWireFormat.of(request.path);
        }

        private void sendDefaultResponse() throws IOException, InterruptedException {
            MockEndpoint endpoint = MockEndpoint.find(request);
            if (endpoint != null) {
                billedEndpoints.add(endpoint);
                sendHeadersAndBody(
                        200,
                        endpoint == MockEndpoint.SPEECH ? "audio/mpeg" : "application/json",
                        endpoint.responseBody);
            } else if (request.path.equals(MockEndpoint.POLL_PATH)) {
                sendHeadersAndBody(200, "application/json", MockEndpoint.POLL_RESPONSE);
            } else {
                sendModelResponse(MockUsage.DEFAULT, false);
            }
        }

        private void sendModelResponse(MockUsage requestedUsage, boolean stallAfterOutput)
                throws IOException, InterruptedException {
            MockUsage usage = format.removeUnsupportedCacheUsage(requestedUsage);
            if (request.path.contains("embed")) {
                billedUsage.add(new MockUsage(usage.uncachedTokens(), 0, 0, 0, 0, false));
                sendHeadersAndBody(200, "application/json", format.formatEmbedding(usage.uncachedTokens()));
            } else if (isStreaming()) {
                billedUsage.add(usage);
                sendHeadersAndBody(
                        200,
                        format == MockWireFormat.OLLAMA ? "application/x-ndjson" : "text/event-stream",
                        format.formatStreamOutput(usage));
                if (stallAfterOutput) {
                    awaitResume();
                }
                writeBody(format.formatStreamEnd(usage, request.body));
            } else {
                billedUsage.add(usage);
                sendHeadersAndBody(200, "application/json", format.formatResponse(usage));
            }
        }

        private boolean isStreaming() {
            return request.path.contains("stream")
                    || STREAM_FLAG.matcher(request.body).find();
        }

        private void awaitResume() throws InterruptedException {
            requestResumeLatch.await();
        }

        private void sendHeadersAndBody(int status, String contentType, String body) throws IOException {
            httpExchange.getResponseHeaders().set("Content-Type", contentType);
            httpExchange.sendResponseHeaders(status, 0);
            writeBody(body);
        }

        private void writeBody(String text) throws IOException {
            httpExchange.getResponseBody().write(text.replace('\'', '"').getBytes(UTF_8));
            httpExchange.getResponseBody().flush();
        }
    }

    @Override
    public void close() {
        resumeResponses();
        server.stop(0);
        executor.shutdownNow();
    }
}
