package dev.agentquota.internal.plan;

import dev.agentquota.internal.call.OpenCall;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.store.Costs;
import org.jspecify.annotations.Nullable;

/** A running call whose slots its nested calls may re-enter. */
public interface SlotHolder extends OpenCall {
    /** Returns whether this call currently holds a slot of {@code key}, or of the total if {@code key} is null. */
    boolean holdsSlot(Quota quota, @Nullable String key);

    /** Returns this call's estimates on one of its quotas. */
    Costs getCosts(Quota quota);

    /** Returns whether this call holds a slot that a call with {@code quotaPlan} needs. */
    default boolean holdsSlotFor(QuotaPlan quotaPlan) {
        return holdsSlot(quotaPlan.quota(), null) || holdsSlot(quotaPlan.quota(), quotaPlan.getKeyOrAnonymous());
    }
}
