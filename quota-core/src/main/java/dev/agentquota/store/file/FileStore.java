package dev.agentquota.store.file;

import static java.util.Objects.requireNonNull;

import dev.agentquota.limit.Limit;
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
import dev.agentquota.store.SharedEntry;
import dev.agentquota.store.SharedEntryStore;
import dev.agentquota.store.StateEntry;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.StoredAlert;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.TotalsQuery;
import dev.agentquota.store.UsageReading;
import dev.agentquota.store.UsageScope;
import dev.agentquota.store.WriteResult;
import dev.agentquota.store.local.LocalReservation;
import dev.agentquota.store.local.LocalStore;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * A single-process store that persists budgets, credits, the ledger and overrides in a directory.
 *
 * <pre>{@code
 * Quotas quotas = Quotas.builder().store(FileStore.in(Path.of("quotas"))).quota(...).build();
 * }</pre>
 *
 * <p>Every claim is decided in memory, as by the local store, and one with no budget does no I/O. A call on a budget is
 * refused while the file cannot be written. Its reservation and its settlement survive the death of the process
 * from the moment that they return. A power failure loses about the last second.
 */
public final class FileStore implements QuotaStore {
    private static final int IMPORT_PAGE_SIZE = 10_000;

    private final Path directory;
    private final boolean standby;
    private final LocalStore memoryStore = new LocalStore();
    private final ScheduledExecutorService workerPool = FileThreadPools.createPool("agent-quota-file", 4);
    private final FileCommitWriter writer;
    private final FileSharedEntryStore sharedEntries;
    private final FileRewriter rewriter;

    /** The parts that exist once the store has started. */
    private record Persistence(FileLedger ledger, FileChangeLog changeLog, MaintenanceTask maintenanceTask) {}

    private @Nullable StoreHost host;
    private volatile @Nullable Persistence persistence;

    // Guarded by this.
    private @Nullable FileStoreException restoreFailure;
    private boolean closed;

    FileStore(Path directory, boolean standby, Supplier<MvStoreFileAccess> fileAccessFactory) {
        this.directory = directory.toAbsolutePath();
        this.standby = standby;
        writer = new FileCommitWriter(this.directory, fileAccessFactory, workerPool);
        sharedEntries = new FileSharedEntryStore(writer);
        rewriter = new FileRewriter(writer, workerPool);
    }

    /**
     * Creates a store in {@code directory}, which is created if absent. Building the quotas opens it, and throws {@link
     * FileStoreException} if it is in use, damaged or not writable.
     */
    public static FileStore in(Path directory) {
        return new FileStore(directory, false, new MvStoreFileAccess.DefaultFactory());
    }

    /**
     * For frameworks: creates a store that behaves as the local store, with no disk access, until it is {@linkplain
     * #start started}.
     */
    public static FileStore standingBy(Path directory) {
        return new FileStore(directory, true, new MvStoreFileAccess.DefaultFactory());
    }

    @Override
    public void open(StoreHost storeHost) {
        host = storeHost;
        memoryStore.open(storeHost);
        if (!standby) {
            start();
        }
    }

    /**
     * Opens the directory and restores its state. Idempotent.
     *
     * @throws FileStoreException if it is in use, damaged or not writable
     */
    public synchronized void start() {
        if (isStarted() || closed) {
            return;
        }
        if (restoreFailure != null) {
            throw restoreFailure;
        }
        StoreHost storeHost = requireNonNull(host);
        FileLedger ledger = new FileLedger(writer, storeHost);
        FileChangeLog changeLog = new FileChangeLog(memoryStore, storeHost, writer, ledger);
        FileRestorer restorer = new FileRestorer(memoryStore, changeLog, storeHost.getNowMicros());
        Map<String, Map<String, SharedEntry>> restoredEntries = new TreeMap<>();
        AtomicBoolean restoreBegan = new AtomicBoolean();
        writer.setChangeLog(changeLog);
        try {
            writer.open(records -> {
                FileMigration.migrateRecords(records);
                restoreBegan.set(true);
                changeLog.recoverLog(records, directory, writer.getStartCount());
                restoredEntries.putAll(sharedEntries.restoreEntries(records, storeHost.getNowMicros()));
                restorer.restoreState(records, ledger);
            });
        } catch (FileStoreException e) {
            // Another attempt would add the restored spend again.
            restoreFailure = restoreBegan.get() ? e : null;
            throw e;
        }
        writer.runIgnoringFailure(() -> writer.awaitCommit(writer.requestCommit()));
        MaintenanceTask maintenanceTask = new MaintenanceTask(storeHost, writer, ledger, workerPool);
        maintenanceTask.start();
        persistence = new Persistence(ledger, changeLog, maintenanceTask);
        restorer.logSummary(directory, restoredEntries);
        storeHost.onSharedEntries(restoredEntries);
    }

