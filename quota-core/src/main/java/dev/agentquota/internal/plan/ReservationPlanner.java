package dev.agentquota.internal.plan;

import dev.agentquota.Caller;
import dev.agentquota.QuotaRequest;
import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.call.QuotaKeys;
import dev.agentquota.internal.call.RequestFields;
import dev.agentquota.store.CallDetails;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import dev.agentquota.store.RecordKind;
import dev.agentquota.store.ReservationRequest;
import dev.agentquota.store.StoredRecord;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** Decides which claims get a reservation, and what it records if the call never settles. */
public final class ReservationPlanner {
    private ReservationPlanner() {}

    /** Returns the attributes that the records of a call have. */
    static CallDetails describeCall(QuotaRequest request, Caller caller, @Nullable String traceId) {
        RequestFields.RequestOptions<Caller> options = InternalFieldAccess.getOptions(request);
        return new CallDetails(
                toAttribute(caller.tenant()),
                toAttribute(caller.user()),
                toAttribute(caller.agent()),
                toAttribute(caller.run()),
                toAttribute(options.model()),
                toAttribute(options.tool()),
                toAttribute(traceId),
                "");
    }

    /** Returns {@code value} as it is stored in a record: empty if it is null, and no longer than a key. */
    public static String toAttribute(@Nullable String value) {
        return value == null ? "" : value.substring(0, Math.min(value.length(), QuotaKeys.MAX_LENGTH));
    }

    /** Returns {@code claim} with a reservation if it has a cost budget. */
    static Claim addReservation(Claim claim, QuotaPlan[] quotaPlans, CallDetails details) {
        long timeoutMicros = Long.MAX_VALUE;
        for (QuotaPlan quotaPlan : quotaPlans) {
            if (hasCostBudget(claim, quotaPlan)) {
                timeoutMicros = Math.min(timeoutMicros, quotaPlan.config().reservationTimeoutMicros);
            }
        }
        if (timeoutMicros == Long.MAX_VALUE) {
            return claim;
        }
        List<StoredRecord> estimates = new ArrayList<>(quotaPlans.length);
        for (QuotaPlan quotaPlan : quotaPlans) {
            if (quotaPlan.isLedgerEnabled()) {
                estimates.add(new StoredRecord(
                        quotaPlan.quota().name,
                        "",
                        null,
                        RecordKind.EXPIRED,
                        0,
                        0,
                        Objects.requireNonNullElse(quotaPlan.key(), ""),
                        details,
                        LedgerCosts.computeUnsettledAmounts(quotaPlan, Costs.NONE),
                        true,
                        0));
            }
        }
        return claim.withReservation(new ReservationRequest(estimates, timeoutMicros));
    }

    /** Like {@link #addReservation} for a claim in shadow mode, whose reservation only releases its holds. */
    public static Claim addShadowReservation(Claim claim, QuotaPlan quotaPlan) {
        return hasCostBudget(claim, quotaPlan)
                ? claim.withReservation(new ReservationRequest(List.of(), quotaPlan.config().reservationTimeoutMicros))
                : claim;
    }

    private static boolean hasCostBudget(Claim claim, QuotaPlan quotaPlan) {
        for (int i = 0; i < claim.size(); i++) {
            ClaimItem item = claim.getItem(i);
            if (item.limits().hasCostBudget()
                    && item.limitFilter() != ClaimItem.LimitFilter.CONCURRENCY
                    && item.scope().getQuota().equals(quotaPlan.quota().name)) {
                return true;
            }
        }
        return false;
    }
}
