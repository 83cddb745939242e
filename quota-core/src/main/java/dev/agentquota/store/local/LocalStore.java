package dev.agentquota.store.local;

import static java.util.Objects.requireNonNull;

import dev.agentquota.limit.KeyLimiterStates;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimiterState;
import dev.agentquota.store.AcquireResult;
import dev.agentquota.store.AlertMarker;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import dev.agentquota.store.Denial;
import dev.agentquota.store.DetachedReservation;
import dev.agentquota.store.Grant;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.RecordPage;
import dev.agentquota.store.RecordQuery;
import dev.agentquota.store.StateEntry;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.StoredAlert;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.TotalsQuery;
import dev.agentquota.store.UsageReading;
import dev.agentquota.store.UsageScope;
import dev.agentquota.store.WriteResult;
import dev.agentquota.store.usage.ClaimEvaluator;
import dev.agentquota.store.usage.UsageAccounting;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The default, in-memory store. A claim locks its key states in item order, which is consistent across claims, checks
 * every limit, and only then charges, so no call observes a charge that is later rolled back. A claim with
 * a reservation first takes the lock of the {@link ChangeFeed}.
 */
public final class LocalStore implements QuotaStore {
    private final Map<String, Map<String, KeyStateTable>> tables = new ConcurrentHashMap<>();
    private final UsageAccounting.ReceiptCollector<LocalKeyState, LocalGrant> receiptCollector =
            (previous, item, itemIndex, keyState, limiter, reservationId, creditReservation) -> new LocalGrant(
                    this, item, itemIndex, keyState, limiter, reservationId, creditReservation, previous);

    /** The parts that need the host, which {@link #open} supplies. */
    private record Components(
            MemoryLedger ledger,
            ChangeFeed feed,
            LocalReservations reservations,
            LocalAlerts alerts,
            LocalBalances balances) {}

    private @Nullable StoreHost host;
    private @Nullable Components components;

    @Override
    public void open(StoreHost host) {
        this.host = host;
        MemoryLedger ledger = new MemoryLedger(host);
        ChangeFeed feed = new ChangeFeed(ledger);
        components = new Components(
                ledger,
                feed,
                new LocalReservations(this, feed, host),
                new LocalAlerts(feed, host),
                new LocalBalances(this, feed));
    }

    long getNowMicros() {
        return requireNonNull(host).getNowMicros();
    }

    public MemoryLedger getLedger() {
        return requireNonNull(components).ledger;
    }

    public ChangeFeed getFeed() {
        return requireNonNull(components).feed;
    }

    public LocalReservations getReservations() {
        return requireNonNull(components).reservations;
    }

    public LocalAlerts getAlerts() {
        return requireNonNull(components).alerts;
    }

    public LocalBalances getBalances() {
        return requireNonNull(components).balances;
    }

    @Override
    public CompletableFuture<List<AcquireResult>> acquireBatch(List<Claim> claims) {
        List<AcquireResult> results = new ArrayList<>(claims.size());
        for (Claim claim : claims) {
            AcquireResult result = tryAcquire(claim);
            results.add(result);
            if (result instanceof Denial) {
                break;
            }
        }
        return CompletableFuture.completedFuture(results);
    }

    @Override
    public boolean isSynchronous() {
        return true;
    }

    @Override
    public AcquireResult tryAcquire(Claim claim) {
        Limit limit = claim.getSimpleLimit();
        if (limit == null) {
            return acquireGeneralClaim(claim);
        }
        // Fast path: a simple claim needs no array of locked states.
        ClaimItem item = claim.getItem(0);
        long now = limit.isConcurrency() ? 0 : getNowMicros();
        LocalKeyState keyState = lockKeyState(item);
        if (keyState == null) {
            return Denial.of(Denial.Kind.TOO_MANY_KEYS, 0);
        }
        try {
            LimiterState limiter = keyState.applyLimits(item.limits(), now);
            limiter.advanceTo(now);
            if (!limiter.isUsageAtMost(claim.getSimpleMaxUsage())) {
                return ClaimEvaluator.buildDenial(claim, new LocalKeyState[] {keyState}, now);
            }
            boolean needsReservation = item.needsReservation(limit);
            long reservationId =
                    UsageAccounting.chargeScaledAmount(limiter, claim.getSimpleScaledCost(), needsReservation);
            return needsReservation
                    ? new LocalGrant(this, item, 0, keyState, limiter, reservationId, null, null)
                    : Grant.NO_OP;
        } finally {
            keyState.unlock();
        }
    }

