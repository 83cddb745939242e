package dev.agentquota.clients;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.assertj.core.api.Assertions.assertThat;

import com.sun.net.httpserver.HttpServer;
import dev.agentquota.Caller;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.Scope;
import io.netty.util.concurrent.DefaultEventExecutor;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.stream.Stream;
import org.eclipse.jetty.server.Handler;
import org.eclipse.jetty.server.Request;
import org.eclipse.jetty.server.Response;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.ServerConnector;
import org.eclipse.jetty.util.Callback;
import org.eclipse.jetty.util.thread.ExecutorThreadPool;
import org.eclipse.jetty.util.thread.QueuedThreadPool;
import org.eclipse.jetty.util.thread.ThreadPool;
import org.eclipse.jetty.util.thread.VirtualThreadPool;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Named;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Each server creates its threads in an open run. Its requests must neither inherit that run nor be refused. */
@Tag("integration")
class ServerThreadsTest {
    private static final Caller ACME = Caller.tenant("acme").withRun();
    private static final int REQUEST_COUNT = 4;

    private final Quotas quotas =
            Quotas.builder().quota("q", quota -> quota.set("per-run", "1")).build();
    private final List<Caller> admittedCallers = new CopyOnWriteArrayList<>();

    @AfterEach
    void closeQuotas() {
        quotas.close();
    }

    private void handleRequest() {
        quotas.acquire(QuotaRequest.of("q")).close();
        admittedCallers.add(Caller.current());
    }

    private void assertRequestsHaveNoCaller(int port) throws Exception {
        try (HttpClient client = HttpClient.newHttpClient()) {
            for (int i = 0; i < REQUEST_COUNT; i++) {
                HttpRequest request = HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + port))
                        .build();
                assertThat(client.send(request, BodyHandlers.discarding()).statusCode())
                        .isEqualTo(200);
            }
        }
        assertThat(admittedCallers).hasSize(REQUEST_COUNT).containsOnly(Caller.none());
    }

    static Stream<Named<ThreadPool>> getJettyPools() {
        QueuedThreadPool withVirtualThreads = new QueuedThreadPool();
        withVirtualThreads.setVirtualThreadsExecutor(Executors.newVirtualThreadPerTaskExecutor());
        return Stream.of(
                Named.of("platform threads", new QueuedThreadPool()),
                Named.of("a JDK pool", new ExecutorThreadPool(16)),
                Named.of("a virtual thread for each request", withVirtualThreads),
                Named.of("only virtual threads", new VirtualThreadPool()));
    }

    @ParameterizedTest
    @MethodSource("getJettyPools")
    void jettyRequestHasNoCaller(ThreadPool pool) throws Exception {
        Server server = new Server(pool);
        ServerConnector connector = new ServerConnector(server, 1, 1);
        connector.setHost("127.0.0.1");
        server.addConnector(connector);
        server.setHandler(new Handler.Abstract() {
            @Override
            public boolean handle(Request request, Response response, Callback callback) {
                handleRequest();
                callback.succeeded();
                return true;
            }
        });
        try (Scope _ = ACME.enter()) {
            server.start();
            assertRequestsHaveNoCaller(connector.getLocalPort());
        } finally {
            server.stop();
        }
    }

    static Stream<Named<ExecutorService>> getJdkExecutors() {
        return Stream.of(
                Named.of("a pool", Executors.newFixedThreadPool(2)),
                Named.of("virtual threads", Executors.newVirtualThreadPerTaskExecutor()));
    }

    @ParameterizedTest
    @MethodSource("getJdkExecutors")
    void jdkServerRequestHasNoCaller(ExecutorService executor) throws Exception {
        HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.ofLiteral("127.0.0.1"), 0), 0);
        server.setExecutor(executor);
        server.createContext("/", exchange -> {
            try (exchange) {
                handleRequest();
                exchange.sendResponseHeaders(200, -1);
            }
        });
        try (Scope _ = ACME.enter()) {
            server.start();
            assertRequestsHaveNoCaller(server.getAddress().getPort());
        } finally {
            server.stop(0);
        }
    }

    @Test
    void nettyEventLoopOnVirtualThreadHasNoCaller() throws Exception {
        DefaultEventExecutor eventLoop =
                new DefaultEventExecutor(Thread.ofVirtual().factory());
        try (Scope _ = ACME.enter()) {
            eventLoop.submit(this::handleRequest).get(60, SECONDS);
            assertThat(admittedCallers).containsExactly(Caller.none());
        } finally {
            eventLoop.shutdownGracefully(0, 60, SECONDS).sync();
        }
    }
}
