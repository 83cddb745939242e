package dev.agentquota.store.remote;

import static java.util.Objects.requireNonNull;

import dev.agentquota.limit.LimitSet;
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
import dev.agentquota.store.ReservationCodec;
import dev.agentquota.store.SharedEntryStore;
import dev.agentquota.store.StateEntry;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.StoredAlert;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.TotalsQuery;
import dev.agentquota.store.UnknownOutcomeException;
import dev.agentquota.store.UsageReading;
import dev.agentquota.store.UsageScope;
import dev.agentquota.store.WriteResult;
import dev.agentquota.store.remote.pipeline.PendingAcquisition;
import dev.agentquota.store.remote.pipeline.PendingClaimCheck;
import dev.agentquota.store.remote.pipeline.PendingOperation;
import dev.agentquota.store.remote.pipeline.ShardPipeline;
import dev.agentquota.store.remote.protocol.Heartbeat;
import dev.agentquota.store.remote.protocol.OperationBatch;
import dev.agentquota.store.remote.protocol.OperationResult;
import dev.agentquota.store.remote.protocol.RemoteSettings;
import dev.agentquota.store.remote.protocol.ReservationEntry;
import dev.agentquota.store.remote.protocol.StoreBackend;
import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.remote.reservation.ReservationStep;
import dev.agentquota.store.remote.runtime.NodeRuntime;
import java.util.Iterator;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.LongConsumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A store that several nodes share. A subclass supplies the {@link StoreBackend}.
 *
 * <p>Each shard has a {@code ShardPipeline}, which keeps one {@link OperationBatch} in flight and collects new work
 * into the next. Slots are leased, so those of a crashed node expire. While a shard is unavailable, an {@code
 * OutageLimiter} decides its claims according to {@code on-store-failure} and reports their usage afterwards. A {@link
 * Heartbeat} tracks membership and synchronizes the shared entries.
 */
public abstract class RemoteStore implements QuotaStore {
    private final RemoteSettings settings;
    private final List<LongConsumer> roundTripListeners = new CopyOnWriteArrayList<>();
    private final AtomicBoolean closed = new AtomicBoolean();
    private volatile @Nullable StoreNode node;
    private volatile @Nullable StoreHost host;

    protected RemoteStore(RemoteSettings settings) {
        this.settings = settings;
    }

    /**
     * Creates the backend, not yet connected. Called when the store opens.
     *
     * @param nodeId this node's random id, which is below 2<sup>52</sup> and new at each start
     */
    protected abstract StoreBackend createBackend(long nodeId, StoreBackend.Listener listener);

    final StoreBackend createBackend(StoreHost newHost, long nodeId, StoreBackend.Listener listener) {
        host = newHost;
        return createBackend(nodeId, listener);
    }

    @Override
    public final void open(StoreHost host) {
        if (node != null) {
            throw new IllegalStateException(
                    "A " + getClass().getSimpleName() + " serves one set of quotas. Build another, on the same client");
        }
        StoreNode newNode = new StoreNode(
                this, settings, host, nanos -> roundTripListeners.forEach(listener -> listener.accept(nanos)));
        node = newNode;
        newNode.start().join();
    }

    private StoreNode requireNode() {
        return requireNonNull(node, "The store is not open");
    }