    public boolean isStarted() {
        return persistence != null;
    }

    /** Returns the directory's absolute path. */
    public Path directory() {
        return directory;
    }

    /** Returns the error because of which calls on budgets are currently refused, if any. */
    public Optional<FileStoreException> failure() {
        return Optional.ofNullable(writer.getFailure());
    }

    @Override
    public boolean isSynchronous() {
        return true;
    }

    @Override
    public boolean mayBlockOnDisk(Claim claim) {
        return LocalStore.chargesBudget(claim) && isStarted();
    }

    @Override
    public AcquireResult tryAcquire(Claim claim) {
        return mayBlockOnDisk(claim) ? acquireAndPersist(claim, false).join() : memoryStore.tryAcquire(claim);
    }

    @Override
    public CompletableFuture<List<AcquireResult>> acquireBatch(List<Claim> claims) {
        return claims.stream().anyMatch(this::mayBlockOnDisk)
                ? acquireRemaining(claims, new ArrayList<>())
                : memoryStore.acquireBatch(claims);
    }

    private CompletableFuture<List<AcquireResult>> acquireRemaining(List<Claim> claims, List<AcquireResult> results) {
        return acquireAndPersist(claims.get(results.size()), true).thenCompose(result -> {
            results.add(result);
            return result instanceof Denial || results.size() == claims.size()
                    ? CompletableFuture.completedFuture(results)
                    : acquireRemaining(claims, results);
        });
    }

    private CompletableFuture<AcquireResult> acquireAndPersist(Claim claim, boolean isAsync) {
        FileStoreException failure = writer.getFailure();
        if (failure != null && findEnforcedBudgetIndex(claim) >= 0) {
            return CompletableFuture.completedFuture(createUnavailableDenial(claim, failure));
        }
        AcquireResult result = memoryStore.tryAcquire(claim);
        CompletableFuture<Void> commit =
                result instanceof Grant ? getChangeLog().getCommitToAwait(true) : FileChangeLog.COMPLETED;
        if (!(result instanceof Grant grant) || commit.state() == Future.State.SUCCESS) {
            return CompletableFuture.completedFuture(result);
        }
        // Dependent stages may wait for the writer, so they must not run on the writer thread.
        return commit.handleAsync(
                (done, error) -> error == null || findEnforcedBudgetIndex(claim) < 0
                        ? grant
                        : cancelAndDeny(claim, grant, error),
                isAsync && !commit.isDone() ? workerPool : Runnable::run);
    }

    private Denial cancelAndDeny(Claim claim, Grant grant, Throwable error) {
        if (grant instanceof LocalReservation reservation) {
            reservation.cancel();
        } else {
            grant.close(Costs.NONE);
        }
        // Other calls may be waiting for the released slots.
        workerPool.execute(() -> IntStream.range(0, claim.size())
                .mapToObj(claim::getItem)
                .forEach(item -> requireNonNull(host).wakeWaiters(item.scope().getQuota(), item.key())));
        return createUnavailableDenial(claim, writer.translateError(error));
    }

    private static Denial createUnavailableDenial(Claim claim, FileStoreException cause) {
        return Denial.ofUnavailable(findEnforcedBudgetIndex(claim), cause.getClientMessage(), Limit.FOREVER);
    }

    /**
     * Returns the index of the first item with an enforced budget, or -1. A budget that is only tracked never refuses a
     * call.
     */
    private static int findEnforcedBudgetIndex(Claim claim) {
        return IntStream.range(0, claim.size())
                .filter(i -> claim.getItem(i).isEnforced()
                        && claim.getItem(i).limits().enforcesBudget())
                .findFirst()
                .orElse(-1);
    }