    private AcquireResult acquireGeneralClaim(Claim claim) {
        AcquireResult result = claim.getReservationRequest() != null
                        || (getFeed().getListener().isPersistent() && chargesBudget(claim))
                ? getReservations().acquire(claim)
                : evaluateClaim(claim, true, getNowMicros());
        for (int i = 0; result instanceof Grant && i < claim.size(); i++) {
            notifyHighFinalCosts(claim.getItem(i));
        }
        return result;
    }

    /** Returns whether a claim charges an enforced or a tracked budget. */
    public static boolean chargesBudget(Claim claim) {
        for (int i = 0; i < claim.size(); i++) {
            if (claim.getItem(i).limits().hasBudget()
                    && claim.getItem(i).limitFilter() != ClaimItem.LimitFilter.CONCURRENCY) {
                return true;
            }
        }
        return false;
    }

    @Override
    public CompletableFuture<Optional<Denial>> checkClaim(Claim claim) {
        return CompletableFuture.completedFuture(
                evaluateClaim(claim, false, getNowMicros()) instanceof Denial denial
                        ? Optional.of(denial)
                        : Optional.empty());
    }

    AcquireResult evaluateClaim(Claim claim, boolean charge, long now) {
        LocalKeyState[] keyStates = new LocalKeyState[claim.size()];
        int lockedCount = 0;
        try {
            for (; lockedCount < keyStates.length; lockedCount++) {
                LocalKeyState keyState = lockKeyState(claim.getItem(lockedCount));
                if (keyState == null) {
                    return Denial.of(Denial.Kind.TOO_MANY_KEYS, lockedCount);
                }
                keyStates[lockedCount] = keyState;
            }
            if (!ClaimEvaluator.hasCapacity(claim, keyStates, now)) {
                return ClaimEvaluator.buildDenial(claim, keyStates, now);
            }
            return charge
                    ? toGrantOrNoOp(UsageAccounting.chargeClaim(claim, keyStates, now, receiptCollector))
                    : Grant.NO_OP;
        } finally {
            for (int i = 0; i < lockedCount; i++) {
                keyStates[i].unlock();
            }
        }
    }

    private void notifyHighFinalCosts(ClaimItem item) {
        for (int i = 0; item.limits().enforcesBudget() && i < item.limits().getNonLoanCount(); i++) {
            Limit limit = item.limits().get(i);
            if (limit.isBudget() && !item.needsReservation(limit)) {
                notifyIfHighSpend(item, limit);
            }
        }
    }

    void notifyIfHighSpend(ClaimItem item, Limit budget) {
        LocalKeyState keyState = resolveTier(item.scope()).table.lockIfPresent(item.key());
        if (keyState != null) {
            LimiterState limiter = keyState.findCompatible(budget);
            boolean isHigh = limiter != null && item.exceedsAlertThreshold(limiter.getLimit(), limiter.getUsedAmount());
            keyState.unlock();
            if (isHigh) {
                requireNonNull(host).onHighSpend(item);
            }
        }
    }

    private static Grant toGrantOrNoOp(@Nullable LocalGrant grant) {
        return grant == null ? Grant.NO_OP : grant;
    }

    private @Nullable LocalKeyState lockKeyState(ClaimItem item) {
        KeyStateTable.Tier tier = resolveTier(item.scope());
        return tier.table.lockOrCreate(item.key(), tier, item.getMaxKeys());
    }

    /** Locks an item's state for a write that must not fail, ignoring {@code maxKeys}. The key keeps its tier. */
    LocalKeyState lockIgnoringMaxKeys(ClaimItem item) {
        KeyStateTable.Tier tier = resolveTier(item.scope());
        LocalKeyState keyState = tier.table.lockIfPresent(item.key());
        return keyState != null
                ? keyState
                : requireNonNull(tier.table.lockOrCreate(item.key(), tier, Integer.MAX_VALUE));
    }

