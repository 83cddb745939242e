package dev.agentquota.internal.plan;

import dev.agentquota.internal.config.Quota;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * The part of a {@link SharedAdmission} that one call has taken.
 *
 * @param paidQuotas the quotas on which {@code ownerPlan} has paid the call's request
 * @param slotQuotas the quotas on which the call uses the slots of {@code slotHolder}
 * @param retainsSlots whether the owner's permit stays open until the call ends
 * @param isBlocking whether the call's thread may block
 */
public record PermitShare(
        SharedAdmission admission,
        CallPlan ownerPlan,
        Set<Quota> paidQuotas,
        Set<Quota> slotQuotas,
        @Nullable SlotHolder slotHolder,
        boolean retainsSlots,
        boolean isBlocking) {
    /** Returns the owner's plan on {@code quota} if it has paid this call's request, or null. */
    @Nullable
    QuotaPlan findPayingPlan(Quota quota) {
        return paidQuotas.contains(quota) ? ownerPlan.getQuotaPlan(quota.name) : null;
    }
}
