package dev.agentquota.manual;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.Base64;
import org.springframework.context.ApplicationContext;

/** Sends HTTP requests to a guide's application, as a user whose password is {@link #PASSWORD}. */
final class GuideClient {
    static final String PASSWORD = "secret";
    private static final HttpClient HTTP = HttpClient.newHttpClient();

    private final String baseUrl;

    GuideClient(ApplicationContext app) {
        baseUrl = "http://127.0.0.1:" + app.getEnvironment().getProperty("local.server.port");
    }

    HttpRequest.Builder createRequest(String path) {
        return HttpRequest.newBuilder(URI.create(baseUrl + path)).timeout(Duration.ofMinutes(1));
    }

    HttpResponse<String> sendGet(String user, String path) throws IOException, InterruptedException {
        return sendRequest(user, createRequest(path));
    }

    HttpResponse<String> sendPost(String user, String path, String json) throws IOException, InterruptedException {
        return sendRequest(
                user,
                createRequest(path)
                        .header("Content-Type", "application/json")
                        .POST(HttpRequest.BodyPublishers.ofString(json)));
    }

    HttpResponse<String> sendRequest(String user, HttpRequest.Builder request)
            throws IOException, InterruptedException {
        String credentials = Base64.getEncoder().encodeToString((user + ":" + PASSWORD).getBytes(UTF_8));
        return HTTP.send(
                request.header("Authorization", "Basic " + credentials).build(), HttpResponse.BodyHandlers.ofString());
    }
}
