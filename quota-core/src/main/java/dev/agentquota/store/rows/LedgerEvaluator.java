package dev.agentquota.store.rows;

import dev.agentquota.limit.CreditBalance;
import dev.agentquota.limit.CreditBalance.CreditDraw;
import dev.agentquota.limit.KeyLimiterStates;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimiterState;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.IdempotencyEntry;
import dev.agentquota.store.RecordAmount;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.WriteResult;
import dev.agentquota.store.remote.protocol.ChargeReceipt;
import dev.agentquota.store.remote.protocol.OperationResult;
import dev.agentquota.store.remote.protocol.ReservationEntry;
import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.usage.ScopeState;
import dev.agentquota.store.usage.UsageAccounting;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Evaluates the operations of one batch that change reservations, append records or raise alerts. */
final class LedgerEvaluator {
    /** Gives access to the batch's decoded rows. */
    interface StateAccess {
        /** Returns the state of {@code item}, whose row will be written. */
        ScopeState getStateForUpdate(ClaimItem item);

        ClaimItem toStoreClock(ClaimItem item);

        void onCapacityFreed(ClaimItem item);
    }

    final LedgerWrites writes =
            new LedgerWrites(new HashMap<>(), new ArrayList<>(), new ArrayList<>(), new ArrayList<>());
    private final RowSnapshot rows;
    private final StateAccess states;
    private final long now;

    LedgerEvaluator(RowSnapshot rows, StateAccess states, long now) {
        this.rows = rows;
        this.states = states;
        this.now = now;
    }

    void addReservation(StoreOperation.NewReservation reservation, List<ChargeReceipt> receipts) {
        writes.reservations().put(reservation.id(), Optional.of(ReservationEntry.ofGrant(reservation, receipts, now)));
    }

    OperationResult applyCommit(StoreOperation.Commit commit) {
        StoreOperation.ReservationChange change = commit.reservationChange();
        ReservationEntry current = change == null ? null : findReservation(change.id());
        if (change != null
                && change.expectedRevision() != (current == null ? ReservationEntry.ABSENT : current.revision())) {
            return new OperationResult.Conflict(current);
        }
        List<StoredRecord> records = commit.records();
        List<OperationResult.UpdateResult> results =
                new ArrayList<>(commit.updates().size());
        List<ReservationEntry.CreditPayment> payments = new ArrayList<>();
        for (StoreOperation.LimitUpdate update : commit.updates()) {
            OperationResult.UpdateResult result = applyUpdate(update);
            results.add(result);
            BigDecimal creditPaid = result.creditDraw().paid();
            records = update.addCreditPaid(records, creditPaid);
            if (creditPaid.signum() != 0) {
                payments.add(new ReservationEntry.CreditPayment(
                        update.item().scope().getQuota(),
                        update.item().limits().get(update.limitIndex()).getUnit(),
                        creditPaid));
            }
        }
        writes.records().addAll(records);
        if (change != null) {
            ReservationEntry replacement = change.replacement();
            if (replacement != null
                    && replacement.status() == ReservationEntry.Status.EXPIRED
                    && (current == null || current.status().isOpen())) {
                replacement = replacement.withCreditPayments(payments);
            }
            writes.reservations().put(change.id(), Optional.ofNullable(replacement));
        }
        return new OperationResult.Committed(results);
    }

    private @Nullable ReservationEntry findReservation(ReservationId id) {
        Optional<ReservationEntry> written = writes.reservations().get(id);
        return written != null ? written.orElse(null) : rows.getReservation(id);
    }

