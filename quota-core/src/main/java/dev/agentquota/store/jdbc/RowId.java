package dev.agentquota.store.jdbc;

import dev.agentquota.store.usage.KeyId;
import java.nio.ByteBuffer;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;

/**
 * A primary key: the first 128 bits of the SHA-256 hash of a list of names. Names are hashed because the longest exceed
 * index size limits, and collations differ between databases. Ids compare as unsigned bytes, as they do in the
 * databases.
 */
record RowId(long high, long low) implements Comparable<RowId> {
    private static final ThreadLocal<MessageDigest> DIGESTS = ThreadLocal.withInitial(RowId::createSha256Digest);

    static RowId of(String... names) {
        MessageDigest digest = DIGESTS.get();
        for (String name : names) {
            ByteBuffer bytes = ByteBuffer.allocate(Integer.BYTES + Character.BYTES * name.length());
            bytes.putInt(name.length()).asCharBuffer().put(name);
            digest.update(bytes.array());
        }
        return from(digest.digest());
    }

    static RowId of(KeyId key) {
        return key.key() == null ? of(key.quota()) : of(key.quota(), key.key());
    }

    static RowId from(byte[] bytes) {
        ByteBuffer buffer = ByteBuffer.wrap(bytes);
        return new RowId(buffer.getLong(), buffer.getLong());
    }

    private static MessageDigest createSha256Digest() {
        try {
            return MessageDigest.getInstance("SHA-256");
        } catch (NoSuchAlgorithmException e) {
            throw new AssertionError("SHA-256 is required on every Java platform", e);
        }
    }

    byte[] toBytes() {
        return ByteBuffer.allocate(2 * Long.BYTES).putLong(high).putLong(low).array();
    }

    @Override
    public int compareTo(RowId other) {
        return high != other.high ? Long.compareUnsigned(high, other.high) : Long.compareUnsigned(low, other.low);
    }
}
