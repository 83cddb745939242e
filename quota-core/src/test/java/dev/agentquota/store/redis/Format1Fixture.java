package dev.agentquota.store.redis;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.cluster.api.sync.RedisClusterCommands;
import java.io.IOException;
import java.io.InputStream;
import java.util.HexFormat;

/** Loads a dump of what an earlier release stored in Redis. */
final class Format1Fixture {
    private Format1Fixture() {}

    /** Omits the set of nodes, which expires a lease after the last of them has stopped. */
    static void loadDump(String resourceName, RedisClusterCommands<byte[], byte[]> redis) throws IOException {
        try (InputStream dump = Format1Fixture.class.getResourceAsStream(resourceName)) {
            new String(dump.readAllBytes(), UTF_8)
                    .lines()
                    .filter(line -> !line.startsWith("#") && !line.contains("}:nodes\t"))
                    .forEach(line -> runCommand(redis, line.split("\t", -1)));
        }
    }

    private static void runCommand(RedisClusterCommands<byte[], byte[]> redis, String[] fields) {
        byte[] key = fields[1].getBytes(UTF_8);
        switch (fields[0]) {
            case "SET" -> redis.set(key, HexFormat.of().parseHex(fields[2]));
            case "ZADD" -> redis.zadd(key, Double.parseDouble(fields[2]), fields[3].getBytes(UTF_8));
            case "HSET" ->
                redis.hset(
                        key,
                        fields[2].getBytes(UTF_8),
                        fields[3].replace("\\s", " ").getBytes(UTF_8));
            case "PEXPIRE" -> redis.pexpire(key, Long.parseLong(fields[2]));
            default -> throw new IllegalArgumentException(fields[0]);
        }
    }
}