    OperationResult.UpdateResult applyUpdate(StoreOperation.LimitUpdate update) {
        ClaimItem item = states.toStoreClock(update.item());
        ScopeState scope = states.getStateForUpdate(item);
        KeyLimiterStates limiters = scope.getLimiters();
        Limit admissionLimit = item.limits().get(update.limitIndex());
        LimiterState limiter = limiters.findCompatible(admissionLimit);
        Limit limit = limiter == null ? admissionLimit : limiter.getLimit();
        long generationId = limiter == null ? -1 : scope.getOrAssignGenerationId(limiter);
        BigDecimal consumedBefore = getConsumedCredit(limiters, limit.getUnit());
        BigDecimal creditPaid = switch (update) {
            case StoreOperation.Settle settle
            when precedesReset(settle, generationId, limiters, limit) ->
                UsageAccounting.settleBeforeReset(
                        limiters, item, limit, settle.reserved(), settle.creditReservation(), settle.actual(), now);
            case StoreOperation.Settle settle ->
                applySettle(
                        settle, null, limiters, item, limit, generationId == settle.generationId() ? limiter : null);
            case StoreOperation.ReplaySettle(StoreOperation.Settle settle, CreditDraw draw)
            when precedesReset(settle, generationId, limiters, limit) ->
                applySettle(settle.withActual(0), draw.asBeforeReset(), limiters, item, limit, null);
            case StoreOperation.ReplaySettle(StoreOperation.Settle settle, CreditDraw draw) ->
                applySettle(
                        settle, draw, limiters, item, limit, generationId == settle.generationId() ? limiter : null);
            case StoreOperation.Refund refund ->
                UsageAccounting.refundCharge(
                                limiters,
                                item,
                                limit,
                                refund.generationId() == 0 || generationId == refund.generationId() ? limiter : null,
                                refund.reservationId(),
                                refund.amount(),
                                0,
                                refund.creditPaid(),
                                now)
                        .negate();
        };
        if (!(update instanceof StoreOperation.Settle settle) || settle.actual() < settle.reserved()) {
            states.onCapacityFreed(item);
        }
        CreditBalance credit = item.usesCredit(limit) ? limiters.findCredit(limit.getUnit(), now) : null;
        return new OperationResult.UpdateResult(
                scope.computeUsage(item.limits(), now),
                limiter == null || !limit.isBudget() ? 0 : limiter.getUnsettledAmount() / limit.getScale(),
                computeDraw(limiters, limit.getUnit(), consumedBefore, creditPaid),
                credit == null || !credit.isGranted() ? BigDecimal.ZERO : credit.getConsumed());
    }

    private boolean precedesReset(
            StoreOperation.Settle settle, long generationId, KeyLimiterStates limiters, Limit limit) {
        return settle.generationId() != 0
                && Math.abs(settle.generationId()) != generationId
                && UsageAccounting.precedesReset(limiters, limit, settle.reservationId(), settle.reserved(), now);
    }

    private BigDecimal applySettle(
            StoreOperation.Settle settle,
            @Nullable CreditDraw replayedDraw,
            KeyLimiterStates limiters,
            ClaimItem item,
            Limit limit,
            @Nullable LimiterState reservedLimiter) {
        return UsageAccounting.settleReservation(
                limiters,
                item,
                limit,
                reservedLimiter,
                settle.reservationId(),
                settle.reserved(),
                settle.creditReservation(),
                settle.actual(),
                settle.chargeNewerLimits(),
                replayedDraw,
                now);
    }

    private BigDecimal getConsumedCredit(KeyLimiterStates limiters, String unit) {
        CreditBalance credit = limiters.findCredit(unit, now);
        return credit == null ? BigDecimal.ZERO : credit.getConsumed();
    }

    private CreditDraw computeDraw(KeyLimiterStates limiters, String unit, BigDecimal consumedBefore, BigDecimal paid) {
        BigDecimal overdraft =
                getConsumedCredit(limiters, unit).subtract(consumedBefore).subtract(paid);
        return new CreditDraw(paid, overdraft.max(BigDecimal.ZERO), false);
    }

