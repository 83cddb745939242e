package dev.agentquota.sample.demo;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import io.modelcontextprotocol.common.McpTransportContext;
import io.modelcontextprotocol.json.McpJsonDefaults;
import io.modelcontextprotocol.json.McpJsonMapper;
import io.modelcontextprotocol.server.McpServer;
import io.modelcontextprotocol.server.McpStatelessServerHandler;
import io.modelcontextprotocol.spec.McpSchema;
import io.modelcontextprotocol.spec.McpSchema.CallToolResult;
import io.modelcontextprotocol.spec.McpStatelessServerTransport;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/** A vendor's MCP server on loopback, with one paid search tool. Its bill is independent of the quotas. */
final class SimulatedSearchServer implements McpStatelessServerTransport, AutoCloseable {
    private static final BigDecimal PRICE_USD = new BigDecimal("0.001");

    private final McpJsonMapper jsonMapper = McpJsonDefaults.getMapper();
    private final AtomicLong searchCount = new AtomicLong();
    private final HttpServer server;
    private volatile @Nullable McpStatelessServerHandler handler;

    SimulatedSearchServer() {
        try {
            server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    SimulatedSearchServer start() {
        McpSchema.Tool search = McpSchema.Tool.builder(
                        "web_search", Map.of("type", "object", "properties", Map.of("query", Map.of("type", "string"))))
                .description("Searches the web")
                .build();
        McpServer.sync(this)
                .toolCall(search, (_, request) -> runSearch(request))
                .build();
        server.createContext("/mcp", this::handleMessage);
        server.start();
        return this;
    }

    private CallToolResult runSearch(McpSchema.CallToolRequest request) {
        searchCount.incrementAndGet();
        return CallToolResult.builder()
                .addTextContent("There is one page on " + request.arguments().get("query") + ".")
                .build();
    }

    String getUrl() {
        return "http://127.0.0.1:" + server.getAddress().getPort();
    }

    BigDecimal getBilledUsd() {
        return PRICE_USD.multiply(BigDecimal.valueOf(searchCount.get()));
    }

    private void handleMessage(HttpExchange exchange) throws IOException {
        try (exchange) {
            if (!exchange.getRequestMethod().equals("POST")) {
                exchange.sendResponseHeaders(405, -1);
                return;
            }
            String json = new String(exchange.getRequestBody().readAllBytes(), UTF_8);
            if (!(McpSchema.deserializeJsonRpcMessage(jsonMapper, json) instanceof McpSchema.JSONRPCRequest request)) {
                exchange.sendResponseHeaders(202, -1);
                return;
            }
            byte[] body = jsonMapper.writeValueAsBytes(requireNonNull(handler)
                    .handleRequest(McpTransportContext.EMPTY, request)
                    .block());
            exchange.getResponseHeaders().set("Content-Type", "application/json");
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
        }
    }

    @Override
    public void setMcpHandler(McpStatelessServerHandler mcpHandler) {
        handler = mcpHandler;
    }

    @Override
    public Mono<Void> closeGracefully() {
        return Mono.fromRunnable(this::close);
    }

    @Override
    public void close() {
        server.stop(0);
    }
}
