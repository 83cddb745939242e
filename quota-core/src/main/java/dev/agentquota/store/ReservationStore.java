package dev.agentquota.store;

import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/**
 * Keeps a reservation for each granted claim that has a {@link ReservationRequest}. It is stored in the write that
 * grants the claim, and {@link Grant#settle(Costs, List)} resolves it.
 *
 * <p>The store itself expires a reservation whose deadline has passed or whose owner is gone. In one write, it settles
 * the open units at their estimates and appends {@link StoredReservation#createExpiredRecords}. It then wakes the
 * waiters. Slots are not affected.
 */
public interface ReservationStore {
    /** Returns the open reservation that was {@linkplain Grant#detach detached} in the scope's shard under this id. */
    CompletableFuture<Optional<DetachedReservation>> findDetachedReservation(UsageScope scope, String responseId);

    /**
     * Resolves a detached reservation if it is still open: settles the units of {@code actual}, settles the others at
     * their estimates, and appends {@code records}. Returns whether it was open; otherwise nothing changes.
     */
    CompletableFuture<Boolean> settleDetachedReservation(
            DetachedReservation detached, Costs actual, List<StoredRecord> records);
}
