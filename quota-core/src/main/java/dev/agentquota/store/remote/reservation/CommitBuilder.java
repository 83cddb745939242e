package dev.agentquota.store.remote.reservation;

import dev.agentquota.limit.Limit;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import dev.agentquota.store.RecordAmount;
import dev.agentquota.store.ReservationCodec;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.StoredReservation;
import dev.agentquota.store.remote.protocol.ChargeReceipt;
import dev.agentquota.store.remote.protocol.ReservationEntry;
import dev.agentquota.store.remote.protocol.StoreOperation;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Builds the commit of one {@link ReservationStep}. The charge to each limit depends on the reservation's status:
 *
 * <ul>
 *   <li>Held: the hold is replaced by the cost.
 *   <li>Lost or restored: the cost is charged in full.
 *   <li>Expired: only the signed difference from the estimate applies.
 * </ul>
 */
public final class CommitBuilder {
    /** How long an owner that is cut off from the store can still learn that its reservation expired. */
    private static final long TOMBSTONE_RETENTION_MICROS = TimeUnit.DAYS.toMicros(7);

    /**
     * The result of a step.
     *
     * @param commit null if the step has no effect
     * @param nextState the state if the commit is applied
     */
    public record Transition(StoreOperation.@Nullable Commit commit, ReservationState nextState) {}

    private final ReservationState state;
    private final StoredReservation reservation;
    private final ReservationEntry.Status status;
    private final long nextRevision;
    private final long now;

    private final boolean needsTombstone;
    private final boolean wasLost;

    private final List<KeyReset> laterResets;

    /**
     * Creates a builder for one step.
     *
     * @param wasLost whether a data loss has included the write that stored the reservation, or none has stored it
     * @param needsTombstone whether another node may replay an expiry, which must then find that the reservation is resolved
     * @param laterResets the resets that followed the step, if it is being replayed
     */
    public CommitBuilder(
            ReservationState state,
            long nextRevision,
            long now,
            boolean wasLost,
            boolean needsTombstone,
            List<KeyReset> laterResets) {
        this.state = state;
        this.reservation = state.reservation();
        // Unless it was lost, a reservation that is absent this late has expired, and its tombstone has been deleted.
        boolean hasOutlivedTombstone = state.isAbsent()
                && !state.isResolved()
                && !wasLost
                && now - state.entry().admittedAt() >= TOMBSTONE_RETENTION_MICROS;
        this.status = hasOutlivedTombstone ? ReservationEntry.Status.EXPIRED : state.getStatus();
        this.nextRevision = nextRevision;
        this.now = now;
        this.needsTombstone = needsTombstone;
        this.wasLost = wasLost;
        this.laterResets = laterResets;
    }

    public Transition buildTransition(ReservationStep step) {
        Transition unchanged = new Transition(null, state);
        return switch (step) {
            case ReservationStep.Settle(Costs actual, List<StoredRecord> records, boolean isFinal) ->
                status == ReservationEntry.Status.SETTLED
                        ? buildAppend(List.of(), records)
                        : buildSettlement(actual, records, isFinal);
            case ReservationStep.SettleDetached(Costs actual, List<StoredRecord> records) ->
                status.isOpen() ? buildSettlement(actual, records, true) : unchanged;
            case ReservationStep.Cancel(long day) ->
                status == ReservationEntry.Status.SETTLED ? unchanged : buildCancellation(day);
            case ReservationStep.ChargeExcess(Costs actual, List<StoredRecord> records) ->
                buildAppend(buildExcessUpdates(actual), records);
            case ReservationStep.Detach(String responseId, long deadline) ->
                status.isOpen()
                        ? buildReplacement(reservation, status, deadline, responseId, List.of(), List.of())
                        : unchanged;
            case ReservationStep.Restore _ ->
                state.isAbsent() && status.isOpen()
                        ? buildReplacement(reservation, status, state.entry().deadline(), null, List.of(), List.of())
                        : unchanged;
            case ReservationStep.Expire(long day) ->
                status.isOpen()
                        ? buildReplacement(
                                reservation,
                                ReservationEntry.Status.EXPIRED,
                                now + TOMBSTONE_RETENTION_MICROS,
                                null,
                                buildUpdates(Costs.NONE, _ -> true),
                                reservation.createExpiredRecords(state.entry().admittedAt(), day))
                        : unchanged;
        };
    }

