package dev.agentquota.store.redis.connection;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.store.DaemonThreads;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.KeyScanCursor;
import io.lettuce.core.MapScanCursor;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisConnectionException;
import io.lettuce.core.RedisNoScriptException;
import io.lettuce.core.ScanArgs;
import io.lettuce.core.ScanCursor;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.api.StatefulRedisClusterConnection;
import io.lettuce.core.cluster.api.async.RedisAdvancedClusterAsyncCommands;
import io.lettuce.core.cluster.api.async.RedisClusterAsyncCommands;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.pubsub.RedisPubSubAdapter;
import io.lettuce.core.pubsub.StatefulRedisPubSubConnection;
import java.lang.System.Logger.Level;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * Manages two Redis connections, one for commands and one for pub/sub.
 *
 * <p>Lettuce's own reconnection backs off to 30 s, and detects neither a stalled connection nor a primary that was
 * demoted to a replica. So after repeated failures callers request {@linkplain #reconnect new connections}, which
 * replace the old ones once established. Connecting blocks, so each attempt has its own thread, and a stalled attempt
 * does not delay the next.
 */
public final class RedisConnectionManager {
    public static final System.Logger LOG = System.getLogger("dev.agentquota.store.redis.RedisStore");

    private static final int SCAN_PAGE_SIZE = 1000;
    private static final long RETRY_INTERVAL_NANOS = TimeUnit.MILLISECONDS.toNanos(450);
    private static final long STALL_TIMEOUT_NANOS = TimeUnit.SECONDS.toNanos(2);

    private record Connections(
            StatefulConnection<byte[], byte[]> commands,
            RedisClusterAsyncCommands<byte[], byte[]> async,
            StatefulRedisPubSubConnection<String, String> pubSub) {}

    private final AbstractRedisClient client;
    private final long timeoutMillis;
    private final List<String> channels;
    private final BiConsumer<String, String> listener;
    private final Set<Thread> connectThreads = new HashSet<>();
    private volatile @Nullable Connections current;
    private @Nullable Connections previous;
    private CompletableFuture<Void> closing = CompletableFuture.completedFuture(null);
    private long lastAttemptNanos = System.nanoTime();
    private long replacedAtNanos;
    private boolean closed;

    /** @param timeoutMillis how long the blocking methods wait for each reply */
    public RedisConnectionManager(
            AbstractRedisClient client,
            List<String> channels,
            BiConsumer<String, String> listener,
            long timeoutMillis) {
        this.timeoutMillis = timeoutMillis;
        this.client = client;
        this.channels = channels;
        this.listener = listener;
    }

    @SuppressWarnings("FutureReturnValueIgnored") // the caller's next command shows whether it worked
    public synchronized void reconnect() {
        if (!closed
                && System.nanoTime() - lastAttemptNanos
                        > (connectThreads.isEmpty() ? RETRY_INTERVAL_NANOS : STALL_TIMEOUT_NANOS)) {
            if (client instanceof RedisClusterClient cluster && current != null) {
                cluster.refreshPartitionsAsync();
            }
            connect();
        }
    }

    public synchronized CompletableFuture<Void> connect() {
        CompletableFuture<Void> connected = new CompletableFuture<>();
        Thread connectThread = DaemonThreads.newThread("agent-quota-redis-connect", () -> {
            try {
                installConnections(openConnections());
                connected.complete(null);
            } catch (RuntimeException e) {
                LOG.log(Level.DEBUG, "Could not connect to Redis", e);
                connected.completeExceptionally(e);
            } finally {
                onAttemptEnded();
            }
        });
        lastAttemptNanos = System.nanoTime();
        connectThreads.add(connectThread);
        connectThread.start();
        return connected;
    }

    private synchronized void onAttemptEnded() {
        connectThreads.remove(Thread.currentThread());
    }

    private Connections openConnections() {
        StatefulRedisPubSubConnection<String, String> pubSub = client instanceof RedisClusterClient cluster
                ? cluster.connectPubSub()
                : ((RedisClient) client).connectPubSub();
        try {
            subscribe(pubSub);
            if (client instanceof RedisClusterClient cluster) {
                StatefulRedisClusterConnection<byte[], byte[]> commands = cluster.connect(ByteArrayCodec.INSTANCE);
                return new Connections(commands, commands.async(), pubSub);
            }
            StatefulRedisConnection<byte[], byte[]> commands = ((RedisClient) client).connect(ByteArrayCodec.INSTANCE);
            return new Connections(commands, commands.async(), pubSub);
        } catch (RuntimeException e) {
            pubSub.close();
            throw e;
        }
    }

    private void subscribe(StatefulRedisPubSubConnection<String, String> pubSub) {
        pubSub.addListener(new RedisPubSubAdapter<>() {
            @Override
            public void message(String channel, String message) {
                listener.accept(channel, message);
            }
        });
        pubSub.async().subscribe(channels.toArray(String[]::new)).exceptionally(failure -> {
            if (pubSub.isOpen()) {
                LOG.log(
                        Level.WARNING,
                        "Redis refused the channels " + channels
                                + ", so waiting calls detect capacity freed by other nodes up to a second late: "
                                + failure.getMessage());
            }
            return null;
        });
    }

    /**
     * Switches to {@code opened}. The replaced connections are closed later, because a healthy shard may still have a
     * reply pending on them.
     */
    private synchronized void installConnections(Connections opened) {
        if (closed) {
            close(opened);
        } else {
            closePrevious();
            previous = current;
            current = opened;
            replacedAtNanos = System.nanoTime();
        }
    }

    /** Closes the replaced connections after {@code STALL_TIMEOUT_NANOS}. */
    public synchronized void onTick() {
        if (System.nanoTime() - replacedAtNanos > STALL_TIMEOUT_NANOS) {
            closePrevious();
        }
    }

    private void closePrevious() {
        close(previous);
        previous = null;
    }

    /** Runs a script, and sends its source if Redis has not cached it. The future may never complete. */
    public <T> CompletableFuture<T> executeScript(LuaScript.Call call) {
        LuaScript script = call.script();
        return this.<T>sendCommand(
                        redis -> redis.evalsha(script.digest, script.outputType, call.keys(), call.arguments()))
                .exceptionallyCompose(failure -> failure instanceof RedisNoScriptException
                        ? sendCommand(
                                redis -> redis.eval(script.source, script.outputType, call.keys(), call.arguments()))
                        : CompletableFuture.failedFuture(failure));
    }

    public <T> CompletableFuture<T> sendCommand(
            Function<RedisClusterAsyncCommands<byte[], byte[]>, CompletionStage<T>> command) {
        Connections connections = current;
        try {
            if (connections == null) {
                throw new RedisConnectionException("Not connected");
            }
            return command.apply(connections.async).toCompletableFuture();
        } catch (RuntimeException e) {
            return CompletableFuture.failedFuture(e);
        }
    }

    /** Like {@link #sendCommand}, but blocks, and throws {@link IllegalStateException} on a failure or a timeout. */
    public <T> T runCommand(Function<RedisClusterAsyncCommands<byte[], byte[]>, CompletionStage<T>> command) {
        return awaitReply(sendCommand(command));
    }

    /** Like {@link #executeScript}, but blocks as {@link #runCommand} does. */
    @SuppressWarnings("TypeParameterUnusedInFormals") // as in Lettuce, the script determines the type
    public <T> T runScript(LuaScript.Call call) {
        return awaitReply(executeScript(call));
    }

    /** Blocks as {@link #runCommand} does. */
    public <T> T awaitReply(CompletableFuture<T> reply) {
        try {
            return reply.orTimeout(timeoutMillis, TimeUnit.MILLISECONDS).join();
        } catch (CompletionException | CancellationException e) {
            Throwable cause = e.getCause() == null ? e : e.getCause();
            throw new IllegalStateException(
                    cause instanceof RedisCommandExecutionException
                            ? "Redis rejected a command: " + cause.getMessage()
                            : "Redis does not answer",
                    cause);
        }
    }

    /** Passes the keys that start with {@code prefix}, on all servers, in pages. A key may repeat. Blocks. */
    public void scanKeys(String prefix, Consumer<List<String>> pageConsumer) {
        ScanArgs arguments = ScanArgs.Builder.limit(SCAN_PAGE_SIZE)
                .match(toBytes(prefix.replaceAll("[\\\\*?\\[\\]]", "\\\\$0") + "*"));
        KeyScanCursor<byte[]> page = runCommand(redis -> redis.scan(arguments));
        while (true) {
            if (!page.getKeys().isEmpty()) {
                pageConsumer.accept(page.getKeys().stream()
                        .map(key -> new String(key, UTF_8))
                        .toList());
            }
            if (page.isFinished()) {
                return;
            }
            KeyScanCursor<byte[]> cursor = page;
            page = runCommand(redis -> redis.scan(cursor, arguments));
        }
    }

    /** Passes the fields of a hash in pages. A field may repeat. Blocks. */
    public void scanHash(String key, Consumer<Map<byte[], byte[]>> pageConsumer) {
        for (ScanCursor cursor = ScanCursor.INITIAL; !cursor.isFinished(); ) {
            ScanCursor previous = cursor;
            MapScanCursor<byte[], byte[]> page =
                    runCommand(redis -> redis.hscan(toBytes(key), previous, ScanArgs.Builder.limit(SCAN_PAGE_SIZE)));
            pageConsumer.accept(page.getMap());
            cursor = page;
        }
    }

    /** Returns a section of {@code INFO} from each primary. Blocks. */
    public List<String> readServerInfo(String section) {
        return runCommand(redis -> {
            if (!(redis instanceof RedisAdvancedClusterAsyncCommands<byte[], byte[]> cluster)) {
                return redis.info(section).thenApply(List::of);
            }
            return cluster.upstream().commands().info(section);
        });
    }

    /** Returns whether a command would be written immediately instead of accumulating in Lettuce's buffer. */
    public boolean isOpen() {
        Connections connections = current;
        return connections != null && (client instanceof RedisClusterClient || connections.commands.isOpen());
    }

    /** Returns a byte array as it is, and anything else as UTF-8 text. */
    public static byte[] toBytes(Object value) {
        return value instanceof byte[] bytes ? bytes : value.toString().getBytes(UTF_8);
    }

    /** Blocks until the connections are closed. */
    public synchronized void close() {
        closed = true;
        connectThreads.forEach(Thread::interrupt);
        closePrevious();
        close(current);
        current = null;
        closing.exceptionally(failure -> null).join();
    }

    /** Does not block, because it is called on the timer thread that enforces callers' timeouts. */
    private void close(@Nullable Connections connections) {
        if (connections != null) {
            closing = CompletableFuture.allOf(
                    closing, connections.commands.closeAsync(), connections.pubSub.closeAsync());
        }
    }
}
