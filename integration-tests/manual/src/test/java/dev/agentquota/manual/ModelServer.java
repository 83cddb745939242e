package dev.agentquota.manual;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpHandler;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.function.UnaryOperator;

/** A loopback server that maps each JSON request body to a JSON response body. */
final class ModelServer implements AutoCloseable {
    private final HttpServer server;

    ModelServer(UnaryOperator<String> responder) throws IOException {
        server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        addHandler("/", exchange -> {
            try (exchange) {
                String response =
                        responder.apply(new String(exchange.getRequestBody().readAllBytes(), UTF_8));
                exchange.getResponseHeaders().add("Content-Type", "application/json");
                exchange.sendResponseHeaders(200, 0);
                exchange.getResponseBody().write(response.getBytes(UTF_8));
            }
        });
        server.start();
    }

    void addHandler(String path, HttpHandler handler) {
        server.createContext(path, handler);
    }

    String getBaseUrl() {
        return "http://127.0.0.1:" + server.getAddress().getPort();
    }

    @Override
    public void close() {
        server.stop(0);
    }
}
