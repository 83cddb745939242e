package dev.agentquota.store.redis.connection;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.math.BigDecimal;
import java.math.RoundingMode;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/**
 * Reads and writes the values that the scripts pack with {@code struct}, in little-endian order. An exact amount is two
 * doubles: its floor in units, and the billionths above that.
 */
public final class Structs {
    private Structs() {}

    public static ByteBuffer wrap(byte[] bytes) {
        return ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
    }

    public static ByteBuffer allocate(int capacity) {
        return wrap(new byte[capacity]);
    }

    /** Returns the bytes before the buffer's position. */
    public static byte[] toByteArray(ByteBuffer buffer) {
        return readBytes(buffer.duplicate().flip(), buffer.position());
    }

    public static byte[] concat(byte[] head, byte[] tail) {
        byte[] result = Arrays.copyOf(head, head.length + tail.length);
        System.arraycopy(tail, 0, result, head.length, tail.length);
        return result;
    }

    public static byte[] readBytes(ByteBuffer buffer, int length) {
        byte[] bytes = new byte[length];
        buffer.get(bytes);
        return bytes;
    }

    /** Reads {@linkplain RedisKeyLayout#escape escaped} text after a 16-bit length. */
    public static String readText(ByteBuffer buffer) {
        return RedisKeyLayout.unescape(new String(readBytes(buffer, Short.toUnsignedInt(buffer.getShort())), UTF_8));
    }

    public static ByteBuffer writeText(ByteBuffer buffer, String escapedText) {
        byte[] bytes = escapedText.getBytes(UTF_8);
        return buffer.putShort((short) bytes.length).put(bytes);
    }

    public static BigDecimal readAmount(ByteBuffer buffer) {
        return new BigDecimal(buffer.getDouble()).add(BigDecimal.valueOf((long) buffer.getDouble(), 9));
    }

    public static ByteBuffer writeAmount(ByteBuffer buffer, BigDecimal amount) {
        return buffer.putDouble(getWholeUnits(amount)).putDouble(getNanos(amount));
    }

    public static double getWholeUnits(BigDecimal amount) {
        return amount.setScale(0, RoundingMode.FLOOR).doubleValue();
    }

    public static double getNanos(BigDecimal amount) {
        return amount.subtract(amount.setScale(0, RoundingMode.FLOOR))
                .movePointRight(9)
                .intValue();
    }
}
