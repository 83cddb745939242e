package dev.agentquota.store.redis.connection;

import static java.util.Objects.requireNonNull;

import io.lettuce.core.ScriptOutputType;
import io.lettuce.core.codec.Base16;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.util.Arrays;
import java.util.List;

/** A Lua script, concatenated from resources. */
public enum LuaScript {
    DECISION(
            ScriptOutputType.VALUE,
            "clock",
            "request",
            "reservations",
            "counters",
            "fast_path",
            "limiters",
            "key_states",
            "amounts",
            "credit",
            "max_keys",
            "plain_items",
            "items",
            "fair_share",
            "wait_queue",
            "claims",
            "dispatch",
            "commits",
            "settlements",
            "operations"),
    MEMBERSHIP(ScriptOutputType.MULTI, "clock", "membership"),
    TRANSACTION(ScriptOutputType.MULTI, "transaction"),
    FIND_POSITION(ScriptOutputType.INTEGER, "find_position"),
    FIND_DUE_INITIAL(ScriptOutputType.MULTI, "clock", "find_due_initial"),
    FIND_DUE_REVISED(ScriptOutputType.MULTI, "find_due_revised"),
    LEASE_ALERTS(ScriptOutputType.MULTI, "lease_alerts"),
    MIGRATE(ScriptOutputType.INTEGER, "clock", "migrate_format_1");

    /** A script with its keys and arguments. */
    @SuppressWarnings("ArrayRecordComponent") // passed directly to Lettuce
    public record Call(LuaScript script, byte[][] keys, byte[]... arguments) {}

    final ScriptOutputType outputType;

    @SuppressWarnings("ImmutableEnumChecker") // never changed
    final byte[] source;

    final String digest;

    LuaScript(ScriptOutputType outputType, String... resourceNames) {
        ByteArrayOutputStream concatenated = new ByteArrayOutputStream();
        for (String resourceName : resourceNames) {
            String path = "/dev/agentquota/store/redis/" + resourceName + ".lua";
            try (InputStream input = requireNonNull(LuaScript.class.getResourceAsStream(path), path)) {
                input.transferTo(concatenated);
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }
        this.outputType = outputType;
        this.source = concatenated.toByteArray();
        this.digest = Base16.digest(source);
    }

    /** Creates a call. Keys and arguments are converted by {@link RedisConnectionManager#toBytes}. */
    public Call createCall(List<?> keys, Object... arguments) {
        return new Call(
                this,
                keys.stream().map(RedisConnectionManager::toBytes).toArray(byte[][]::new),
                Arrays.stream(arguments).map(RedisConnectionManager::toBytes).toArray(byte[][]::new));
    }
}
