package dev.agentquota.store.remote.outage;

import dev.agentquota.limit.Limit;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.remote.protocol.ChargeReceipt;
import org.jspecify.annotations.Nullable;

/**
 * A grant's charge to one limit.
 *
 * @param outageUsage tracks the charge until it is reported to the store, if it was made during an outage
 * @param isReserved whether a reservation charges the store, although the call was admitted during an outage
 */
public record LimitCharge(
        ClaimItem item, ChargeReceipt receipt, @Nullable OutageUsage outageUsage, boolean isReserved) {
    public Limit getLimit() {
        return item.limits().get(receipt.limitIndex());
    }

    public double getEstimate() {
        return item.getCost(getLimit());
    }

    /** Only the store reserves holds. Calls that were admitted locally are reported at their estimates. */
    public double getReservedAmount() {
        return receipt.generationId() != 0 ? item.getReservedAmount(getLimit()) : getEstimate();
    }
}
