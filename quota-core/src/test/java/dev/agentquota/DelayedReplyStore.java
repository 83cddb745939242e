package dev.agentquota;

import dev.agentquota.store.AcquireResult;
import dev.agentquota.store.AlertMarker;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import dev.agentquota.store.Denial;
import dev.agentquota.store.DetachedReservation;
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
import dev.agentquota.store.local.LocalStore;
import java.util.ArrayDeque;
import java.util.Iterator;
import java.util.List;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;

/**
 * Simulates a remote store: decides claims immediately, but queues each reply until the test delivers it, so that other
 * events can occur while a batch is in flight.
 */
final class DelayedReplyStore implements QuotaStore {
    final LocalStore delegate = new LocalStore();
    final Queue<Runnable> pendingReplies = new ArrayDeque<>();
    Runnable onAcquire = () -> {};

    @Override
    public void open(StoreHost host) {
        delegate.open(host);
    }

    @Override
    public CompletableFuture<List<AcquireResult>> acquireBatch(List<Claim> claims) {
        onAcquire.run();
        List<AcquireResult> results = delegate.acquireBatch(claims).join();
        CompletableFuture<List<AcquireResult>> reply = new CompletableFuture<>();
        pendingReplies.add(() -> reply.complete(results));
        return reply;
    }

    @Override
    public CompletableFuture<Optional<Denial>> checkClaim(Claim claim) {
        return delegate.checkClaim(claim);
    }

    @Override
    public CompletableFuture<List<UsageReading>> readUsage(List<ClaimItem> lines) {
        return delegate.readUsage(lines);
    }

    @Override
    public double[] getCachedUsage(ClaimItem line) {
        return delegate.getCachedUsage(line);
    }

    @Override
    public void lowerRemaining(ClaimItem line, String unit, double remaining) {
        delegate.lowerRemaining(line, unit, remaining);
    }

    @Override
    public CompletableFuture<Void> resetUsage(UsageScope scope, String key) {
        return delegate.resetUsage(scope, key);
    }

    @Override
    public void recordUsage(UsageScope scope, List<StoredRecord> records, Runnable settlement) {
        delegate.recordUsage(scope, records, settlement);
    }

    @Override
    public void readTotals(TotalsQuery query, Consumer<LedgerTotal> consumer) {
        delegate.readTotals(query, consumer);
    }

    @Override
    public RecordPage listRecords(RecordQuery query) {
        return delegate.listRecords(query);
    }

    @Override
    public CompletableFuture<WriteResult> applyCredit(ClaimItem item, StoredRecord credit) {
        return delegate.applyCredit(item, credit);
    }

    @Override
    public CompletableFuture<WriteResult> applyCorrection(List<ClaimItem> items, StoredRecord correction) {
        return delegate.applyCorrection(items, correction);
    }

    @Override
    public CompletableFuture<Void> resetUsage(UsageScope scope, String key, StoredRecord reset) {
        return delegate.resetUsage(scope, key, reset);
    }

    @Override
    public void eraseKeys(UsageScope scope, KeySelector selector) {
        delegate.eraseKeys(scope, selector);
    }

    @Override
    public CompletableFuture<Optional<DetachedReservation>> findDetachedReservation(
            UsageScope scope, String responseId) {
        return delegate.findDetachedReservation(scope, responseId);
    }

    @Override
    public CompletableFuture<Boolean> settleDetachedReservation(
            DetachedReservation detached, Costs actual, List<StoredRecord> records) {
        return delegate.settleDetachedReservation(detached, actual, records);
    }

    @Override
    public CompletableFuture<WriteResult> raiseAlert(
            ClaimItem item, AlertMarker marker, StoredAlert alert, long leaseMicros) {
        return delegate.raiseAlert(item, marker, alert, leaseMicros);
    }

    @Override
    public CompletableFuture<List<StoredAlert>> leaseAlerts(int maxCount, long leaseMicros) {
        return delegate.leaseAlerts(maxCount, leaseMicros);
    }

    @Override
    public CompletableFuture<Void> renewAlertLease(UsageScope scope, String alertId, long leaseMicros) {
        return delegate.renewAlertLease(scope, alertId, leaseMicros);
    }

    @Override
    public CompletableFuture<Void> acknowledgeAlert(UsageScope scope, String alertId) {
        return delegate.acknowledgeAlert(scope, alertId);
    }

    @Override
    public void exportEntries(List<UsageScope> scopes, Consumer<StateEntry> consumer) {
        delegate.exportEntries(scopes, consumer);
    }

    @Override
    public void prepareImport(boolean discardSpend) {
        delegate.prepareImport(discardSpend);
    }

    @Override
    public void importEntries(Iterator<StateEntry> entries, Function<String, UsageScope> scopeResolver) {
        delegate.importEntries(entries, scopeResolver);
    }

    @Override
    public boolean isShared() {
        return true;
    }

    @Override
    public void close() {}

    void deliverAllReplies() {
        while (!pendingReplies.isEmpty()) {
            pendingReplies.remove().run();
        }
    }
}
