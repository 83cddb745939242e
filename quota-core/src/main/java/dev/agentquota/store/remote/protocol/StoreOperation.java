package dev.agentquota.store.remote.protocol;

import dev.agentquota.limit.CreditBalance;
import dev.agentquota.limit.CreditBalance.CreditDraw;
import dev.agentquota.store.AlertMarker;
import dev.agentquota.store.AlertStore;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.LedgerStore;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.ReservationCodec;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.StoredAlert;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.WriteResult;
import dev.agentquota.store.usage.UsageAccounting;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** An immutable operation for a shared store. A {@code limitIndex} is the index of a limit within its claim item. */
@SuppressWarnings("ArrayRecordComponent") // never changed or compared
public sealed interface StoreOperation {
    /** An operation on all items of a claim. */
    sealed interface ClaimOperation extends StoreOperation {
        Claim claim();
    }

    /** An operation on one claim item, whose result is a {@link OperationResult.Usage}. */
    sealed interface ItemOperation extends StoreOperation {
        ClaimItem item();

        default boolean isWrite() {
            return !(this instanceof Read || this instanceof Inspect);
        }
    }

    /**
     * Evaluates a claim and, if it is granted, charges it and adds its slots to the node's leases. The components from {@code waitedMicros} to {@code keyRegistrationTtl} are for a store that orders waiters across nodes.
     *
     * @param continuesSequence whether to skip it, with {@link OperationResult#NOTHING}, if {@linkplain AcquireSequence
     *     an earlier denial blocks it}
     * @param waitedMicros how long the call has been in its node's queue
     * @param contendedAt the value from its last {@link OperationResult.Retry}, or {@link #NOT_CONTENDED}
     * @param isLastAttempt whether to drop another node's waiter that was woken and has not retried
     * @param keyRegistrationTtl how long the store keeps its registration if it waits for a per-key limit
     * @param reservation if the claim is granted, the store writes its {@link ReservationEntry#ofGrant}
     */
    record Acquire(
            Claim claim,
            boolean continuesSequence,
            long waitedMicros,
            long contendedAt,
            boolean isLastAttempt,
            long keyRegistrationTtl,
            @Nullable NewReservation reservation)
            implements ClaimOperation {
        public static final long NOT_CONTENDED = -1;
    }

    /**
     * Evaluates a claim without charging it. The result is {@link OperationResult.NoCapacity} or {@link
     * OperationResult#NOTHING}.
     */
    record Check(Claim claim) implements ClaimOperation {}

    /**
     * Applies {@link UsageAccounting#settleReservation} to one estimate.
     *
     * @param generationId the value from its {@link ChargeReceipt}, or to charge only the excess and refund nothing, its
     *     negation, or 0 if a different generation need not mean a reset
     */
    record Settle(
            ClaimItem item,
            int limitIndex,
            long generationId,
            long reservationId,
            double reserved,
            CreditBalance.@Nullable CreditReservation creditReservation,
            double actual,
            boolean chargeNewerLimits)
            implements ItemOperation, LimitUpdate {
        public Settle withActual(double newActual) {
            return new Settle(
                    item,
                    limitIndex,
                    generationId,
                    reservationId,
                    reserved,
                    creditReservation,
                    newActual,
                    chargeNewerLimits);
        }

        public Settle withoutRefund() {
            return new Settle(
                    item, limitIndex, 0, reservationId, reserved, creditReservation, actual, chargeNewerLimits);
        }
    }

    /** Repeats a lost settlement: the limit is charged all of {@code settle}, and credit exactly {@code draw}. */
    record ReplaySettle(Settle settle, CreditDraw draw) implements LimitUpdate {
        /** Changes only the key's credit balance, by what {@code draw} paid. */
        public static ReplaySettle ofBalanceChange(ClaimItem item, int limitIndex, CreditDraw draw) {
            return new ReplaySettle(new Settle(item, limitIndex, 0, 0, 0, null, 0, false), draw.asBeforeReset());
        }

        @Override
        public ClaimItem item() {
            return settle.item();
        }

        @Override
        public int limitIndex() {
            return settle.limitIndex();
        }
    }

    /** The reservation of an {@link Acquire}. {@code encoded} is its {@link ReservationCodec} form. */
    record NewReservation(ReservationId id, byte[] encoded, long timeoutMicros) {}

    /** A change to one limit within a {@link Commit}. */
    sealed interface LimitUpdate {
        ClaimItem item();

        int limitIndex();

        /** Returns {@code records} with {@code creditPaid} added to the first one of this update's quota. */
        default List<StoredRecord> addCreditPaid(List<StoredRecord> records, BigDecimal creditPaid) {
            for (int i = 0; creditPaid.signum() != 0 && i < records.size(); i++) {
                if (records.get(i).quota().equals(item().scope().getQuota())) {
                    List<StoredRecord> result = new ArrayList<>(records);
                    result.set(
                            i,
                            records.get(i)
                                    .withCreditPaid(
                                            item().limits().get(limitIndex()).getUnit(), creditPaid));
                    return result;
                }
            }
            return records;
        }
    }

