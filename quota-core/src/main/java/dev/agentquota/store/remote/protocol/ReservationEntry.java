package dev.agentquota.store.remote.protocol;

import dev.agentquota.limit.Limit;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.ReservationCodec;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.StoredReservation;
import java.math.BigDecimal;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import org.jspecify.annotations.Nullable;

/**
 * A reservation as a shared store keeps it. Unless it has a {@code responseId}, its owner is the node in its id. Times are
 * on the store's clock.
 *
 * @param revision {@link #INITIAL_REVISION} as granted, and then a value below 2<sup>52</sup> that each writer chooses
 * @param encoded its {@link ReservationCodec} form
 * @param receipts those of its grant
 * @param deadline when an open reservation expires, or when any other is deleted
 * @param responseId the id under which it was detached, or null
 * @param creditPayments what credit paid of its expiry
 */
@SuppressWarnings("ArrayRecordComponent") // never changed or compared
public record ReservationEntry(
        ReservationId id,
        long revision,
        Status status,
        byte[] encoded,
        List<ChargeReceipt> receipts,
        long admittedAt,
        long deadline,
        @Nullable String responseId,
        List<CreditPayment> creditPayments) {
    public static final long INITIAL_REVISION = 0;

    /** The revision of a reservation that is not in the store. */
    public static final long ABSENT = -1;

    /** The ordinal is persisted. */
    public enum Status {
        /** Open, with its holds on the limits. */
        HELD,
        /** Open, but written again after the store lost it, so that it holds nothing. */
        RESTORED,
        /** A tombstone: it was charged at its estimates. */
        EXPIRED,
        /** A tombstone: it was settled after a data loss, so that a replay must not charge it again. */
        SETTLED;

        public boolean isOpen() {
            return this == HELD || this == RESTORED;
        }
    }

    public record CreditPayment(String quota, String unit, BigDecimal amount) {}

    /** Creates the entry that a store writes when it grants a claim at {@code now}. */
    public static ReservationEntry ofGrant(
            StoreOperation.NewReservation reservation, List<ChargeReceipt> receipts, long now) {
        return new ReservationEntry(
                reservation.id(),
                INITIAL_REVISION,
                Status.HELD,
                reservation.encoded(),
                receipts,
                now,
                now + Math.min(reservation.timeoutMicros(), Limit.FOREVER - now),
                null,
                List.of());
    }

    /** Returns a revision that differs from every revision that an owner assigns. */
    public static long createRandomRevision() {
        return ThreadLocalRandom.current().nextLong(1L << 32, 1L << 52);
    }

    public ReservationEntry withCreditPayments(List<CreditPayment> payments) {
        return new ReservationEntry(
                id, revision, status, encoded, receipts, admittedAt, deadline, responseId, payments);
    }

    /** Returns this entry after the erasure of the selected keys, with a new revision; null if it has none of them. */
    public @Nullable ReservationEntry anonymize(String quota, KeySelector selector) {
        StoredReservation reservation = encoded.length == 0 ? null : ReservationCodec.decode(encoded);
        return reservation == null || !reservation.hasKey(quota, selector)
                ? null
                : new ReservationEntry(
                        id,
                        createRandomRevision(),
                        status,
                        ReservationCodec.encode(reservation.anonymize(quota, selector)),
                        receipts,
                        admittedAt,
                        deadline,
                        responseId,
                        creditPayments);
    }
}
