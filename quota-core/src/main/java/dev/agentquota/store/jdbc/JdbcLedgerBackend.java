package dev.agentquota.store.jdbc;

import dev.agentquota.store.KeySelector;
import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.RecordPage;
import dev.agentquota.store.RecordQuery;
import dev.agentquota.store.StateEntry;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.StoredAlert;
import dev.agentquota.store.TotalsQuery;
import dev.agentquota.store.UsageScope;
import dev.agentquota.store.remote.protocol.LedgerBackend;
import dev.agentquota.store.remote.protocol.RemoteSettings;
import dev.agentquota.store.remote.protocol.ReservationEntry;
import dev.agentquota.store.remote.protocol.StoreBackend;
import java.time.Duration;
import java.util.Iterator;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import javax.sql.DataSource;

/** The requests for records, totals, reservations and alerts. Long reads and imports use a second connection, so that batches go on. */
abstract class JdbcLedgerBackend implements LedgerBackend {
    private static final Duration PAGE_TIMEOUT = Duration.ofSeconds(10);
    private static final Duration BULK_TIMEOUT = Duration.ofMinutes(2);

    final long nodeId;
    final RemoteSettings settings;
    final TransactionExecutor transactionExecutor;
    final SignalChannel signals;
    final LedgerRetention retention;
    private final StoreHost host;

    JdbcLedgerBackend(
            DataSource dataSource,
            SchemaInitializer schema,
            RemoteSettings settings,
            long nodeId,
            StoreBackend.Listener listener,
            StoreHost host) {
        this.nodeId = nodeId;
        this.settings = settings;
        this.host = host;
        transactionExecutor = new TransactionExecutor(
                dataSource,
                schema,
                Duration.ofMillis(settings.getBackgroundTimeoutMillis()),
                new DatabaseClock(settings.scheduler()::getNanoTime),
                this::readStoreTime);
        signals = new SignalChannel(nodeId, transactionExecutor, listener);
        retention = new LedgerRetention(host);
    }

    private long readStoreTime(SqlSession session) {
        return settings.clientClock()
                ? host.getNowMicros()
                : session.queryTime().getAsLong();
    }

    @Override
    public final void readTotals(TotalsQuery query, Consumer<LedgerTotal> consumer) {
        readSnapshot("read the ledger", BULK_TIMEOUT, session -> {
            LedgerTotalsTable.readTotals(
                    session, query, retention.computeFirstRetainedDay(readStoreTime(session)), consumer);
            return true;
        });
    }

    @Override
    public final RecordPage listRecords(RecordQuery query) {
        // The sweeper runs only every few seconds, and a page should not show what is already past its retention.
        translateFailure(
                "trim records",
                () -> transactionExecutor.runTransaction(session -> retention.trimRecords(
                        session, RecordLogs.readHead(session, query.scope().getQuota()), readStoreTime(session))));
        return readSnapshot("list records", PAGE_TIMEOUT, session -> RecordTable.listRecords(session, query));
    }

    @Override
    public final void eraseKeys(UsageScope scope, KeySelector selector, long now) {
        translateFailure("erase the key", () -> {
            new JdbcKeyEraser(transactionExecutor, signals).eraseKeys(scope.getQuota(), selector);
            return true;
        });
    }

    @Override
    public final void exportEntries(List<UsageScope> scopes, Consumer<StateEntry> consumer) {
        readSnapshot("export", BULK_TIMEOUT, session -> {
            long now = readStoreTime(session);
            scopes.stream()
                    .map(UsageScope::getQuota)
                    .distinct()
                    .forEach(quota -> JdbcStateTransfer.exportQuota(session, quota, now, consumer));
            return true;
        });
    }

    @Override
    public final void prepareImport(boolean discardSpend) {
        runImportStep(
                session -> JdbcStateTransfer.prepareImport(session, nodeId, discardSpend, readStoreTime(session)));
    }

    @Override
    public final void importEntries(Iterator<StateEntry> entries, Function<String, UsageScope> scopeResolver) {
        runImportStep(session -> JdbcStateTransfer.importEntries(session, entries, readStoreTime(session)));
    }

    private void runImportStep(Consumer<SqlSession> step) {
        translateFailure(
                "import",
                () -> transactionExecutor.runOnSeparateConnection(session -> {
                    session.setTimeouts(BULK_TIMEOUT);
                    step.accept(session);
                    session.commit();
                    return true;
                }));
    }

    private <T> T readSnapshot(String action, Duration timeout, Function<SqlSession, T> reader) {
        return translateFailure(
                action,
                () -> transactionExecutor.runOnSeparateConnection(session -> {
                    session.beginSnapshot();
                    session.setNetworkTimeout(timeout);
                    return reader.apply(session);
                }));
    }

    private static <T> T translateFailure(String action, Supplier<T> work) {
        try {
            return work.get();
        } catch (UncheckedSqlException e) {
            throw new IllegalStateException("Cannot " + action + ": " + e.sqlException.getMessage(), e.sqlException);
        }
    }

    /** All shards are in the same tables, so this returns the reservations of every shard. */
    @Override
    public final CompletableFuture<List<ReservationEntry>> findDueReservations(
            Set<String> shards, long now, boolean includeOrphans, int maxCount) {
        return submitTransaction(session -> {
            List<Long> liveNodeIds = MembershipTable.queryLiveNodes(
                            session, session.queryTime().getAsLong())
                    .get();
            // If this node's own membership has lapsed, the database was stalled, and so may the others' have.
            return ReservationTable.findDue(
                    session, now, includeOrphans && liveNodeIds.contains(nodeId) ? liveNodeIds : null, maxCount);
        });
    }

    @Override
    public final CompletableFuture<Optional<ReservationEntry>> findDetachedReservation(
            String shard, String responseId) {
        return submitTransaction(session ->
                ReservationTable.findDetached(session, responseId).stream().findFirst());
    }

    @Override
    public final CompletableFuture<List<StoredAlert>> leaseAlerts(
            Set<String> shards, int maxCount, long now, long leaseMicros) {
        return submitTransaction(session -> AlertTable.leaseAlerts(session, maxCount, now, leaseMicros));
    }

    @Override
    public final CompletableFuture<Void> renewAlertLease(UsageScope scope, String alertId, long leaseEndsAt) {
        return submitTransaction(session -> {
                    AlertTable.renewLease(session, alertId, leaseEndsAt);
                    return true;
                })
                .thenRun(() -> {});
    }

    @Override
    public final CompletableFuture<Void> acknowledgeAlert(UsageScope scope, String alertId) {
        return submitTransaction(session -> {
                    AlertTable.deleteAlert(session, alertId);
                    return true;
                })
                .thenRun(() -> {});
    }

    /** Rolls up one chunk of each quota's pending totals, and completes with whether there may be more. */
    final CompletableFuture<Boolean> rollUpTotals() {
        return submitTransaction(PendingTotalsTable::findQuotas).thenCompose(quotas -> {
            CompletableFuture<Boolean> result = CompletableFuture.completedFuture(false);
            for (String quota : quotas) {
                result = result.thenCompose(hasMore ->
                        submitTransaction(session -> PendingTotalsTable.rollUpChunk(session, quota) || hasMore));
            }
            return result;
        });
    }

    /** Fails at once without a connection, so that polls do not queue up behind connection attempts. */
    private <T> CompletableFuture<T> submitTransaction(Function<SqlSession, T> work) {
        return transactionExecutor.isConnected()
                ? transactionExecutor.submitTransaction(TransactionExecutor.Idempotency.IDEMPOTENT, work)
                : CompletableFuture.failedFuture(new IllegalStateException("Database is not connected"));
    }
}
