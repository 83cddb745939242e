package dev.agentquota.internal.plan;

import dev.agentquota.limit.LimitSet;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import org.jspecify.annotations.Nullable;

/**
 * The kinds of limit that a call acquires. A nested call already has its slot, and a resuming call has already been
 * charged on its rates.
 */
public enum LimitKinds {
    BOTH,
    RATES,
    SLOTS,
    /** Rates, and the part of a weighted concurrency cost that the enclosing calls do not hold. */
    RATES_AND_EXCESS,
    EXCESS,
    NONE;

    /** {@code heldCosts} are those of the enclosing calls whose slot the call re-enters, or null if it needs its own. */
    static LimitKinds of(boolean rates, LimitSet limits, Costs costs, @Nullable Costs heldCosts) {
        if (heldCosts == null) {
            return rates ? BOTH : SLOTS;
        }
        for (int i = 0; i < limits.size(); i++) {
            if (ClaimItem.hasExcessCost(limits.get(i), costs, heldCosts)) {
                return rates ? RATES_AND_EXCESS : EXCESS;
            }
        }
        return rates ? RATES : NONE;
    }

    boolean includesExcess() {
        return this == RATES_AND_EXCESS || this == EXCESS;
    }

    boolean includesConcurrency() {
        return includesSlots() || includesExcess();
    }

    public boolean includesRates() {
        return this == BOTH || this == RATES || this == RATES_AND_EXCESS;
    }

    public boolean includesSlots() {
        return this == BOTH || this == SLOTS;
    }

    /** Returns whether {@code blockReason} also blocks a call that acquires these kinds of limit. */
    public boolean isAffectedBy(BlockReason blockReason) {
        if (!blockReason.isSlotLimit()) {
            return includesRates();
        }
        // A nested call bypasses a call that waits for a slot, which may be the slot of its enclosing call.
        QuotaPlan deniedPlan = blockReason.quotaPlan();
        return includesSlots()
                || (includesExcess()
                        && (blockReason.isKeyScoped() ? deniedPlan.keyLimitKinds() : deniedPlan.totalLimitKinds())
                                .includesExcess());
    }

    /** Returns what a claim item on {@code limits} acquires, or null if it acquires nothing. */
    ClaimItem.@Nullable LimitFilter toLimitFilter(LimitSet limits) {
        if (includesConcurrency() && limits.hasConcurrency()) {
            return includesRates() ? ClaimItem.LimitFilter.ALL : ClaimItem.LimitFilter.CONCURRENCY;
        }
        return includesRates() && limits.hasRates() ? ClaimItem.LimitFilter.RATES : null;
    }
}