    private Transition buildSettlement(Costs actual, List<StoredRecord> records, boolean isFinal) {
        List<StoredRecord> appendedRecords =
                status == ReservationEntry.Status.EXPIRED ? reservation.toAdjustments(records) : records;
        if (!isFinal && !reservation.isResolvedBy(actual, records)) {
            StoredReservation remaining = reservation.withSettlement(actual, records);
            return buildReplacement(
                    remaining,
                    status,
                    state.entry().deadline(),
                    state.entry().responseId(),
                    buildUpdates(actual, remaining.settledUnits()::contains),
                    appendedRecords);
        }
        List<StoreOperation.LimitUpdate> updates = buildUpdates(actual, _ -> true);
        ReservationEntry tombstone = needsTombstone
                ? new ReservationEntry(
                        reservation.id(),
                        nextRevision,
                        ReservationEntry.Status.SETTLED,
                        new byte[0],
                        List.of(),
                        state.entry().admittedAt(),
                        now + TOMBSTONE_RETENTION_MICROS,
                        null,
                        List.of())
                : null;
        return new Transition(
                buildCommit(tombstone, updates, appendedRecords),
                new ReservationState(state.entry(), ReservationEntry.ABSENT, reservation, true));
    }

    /** If the reservation has expired, its records are reversed by adjustments. */
    private Transition buildCancellation(long day) {
        Costs zeroCosts = Costs.NONE;
        for (ClaimItem item : reservation.items()) {
            zeroCosts = item.costs().reduceUnits(zeroCosts, (costs, unit) -> costs.with(unit, 0));
        }
        List<StoredRecord> records = status != ReservationEntry.Status.EXPIRED
                ? List.of()
                : reservation.createExpiredRecords(state.entry().admittedAt(), day).stream()
                        .map(this::toCancelledRecord)
                        .toList();
        return buildSettlement(zeroCosts, records, true);
    }

    private StoredRecord toCancelledRecord(StoredRecord expired) {
        return new StoredRecord(
                expired.quota(),
                expired.id() + "-cancelled",
                expired.reservationId(),
                expired.kind(),
                expired.timeMicros(),
                expired.day(),
                expired.key(),
                expired.details(),
                expired.amounts().stream()
                        .map(amount -> RecordAmount.of(amount.unit(), BigDecimal.ZERO))
                        .toList(),
                false,
                expired.waitMicros());
    }

    private Transition buildAppend(List<StoreOperation.LimitUpdate> updates, List<StoredRecord> records) {
        return new Transition(
                updates.isEmpty() && records.isEmpty()
                        ? null
                        : new StoreOperation.Commit(null, updates, anonymizeErased(records)),
                state);
    }

    private Transition buildReplacement(
            StoredReservation newReservation,
            ReservationEntry.Status newStatus,
            long deadline,
            @Nullable String responseId,
            List<StoreOperation.LimitUpdate> updates,
            List<StoredRecord> records) {
        ReservationEntry entry = state.entry();
        ReservationEntry replacement = new ReservationEntry(
                entry.id(),
                nextRevision,
                newStatus,
                ReservationCodec.encode(newReservation),
                state.isAbsent()
                        ? entry.receipts().stream()
                                .map(CommitBuilder::withoutHold)
                                .toList()
                        : entry.receipts(),
                entry.admittedAt(),
                deadline,
                responseId,
                status == ReservationEntry.Status.EXPIRED ? entry.creditPayments() : List.of());
        // Only the store knows what credit paid of an expiry, so the next step must conflict and fetch the tombstone.
        boolean isNewTombstone = newStatus == ReservationEntry.Status.EXPIRED && status.isOpen();
        return new Transition(
                buildCommit(replacement, updates, records),
                new ReservationState(
                        replacement, isNewTombstone ? state.revision() : nextRevision, newReservation, false));
    }

    private static ChargeReceipt withoutHold(ChargeReceipt receipt) {
        return new ChargeReceipt(receipt.itemIndex(), receipt.limitIndex(), 0, receipt.reservationId(), null);
    }

    private StoreOperation.Commit buildCommit(
            @Nullable ReservationEntry replacement,
            List<StoreOperation.LimitUpdate> updates,
            List<StoredRecord> records) {
        return new StoreOperation.Commit(
                new StoreOperation.ReservationChange(reservation.id(), state.revision(), replacement),
                updates,
                anonymizeErased(records));
    }

    private List<StoredRecord> anonymizeErased(List<StoredRecord> records) {
        List<StoredRecord> result = KeyReset.anonymizeErased(laterResets, records);
        for (StoredRecord estimate : reservation.estimates()) {
            if (estimate.key().isEmpty() && state.revision() != ReservationEntry.INITIAL_REVISION) {
                result = result.stream()
                        .map(record -> record.quota().equals(estimate.quota())
                                        && !record.key().isEmpty()
                                ? record.anonymize()
                                : record)
                        .toList();
            }
        }
        return result;
    }