    @Override
    public CompletableFuture<Optional<Denial>> checkClaim(Claim claim) {
        return memoryStore.checkClaim(claim);
    }

    @Override
    public CompletableFuture<List<UsageReading>> readUsage(List<ClaimItem> items) {
        return memoryStore.readUsage(items);
    }

    @Override
    public double[] getCachedUsage(ClaimItem item) {
        return memoryStore.getCachedUsage(item);
    }

    @Override
    public void lowerRemaining(ClaimItem item, String unit, double remaining) {
        memoryStore.lowerRemaining(item, unit, remaining);
    }

    @Override
    public CompletableFuture<Void> resetUsage(UsageScope scope, @Nullable String key) {
        return applyAndCommit(() -> memoryStore.resetUsage(scope, key));
    }

    @Override
    public CompletableFuture<Void> resetUsage(UsageScope scope, @Nullable String key, StoredRecord reset) {
        return applyAndCommit(() -> memoryStore.resetUsage(scope, key, reset));
    }

    /** Replaces the selected stored states of a quota with those in memory, one page at a time. */
    private void rewriteStates(String quota, KeySelector selector) {
        FileChangeLog changeLog = getChangeLog();
        writer.editRange(
                RecordRange.ofPrefix(
                        selector.includesSubkeys()
                                ? RecordNames.of(RecordNames.BUDGETS, quota)
                                : RecordNames.of(RecordNames.BUDGETS, quota, selector.key())),
                (_, page) -> memoryStore
                        .getFeed()
                        .runLocked(() -> page.stream()
                                .map(entry -> RecordNames.toStateId(entry.getKey()))
                                .filter(id -> selector.matches(id.key()))
                                .forEach(changeLog::onStateChanged)));
    }

    /** Makes a change in memory unless writing is known to be failing, and completes when it is committed. */
    private <T> CompletableFuture<T> applyAndCommit(Supplier<CompletableFuture<T>> change) {
        return !isStarted()
                ? change.get()
                : writer.runIfWritable(() -> change.get().thenCompose(this::commitWithResult));
    }

    private <T> CompletableFuture<T> commitWithResult(T result) {
        return writer.requestCommit().handleAsync((_, error) -> writer.requireKnownOutcome(result, error), workerPool);
    }

    @Override
    public void evictKey(UsageScope scope, String key) {
        memoryStore.evictKey(scope, key);
    }

    @Override
    public CompletableFuture<WriteResult> applyCredit(ClaimItem item, StoredRecord credit) {
        return isStarted() ? applyOnce(List.of(item), credit) : memoryStore.applyCredit(item, credit);
    }

    @Override
    public CompletableFuture<WriteResult> applyCorrection(List<ClaimItem> items, StoredRecord correction) {
        return isStarted() ? applyOnce(items, correction) : memoryStore.applyCorrection(items, correction);
    }

    private CompletableFuture<WriteResult> applyOnce(List<ClaimItem> items, StoredRecord record) {
        return writer.applyChange(records -> {
            // Applies the staged changes before the lock is taken, so that calls wait only for one lookup.
            var _ = records.getFile();
            return memoryStore
                    .getFeed()
                    .callLocked(() -> FileLedger.applyOnce(
                            records,
                            record,
                            getChangeLog(),
                            () -> memoryStore.getBalances().applyOperation(items, record)));
        });
    }

    /** Returns the ledger in the file, or null in standby. */
    private @Nullable FileLedger findLedger() {
        Persistence current = persistence;
        return current == null ? null : current.ledger;
    }

    @Override
    public void eraseKeys(UsageScope scope, KeySelector selector) {
        FileLedger ledger = findLedger();
        if (ledger == null) {
            memoryStore.eraseKeys(scope, selector);
            return;
        }
        writer.runAndWait(_ -> memoryStore.getBalances().eraseKeys(scope.getQuota(), selector));
        // The file may still have expired states that memory has evicted.
        rewriteStates(scope.getQuota(), selector);
        ledger.eraseKeys(scope.getQuota(), selector);
        rewriter.rewriteFile();
    }

    @Override
    public void recordUsage(UsageScope scope, List<StoredRecord> records, Runnable settlement) {
        memoryStore.recordUsage(scope, records, settlement);
    }

