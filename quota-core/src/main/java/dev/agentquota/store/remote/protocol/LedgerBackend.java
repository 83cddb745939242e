package dev.agentquota.store.remote.protocol;

import dev.agentquota.store.AlertStore;
import dev.agentquota.store.ExportableStore;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.LedgerStore;
import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.RecordPage;
import dev.agentquota.store.RecordQuery;
import dev.agentquota.store.StoredAlert;
import dev.agentquota.store.TotalsQuery;
import dev.agentquota.store.UsageScope;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/**
 * The requests for records, totals, reservations and alerts that bypass the batches. The node first waits for its own
 * writes. A method that returns no future blocks without delaying batches, and throws {@link IllegalStateException} if
 * the store is unreachable. {@code now} is on the store's clock.
 */
public interface LedgerBackend extends ExportableStore {

    /** Implements {@link LedgerStore#readTotals}. */
    void readTotals(TotalsQuery query, Consumer<LedgerTotal> consumer);

    /** Implements {@link LedgerStore#listRecords}. */
    RecordPage listRecords(RecordQuery query);

    /**
     * Implements {@link LedgerStore#eraseKeys}, with {@link ReservationEntry#anonymize} for each reservation, and
     * notifies the other nodes' {@link StoreBackend.Listener#onErased}.
     */
    void eraseKeys(UsageScope scope, KeySelector selector, long now);

    /**
     * Returns at most {@code maxCount} open reservations of at least {@code shards} whose deadline has passed, or if {@code
     * includeOrphans} whose owner is not a live member. Also deletes tombstones whose deadline has passed, unless the backend does so elsewhere.
     */
    CompletableFuture<List<ReservationEntry>> findDueReservations(
            Set<String> shards, long now, boolean includeOrphans, int maxCount);

    /** Returns the open reservation that has this {@link ReservationEntry#responseId}. */
    CompletableFuture<Optional<ReservationEntry>> findDetachedReservation(String shard, String responseId);

    /** Implements {@link AlertStore#leaseAlerts}, for at least {@code shards}. */
    CompletableFuture<List<StoredAlert>> leaseAlerts(Set<String> shards, int maxCount, long now, long leaseMicros);

    /** Implements {@link AlertStore#renewAlertLease}. */
    CompletableFuture<Void> renewAlertLease(UsageScope scope, String alertId, long leaseEndsAt);

    /** Implements {@link AlertStore#acknowledgeAlert}. */
    CompletableFuture<Void> acknowledgeAlert(UsageScope scope, String alertId);
}