    private KeyStateTable.Tier resolveTier(UsageScope scope) {
        return scope.getAttachment() instanceof KeyStateTable.Tier tier && tier.table.store == this
                ? tier
                : attachTier(scope);
    }

    private KeyStateTable.Tier attachTier(UsageScope scope) {
        KeyStateTable.Tier tier = getTable(scope.getQuota(), scope.getName()).getOrCreateTier(scope.getTier());
        scope.setAttachment(tier);
        return tier;
    }

    KeyStateTable getTable(String quota, String scope) {
        return tables.computeIfAbsent(quota, _ -> new ConcurrentHashMap<>())
                .computeIfAbsent(scope, _ -> new KeyStateTable(this, requireNonNull(host)));
    }

    Set<String> getQuotaNames() {
        return tables.keySet();
    }

    /** Returns a quota's tables by scope name. */
    Map<String, KeyStateTable> getTables(String quota) {
        return tables.getOrDefault(quota, Map.of());
    }

    @Override
    public CompletableFuture<List<UsageReading>> readUsage(List<ClaimItem> items) {
        return CompletableFuture.completedFuture(
                items.stream().map(this::readItem).toList());
    }

    @Override
    public double[] getCachedUsage(ClaimItem item) {
        return readItem(item).used();
    }

    private UsageReading readItem(ClaimItem item) {
        long now = getNowMicros();
        KeyStateTable.Tier tier = resolveTier(item.scope());
        LocalKeyState keyState = tier.table.lockIfPresent(item.key());
        if (keyState == null) {
            return new UsageReading(
                    new double[item.limits().size()],
                    null,
                    !tier.table.hasKeyCapacity(tier, item.getMaxKeys()),
                    new KeyLimiterStates().computeBudgetStatuses(item.limits(), item.key() != null, now));
        }
        try {
            return new UsageReading(
                    keyState.computeUsage(item.limits(), now),
                    tier.table.getTier(keyState).name,
                    false,
                    keyState.computeBudgetStatuses(item.limits(), item.key() != null, now));
        } finally {
            keyState.unlock();
        }
    }

    @Override
    public void lowerRemaining(ClaimItem item, String unit, double remaining) {
        raiseUsage(item, item.computeUsageForRemaining(unit, remaining));
    }

    /** Raises the usage of each of an item's rates to at least its element of {@code used}. */
    public void raiseUsage(ClaimItem item, double[] used) {
        long now = getNowMicros();
        LocalKeyState keyState = lockIgnoringMaxKeys(item);
        try {
            UsageAccounting.raiseUsage(keyState, item.limits(), used, now);
        } finally {
            keyState.unlock();
        }
    }

    @Override
    public CompletableFuture<Void> resetUsage(UsageScope scope, @Nullable String key) {
        getBalances().resetUsage(scope.getQuota(), key, List.of());
        return CompletableFuture.completedFuture(null);
    }

    @Override
    public CompletableFuture<Void> resetUsage(UsageScope scope, @Nullable String key, StoredRecord reset) {
        getBalances().resetUsage(scope.getQuota(), key, List.of(reset));
        return CompletableFuture.completedFuture(null);
    }

    @Override
    public void evictKey(UsageScope scope, String key) {
        resolveTier(scope).table.evictKey(key);
        ChangeFeed feed = getFeed();
        if (feed.getListener().isPersistent()) {
            feed.runLocked(
                    () -> feed.getListener().onStateChanged(new StateId(scope.getQuota(), scope.getName(), key)));
        }
    }

    @Override
    public CompletableFuture<WriteResult> applyCredit(ClaimItem item, StoredRecord credit) {
        return applyOnce(List.of(item), credit);
    }

    @Override
    public CompletableFuture<WriteResult> applyCorrection(List<ClaimItem> items, StoredRecord correction) {
        return applyOnce(items, correction);
    }

    private CompletableFuture<WriteResult> applyOnce(List<ClaimItem> items, StoredRecord record) {
        return CompletableFuture.completedFuture(getFeed()
                .callLocked(() ->
                        getLedger().applyOnce(record, () -> getBalances().applyOperation(items, record))));
    }