    @Override
    public void readTotals(TotalsQuery query, Consumer<LedgerTotal> consumer) {
        FileLedger ledger = findLedger();
        if (ledger == null) {
            memoryStore.readTotals(query, consumer);
        } else {
            ledger.readTotals(query, consumer);
        }
    }

    @Override
    public RecordPage listRecords(RecordQuery query) {
        FileLedger ledger = findLedger();
        return ledger == null ? memoryStore.listRecords(query) : ledger.listRecords(query);
    }

    @Override
    public CompletableFuture<Optional<DetachedReservation>> findDetachedReservation(
            UsageScope scope, String responseId) {
        return memoryStore.findDetachedReservation(scope, responseId);
    }

    @Override
    public CompletableFuture<Boolean> settleDetachedReservation(
            DetachedReservation detached, Costs actual, List<StoredRecord> records) {
        return memoryStore.settleDetachedReservation(detached, actual, records);
    }

    @Override
    public CompletableFuture<WriteResult> raiseAlert(
            ClaimItem item, AlertMarker marker, @Nullable StoredAlert alert, long leaseMicros) {
        return writer.runIfWritable(() -> memoryStore
                .raiseAlert(item, marker, alert, leaseMicros)
                .thenCompose(result -> result == WriteResult.APPLIED && isStarted()
                        ? commitWithResult(result)
                        : CompletableFuture.completedFuture(result)));
    }

    @Override
    public CompletableFuture<List<StoredAlert>> leaseAlerts(int maxCount, long leaseMicros) {
        return memoryStore.leaseAlerts(maxCount, leaseMicros);
    }

    @Override
    public CompletableFuture<Void> renewAlertLease(UsageScope scope, String alertId, long leaseMicros) {
        return memoryStore.renewAlertLease(scope, alertId, leaseMicros);
    }

    @Override
    public CompletableFuture<Void> acknowledgeAlert(UsageScope scope, String alertId) {
        CompletableFuture<Void> removal = memoryStore.acknowledgeAlert(scope, alertId);
        return isStarted() ? removal.thenCompose(this::commitWithResult) : removal;
    }

    @Override
    public void exportEntries(List<UsageScope> scopes, Consumer<StateEntry> consumer) {
        FileLedger ledger = findLedger();
        if (ledger == null) {
            memoryStore.exportEntries(scopes, consumer);
        } else {
            rewriter.runWithSnapshot(() -> scopes.forEach(scope -> ledger.exportQuota(scope.getQuota(), consumer)));
        }
    }

    @Override
    public void startPersistence() {
        start();
    }

    @Override
    public void prepareImport(boolean discardSpend) {
        FileLedger ledger = requireNonNull(findLedger(), "The file store is closed");
        if (discardSpend) {
            memoryStore.getBalances().deleteBalances();
            ledger.deleteSpend();
        }
        memoryStore.getBalances().requireEmpty(ledger.isEmpty());
    }

    @Override
    public void importEntries(Iterator<StateEntry> entries, Function<String, UsageScope> scopeResolver) {
        FileLedger ledger = requireNonNull(findLedger());
        while (entries.hasNext()) {
            List<StateEntry> page = new ArrayList<>();
            while (entries.hasNext() && page.size() < IMPORT_PAGE_SIZE) {
                page.add(entries.next());
                if (page.getLast() instanceof StateEntry.Balances balances) {
                    memoryStore.getBalances().importBalances(balances);
                }
            }
            writer.runAndWait(records -> ledger.importEntries(records, page));
        }
    }

    @Override
    public SharedEntryStore getSharedEntryStore() {
        return sharedEntries;
    }

    FileChangeLog getChangeLog() {
        return requireNonNull(persistence).changeLog;
    }

    MaintenanceTask getMaintenanceTask() {
        return requireNonNull(persistence).maintenanceTask;
    }

    /** Runs {@code action} while no write is in progress. */
    <T> T callOnWriterThread(Supplier<T> action) {
        return writer.callAndWait(records -> action.get());
    }

    /**
     * Writes all changes, and unlocks the directory. Later settlements are written unless another
     * store has opened it.
     */
    @Override
    public synchronized void close() {
        Persistence current = persistence;
        if (current != null && !closed) {
            current.maintenanceTask.stop();
            current.changeLog.stop();
            writer.close();
        }
        closed = true;
    }
}