    /** Adds the {@link OperationResult.Usage#creditDraws} to {@code draws}. */
    WriteResult applyCredit(ClaimItem item, StoreOperation.ApplyCredit operation, List<CreditDraw> draws) {
        StoredRecord credit = operation.credit();
        IdempotencyEntry entry = IdempotencyEntry.of(credit);
        WriteResult writeResult = checkIdempotency(entry);
        if (writeResult == WriteResult.APPLIED) {
            writes.idempotencyEntries().add(entry);
        }
        if (writeResult == WriteResult.APPLIED && !operation.isErased()) {
            StoredRecord record = UsageAccounting.addCredit(
                    states.getStateForUpdate(item).getLimiters(), item, credit, operation.replayedDraw(), now);
            writes.records().add(record);
            draws.add(new CreditDraw(record.amounts().getFirst().creditPaid(), BigDecimal.ZERO, false));
            states.onCapacityFreed(item);
        }
        return writeResult;
    }

    /** Adds the {@link OperationResult.Usage#creditDraws} to {@code draws}. */
    WriteResult applyCorrection(StoreOperation.ApplyCorrection operation, List<CreditDraw> draws) {
        StoredRecord record = operation.correction();
        IdempotencyEntry entry = IdempotencyEntry.of(record);
        WriteResult writeResult = checkIdempotency(entry);
        if (writeResult != WriteResult.APPLIED) {
            return writeResult;
        }
        List<ClaimItem> items =
                operation.items().stream().map(states::toStoreClock).toList();
        boolean isReplay = !operation.replayedDraws().isEmpty();
        if (!isReplay
                && !UsageAccounting.acceptsCorrection(
                        states.getStateForUpdate(items.getFirst()).getLimiters(),
                        items.getFirst(),
                        record.amounts().getFirst(),
                        now)) {
            return WriteResult.REJECTED;
        }
        for (ClaimItem item : items) {
            KeyLimiterStates limiters = states.getStateForUpdate(item).getLimiters();
            if (item.limits().hasBudget()) {
                // A change of limits may return an overdraft, which is no part of this correction's draw.
                limiters.applyLimits(item.limits(), now);
            }
            for (RecordAmount amount : operation.correction().amounts()) {
                BigDecimal consumedBefore = getConsumedCredit(limiters, amount.unit());
                BigDecimal creditPaid = UsageAccounting.applyCorrection(
                        limiters,
                        item,
                        amount,
                        isReplay ? operation.replayedDraws().get(draws.size()) : null,
                        now);
                draws.add(computeDraw(limiters, amount.unit(), consumedBefore, creditPaid));
                record = record.withCreditPaid(amount.unit(), creditPaid);
            }
            states.onCapacityFreed(item);
        }
        writes.idempotencyEntries().add(entry);
        writes.records().add(record);
        return WriteResult.APPLIED;
    }

    private WriteResult checkIdempotency(IdempotencyEntry entry) {
        for (IdempotencyEntry written : writes.idempotencyEntries()) {
            if (written.quota().equals(entry.quota()) && written.idHash().equals(entry.idHash())) {
                return entry.resolveWriteResult(written.contentHash());
            }
        }
        return entry.resolveWriteResult(rows.findContentHash(entry.quota(), entry.idHash()));
    }

    WriteResult raiseAlert(ClaimItem item, StoreOperation.RaiseAlert operation) {
        WriteResult writeResult = UsageAccounting.setAlertMarker(
                states.getStateForUpdate(item).getLimiters(), item, operation.marker(), now);
        if (writeResult == WriteResult.APPLIED && operation.alert() != null) {
            writes.alerts().add(operation);
        }
        return writeResult;
    }

    void restoreSpend(ClaimItem item, StoreOperation.RestoreSpend operation) {
        KeyLimiterStates limiters = states.getStateForUpdate(item).getLimiters();
        LimiterState budget = limiters.applyLimits(item.limits(), now).getAtOffset(operation.limitIndex());
        budget.advanceTo(now);
        double spent = Math.rint(operation.spent() * budget.getLimit().getScale());

        UsageAccounting.chargeScaledAmount(budget, spent - budget.getSettledAmount(), false);
        UsageAccounting.returnOverdraft(limiters, item, budget, now);
        if (operation.creditConsumed().signum() > 0) {
            limiters.getOrCreateCredit(item.limits(), budget.getLimit().getUnit(), now)
                    .raiseConsumedTo(operation.creditConsumed());
        }
    }
}