    /** Returns the updates of the open estimates whose units {@code isSettled} accepts. A unit that {@code actual} lacks keeps its estimate. */
    private List<StoreOperation.LimitUpdate> buildUpdates(Costs actual, Predicate<String> isSettled) {
        List<StoreOperation.LimitUpdate> updates =
                new ArrayList<>(state.entry().receipts().size());
        for (ChargeReceipt receipt : state.entry().receipts()) {
            ClaimItem item = reservation.items().get(receipt.itemIndex());
            Limit limit = item.limits().get(receipt.limitIndex());
            boolean wasReset = KeyReset.anyMatches(laterResets, item);
            if ((wasReset && status != ReservationEntry.Status.HELD)
                    || !isEstimate(item, limit)
                    || reservation.settledUnits().contains(limit.getUnit())
                    || !isSettled.test(limit.getUnit())) {
                continue;
            }
            double estimate = item.getCost(limit);
            double cost = actual.hasUnit(limit.getUnit()) ? actual.getAmountFor(limit) : estimate;
            if (status == ReservationEntry.Status.HELD) {
                updates.add(new StoreOperation.Settle(
                        item,
                        receipt.limitIndex(),
                        receipt.generationId(),
                        receipt.reservationId(),
                        item.getReservedAmount(limit),
                        receipt.creditReservation(),
                        wasReset ? 0 : cost,
                        isFirstOfItsUnit(receipt)));
            } else if (status == ReservationEntry.Status.RESTORED) {
                // A rate has refilled since, and its lost usage must not delay new calls.
                if (limit.isBudget() && cost > 0) {
                    updates.add(buildExcessUpdate(receipt, 0, cost));
                }
            } else if (cost > estimate) {
                updates.add(buildExcessUpdate(receipt, estimate, cost));
            } else if (cost < estimate) {
                updates.add(new StoreOperation.Refund(
                        item,
                        receipt.limitIndex(),
                        receipt.generationId(),
                        limit.toRefundId(
                                receipt.reservationId(),
                                estimate,
                                now - state.entry().admittedAt()),
                        BigDecimal.valueOf(estimate)
                                .subtract(BigDecimal.valueOf(cost))
                                .doubleValue(),
                        findCreditPaid(item, limit)));
            }
        }
        return updates;
    }

    private List<StoreOperation.LimitUpdate> buildExcessUpdates(Costs actual) {
        List<StoreOperation.LimitUpdate> updates = new ArrayList<>();
        for (ChargeReceipt receipt : state.entry().receipts()) {
            ClaimItem item = reservation.items().get(receipt.itemIndex());
            Limit limit = item.limits().get(receipt.limitIndex());
            if (isEstimate(item, limit)
                    && actual.getAmountFor(limit) > item.getCost(limit)
                    && !KeyReset.anyMatches(laterResets, item)) {
                updates.add(buildExcessUpdate(
                        receipt, /* estimate= */ item.getCost(limit), /* actual= */ actual.getAmountFor(limit)));
            }
        }
        return updates;
    }

    private static boolean isEstimate(ClaimItem item, Limit limit) {
        return !limit.isConcurrency() && item.needsReservation(limit);
    }

    private StoreOperation.Settle buildExcessUpdate(ChargeReceipt receipt, double estimate, double actual) {
        return new StoreOperation.Settle(
                reservation.items().get(receipt.itemIndex()),
                receipt.limitIndex(),
                // After a data loss, another generation is no sign of a reset.
                wasLost ? 0 : -receipt.generationId(),
                receipt.reservationId(),
                estimate,
                null,
                actual,
                isFirstOfItsUnit(receipt));
    }

    private boolean isFirstOfItsUnit(ChargeReceipt receipt) {
        return receipt.isFirstOfItsUnit(
                state.entry().receipts(),
                reservation.items().get(receipt.itemIndex()).limits());
    }

    private BigDecimal findCreditPaid(ClaimItem item, Limit limit) {
        return state.entry().creditPayments().stream()
                .filter(payment -> item.usesCredit(limit)
                        && payment.quota().equals(item.scope().getQuota())
                        && payment.unit().equals(limit.getUnit()))
                .map(ReservationEntry.CreditPayment::amount)
                .reduce(BigDecimal.ZERO, BigDecimal::add);
    }
}
