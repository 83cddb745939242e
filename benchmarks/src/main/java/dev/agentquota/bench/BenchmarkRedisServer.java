package dev.agentquota.bench;

import dev.agentquota.QuotaSpec;
import dev.agentquota.Quotas;
import dev.agentquota.store.DaemonThreads;
import dev.agentquota.store.redis.RedisStore;
import io.lettuce.core.RedisClient;
import io.lettuce.core.api.sync.RedisCommands;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.regex.Pattern;

/** A private Redis process on loopback, and nodes that connect to it through a proxy that adds latency. */
public final class BenchmarkRedisServer implements AutoCloseable {
    final String url;
    final RedisClient client;
    final RedisCommands<String, String> admin;

    private final Process server;
    private final int port;
    private final ServerSocket proxy = new ServerSocket(0, 200, InetAddress.getLoopbackAddress());
    private final RedisClient nodesClient;
    private final List<Quotas> nodes = new ArrayList<>();

    /** Starts the {@code redis-server} on the PATH. {@code latency} is added to each request from a node. */
    public BenchmarkRedisServer(Duration latency) throws IOException {
        try (ServerSocket portProbe = new ServerSocket(0, 0, InetAddress.getLoopbackAddress())) {
            port = portProbe.getLocalPort();
        }
        server = new ProcessBuilder("redis-server", "--bind", "127.0.0.1", "--port", "" + port, "--save", "").start();
        // The rest of the log is not read; it is too short to fill the pipe.
        if (server.inputReader().lines().noneMatch(logLine -> logLine.contains("Ready to accept"))) {
            throw new IOException("redis-server did not start");
        }
        url = "redis://127.0.0.1:" + port;
        client = RedisClient.create(url);
        admin = client.connect().sync();
        nodesClient = RedisClient.create(
                client.getResources(), latency.isZero() ? url : "redis://127.0.0.1:" + proxy.getLocalPort());
        loopUntilClosed(() -> {
            Socket nodeSocket = proxy.accept();
            Socket redisSocket = new Socket(InetAddress.getLoopbackAddress(), port);
            forwardBytes(nodeSocket, redisSocket, latency);
            forwardBytes(redisSocket, nodeSocket, Duration.ZERO);
            return true;
        });
    }

    private interface IoStep {
        boolean runOnce() throws IOException;
    }

    private static void loopUntilClosed(IoStep step) {
        DaemonThreads.newThread("proxy", () -> {
                    try {
                        while (step.runOnce()) {}
                    } catch (IOException closed) {
                        // The socket was closed at the end of the benchmark.
                    }
                })
                .start();
    }

    private static void forwardBytes(Socket source, Socket destination, Duration delay) throws IOException {
        destination.setTcpNoDelay(true);
        byte[] buffer = new byte[1 << 16];
        loopUntilClosed(() -> {
            int byteCount = source.getInputStream().read(buffer);
            if (byteCount < 0) {
                destination.close();
                return false;
            }
            LockSupport.parkNanos(delay.toNanos());
            destination.getOutputStream().write(buffer, 0, byteCount);
            return true;
        });
    }

    /** Creates the store for a new node. */
    RedisStore createStore() {
        return RedisStore.using(nodesClient).timeout(Duration.ofSeconds(5)).build();
    }

    /** Starts a node with one quota and {@code on-store-failure: deny}, so that no call is admitted without Redis. */
    public Quotas startNode(String quota, Consumer<QuotaSpec> settings) {
        return startNode(createStore(), quota, settings);
    }

    Quotas startNode(RedisStore store, String quota, Consumer<QuotaSpec> settings) {
        Quotas node = Quotas.builder()
                .store(store)
                .quota(quota, settings)
                .quota(quota, q -> q.set("on-store-failure", "deny"))
                .build();
        nodes.add(node);
        return node;
    }

    /** Returns how many commands matching {@code commandPattern} Redis has executed. */
    long countCommands(String commandPattern) {
        return Pattern.compile("cmdstat_" + commandPattern + ":calls=(\\d+)")
                .matcher(admin.info("commandstats"))
                .results()
                .mapToLong(match -> Long.parseLong(match.group(1)))
                .sum();
    }

    @Override
    public void close() {
        nodes.forEach(Quotas::close);
        nodesClient.shutdown();
        client.shutdown();
        server.destroy();
        try {
            proxy.close();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
