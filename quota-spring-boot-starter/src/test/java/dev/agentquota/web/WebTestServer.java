package dev.agentquota.web;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.Quotas;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.Socket;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;

/** A real server on a free loopback port with a manual time source, and an HTTP client for it. */
final class WebTestServer implements AutoCloseable {
    private final HttpClient client =
            HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private final ConfigurableApplicationContext context;

    @EnableAutoConfiguration
    static class BaseConfiguration {
        @Bean
        ManualTimeSource time() {
            return new ManualTimeSource();
        }
    }

    WebTestServer(WebApplicationType type, String properties, Class<?> routes, Class<?>... sources) {
        context = new SpringApplicationBuilder(sources)
                .sources(routes, BaseConfiguration.class)
                .web(type)
                .properties(
                        "server.port=0",
                        "server.address=127.0.0.1",
                        "server.shutdown=immediate",
                        "spring.main.banner-mode=off",
                        "management.health.defaults.enabled=false")
                .properties(properties.lines().toArray(String[]::new))
                .run();
    }

    <T> T getBean(Class<T> type) {
        return context.getBean(type);
    }

    private int getPort() {
        return context.getEnvironment().getRequiredProperty("local.server.port", Integer.class);
    }

    long getInFlightCount(String quota) {
        return getBean(Quotas.class).snapshot(quota).inFlight();
    }

    int getWaitingCount(String quota) {
        return getBean(Quotas.class).snapshot(quota).waiting().values().stream()
                .mapToInt(count -> count)
                .sum();
    }

    HttpRequest.Builder newRequest(String path, String... headers) {
        HttpRequest.Builder request = HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + getPort() + path))
                .timeout(Duration.ofSeconds(60));
        return headers.length == 0 ? request : request.headers(headers);
    }

    HttpResponse<String> sendRequest(HttpRequest.Builder request) {
        return client.sendAsync(request.build(), HttpResponse.BodyHandlers.ofString())
                .join();
    }

    HttpResponse<String> sendGet(String path, String... headers) {
        return sendGetAsync(path, headers).join();
    }

    int getStatus(String path, String... headers) {
        return sendGet(path, headers).statusCode();
    }

    CompletableFuture<HttpResponse<String>> sendGetAsync(String path, String... headers) {
        return client.sendAsync(newRequest(path, headers).build(), HttpResponse.BodyHandlers.ofString());
    }

    /** Sends a request that the test can abort by closing the returned socket. */
    Socket openRawRequest(String path) {
        try {
            Socket socket = new Socket(InetAddress.getLoopbackAddress(), getPort());
            socket.getOutputStream()
                    .write(("GET " + path + " HTTP/1.1\r\nHost: localhost\r\n\r\n")
                            .getBytes(StandardCharsets.US_ASCII));
            return socket;
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    static String getHeader(HttpResponse<?> response, String name) {
        return response.headers().firstValue(name).orElse(null);
    }

    @Override
    public void close() {
        context.close();
    }
}
