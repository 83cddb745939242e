package dev.agentquota.sample.demo;

import com.sun.net.httpserver.Headers;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

/** Serves OpenAI's chat protocol on loopback. Its limits, prices and billing are independent of the quotas. */
final class SimulatedProvider implements AutoCloseable {
    private static final Log LOG = LogFactory.getLog(SimulatedProvider.class);
    private static final int LATENCY_MILLIS = 200;

    private final SimulatedModel mainModel = new SimulatedModel("gpt-4.1", "2", "8");
    private final List<SimulatedModel> models = List.of(
            mainModel,
            new SimulatedModel("gpt-4.1-mini", "0.4", "1.6"),
            new SimulatedModel("gpt-4.1-nano", "0.1", "0.4"));
    private final ExecutorService executor = Executors.newCachedThreadPool();
    private final HttpServer server;
    private BigDecimal billedUsd = BigDecimal.ZERO;
    private long successCount;
    private long throttledCount;
    private long failureCount;

    private record Response(int status, String json) {
        static Response error(int status, String code) {
            return new Response(status, "{\"error\": {\"message\": \"Simulated.\", \"code\": \"" + code + "\"}}");
        }
    }

    SimulatedProvider() {
        try {
            server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        server.createContext("/v1/chat/completions", this::handleCompletion);
        server.setExecutor(executor);
    }

    SimulatedProvider start() {
        server.start();
        return this;
    }

    String getBaseUrl() {
        return "http://127.0.0.1:" + server.getAddress().getPort() + "/v1";
    }

    /** Multiplies the main model's limits by {@code scale}, without notifying clients. */
    synchronized void scaleLimits(double scale) {
        mainModel.scale = scale;
    }

    /** Starts or ends an outage of the main model. */
    synchronized void setDown(boolean down) {
        mainModel.down = down;
    }

    synchronized BigDecimal getBilledUsd() {
        return billedUsd;
    }

    synchronized String formatSummary() {
        return "provider: allows %.0f calls/s, answered %d, refused %d with 429 and %d with 503, billed %.4f usd"
                .formatted(
                        mainModel.down ? 0 : mainModel.requests.perSecond * mainModel.scale,
                        successCount,
                        throttledCount,
                        failureCount,
                        billedUsd);
    }

    private void handleCompletion(HttpExchange exchange) throws IOException {
        try (exchange) {
            byte[] request = exchange.getRequestBody().readAllBytes();
            Response response = createResponse(JsonMapper.shared().readTree(request), request.length / 4, exchange);
            if (response.status() == 200) {
                Thread.sleep(LATENCY_MILLIS);
            }
            byte[] body = response.json().getBytes(StandardCharsets.UTF_8);
            exchange.getResponseHeaders().set("Content-Type", "application/json");
            exchange.sendResponseHeaders(response.status(), body.length);
            exchange.getResponseBody().write(body);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }

    private synchronized Response createResponse(JsonNode request, int promptTokens, HttpExchange exchange) {
        SimulatedModel model = models.stream()
                .filter(it -> it.name.equals(request.path("model").asString("")))
                .findFirst()
                .orElse(null);
        if (model == null) {
            return Response.error(404, "model_not_found");
        }
        if (model.down) {
            failureCount++;
            return Response.error(503, "service_unavailable");
        }
        Headers headers = exchange.getResponseHeaders();
        if (!model.tryAdmit(promptTokens)) {
            throttledCount++;
            headers.set("Retry-After", "1");
            return Response.error(429, "rate_limit_exceeded");
        }
        headers.set("x-ratelimit-remaining-requests", Long.toString((long) model.requests.available));
        headers.set("x-ratelimit-remaining-tokens", Long.toString((long) model.tokens.available));
        recordCharge(
                model.computeCost(promptTokens), exchange.getRequestHeaders().getFirst("X-Client-Request-Id"));
        return new Response(200, model.createCompletion(request, promptTokens));
    }

    /** Logs each charge. The soak test reconciles these lines with the ledger. */
    private void recordCharge(BigDecimal usd, @Nullable String requestId) {
        successCount++;
        billedUsd = billedUsd.add(usd);
        LOG.debug("Billed " + usd.toPlainString() + " usd for " + requestId);
    }

    @Override
    public void close() {
        server.stop(0);
        executor.shutdownNow();
    }
}
