package dev.agentquota.internal.money;

import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.LedgerCosts;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.store.CallDetails;
import dev.agentquota.store.Costs;
import dev.agentquota.store.Grant;
import dev.agentquota.store.RecordAmount;
import dev.agentquota.store.RecordKind;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.StoredReservation;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * Settles the grant of one call on quotas with a ledger, and appends its records in the same writes. The first step
 * appends the {@code CALL} record, and each later one an {@code ADJUSTMENT}. Not thread-safe.
 */
public final class CallRecorder {
    private final UsageLedger ledger;
    private final CallPlan plan;
    private final Grant grant;
    private final @Nullable ReservationId reservationId;
    private final long timeMicros;
    private final long waitMicros;
    private final String callRecordId;
    private CallDetails details;
    private boolean isEstimated;

    public CallRecorder(UsageLedger ledger, CallPlan plan, Grant grant, long admittedAtMicros, long waitMicros) {
        this.ledger = ledger;
        this.plan = plan;
        this.grant = grant;
        this.reservationId = grant.getReservationId();
        this.timeMicros = reservationId != null ? grant.getAdmittedAtMicros() : ledger.toStoreTime(admittedAtMicros);
        this.waitMicros = waitMicros;
        this.callRecordId = ledger.createRecordId();
        this.details = plan.details;
    }

    public void markEstimated() {
        isEstimated = true;
    }

    public void setResponseId(String responseId) {
        details = RecordConverter.withResponseId(details, responseId);
    }

    public void settleUnits(Costs actual, boolean isFirstStep) {
        List<StoredRecord> records = createRecords(
                isFirstStep,
                isEstimated,
                quotaPlan -> LedgerCosts.computeSettledAmounts(quotaPlan, actual, isFirstStep));
        if (reservationId != null) {
            grant.settle(actual, records);
        } else {
            recordWithoutReservation(records, () -> grant.settle(actual));
        }
    }

    /**
     * Charges the units that are not in {@code settled} at their estimates, and publishes the call's total cost.
     *
     * @param isFixedCost whether those estimates are the call's exact cost
     */
    public void closeCall(Costs settled, boolean isFixedCost) {
        boolean hasEstimate = isEstimated || (!isFixedCost && LedgerCosts.hasUnsettledUnit(plan, settled));
        List<StoredRecord> records = createRecords(
                settled.isEmpty(),
                hasEstimate,
                quotaPlan -> isFixedCost && settled.isEmpty()
                        ? LedgerCosts.computeFixedAmounts(quotaPlan)
                        : LedgerCosts.computeUnsettledAmounts(quotaPlan, settled));
        if (reservationId != null) {
            grant.close(settled, records);
        } else {
            recordWithoutReservation(records, () -> grant.close(settled));
        }
        if (ledger.hasSpendListeners()) {
            List<StoredRecord> totals =
                    createRecords(true, hasEstimate, quotaPlan -> LedgerCosts.computeTotalAmounts(quotaPlan, settled));
            // An expiry has published its estimates already.
            grant.readExpiredRecords(expired -> ledger.publishSpend(
                    expired.isEmpty() ? totals : StoredReservation.subtractEstimates(totals, expired)));
        }
    }

    /** After {@link #closeCall}, charges and publishes the amounts by which {@code actual} exceeds the estimates. */
    public void chargeExcess(Costs actual) {
        List<StoredRecord> records =
                createRecords(false, isEstimated, quotaPlan -> LedgerCosts.computeExcessAmounts(quotaPlan, actual));
        if (reservationId != null) {
            grant.chargeExcess(actual, records);
        } else {
            recordWithoutReservation(records, () -> grant.chargeExcess(actual));
        }
        ledger.publishSpend(records);
    }

    private void recordWithoutReservation(List<StoredRecord> records, Runnable settlement) {
        if (records.isEmpty()) {
            settlement.run();
        } else {
            ledger.store.recordUsage(plan.quotaPlans[0].config().totalScope, records, settlement);
        }
    }

    private List<StoredRecord> createRecords(
            boolean isFirstStep, boolean estimated, Function<QuotaPlan, List<RecordAmount>> amountsOf) {
        List<StoredRecord> records = new ArrayList<>(plan.quotaPlans.length);
        String id = isFirstStep ? callRecordId : null;
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            List<RecordAmount> amounts = quotaPlan.isLedgerEnabled() ? amountsOf.apply(quotaPlan) : List.of();
            if (!amounts.isEmpty()) {
                id = id != null ? id : ledger.createRecordId();
                records.add(new StoredRecord(
                        quotaPlan.quota().name,
                        id,
                        reservationId,
                        isFirstStep ? RecordKind.CALL : RecordKind.ADJUSTMENT,
                        timeMicros,
                        ledger.toEpochDay(timeMicros),
                        Objects.requireNonNullElse(quotaPlan.key(), ""),
                        details,
                        amounts,
                        estimated,
                        waitMicros));
            }
        }
        return records;
    }
}
