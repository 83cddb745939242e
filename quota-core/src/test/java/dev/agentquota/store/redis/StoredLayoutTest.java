package dev.agentquota.store.redis;

import static dev.agentquota.store.redis.RedisTestNodes.REQUEST;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Quotas;
import dev.agentquota.store.redis.support.RedisServer;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.codec.RedisCodec;
import io.lettuce.core.codec.StringCodec;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/**
 * Pins format 2 of docs/contributing/redis-layout.md. Deployed clusters hold such data, so these bytes must stay readable.
 */
@Tag("integration")
class StoredLayoutTest {
    private static final double MICROS_PER_SECOND = 1e6;

    @RegisterExtension
    final RedisTestNodes nodes = new RedisTestNodes();

    private final RedisServer server = nodes.closeAfterTest(RedisServer.startStandalone());
    private final RedisCommands<String, byte[]> redis = nodes.createClient(server.getUri())
            .connect(RedisCodec.of(StringCodec.UTF8, ByteArrayCodec.INSTANCE))
            .sync();
    private final ManualTimeSource time = new ManualTimeSource();
    private final double nowMicros = (double) time.nowMicros();
    private final ByteBuffer recordBuffer = ByteBuffer.allocate(1000).order(ByteOrder.LITTLE_ENDIAN);

    @BeforeEach
    void useManualClock() {
        nodes.storeSettings = store -> store.prefix("p").clientClock(true);
        nodes.quotaSettings = quotas -> quotas.timeSource(time);
    }

    private void writeHeader(double expiresAtMicros) {
        recordBuffer
                .putDouble(expiresAtMicros)
                .putDouble(0)
                .putShort((short) 0)
                .putInt(0)
                .putInt(0);
    }

    private void writeLimit(String scopeAndUnit, int algorithm, double... numbers) {
        recordBuffer.putShort((short) (scopeAndUnit.length() + 3 + 7 * 8)).put(scopeAndUnit.getBytes(UTF_8));
        recordBuffer.put((byte) algorithm).put((byte) 0).putDouble(numbers[0]);
        recordBuffer.put((byte) (scopeAndUnit.contains("usd") ? 2 : 0));
        Arrays.stream(numbers).skip(1).forEach(recordBuffer::putDouble);
    }

    private void writeLimiterState(
            double generationId, double used, double updatedAtMicros, double carry, double... logEntry) {
        recordBuffer
                .put((byte) 1)
                .putDouble(generationId)
                .putDouble(used)
                .putDouble(updatedAtMicros)
                .putDouble(carry)
                .put(new byte[2 * 8]);
        ByteBuffer log = ByteBuffer.allocate(logEntry.length == 0 ? 0 : 28);
        if (logEntry.length > 0) {
            log.put((byte) 0x93);
            Arrays.stream(logEntry).forEach(number -> log.put((byte) 0xcb).putDouble(number));
        }
        recordBuffer.putInt(log.capacity()).put(log.array());
    }

    private byte[] getRecordBytes() {
        return Arrays.copyOf(recordBuffer.array(), recordBuffer.position());
    }

    @Test
    void writesDocumentedLayout() {
        Quotas node = nodes.startNode(server.getUri(), "per-key.rate: 10/s");
        node.set("q", "max-wait", "5s");
        node.acquire(REQUEST.key("a:%"));

        assertThat(redis.keys("*").stream().map(key -> key.replaceFirst("reply:\\d+", "reply:NODE")))
                .containsExactlyInAnyOrder(
                        "p:v2:{shard}:usage:q:a:%0025",
                        "p:v1:{shard}:nodes",
                        "p:v2:{shard}:format",
                        "p:v2:{shard}:keys:q",
                        "p:v2:{shard}:reply:NODE",
                        "p:v2:{shard}:nodes",
                        "p:v2:{shard}:entries");
        assertThat(new String(redis.hget("p:v2:{shard}:entries", "q:max-wait"), UTF_8))
                .isEqualTo(time.nowMicros() + " 2305843009213693951 5s");
        byte[] stored = redis.get("p:v2:{shard}:usage:q:a:%0025");
        writeHeader(nowMicros + 3.1 * MICROS_PER_SECOND);
        writeLimit("keys\0requests\0", 0, MICROS_PER_SECOND, 10 / MICROS_PER_SECOND, 1e9, 1e10, 1e4, 0, 1);
        double generationId =
                ByteBuffer.wrap(stored).order(ByteOrder.LITTLE_ENDIAN).getDouble(recordBuffer.position() + 1);
        writeLimiterState(generationId, 1e9, nowMicros, 0);
        assertThat(HexFormat.of().formatHex(stored)).isEqualTo(HexFormat.of().formatHex(getRecordBytes()));
    }

    @Test
    void readsDocumentedLayout() {
        writeHeader(nowMicros + 3600 * MICROS_PER_SECOND);
        writeLimit("total\0requests\0", 0, MICROS_PER_SECOND, 10 / MICROS_PER_SECOND, 1e9, 1e10, 1e4, 0, 1);
        writeLimiterState(1, 6e9, nowMicros - MICROS_PER_SECOND / 10, 0, 1, 6e9, 1e9);
        writeLimit("total\0tokens\0", 1, MICROS_PER_SECOND, 10 / MICROS_PER_SECOND, 1e9, 1e10, 1e4, 0, 1);
        writeLimiterState(2, 4e9, nowMicros, 0, nowMicros, 4e9, 0);
        writeLimit(
                "total\0usd\0",
                2,
                -30 * 86400 * MICROS_PER_SECOND,
                10 / (30 * 86400 * MICROS_PER_SECOND),
                1e9,
                1e10,
                0,
                5,
                1296);
        writeLimiterState(3, 3e9, nowMicros, nowMicros + 3600 * MICROS_PER_SECOND);
        writeLimit("total\0slots\0", 4, 0, 0, 1, 9, 9, 0, 1);
        writeLimiterState(4, 2, 0, 0, 42, nowMicros + MICROS_PER_SECOND, 2);
        redis.set("p:v2:{shard}:usage:q", getRecordBytes());
        redis.hset("p:v2:{shard}:entries", "q:total.concurrency", "1 2305843009213693951 9".getBytes(UTF_8));

        Quotas node = nodes.startNode(server.getUri(), "total.rate: 10/s, 10 tokens/s sliding-window, 10 usd/month");
        Supplier<Stream<Double>> used =
                () -> node.snapshot("q").total().stream().map(QuotaSnapshot.Use::used);
        assertThat(used.get()).containsExactly(5.0, 4.0, 3.0, 2.0);
        time.advance(Duration.ofSeconds(1));
        assertThat(used.get()).containsExactly(0.0, 0.0, 3.0, 0.0);
    }
}
