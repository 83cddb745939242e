package dev.agentquota.store;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * Keeps alerts until they are acknowledged, for at most {@link StoredAlert#RETENTION_MICROS}. Each is leased to one node
 * at a time. The futures fail if the store is unreachable.
 */
public interface AlertStore {
    /**
     * Applies a marker to an item's key or total. If that raises the alert, the result is {@link WriteResult#APPLIED},
     * and the same write stores {@code alert}, if there is one, leased to this node for {@code leaseMicros}.
     */
    CompletableFuture<WriteResult> raiseAlert(
            ClaimItem item, AlertMarker marker, @Nullable StoredAlert alert, long leaseMicros);

    /** Leases and returns at most {@code maxCount} alerts whose leases have ended, oldest first. */
    CompletableFuture<List<StoredAlert>> leaseAlerts(int maxCount, long leaseMicros);

    /** Makes the lease of an alert that is still stored end {@code leaseMicros} from now; 0 releases it. */
    CompletableFuture<Void> renewAlertLease(UsageScope scope, String alertId, long leaseMicros);

    /** Deletes an alert that was delivered. Idempotent. */
    CompletableFuture<Void> acknowledgeAlert(UsageScope scope, String alertId);
}