    /**
     * Applies {@link UsageAccounting#refundCharge} to a charge that an expiry made. The ids are from its {@link ChargeReceipt}.
     *
     * @param generationId 0 if the charge was made after a data loss, to whichever limiter state was current
     * @param creditPaid what credit paid of that charge, which is restored first
     */
    record Refund(
            ClaimItem item, int limitIndex, long generationId, long reservationId, double amount, BigDecimal creditPaid)
            implements LimitUpdate {}

    /**
     * A compare-and-set of a reservation.
     *
     * @param expectedRevision may be {@link ReservationEntry#ABSENT}
     * @param replacement null to delete it. If it is {@link ReservationEntry.Status#EXPIRED} and the stored entry is not, the store
     *     fills in its {@link ReservationEntry#creditPayments} from this commit's updates.
     */
    record ReservationChange(
            ReservationId id,
            long expectedRevision,
            @Nullable ReservationEntry replacement) {}

    /**
     * Atomically changes a reservation, applies {@code updates} in order, and appends {@code records} with their totals. What credit paid
     * of an update is {@linkplain StoredRecord#withCreditPaid added} to the first record of its item's quota, in its limit's unit. The result
     * is {@link OperationResult.Committed}, or {@link OperationResult.Conflict} with no effect if the revision differs.
     */
    record Commit(@Nullable ReservationChange reservationChange, List<LimitUpdate> updates, List<StoredRecord> records)
            implements StoreOperation {}

    /**
     * Implements {@link LedgerStore#applyCredit}.
     *
     * @param isErased whether this repeats a lost credit of a key that was erased since, so that only the hash of its id is stored
     * @param replayedDraw null unless this repeats a lost credit, which pays exactly this much of an overdraft
     */
    record ApplyCredit(
            ClaimItem item,
            StoredRecord credit,
            boolean isErased,
            @Nullable CreditDraw replayedDraw) implements ItemOperation {
        public ApplyCredit(ClaimItem item, StoredRecord credit) {
            this(item, credit, false, null);
        }
    }

    /**
     * Implements {@link LedgerStore#applyCorrection}. The result has the usage of the first item.
     *
     * @param replayedDraws empty unless this repeats a lost correction, which is never rejected and draws these {@link OperationResult.Usage#creditDraws}
     */
    record ApplyCorrection(List<ClaimItem> items, StoredRecord correction, List<CreditDraw> replayedDraws)
            implements ItemOperation {
        public ApplyCorrection(List<ClaimItem> items, StoredRecord correction) {
            this(items, correction, List.of());
        }

        @Override
        public ClaimItem item() {
            return items.getFirst();
        }
    }

    /** Implements {@link AlertStore#raiseAlert}. */
    record RaiseAlert(
            ClaimItem item, AlertMarker marker, @Nullable StoredAlert alert, long leaseMicros)
            implements ItemOperation {}

    /**
     * After a data loss, raises the usage of one budget, not counting its holds, to at least {@code spent}. Then lowers the key's credit in that
     * unit until at least {@code creditConsumed} has been consumed in total.
     */
    record RestoreSpend(ClaimItem item, int limitIndex, double spent, BigDecimal creditConsumed)
            implements ItemOperation {}

    /** Sets the absolute scaled amount that the node holds under one concurrency limit, which renews, releases or repairs its lease. */
    record UpdateLease(ClaimItem item, int limitIndex, long scaledAmount) implements ItemOperation {}

    /** Removes the waiters that this node registered for {@code item} in batches up to {@code sequence}. */
    record Deregister(ClaimItem item, long sequence) implements ItemOperation {}

    /**
     * Offers a holder's slot to other nodes' waiters of a lower rank. It is {@linkplain WriteResult#APPLIED applied} if a
     * waiter still needs the slot.
     */
    record OfferSlot(ClaimItem item, int rank, long preemptionToken) implements ItemOperation {}

    /** Raises the usage of each rate limit to at least its element of {@code amounts}. */
    record RaiseUsage(ClaimItem item, double[] amounts) implements ItemOperation {}

    /** Charges each rate limit its element of {@code amounts}, regardless of capacity. */
    record AddUsage(ClaimItem item, double[] amounts) implements ItemOperation {}

    /** Implements {@link QuotaStore#resetUsage} , appends {@code record} if there is one, and notifies the other nodes. {@code item} has no limits. */
    record Reset(ClaimItem item, @Nullable StoredRecord record) implements ItemOperation {}

    /** Implements {@link QuotaStore#evictKey}. {@code item} has no limits. */
    record Delete(ClaimItem item) implements ItemOperation {}

    /** Reads the usage of {@code item}. */
    record Read(ClaimItem item) implements ItemOperation {}

    /**
     * Reads the usage and budget status of {@code item}, its key's tier, and whether {@code max-keys} locks the key
     * out.
     */
    record Inspect(ClaimItem item) implements ItemOperation {}
}
