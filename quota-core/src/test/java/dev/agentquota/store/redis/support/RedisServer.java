package dev.agentquota.store.redis.support;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** A redis-server or valkey-server from the PATH, on a free loopback port, with persistence disabled. */
public final class RedisServer implements AutoCloseable {
    public static final Duration TIMEOUT = Duration.ofSeconds(60);

    /** A shard that {@link #startCluster} assigns to a different server than the default shard. */
    public static final String OTHER_SHARD = "a";

    public final int port = findFreePort();
    private final Path directory;
    private final List<String> options;
    private final Thread shutdownHook = new Thread(this::kill);
    private Process process;

    /** Creates a server without starting it. */
    public RedisServer(String... options) {
        try {
            this.directory = Files.createTempDirectory("agent-quota-redis");
            this.options = List.of(options);
            Files.writeString(directory.resolve("redis.conf"), "");
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        Runtime.getRuntime().addShutdownHook(shutdownHook);
    }

    public static RedisServer startStandalone(String... options) {
        return new RedisServer(options).start();
    }

    /** Starts a Sentinel with a quorum of 1 that monitors {@code primary} as {@code name}. */
    public static RedisServer startSentinel(String name, RedisServer primary) throws IOException {
        RedisServer sentinel = new RedisServer("--sentinel");
        Files.write(
                sentinel.directory.resolve("redis.conf"),
                List.of(
                        "sentinel monitor " + name + " 127.0.0.1 " + primary.port + " 1",
                        "sentinel down-after-milliseconds " + name + " 1000",
                        "sentinel failover-timeout " + name + " 3000"));
        return sentinel.start();
    }

    /** Starts a Sentinel and waits until it can promote {@code replica}. */
    public static RedisServer startSentinelWithReplica(String name, RedisServer primary, RedisServer replica)
            throws IOException {
        waitUntil(() -> replica.sendCommand("INFO replication").contains("master_link_status:up"));
        RedisServer sentinel = startSentinel(name, primary);
        waitUntil(() -> sentinel.sendCommand("SENTINEL REPLICAS " + name).contains("master-link-status\n$2\nok"));
        return sentinel;
    }

    /** Starts three primaries, each with a third of the hash slots. */
    public static List<RedisServer> startCluster(String... options) {
        List<RedisServer> servers = new ArrayList<>();
        for (int i = 0; i < 3; i++) {
            RedisServer server = startClusterMember(options);
            String slots = IntStream.range(i * 16384 / 3, (i + 1) * 16384 / 3)
                    .mapToObj(Integer::toString)
                    .collect(Collectors.joining(" "));
            server.sendCommand("CLUSTER ADDSLOTS " + slots);
            servers.forEach(other -> server.sendCommand("CLUSTER MEET 127.0.0.1 " + other.port));
            servers.add(server);
        }
        waitUntil(() -> servers.stream()
                .map(server -> server.sendCommand("CLUSTER INFO"))
                .allMatch(info -> info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")));
        return servers;
    }

    private static RedisServer startClusterMember(String... options) {
        Stream<String> clusterOptions = Stream.of(
                "--cluster-enabled", "yes", "--cluster-require-full-coverage", "no", "--cluster-node-timeout", "3000");
        return startStandalone(Stream.concat(clusterOptions, Stream.of(options)).toArray(String[]::new));
    }

    /** Starts a replica of {@code primary} and waits until the cluster can promote it. */
    public static RedisServer startClusterReplica(List<RedisServer> cluster, RedisServer primary) {
        RedisServer replica = startClusterMember();
        cluster.forEach(other -> replica.sendCommand("CLUSTER MEET 127.0.0.1 " + other.port));
        String id = primary.sendCommand("CLUSTER MYID").split("\n", -1)[1];
        waitUntil(() -> replica.sendCommand("CLUSTER REPLICATE " + id).equals("+OK"));
        waitUntil(() -> replica.sendCommand("INFO replication").contains("master_link_status:up")
                && cluster.stream()
                        .allMatch(other -> other.sendCommand("CLUSTER NODES").contains("slave " + id)));
        return replica;
    }

    public static RedisServer findServerForKey(String key, List<RedisServer> cluster) {
        return cluster.stream()
                .filter(server -> !server.sendCommand("GET " + key).contains("MOVED"))
                .findFirst()
                .orElseThrow();
    }

    public static void waitUntil(Callable<Boolean> condition) {
        await().atMost(TIMEOUT)
                .pollDelay(Duration.ZERO)
                .pollInterval(Duration.ofMillis(10))
                .until(condition);
    }

    /** Returns a free port for which the cluster bus port, 10,000 higher, is also free. */
    public static int findFreePort() {
        while (true) {
            // Below the ephemeral port range.
            int port = new Random().nextInt(11_000, 21_000);
            if (isFree(port) && isFree(port + 10_000)) {
                return port;
            }
        }
    }

    private static boolean isFree(int port) {
        try (ServerSocket socket = new ServerSocket(port, 1, InetAddress.getLoopbackAddress())) {
            return socket.isBound();
        } catch (IOException e) {
            return false;
        }
    }

    private static String findExecutable() {
        return Stream.of("redis-server", "valkey-server")
                .flatMap(name -> Stream.of(System.getenv("PATH").split(File.pathSeparator, -1))
                        .map(directory -> Path.of(directory, name)))
                .filter(Files::isExecutable)
                .findFirst()
                .orElseThrow(() -> new IllegalStateException("These tests need redis-server or valkey-server on PATH"))
                .toString();
    }

    public RedisServer start() {
        List<String> command = new ArrayList<>(List.of(findExecutable(), "redis.conf"));
        command.addAll(options);
        command.addAll(List.of("--port", Integer.toString(port), "--bind", "127.0.0.1"));
        if (!options.contains("--sentinel")) {
            command.addAll(List.of("--save", "", "--repl-diskless-sync-delay", "0"));
        }
        try {
            process = new ProcessBuilder(command)
                    .directory(directory.toFile())
                    .redirectErrorStream(true)
                    .redirectOutput(directory.resolve("log").toFile())
                    .start();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        waitUntil(() -> {
            assertThat(process.isAlive())
                    .as(Files.readString(directory.resolve("log")))
                    .isTrue();
            return Files.readString(directory.resolve("log")).matches("(?s).*(Ready to accept|Sentinel ID).*");
        });
        return this;
    }

    public String getUri() {
        return "redis://127.0.0.1:" + port;
    }

    /** Sends an inline command and returns the raw reply. */
    public String sendCommand(String command) {
        try (Socket socket = new Socket(InetAddress.getLoopbackAddress(), port)) {
            socket.getOutputStream().write((command + "\r\n").getBytes(UTF_8));
            socket.shutdownOutput();
            BufferedReader reply = new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8));
            return reply.lines().collect(Collectors.joining("\n"));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** Returns how many times {@code command} has run, including inside scripts. */
    public long getCommandCount(String command) {
        return getCommandCount(command, sendCommand("INFO commandstats"));
    }

    /**
     * Returns the number of records written. Every decision script, even a read or a keep-alive, runs one MGET and one
     * SET for its reply, so those are subtracted.
     */
    public long getRecordWriteCount() {
        String stats = sendCommand("INFO commandstats");
        return getCommandCount("set", stats) - getCommandCount("mget", stats);
    }

    public static long getCommandCount(String command, String stats) {
        Matcher matcher =
                Pattern.compile("cmdstat_" + command + ":calls=(\\d+)").matcher(stats);
        return matcher.find() ? Long.parseLong(matcher.group(1)) : 0;
    }

    /** Saves a snapshot, and returns its bytes as text. */
    public String readSnapshot() throws IOException {
        sendCommand("SAVE");
        return Files.readString(directory.resolve("dump.rdb"), ISO_8859_1);
    }

    public void kill() {
        if (process != null) {
            process.destroyForcibly().onExit().join();
        }
    }

    @Override
    public void close() {
        kill();
        Runtime.getRuntime().removeShutdownHook(shutdownHook);
        try (Stream<Path> files = Files.walk(directory)) {
            files.sorted(Comparator.reverseOrder()).map(Path::toFile).forEach(File::delete);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