    @Override
    public final CompletableFuture<List<AcquireResult>> acquireBatch(List<Claim> claims) {
        if (claims.isEmpty() || closed.get()) {
            return CompletableFuture.completedFuture(
                    claims.isEmpty() ? List.of() : List.of(Denial.of(Denial.Kind.UNAVAILABLE, 0)));
        }
        StoreNode openNode = requireNode();
        Denial cachedDenial = openNode.caches.denials().findDenial(claims.get(0));
        if (cachedDenial != null) {
            return CompletableFuture.completedFuture(List.of(cachedDenial));
        }
        ShardPipeline pipeline = openNode.getPipeline(claims.get(0).getItem(0).scope());
        int sameShardCount = claims.size() == 1
                ? 1
                : (int) claims.stream()
                        .takeWhile(
                                claim -> openNode.getPipeline(claim.getItem(0).scope()) == pipeline)
                        .count();
        PendingAcquisition acquisition = new PendingAcquisition(pipeline, claims.subList(0, sameShardCount));
        pipeline.submit(acquisition);
        return sameShardCount == claims.size()
                ? acquisition.result
                : acquisition.result.thenCompose(firstResults ->
                        firstResults.get(firstResults.size() - 1) instanceof Denial
                                ? acquisition.result
                                : acquireBatch(claims.subList(sameShardCount, claims.size()))
                                        .thenApply(remainingResults -> Stream.concat(
                                                        firstResults.stream(), remainingResults.stream())
                                                .toList()));
    }

    @Override
    public final CompletableFuture<Optional<Denial>> checkClaim(Claim claim) {
        StoreNode openNode = requireNode();
        Denial cachedDenial = openNode.caches.denials().findDenial(claim);
        if (cachedDenial != null) {
            return CompletableFuture.completedFuture(Optional.of(cachedDenial));
        }
        PendingClaimCheck check = new PendingClaimCheck(claim);
        openNode.getPipeline(claim.getItem(0).scope()).submit(check);
        return check.result;
    }

    @Override
    public final CompletableFuture<List<UsageReading>> readUsage(List<ClaimItem> items) {
        StoreNode openNode = requireNode();
        List<CompletableFuture<UsageReading>> reads = items.stream()
                .map(item -> openNode.submitOperation(new StoreOperation.Inspect(item))
                        .result
                        .thenApply(usage -> usage.map(OperationResult.Usage::reading)
                                .orElseGet(() -> UsageReading.of(openNode.estimateUsage(item)))))
                .toList();
        return CompletableFuture.allOf(reads.toArray(CompletableFuture<?>[]::new))
                .thenApply(done -> reads.stream().map(CompletableFuture::join).toList());
    }

    @Override
    public final double[] getCachedUsage(ClaimItem item) {
        StoreNode openNode = requireNode();
        if (openNode.caches.usage().tryStartRefresh(item)) {
            openNode.submitOperation(new StoreOperation.Read(item));
        }
        return openNode.estimateUsage(item);
    }

    @Override
    public final void lowerRemaining(ClaimItem item, String unit, double remaining) {
        requireNode()
                .submitOperation(new StoreOperation.RaiseUsage(item, item.computeUsageForRemaining(unit, remaining)));
    }

    @Override
    public final CompletableFuture<Void> resetUsage(UsageScope scope, @Nullable String key) {
        return submitReset(new StoreOperation.Reset(ClaimItem.of(scope, key, LimitSet.NONE), null));
    }

    @Override
    public final void evictKey(UsageScope scope, String key) {
        ClaimItem item = ClaimItem.of(scope, key, LimitSet.NONE);
        requireNode().caches.usage().invalidate(item);
        requireNode().submitOperation(new StoreOperation.Delete(item));
    }

    private CompletableFuture<WriteResult> submitAndConfirm(StoreOperation.ItemOperation operation) {
        PendingOperation pending = requireNode().submitOperation(operation);
        return pending.result.thenApply(usage -> usage.orElseThrow(() -> pending.isInDoubt()
                        ? new UnknownOutcomeException(settings.name() + " did not answer")
                        : new IllegalStateException(settings.name() + " does not answer"))
                .writeResult());
    }

    /** Blocks until this node's earlier writes in the shard of {@code scope} are stored. */
    private StoreBackend awaitOwnWrites(UsageScope scope) {
        if (submitBarrier(scope).join().isEmpty()) {
            throw new IllegalStateException(settings.name() + " does not answer");
        }
        return requireNode().backend;
    }

    /** Operations execute in order, so when a read completes, all earlier writes have been applied. */
    private CompletableFuture<Optional<OperationResult.Usage>> submitBarrier(UsageScope scope) {
        return requireNode().submitOperation(new StoreOperation.Read(ClaimItem.of(scope, null, LimitSet.NONE))).result;
    }

