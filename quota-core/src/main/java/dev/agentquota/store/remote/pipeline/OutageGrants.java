package dev.agentquota.store.remote.pipeline;

import dev.agentquota.limit.Limit;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Grant;
import dev.agentquota.store.StoredReservation;
import dev.agentquota.store.remote.outage.LimitCharge;
import dev.agentquota.store.remote.outage.OutageLimiter;
import dev.agentquota.store.remote.protocol.ChargeReceipt;
import dev.agentquota.store.remote.protocol.ReservationEntry;
import dev.agentquota.store.remote.protocol.StoreOperation;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Creates the grants of the calls that a pipeline admits in an outage. Called under the pipeline's lock.
 *
 * <p>A call on a cost budget gets a reservation that the store lacks, like one that it has lost. Its cost and its record are then
 * written together, and credit pays as for any other call.
 */
record OutageGrants(ShardPipeline pipeline) implements OutageLimiter.GrantRegistry {
    @Override
    public double getHeldAmount(ClaimItem item, Limit limit) {
        return pipeline.leases.getHeldAmount(item, limit);
    }

    @Override
    public boolean acceptsReservation() {
        return !pipeline.outbox.isFull();
    }

    @Override
    public Grant createGrant(
            Claim claim,
            List<LimitCharge> charges,
            Grant localGrant,
            StoreOperation.@Nullable NewReservation reservation,
            boolean inDoubt) {
        if (reservation == null) {
            return new RemoteGrant(pipeline, charges, localGrant, List.of(), true);
        }
        long now = pipeline.runtime.clock().now();
        List<ChargeReceipt> receipts = charges.stream()
                .filter(LimitCharge::isReserved)
                .map(charge -> new ChargeReceipt(
                        charge.receipt().itemIndex(),
                        charge.receipt().limitIndex(),
                        0,
                        charge.getLimit().isCalendarBudget() ? charge.getLimit().computeWindowEnd(now) : 0,
                        null))
                .toList();
        TrackedReservation tracked = new TrackedReservation(
                pipeline,
                ReservationEntry.ofGrant(reservation, receipts, now),
                StoredReservation.of(reservation.id(), claim),
                ReservationEntry.INITIAL_REVISION,
                now);
        tracked.markUnstored(inDoubt);
        return new ReservedGrant(pipeline, charges, localGrant, List.of(), tracked);
    }
}
