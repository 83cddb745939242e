package dev.agentquota.store.remote.reservation;

import static java.util.Objects.requireNonNull;

import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.ReservationCodec;
import dev.agentquota.store.StoredReservation;
import dev.agentquota.store.remote.protocol.ReservationEntry;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * What a node assumes about a reservation in the store. A commit that is built on a wrong assumption conflicts, and is built again.
 *
 * @param entry the stored entry or, if {@code revision} is {@link ReservationEntry#ABSENT}, the last one known
 * @param isResolved whether this node has resolved it, so that later steps only append records
 */
public record ReservationState(
        ReservationEntry entry, long revision, StoredReservation reservation, boolean isResolved) {
    public static ReservationState of(ReservationEntry entry, StoredReservation reservation) {
        return new ReservationState(entry, entry.revision(), reservation, false);
    }

    public boolean isAbsent() {
        return revision == ReservationEntry.ABSENT;
    }

    /** Returns the status that applies to the next step. A reservation that the store has lost holds nothing. */
    public ReservationEntry.Status getStatus() {
        return isResolved
                ? ReservationEntry.Status.SETTLED
                : isAbsent() ? ReservationEntry.Status.RESTORED : entry.status();
    }

    /** Returns this state corrected to the store's {@code current} entry, which is null if there is none. */
    public ReservationState withStoredEntry(@Nullable ReservationEntry current) {
        if (current == null) {
            return new ReservationState(entry, ReservationEntry.ABSENT, reservation, false);
        }
        if (current.status() == ReservationEntry.Status.SETTLED) {
            return of(current, reservation);
        }
        StoredReservation stored = ReservationCodec.decode(current.encoded());
        // A decoded item lacks its quota's current settings, so it replaces only one that was erased.
        List<ClaimItem> items = IntStream.range(0, stored.items().size())
                .mapToObj(i -> (isErased(stored.items().get(i)) ? stored : reservation)
                        .items()
                        .get(i))
                .toList();
        return of(current, new StoredReservation(stored.id(), items, stored.estimates(), stored.settledUnits()));
    }

    /** Returns this state with the keys anonymous that some of {@code resets} have erased. */
    public ReservationState withErasures(List<KeyReset> resets) {
        StoredReservation anonymized = reservation;
        for (KeyReset reset : resets) {
            anonymized = reset.isErasure()
                    ? anonymized.anonymize(reset.quota(), requireNonNull(reset.selector()))
                    : anonymized;
        }
        return new ReservationState(entry, revision, anonymized, isResolved);
    }

    static boolean isErased(ClaimItem item) {
        return "".equals(item.key()) && item.costs().isEmpty();
    }
}