    @Override
    public void eraseKeys(UsageScope scope, KeySelector selector) {
        getFeed().runLocked(() -> {
            getBalances().eraseKeys(scope.getQuota(), selector);
            getLedger().eraseKeys(scope.getQuota(), selector);
        });
    }

    @Override
    public void recordUsage(UsageScope scope, List<StoredRecord> records, Runnable settlement) {
        ChangeFeed feed = getFeed();
        // Appended first, so that a settlement that waits for a commit includes them.
        feed.runLocked(() -> feed.appendRecords(records));
        settlement.run();
        feed.getListener().afterSettlement(false);
    }

    @Override
    public void readTotals(TotalsQuery query, Consumer<LedgerTotal> consumer) {
        for (long day : getFeed().callLocked(() -> getLedger().findDays(query))) {
            getFeed()
                    .callLocked(() -> getLedger().readDay(query.scope().getQuota(), day, query.key()))
                    .forEach(consumer);
        }
    }

    @Override
    public RecordPage listRecords(RecordQuery query) {
        return RecordPager.readPage(
                query,
                (position, maxCount) -> getFeed().callLocked(() -> getLedger().readBatch(query, position, maxCount)));
    }

    @Override
    public CompletableFuture<Optional<DetachedReservation>> findDetachedReservation(
            UsageScope scope, String responseId) {
        return CompletableFuture.completedFuture(getReservations().findDetached(responseId));
    }

    @Override
    public CompletableFuture<Boolean> settleDetachedReservation(
            DetachedReservation detached, Costs actual, List<StoredRecord> records) {
        return CompletableFuture.completedFuture(getReservations().settleDetached(detached, actual, records));
    }

    @Override
    public CompletableFuture<WriteResult> raiseAlert(
            ClaimItem item, AlertMarker marker, @Nullable StoredAlert alert, long leaseMicros) {
        return CompletableFuture.completedFuture(getBalances().raiseAlert(item, marker, alert, leaseMicros));
    }

    @Override
    public CompletableFuture<List<StoredAlert>> leaseAlerts(int maxCount, long leaseMicros) {
        return CompletableFuture.completedFuture(getAlerts().leaseAlerts(maxCount, leaseMicros));
    }

    @Override
    public CompletableFuture<Void> renewAlertLease(UsageScope scope, String alertId, long leaseMicros) {
        getAlerts().renewLease(alertId, leaseMicros);
        return CompletableFuture.completedFuture(null);
    }

    @Override
    public CompletableFuture<Void> acknowledgeAlert(UsageScope scope, String alertId) {
        getAlerts().removeAlert(alertId);
        return CompletableFuture.completedFuture(null);
    }

    /** Copies the entries under the lock, so that a slow consumer delays no call. */
    @Override
    public void exportEntries(List<UsageScope> scopes, Consumer<StateEntry> consumer) {
        for (UsageScope scope : scopes) {
            Predicate<String> quotaFilter = scope.getQuota()::equals;
            getFeed()
                    .callLocked(() -> Stream.concat(
                                    getBalances().streamBalances(quotaFilter),
                                    getLedger().copyEntries(quotaFilter).stream())
                            .toList())
                    .forEach(consumer);
        }
    }

    @Override
    public void prepareImport(boolean discardSpend) {
        getFeed().runLocked(() -> {
            if (discardSpend) {
                getBalances().deleteBalances();
                getLedger().clear();
            }
            getBalances().requireEmpty(getLedger().isEmpty());
        });
    }

    @Override
    public void importEntries(Iterator<StateEntry> entries, Function<String, UsageScope> scopeResolver) {

        entries.forEachRemaining(entry -> {
            if (entry instanceof StateEntry.Balances balances) {
                getBalances().importBalances(balances);
            } else {
                getFeed().runLocked(() -> getLedger().importEntry(entry));
            }
        });
    }

    /** Returns the number of keys with state, over all quotas. */
    public long getKeyCount() {
        return tables.values().stream()
                .flatMap(scopes -> scopes.values().stream())
                .mapToLong(KeyStateTable::size)
                .sum();
    }

    @Override
    public void close() {}
}
