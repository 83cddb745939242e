package dev.agentquota.store.redis.ledger;

import static dev.agentquota.store.redis.connection.RedisConnectionManager.toBytes;
import static dev.agentquota.store.redis.connection.Structs.concat;
import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.store.KeySelector;
import dev.agentquota.store.redis.connection.RedisConnectionManager;
import dev.agentquota.store.redis.connection.RedisKeyLayout;
import io.lettuce.core.Limit;
import io.lettuce.core.Range;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.function.Consumer;

/**
 * Reads a sorted set that is ordered by its members' bytes. A member starts with a {@linkplain #encodeKey key}, so the
 * members of one key are adjacent, as are those of its subkeys.
 */
record LexicalIndex(RedisConnectionManager connection, String name) {
    static final int PAGE_SIZE = 1000;

    /** Above the first byte of any UTF-8 text, and of any big-endian number that is not negative. */
    private static final byte[] MAX_BYTE = {(byte) 0xff};

    /** Returns the escaped key and a zero byte. */
    static byte[] encodeKey(String key) {
        return toBytes(RedisKeyLayout.escapeKey(key) + '\0');
    }

    static int getKeyLength(byte[] member) {
        int length = 1;
        while (member[length - 1] != 0) {
            length++;
        }
        return length;
    }

    static String decodeKey(byte[] member) {
        return RedisKeyLayout.unescape(new String(member, 0, getKeyLength(member) - 1, UTF_8));
    }

    /** Returns the prefixes of the selected keys' members. */
    static List<byte[]> getPrefixes(KeySelector selector) {
        return selector.includesSubkeys()
                ? List.of(encodeKey(selector.key()), toBytes(RedisKeyLayout.escapeKey(selector.getSubkeyPrefix())))
                : List.of(encodeKey(selector.key()));
    }

    /** Returns {@code number} in bytes that sort as numbers do. */
    static byte[] encodeNumber(long number) {
        return ByteBuffer.allocate(Long.BYTES).putLong(number).array();
    }

    /** Returns an upper bound of the members that start with {@code prefix}. */
    static byte[] getEnd(byte[] prefix) {
        return concat(prefix, MAX_BYTE);
    }

    /** Returns the lowest value above {@code member}. */
    static byte[] getSuccessor(byte[] member) {
        return Arrays.copyOf(member, member.length + 1);
    }

    /** Returns the lowest members in [{@code start}, {@code end}), or if {@code descending} the highest. */
    @SuppressWarnings("deprecation") // the replacement is not in every supported version of Lettuce
    List<byte[]> readPage(byte[] start, byte[] end, boolean descending, int maxCount) {
        Range<byte[]> range = Range.from(
                start.length == 0 ? Range.Boundary.unbounded() : Range.Boundary.including(start),
                Range.Boundary.excluding(end));
        return connection.runCommand(redis -> descending
                ? redis.zrevrangebylex(toBytes(name), range, Limit.create(0, maxCount))
                : redis.zrangebylex(toBytes(name), range, Limit.create(0, maxCount)));
    }

    /** Passes the members in [{@code start}, {@code end}), in ascending pages. */
    void forEachPage(byte[] start, byte[] end, Consumer<List<byte[]>> pageConsumer) {
        List<byte[]> page = readPage(start, end, false, PAGE_SIZE);
        while (!page.isEmpty()) {
            pageConsumer.accept(page);
            page = page.size() < PAGE_SIZE ? List.of() : readPage(getSuccessor(page.getLast()), end, false, PAGE_SIZE);
        }
    }

    void forEachPage(byte[] prefix, Consumer<List<byte[]>> pageConsumer) {
        forEachPage(prefix, getEnd(prefix), pageConsumer);
    }
}
