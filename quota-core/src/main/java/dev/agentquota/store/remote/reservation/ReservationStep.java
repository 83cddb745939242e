package dev.agentquota.store.remote.reservation;

import dev.agentquota.store.Costs;
import dev.agentquota.store.StoredRecord;
import java.util.List;

/** A change to a reservation, independent of the state in which the store has it. */
public sealed interface ReservationStep {
    /** Returns the records as they are appended if the reservation is open. */
    default List<StoredRecord> records() {
        return List.of();
    }

    /** Settles the units of {@code actual}, and if {@code isFinal} all other open units at their estimates. */
    record Settle(Costs actual, List<StoredRecord> records, boolean isFinal) implements ReservationStep {}

    /** Like a final {@link Settle} by a node other than the owner. It has no effect unless the reservation is open. */
    record SettleDetached(Costs actual, List<StoredRecord> records) implements ReservationStep {}

    /** Refunds every estimate of a call that did not run. {@code day} is that of the admission. */
    record Cancel(long day) implements ReservationStep {}

    /** Charges the excess over the estimates, after the reservation was resolved. */
    record ChargeExcess(Costs actual, List<StoredRecord> records) implements ReservationStep {}

    /** Writes an open reservation that the store lacks, with no hold, so that it expires if its owner dies. */
    record Restore() implements ReservationStep {}

    record Detach(String responseId, long deadline) implements ReservationStep {}

    /** Settles the open units at their estimates, and leaves a tombstone. {@code day} is that of the admission. */
    record Expire(long day) implements ReservationStep {}
}
