package dev.agentquota.store.remote.protocol;

import dev.agentquota.limit.CreditBalance;
import dev.agentquota.limit.LimitSet;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Records what a granted claim acquired from one limit: a slot, an estimate or a loan.
 *
 * @param itemIndex the index of the item in its claim
 * @param limitIndex the index of the charged limit in that item
 * @param generationId distinguishes the limiter state from its replacement after a reset or expiry; 0 if the claim was
 *     decided locally
 * @param reservationId identifies the estimate within the limiter state
 * @param creditReservation the credit that it holds, or null if the key has no credit
 */
public record ChargeReceipt(
        int itemIndex,
        int limitIndex,
        long generationId,
        long reservationId,
        CreditBalance.@Nullable CreditReservation creditReservation) {
    /** Returns whether this is the first of {@code receipts} for a rate of its item and unit. {@code limits} are that item's. */
    public boolean isFirstOfItsUnit(List<ChargeReceipt> receipts, LimitSet limits) {
        for (ChargeReceipt other : receipts) {
            if (other.itemIndex == itemIndex
                    && !limits.get(other.limitIndex).isConcurrency()
                    && limits.get(other.limitIndex)
                            .getUnit()
                            .equals(limits.get(limitIndex).getUnit())) {
                return other.limitIndex == limitIndex;
            }
        }
        return true;
    }
}
