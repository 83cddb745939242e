package dev.agentquota.internal.money;

import dev.agentquota.internal.config.QuotaCatalog;
import dev.agentquota.internal.plan.AmountConverter;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.Costs;
import dev.agentquota.store.DetachedReservation;
import dev.agentquota.store.RecordAmount;
import dev.agentquota.store.RecordKind;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.StoredReservation;
import dev.agentquota.store.UsageScope;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** Settles the reservations of background responses, on whichever node learns their usage. */
public record DetachedSettlements(UsageLedger ledger, QuotaCatalog catalog, Consumer<String> waiterNotifier) {

    /** Returns whether any shard had an open reservation for {@code responseId}. */
    public CompletableFuture<Boolean> settleResponse(String responseId, Costs reported) {
        Costs actual = ledger.getUnits().expandCosts(reported);
        Map<String, UsageScope> scopesByShard = new HashMap<>();
        for (String name : catalog.getNames()) {
            UsageScope scope = catalog.getQuota(name).getConfig().totalScope;
            scopesByShard.putIfAbsent(scope.getShard(), scope);
        }
        return scopesByShard.values().stream()
                .map(scope -> ledger.store
                        .findDetachedReservation(scope, responseId)
                        .thenCompose(found -> found.map(detached -> settleReservation(detached, actual))
                                .orElseGet(() -> CompletableFuture.completedFuture(false))))
                .reduce(
                        CompletableFuture.completedFuture(false),
                        (left, right) -> left.thenCombine(right, Boolean::logicalOr));
    }

    private CompletableFuture<Boolean> settleReservation(DetachedReservation detached, Costs actual) {
        StoredReservation reservation = detached.reservation();
        long admittedAt = detached.admittedAtMicros();
        String id = ledger.createRecordId();
        List<StoredRecord> records =
                reservation.createExpiredRecords(admittedAt, ledger.toEpochDay(admittedAt)).stream()
                        .map(estimate -> new StoredRecord(
                                estimate.quota(),
                                id,
                                reservation.id(),
                                reservation.settledUnits().isEmpty() ? RecordKind.CALL : RecordKind.ADJUSTMENT,
                                admittedAt,
                                estimate.day(),
                                estimate.key(),
                                RecordConverter.withResponseId(estimate.details(), detached.responseId()),
                                estimate.amounts().stream()
                                        .map(amount -> actual.hasUnit(amount.unit())
                                                ? RecordAmount.of(
                                                        amount.unit(),
                                                        AmountConverter.toRecordedAmount(
                                                                actual.getBudgetAmount(amount.unit())))
                                                : amount)
                                        .toList(),
                                estimate.amounts().stream()
                                        .map(RecordAmount::unit)
                                        .anyMatch(unit -> !actual.hasUnit(unit) && !unit.equals(Limit.REQUESTS)),
                                estimate.waitMicros()))
                        .toList();
        Costs unsettled = reservation.settledUnits().stream().reduce(actual, Costs::withoutUnit, Costs::mergeWith);
        return ledger.store
                .settleDetachedReservation(detached, unsettled, records)
                .thenApply(wasOpen -> {
                    if (wasOpen) {
                        ledger.publishSpend(records);
                        reservation.items().stream()
                                .map(item -> item.scope().getQuota())
                                .distinct()
                                .forEach(waiterNotifier);
                    }
                    return wasOpen;
                });
    }
}
