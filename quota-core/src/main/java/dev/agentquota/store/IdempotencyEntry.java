package dev.agentquota.store;

import java.math.BigDecimal;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.HexFormat;
import org.jspecify.annotations.Nullable;

/**
 * What a store keeps permanently for the id of a credit or a correction. It has only hashes, so it survives the erasure
 * of its key.
 *
 * @param idHash 32 hexadecimal digits. Credits and corrections have separate ids.
 * @param contentHash 32 hexadecimal digits, of the amount, the unit and the key
 */
public record IdempotencyEntry(String quota, String idHash, String contentHash) implements StateEntry {

    /** Creates the entry of a credit or correction record. Only its first amount counts. */
    public static IdempotencyEntry of(StoredRecord record) {
        RecordAmount amount = record.amounts().getFirst();
        // Format 1 rounded to a double, and a retry of one of its credits must still match.
        double nanos = BigDecimal.valueOf(amount.amount().doubleValue())
                .movePointRight(9)
                .doubleValue();
        return new IdempotencyEntry(
                record.quota(),
                computeHash(record.kind() + " " + record.id()),
                computeHash(new BigDecimal(nanos).toBigInteger() + " " + amount.unit() + " " + record.key()));
    }

    /** Converts a credit's id and the fingerprint that format 1 stored under it. */
    public static IdempotencyEntry ofFormat1(String quota, String creditId, String fingerprint) {
        return new IdempotencyEntry(quota, computeHash(RecordKind.CREDIT + " " + creditId), computeHash(fingerprint));
    }

    /** Returns 32 hexadecimal digits of the SHA-256 of {@code text}. */
    public static String computeHash(String text) {
        try {
            byte[] bytes = new BinaryWriter(64).writeString(text).toByteArray();
            return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(bytes), 0, 16);
        } catch (NoSuchAlgorithmException e) {
            throw new IllegalStateException(e);
        }
    }

    /** Returns the result of the write, given the content hash stored under its id, or null if there is none. */
    public WriteResult resolveWriteResult(@Nullable String storedContentHash) {
        return storedContentHash == null
                ? WriteResult.APPLIED
                : storedContentHash.equals(contentHash) ? WriteResult.DUPLICATE : WriteResult.CONFLICT;
    }
}