    private long getStoreTime() {
        return requireNode().runtime.clock().now();
    }

    private <T> CompletableFuture<T> withTimeout(CompletableFuture<T> request) {
        return request.orTimeout(settings.getBackgroundTimeoutMillis(), TimeUnit.MILLISECONDS);
    }

    @Override
    public final long toStoreTime(long wallClockMicros) {
        NodeRuntime runtime = requireNode().runtime;
        return settings.clientClock()
                ? wallClockMicros
                : wallClockMicros
                        + runtime.host().getWallClockLagMicros()
                        + runtime.clock().getOffsetFromHost();
    }

    @Override
    public final void recordUsage(UsageScope scope, List<StoredRecord> records, Runnable settlement) {
        requireNode().getPipeline(scope).recordUsage(settlement, records);
    }

    @Override
    public final void readTotals(TotalsQuery query, Consumer<LedgerTotal> consumer) {
        awaitOwnWrites(query.scope()).readTotals(query, consumer);
    }

    @Override
    public final RecordPage listRecords(RecordQuery query) {
        return awaitOwnWrites(query.scope()).listRecords(query);
    }

    @Override
    public final CompletableFuture<WriteResult> applyCredit(ClaimItem item, StoredRecord credit) {
        return submitBalanceChange(new StoreOperation.ApplyCredit(item, credit));
    }

    @Override
    public final CompletableFuture<WriteResult> applyCorrection(List<ClaimItem> items, StoredRecord correction) {
        return submitBalanceChange(new StoreOperation.ApplyCorrection(items, correction));
    }

    private CompletableFuture<WriteResult> submitBalanceChange(StoreOperation.ItemOperation operation) {
        return submitAndConfirm(operation)
                .whenComplete((_, _) -> requireNode().caches.denials().clear());
    }

    @Override
    public final CompletableFuture<Void> resetUsage(UsageScope scope, @Nullable String key, StoredRecord reset) {
        return submitReset(new StoreOperation.Reset(ClaimItem.of(scope, key, LimitSet.NONE), reset));
    }

    private CompletableFuture<Void> submitReset(StoreOperation.Reset reset) {
        return submitAndConfirm(reset)
                .thenRun(() -> requireNode()
                        .onReset(reset.item().scope().getQuota(), reset.item().key()));
    }

    @Override
    public final void eraseKeys(UsageScope scope, KeySelector selector) {
        awaitOwnWrites(scope);
        requireNode().eraseKeys(scope, selector);
        // This batch's sequence number shows after a data loss whether the erasure survived.
        submitBarrier(scope).join();
    }

    @Override
    public final CompletableFuture<Optional<DetachedReservation>> findDetachedReservation(
            UsageScope scope, String responseId) {
        return findDetachedEntry(scope, responseId)
                .thenApply(found -> found.map(entry -> new DetachedReservation(
                        responseId, ReservationCodec.decode(entry.encoded()), entry.admittedAt())));
    }

    private CompletableFuture<Optional<ReservationEntry>> findDetachedEntry(UsageScope scope, String responseId) {
        return withTimeout(submitBarrier(scope)
                .thenCompose(_ -> requireNode().backend.findDetachedReservation(scope.getShard(), responseId)));
    }

    @Override
    public final CompletableFuture<Boolean> settleDetachedReservation(
            DetachedReservation detached, Costs actual, List<StoredRecord> records) {
        UsageScope scope = detached.reservation().items().getFirst().scope();
        return findDetachedEntry(scope, detached.responseId())
                .thenCompose(found -> found.map(entry -> requireNode()
                                .getPipeline(scope)
                                .submitStep(
                                        entry,
                                        ReservationCodec.decode(entry.encoded()),
                                        new ReservationStep.SettleDetached(actual, records)))
                        .orElseGet(() -> CompletableFuture.completedFuture(false)));
    }

