package dev.agentquota.store.redis.ledger;

import static dev.agentquota.store.redis.connection.RedisConnectionManager.toBytes;

import dev.agentquota.store.redis.connection.LuaScript;
import dev.agentquota.store.redis.connection.RedisConnectionManager;
import dev.agentquota.store.redis.connection.RedisKeyLayout;
import io.lettuce.core.SetArgs;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.jspecify.annotations.Nullable;

/**
 * Holds the lock of a shard's ledger, and commits commands atomically under it. The holder reads with ordinary commands.
 * The lock is a lease with a fencing token that changes with each commit, so a holder that stalled commits nothing, and
 * learns that its reads are stale. Calls never take this lock. Not thread-safe.
 */
public final class LedgerTransaction implements AutoCloseable {
    /** Thrown if the lock expired or Redis lost writes. The commands of that commit were not applied. */
    static final class LockLostException extends IllegalStateException {
        private static final long serialVersionUID = 1;

        LockLostException() {
            super("The lock of the ledger in Redis expired");
        }
    }

    /** Below the limit of Lua's {@code unpack}, and even, so that it splits no pair. */
    private static final int MAX_ARGUMENT_COUNT = 2000;

    final RedisConnectionManager connection;
    final RedisKeyLayout layout;
    final String shard;
    private final String lockKey;
    private final long ttlMillis;
    private final Map<String, Integer> keyIndexes = new LinkedHashMap<>();
    private final List<Object> arguments = new ArrayList<>();
    private String token = UUID.randomUUID().toString();

    private LedgerTransaction(RedisConnectionManager connection, RedisKeyLayout layout, String shard, long ttlMillis) {
        this.connection = connection;
        this.layout = layout;
        this.shard = shard;
        this.ttlMillis = ttlMillis;
        lockKey = layout.getShardKey(shard, "ledger-lock");
        discardCommands();
    }

    /** Takes the lock, or returns null if it is held. */
    static @Nullable LedgerTransaction tryBegin(
            RedisConnectionManager connection, RedisKeyLayout layout, String shard, long ttlMillis) {
        LedgerTransaction transaction = new LedgerTransaction(connection, layout, shard, ttlMillis);
        String reply = connection.runCommand(redis -> redis.set(
                toBytes(transaction.lockKey),
                toBytes(transaction.token),
                SetArgs.Builder.nx().px(ttlMillis)));
        return reply == null ? null : transaction;
    }

    /** Queues a command whose first argument is {@code key}. */
    public void addCommand(String command, String key, Object... commandArguments) {
        arguments.add(command);
        arguments.add(keyIndexes.computeIfAbsent(key, _ -> keyIndexes.size() + 1));
        arguments.add(commandArguments.length);
        arguments.addAll(Arrays.asList(commandArguments));
    }

    /** Queues a variadic command, as many times as its {@code values} need. */
    public void addVariadicCommand(String command, String key, List<?> values) {
        for (int start = 0; start < values.size(); start += MAX_ARGUMENT_COUNT) {
            addCommand(
                    command,
                    key,
                    values.subList(start, Math.min(values.size(), start + MAX_ARGUMENT_COUNT))
                            .toArray());
        }
    }

    /** Queues members for a sorted set that is ordered by their bytes. */
    void addMembers(String key, List<byte[]> members) {
        byte[] score = toBytes(0);
        List<byte[]> values = new ArrayList<>(2 * members.size());
        for (byte[] member : members) {
            values.add(score);
            values.add(member);
        }
        addVariadicCommand("ZADD", key, values);
    }

    /** Makes the commit fail unless a list has {@code element} at {@code index}. Must precede all commands. */
    void expectElement(String key, int index, byte[] element) {
        addCommand("EXPECT-LINDEX", key, index, element);
    }

    /** Runs the queued commands and renews the lock. Returns the replies of {@code GET} (empty if none) and {@code LLEN}. */
    public List<Object> commit() {
        List<Object> replies = connection.runScript(createCall());
        if (replies.isEmpty()) {
            throw new LockLostException();
        }
        return replies.subList(1, replies.size());
    }

    private LuaScript.Call createCall() {
        String nextToken = UUID.randomUUID().toString();
        arguments.addAll(0, List.of(token, nextToken, ttlMillis));
        LuaScript.Call call = LuaScript.TRANSACTION.createCall(List.copyOf(keyIndexes.keySet()), arguments.toArray());
        token = nextToken;
        discardCommands();
        return call;
    }

    private void discardCommands() {
        arguments.clear();
        keyIndexes.clear();
        keyIndexes.put(lockKey, 1);
    }

    /** Discards uncommitted commands, and releases the lock without waiting. */
    @Override
    @SuppressWarnings("FutureReturnValueIgnored") // the lock expires anyway
    public void close() {
        discardCommands();
        addCommand("DEL", lockKey);
        connection.executeScript(createCall());
    }
}
