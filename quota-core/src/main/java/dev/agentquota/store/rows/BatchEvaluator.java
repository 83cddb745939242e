package dev.agentquota.store.rows;

import static java.util.Objects.requireNonNullElse;

import dev.agentquota.limit.CreditBalance;
import dev.agentquota.limit.CreditBalance.CreditDraw;
import dev.agentquota.limit.KeyLimiterStates;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.limit.LimiterState;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Denial;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.UsageReading;
import dev.agentquota.store.WriteResult;
import dev.agentquota.store.remote.protocol.AcquireSequence;
import dev.agentquota.store.remote.protocol.ChargeReceipt;
import dev.agentquota.store.remote.protocol.OperationBatch;
import dev.agentquota.store.remote.protocol.OperationResult;
import dev.agentquota.store.remote.protocol.StoreBackend;
import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.usage.ClaimEvaluator;
import dev.agentquota.store.usage.KeyId;
import dev.agentquota.store.usage.KeyState;
import dev.agentquota.store.usage.ScopeState;
import dev.agentquota.store.usage.UsageAccounting;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.function.IntFunction;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Evaluates one batch on serialized rows. A backend locks the rows of {@link #getRequiredKeys} in a consistent order,
 * calls {@code evaluateBatch}, writes the rows of the {@link BatchOutcome}, and commits once.
 *
 * <p>Each row is decoded and encoded at most once, and the whole batch uses one timestamp. Evaluation writes nothing to
 * the store, so a rolled-back transaction can be retried. Each node orders its own waiters.
 */
public final class BatchEvaluator implements LedgerEvaluator.StateAccess {
    /**
     * The results and writes of a batch.
     *
     * @param changedRows the rows to write; one that has already expired may be deleted instead
     * @param freedKeys for {@link StoreBackend.Listener#onCapacityFreed} on the other nodes
     * @param resetKeys for {@link StoreBackend.Listener#onReset} on the other nodes
     *
     */
    public record BatchOutcome(
            List<OperationResult> results,
            Map<KeyId, KeyStateRow> changedRows,
            Set<KeyId> freedKeys,
            Set<KeyId> resetKeys,
            LedgerWrites ledgerWrites) {}

    private record LoadedRow(@Nullable KeyStateRow original, KeyState state) {}

    private record Tier(String quota, String name) {}

    private final OperationBatch batch;
    private final RowSnapshot rows;
    private final ClusterWaitQueue waitQueue;
    private final long nodeId;
    private final long now;
    private final long leaseExpiresAt;
    private final Map<KeyId, LoadedRow> loadedRows = new HashMap<>();
    private final IdentityHashMap<LimitSet, LimitSet> storeClockLimits = new IdentityHashMap<>();
    private final Map<Tier, Integer> initialLiveKeyCounts = new HashMap<>();
    private final Set<KeyId> changedKeys = new HashSet<>();
    private final Set<KeyId> freedKeys = new HashSet<>();
    private final Set<KeyId> resetKeys = new HashSet<>();
    private final LedgerEvaluator ledger;

    private BatchEvaluator(
            OperationBatch batch,
            RowSnapshot rows,
            ClusterWaitQueue waitQueue,
            long nodeId,
            long leaseMicros,
            long now) {
        this.batch = batch;
        this.rows = rows;
        this.waitQueue = waitQueue;
        this.nodeId = nodeId;
        this.now = now;
        this.leaseExpiresAt = now + leaseMicros;
        this.ledger = new LedgerEvaluator(rows, this, now);
    }

    /** Returns the ids of the rows that a batch needs. */
    public static Set<KeyId> getRequiredKeys(OperationBatch batch) {
        return streamItems(batch).map(KeyId::of).collect(Collectors.toSet());
    }

    /** Returns the claim items of all operations in a batch. */
    public static Stream<ClaimItem> streamItems(OperationBatch batch) {
        return batch.operations().stream().mapMulti((operation, items) -> {
            switch (operation) {
                case StoreOperation.ClaimOperation claimOperation ->
                    claimOperation.claim().getItems().forEach(items);
                case StoreOperation.ApplyCorrection correction ->
                    correction.items().forEach(items);
                case StoreOperation.ItemOperation itemOperation -> items.accept(itemOperation.item());
                case StoreOperation.Commit commit -> commit.updates().forEach(update -> items.accept(update.item()));
            }
        });
    }

    /** Returns the ids of the existing reservations that a batch may change. */
    public static List<ReservationId> getRequiredReservations(OperationBatch batch) {
        return batch.operations().stream()
                .<ReservationId>mapMulti((operation, ids) -> {
                    if (operation instanceof StoreOperation.Commit commit && commit.reservationChange() != null) {
                        ids.accept(commit.reservationChange().id());
                    }
                })
                .toList();
    }

    /** Returns the quotas to which a batch may append records. */
    public static Set<String> getRecordedQuotas(OperationBatch batch) {
        return batch.operations().stream()
                .flatMap(operation -> switch (operation) {
                    case StoreOperation.Commit commit -> commit.records().stream();
                    case StoreOperation.ApplyCredit apply -> Stream.of(apply.credit());
                    case StoreOperation.ApplyCorrection apply -> Stream.of(apply.correction());
                    case StoreOperation.Reset reset -> Stream.ofNullable(reset.record());
                    default -> Stream.empty();
                })
                .map(StoredRecord::quota)
                .collect(Collectors.toSet());
    }

    /** Evaluates a node's batch at {@code now} on the store's clock. */
    public static BatchOutcome evaluateBatch(
            OperationBatch batch, RowSnapshot rows, long nodeId, long leaseMicros, long now) {
        return evaluateBatch(
                batch, rows, new ClusterWaitQueue(nodeId, now, id -> new byte[0]), nodeId, leaseMicros, now);
    }

    /** Evaluates a batch for a backend that stores the cluster's wait queue with its rows. */
    public static BatchOutcome evaluateBatch(
            OperationBatch batch,
            RowSnapshot rows,
            ClusterWaitQueue waitQueue,
            long nodeId,
            long leaseMicros,
            long now) {
        return new BatchEvaluator(batch, rows, waitQueue, nodeId, leaseMicros, now).evaluateBatch();
    }

    private BatchOutcome evaluateBatch() {
        List<OperationResult> results = new ArrayList<>();
        AcquireSequence acquireSequence = new AcquireSequence();
        for (StoreOperation operation : batch.operations()) {
            results.add(
                    switch (operation) {
                        case StoreOperation.Acquire acquire ->
                            acquireSequence.evaluateNext(
                                    acquire, () -> acquireClaim(acquire, toStoreClock(acquire.claim())));
                        case StoreOperation.Check check -> checkClaim(toStoreClock(check.claim()));

                        case StoreOperation.Commit commit -> ledger.applyCommit(commit);
                        case StoreOperation.ItemOperation itemOperation -> applyItemOperation(itemOperation);
                    });
        }
        freedKeys.forEach(waitQueue::onCapacityFreed);
        Map<KeyId, KeyStateRow> encodedRows = new HashMap<>();
        for (KeyId id : changedKeys) {
            encodedRows.put(id, KeyStateRow.of(getKeyState(id), now));
        }
        return new BatchOutcome(results, encodedRows, freedKeys, resetKeys, ledger.writes);
    }

    private OperationResult acquireClaim(StoreOperation.Acquire acquire, Claim claim) {
        for (int itemIndex = 0; itemIndex < claim.size(); itemIndex++) {
            ClaimItem item = claim.getItem(itemIndex);
            if (isMaxKeysReached(item)) {
                return new OperationResult.TooManyKeys(itemIndex);
            }
            changedKeys.add(KeyId.of(item));
            getKeyState(KeyId.of(item)).setTier(item.scope().getTier());
        }
        KeyLimiterStates[] itemLimiters = getItemLimiters(claim);
        if (!ClaimEvaluator.hasCapacity(claim, itemLimiters, now)) {
            OperationResult.NoCapacity denialResult = buildDenialResult(claim, itemLimiters);
            waitQueue.onDenied(acquire, claim, itemLimiters, denialResult.itemIndex(), denialResult.limitIndex());
            return denialResult;
        }
        ClusterWaitQueue.YieldDecision yieldDecision = waitQueue.yieldToWaiter(acquire, claim, itemLimiters);
        if (yieldDecision != null) {
            waitQueue.onDenied(acquire, claim, itemLimiters, yieldDecision.itemIndex(), yieldDecision.limitIndex());
            return yieldDecision.probedAt() == StoreOperation.Acquire.NOT_CONTENDED
                    ? new OperationResult.NoCapacity(
                            yieldDecision.itemIndex(),
                            yieldDecision.limitIndex(),
                            ClusterWaitQueue.RECHECK_DELAY_MICROS,
                            yieldDecision.retryAfterMicros(),
                            0,
                            null,
                            computeUsage(claim))
                    : new OperationResult.Retry(yieldDecision.probedAt(), computeUsage(claim));
        }
        List<ChargeReceipt> receipts = requireNonNullElse(
                UsageAccounting.<KeyLimiterStates, List<ChargeReceipt>>chargeClaim(
                        claim, itemLimiters, now, this::addReceipt),
                List.of());
        if (acquire.reservation() != null) {
            ledger.addReservation(acquire.reservation(), receipts);
        }
        waitQueue.onGranted(claim, itemLimiters);
        return new OperationResult.Granted(receipts, computeUsage(claim));
    }

    private List<ChargeReceipt> addReceipt(
            @Nullable List<ChargeReceipt> previous,
            ClaimItem item,
            int itemIndex,
            KeyLimiterStates limiters,
            LimiterState limiter,
            long reservationId,
            CreditBalance.@Nullable CreditReservation creditReservation) {
        ScopeState scope = getScopeState(item);
        if (limiter.getLimit().isConcurrency() && item.needsReservation(limiter.getLimit())) {
            long scaledCost = (long) limiter.getLimit().toScaledAmount(item.getCost(limiter.getLimit()));
            scope.updateLease(limiter.getLimit(), nodeId, leaseExpiresAt, heldAmount -> heldAmount + scaledCost);
        }
        List<ChargeReceipt> receipts = previous == null ? new ArrayList<>() : previous;
        receipts.add(new ChargeReceipt(
                itemIndex,
                limiters.getAll().indexOf(limiter),
                scope.getOrAssignGenerationId(limiter),
                reservationId,
                creditReservation));
        return receipts;
    }

    private OperationResult checkClaim(Claim claim) {
        KeyLimiterStates[] itemLimiters = getItemLimiters(claim);
        return ClaimEvaluator.hasCapacity(claim, itemLimiters, now)
                ? OperationResult.NOTHING
                : buildDenialResult(claim, itemLimiters);
    }

    private OperationResult.NoCapacity buildDenialResult(Claim claim, KeyLimiterStates[] itemLimiters) {
        Denial denial = ClaimEvaluator.buildDenial(claim, itemLimiters, now);
        int limitIndex =
                claim.getItem(denial.itemIndex()).limits().getEnforced().indexOf(denial.limit());
        return new OperationResult.NoCapacity(
                denial.itemIndex(),
                limitIndex,
                denial.wakeAfterMicros(),
                denial.retryAfterMicros(),
                denial.minWaitMicros(),
                denial.budgetStatus(),
                computeUsage(claim));
    }

    private OperationResult applyItemOperation(StoreOperation.ItemOperation operation) {
        ClaimItem item = toStoreClock(operation.item());
        KeyId id = KeyId.of(item);
        KeyState state = getKeyState(id);
        ScopeState scope = operation.isWrite() ? getStateForUpdate(item) : getScopeState(item);
        WriteResult writeResult = WriteResult.APPLIED;
        List<CreditDraw> creditDraws = new ArrayList<>(0);
        switch (operation) {
            case StoreOperation.Settle settle -> ledger.applyUpdate(settle);
            case StoreOperation.UpdateLease lease -> {
                if (scope.updateLease(
                                item.limits().get(lease.limitIndex()),
                                nodeId,
                                leaseExpiresAt,
                                _ -> lease.scaledAmount())
                        < 0) {
                    freedKeys.add(id);
                }
            }
            case StoreOperation.RaiseUsage raise ->
                UsageAccounting.raiseUsage(scope.getLimiters(), item.limits(), raise.amounts(), now);
            case StoreOperation.AddUsage add -> UsageAccounting.addUsage(scope.getLimiters(), item, add.amounts(), now);
            case StoreOperation.Reset reset -> {
                resetUsage(id);
                if (reset.record() != null) {
                    ledger.writes.records().add(reset.record());
                }
            }
            case StoreOperation.Delete _ -> state.resetUsage(now);
            case StoreOperation.ApplyCredit apply -> writeResult = ledger.applyCredit(item, apply, creditDraws);
            case StoreOperation.ApplyCorrection correction ->
                writeResult = ledger.applyCorrection(correction, creditDraws);
            case StoreOperation.RaiseAlert raise -> writeResult = ledger.raiseAlert(item, raise);
            case StoreOperation.RestoreSpend restore -> ledger.restoreSpend(item, restore);
            case StoreOperation.Read _, StoreOperation.Inspect _ -> {}
            // Registrations expire by their TTL, and preemption is not requested across nodes.
            case StoreOperation.Deregister _, StoreOperation.OfferSlot _ -> {}
        }
        double[] used = scope.computeUsage(item.limits(), now);
        return new OperationResult.Usage(
                operation instanceof StoreOperation.Inspect
                        ? new UsageReading(
                                used,
                                isLive(state) ? state.getTier() : null,
                                isMaxKeysReached(item),
                                scope.getLimiters().computeBudgetStatuses(item.limits(), item.key() != null, now))
                        : UsageReading.of(used),
                writeResult,
                creditDraws);
    }

    private void resetUsage(KeyId id) {
        resetKeys.add(id);
        if (id.key() == null) {
            changedKeys.addAll(rows.lockAllKeys(id.quota()));
        }
        for (KeyId other : changedKeys) {
            if (id.key() == null ? other.quota().equals(id.quota()) : other.equals(id)) {
                getKeyState(other).resetUsage(now);
            }
        }
    }

    private boolean isMaxKeysReached(ClaimItem item) {
        if (item.key() == null || item.exemptFromMaxKeys() || isLive(getKeyState(KeyId.of(item)))) {
            return false;
        }
        Tier tier = new Tier(item.scope().getQuota(), item.scope().getTier());
        int liveKeyCount =
                initialLiveKeyCounts.computeIfAbsent(tier, _ -> rows.countLiveKeys(tier.quota, tier.name, now));
        return liveKeyCount + changedKeys.size() >= item.getMaxKeys()
                && liveKeyCount + computeLiveKeyDelta(tier) >= item.getMaxKeys();
    }

    /** Returns the change in a tier's live key count during this batch. */
    private int computeLiveKeyDelta(Tier tier) {
        int delta = 0;
        for (KeyId id : changedKeys) {
            if (id.key() != null && id.quota().equals(tier.quota)) {
                LoadedRow row = loadRow(id);
                delta += row.state.getTier().equals(tier.name) && isLive(row.state) ? 1 : 0;
                delta -= row.original != null
                                && row.original.tier().equals(tier.name)
                                && row.original.activeUntil() > now
                        ? 1
                        : 0;
            }
        }
        return delta;
    }

    private boolean isLive(KeyState state) {
        return state.computeActiveUntil(now) > now;
    }

    private KeyLimiterStates[] getItemLimiters(Claim claim) {
        return mapItems(
                claim, KeyLimiterStates[]::new, item -> getScopeState(item).applyLimits(item.limits(), now));
    }

    private List<double[]> computeUsage(Claim claim) {
        return Arrays.asList(
                mapItems(claim, double[][]::new, item -> getScopeState(item).computeUsage(item.limits(), now)));
    }

    private ScopeState getScopeState(ClaimItem item) {
        ScopeState scope =
                getKeyState(KeyId.of(item)).getOrCreateScope(item.scope().getName());
        scope.getLimiters().adoptEqualLimits(item.limits());
        return scope;
    }

    private KeyState getKeyState(KeyId id) {
        return loadRow(id).state;
    }

    private LoadedRow loadRow(KeyId id) {
        return loadedRows.computeIfAbsent(id, _ -> {
            KeyStateRow row = rows.getRow(id);
            return new LoadedRow(row, row == null ? new KeyState() : KeyState.decode(row.state(), now));
        });
    }

    private Claim toStoreClock(Claim claim) {
        return new Claim(
                mapItems(claim, ClaimItem[]::new, this::toStoreClock), claim.getUrgency(), claim.getWaitingSince());
    }

    @Override
    public ScopeState getStateForUpdate(ClaimItem item) {
        KeyId id = KeyId.of(item);
        if (changedKeys.add(id) && !isLive(getKeyState(id))) {
            getKeyState(id).setTier(item.scope().getTier());
        }
        return getScopeState(item);
    }

    @Override
    public void onCapacityFreed(ClaimItem item) {
        freedKeys.add(KeyId.of(item));
    }

    @Override
    public ClaimItem toStoreClock(ClaimItem item) {
        return item.withLimits(storeClockLimits.computeIfAbsent(
                item.limits(), limits -> limits.withStoreClock(batch.getLimitsEffectiveTime(limits))));
    }

    private static <T> T[] mapItems(Claim claim, IntFunction<T[]> arrayFactory, Function<ClaimItem, T> mapper) {
        T[] results = arrayFactory.apply(claim.size());
        Arrays.setAll(results, i -> mapper.apply(claim.getItem(i)));
        return results;
    }
}