    @Override
    public final CompletableFuture<WriteResult> raiseAlert(
            ClaimItem item, AlertMarker marker, @Nullable StoredAlert alert, long leaseMicros) {
        return submitAndConfirm(new StoreOperation.RaiseAlert(item, marker, alert, leaseMicros));
    }

    @Override
    public final CompletableFuture<List<StoredAlert>> leaseAlerts(int maxCount, long leaseMicros) {
        return withTimeout(
                requireNode().backend.leaseAlerts(requireNode().getShards(), maxCount, getStoreTime(), leaseMicros));
    }

    @Override
    public final CompletableFuture<Void> renewAlertLease(UsageScope scope, String alertId, long leaseMicros) {
        return withTimeout(requireNode().backend.renewAlertLease(scope, alertId, getStoreTime() + leaseMicros));
    }

    @Override
    public final CompletableFuture<Void> acknowledgeAlert(UsageScope scope, String alertId) {
        return withTimeout(requireNode().backend.acknowledgeAlert(scope, alertId));
    }

    @Override
    public final void exportEntries(List<UsageScope> scopes, Consumer<StateEntry> consumer) {
        scopes.forEach(this::awaitOwnWrites);
        requireNode().backend.exportEntries(scopes, consumer);
    }

    @Override
    public final void prepareImport(boolean discardSpend) {
        requireNode().backend.prepareImport(discardSpend);
    }

    @Override
    public final void importEntries(Iterator<StateEntry> entries, Function<String, UsageScope> scopeResolver) {
        requireNode().backend.importEntries(entries, scopeResolver);
        requireNode().caches.denials().clear();
    }

    /** Returns the host. Available from {@link #createBackend} on. */
    protected final StoreHost getHost() {
        return requireNonNull(host, "The store is not open");
    }

    @Override
    public final int getNodeCount() {
        return Math.max(1, health().nodes());
    }

    @Override
    public final boolean isShared() {
        return true;
    }

    @Override
    public final SharedEntryStore getSharedEntryStore() {
        return requireNode().membership;
    }

    /** Returns the store's name in messages. */
    public final String name() {
        return settings.name();
    }

    /** Returns this node's connection status. Never blocks. */
    public final Health health() {
        StoreNode openNode = node;
        return openNode == null ? new Health(false, 0, 0, "not open") : openNode.getHealth();
    }

    /**
     * Returns whether the store is available for the quotas in {@code shard}, which is empty by default. Never blocks.
     */
    public final boolean reaches(String shard) {
        StoreNode openNode = node;
        return openNode != null && openNode.getPipeline(shard).getFailure() == null;
    }

    /**
     * Adds a listener that receives the duration of each round trip in nanoseconds. It runs on the backend's thread and
     * must not block.
     */
    public final void onRoundTrip(LongConsumer listener) {
        roundTripListeners.add(listener);
    }

    /**
     * Stops accepting claims. If no call is running, blocks until the last releases and settlements are sent and the
     * connections are closed. Otherwise returns immediately; the store keeps renewing those calls' leases and shuts
     * down after they end. Call it again before the process exits to wait for their settlements. Waits up to 10 s for
     * an unavailable store.
     */
    @Override
    public final void close() {
        if (closed.compareAndSet(false, true)) {
            StoreNode openNode = node;
            if (openNode == null) {
                settings.afterClose().run();
            } else {
                openNode.close();
            }
        } else if (node != null) {
            requireNode().awaitFinalSettlements();
        }
    }

    @Override
    public final void flushSettlements() {
        requireNode().flushSettlements();
    }

    /**
     * A node's connection status.
     *
     * @param reachable whether the store responds for every shard in use
     * @param nodes the last known node count, including this node; 0 if this node has never reached the store
     * @param outages how many times a shard has become unavailable
     * @param failure why the store is unreachable, or null if it is reachable
     */
    public record Health(
            boolean reachable,
            int nodes,
            long outages,
            @Nullable String failure) {}
}
