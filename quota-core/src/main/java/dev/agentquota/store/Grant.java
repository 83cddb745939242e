package dev.agentquota.store;

import java.util.List;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * The result of a claim that was charged, and the handle for settling and releasing it. The engine settles each
 * estimate at most once, and never uses a grant from two threads concurrently.
 */
public non-sealed interface Grant extends AcquireResult {
    /** The grant of a claim with no slot, estimate or loan. */
    Grant NO_OP = new Grant() {
        @Override
        public void settle(Costs actual) {}

        @Override
        public void releaseSlots() {}

        @Override
        public void close(Costs settled) {}

        @Override
        public void chargeExcess(Costs actual) {}
    };

    /** Replaces the estimates and holds in the units of {@code actual}, whether or not the slots are still held. */
    void settle(Costs actual);

    /** Releases the slots and leaves the estimates open. Idempotent. */
    void releaseSlots();

    /** Finalizes the estimates whose units are not in {@code settled}, and then releases the slots. */
    void close(Costs settled);

    /** After {@link #close}, charges the amount by which each cost exceeds its estimate. Nothing is refunded. */
    void chargeExcess(Costs actual);

    /**
     * Returns the id of the {@linkplain ReservationStore reservation}, or null if there is none. The methods that take
     * records, {@link #getAdmittedAtMicros} and {@link #detach} require one; without it, use {@link
     * LedgerStore#recordUsage}. With one, the methods above act as if given no records.
     */
    default @Nullable ReservationId getReservationId() {
        return null;
    }

    /** Returns the admission time on the store's wall clock. */
    default long getAdmittedAtMicros() {
        throw createNoReservationException();
    }

    /**
     * Like {@link #settle(Costs)}, and appends {@code records} in the same write, with the part that credit paid filled
     * in. They have the full amounts of the units that this step settles, and the first step's also have the units that
     * were final at admission. The effect depends on the reservation:
     *
     * <ul>
     *   <li>Open: the holds are replaced by the costs. It is deleted once {@linkplain StoredReservation#isResolvedBy no
     *       unit is open}.
     *   <li>Expired: only the signed differences apply, and {@link StoredReservation#toAdjustments} are appended.
     *   <li>Lost by the store: the costs are charged in full.
     * </ul>
     */
    default void settle(Costs actual, List<StoredRecord> records) {
        throw createNoReservationException();
    }

    /**
     * Like {@link #close(Costs)}: {@linkplain #settle(Costs, List) settles} the open units at their estimates, which
     * {@code records} have, and resolves the reservation.
     */
    default void close(Costs settled, List<StoredRecord> records) {
        throw createNoReservationException();
    }

    /**
     * After {@link #close}, passes the records with which the reservation expired, or none, to {@code consumer}. If it may
     * have expired on another node, that happens once the store has answered.
     */
    default void readExpiredRecords(Consumer<List<StoredRecord>> consumer) {
        consumer.accept(List.of());
    }

    /** Like {@link #chargeExcess(Costs)}, and appends {@code records}, which have only the excess, in the same write. */
    default void chargeExcess(Costs actual, List<StoredRecord> records) {
        throw createNoReservationException();
    }

    /**
     * Releases the slots and gives up the ownership of the reservation, if it is open. It then expires after {@link
     * StoredReservation#DETACHED_TIMEOUT_MICROS}, unless a node {@linkplain ReservationStore#settleDetachedReservation
     * settles} it. This replaces {@code close}: the grant must not be used again.
     */
    default void detach(String responseId) {
        throw createNoReservationException();
    }

    private static IllegalStateException createNoReservationException() {
        return new IllegalStateException("The grant has no reservation");
    }

    /**
     * Returns whether an item was charged to a loan: of any limit, or if {@code concurrencyOnly} of its concurrency
     * limit.
     */
    default boolean isBorrowed(int itemIndex, boolean concurrencyOnly) {
        return false;
    }

    /** Returns the store's counts for the claim's {@linkplain Claim#getFairShares fair shares}, if it tracks them. */
    default List<FairShare.ClusterUsage> getClusterUsage() {
        return List.of();
    }

    /**
     * Returns whether a call with precedence on another node waits for one of these slots, and no other holder has been
     * asked to yield to it. Blocks for a round trip if such a call is known to be waiting. Thread-safe.
     */
    default boolean isPreemptionRequested(int urgency) {
        return false;
    }
}
