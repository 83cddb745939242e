package dev.agentquota.store;

import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * Stores usage and decides claims. Implementations are thread-safe, apply one thread's calls in order, and complete
 * every future in bounded time. A method blocks only if it says so.
 */
public interface QuotaStore extends LedgerStore, ReservationStore, AlertStore, ExportableStore, AutoCloseable {

    /** Initializes the store. Called once, before any other method. */
    void open(StoreHost host);

    /**
     * Decides claims in order, each atomically, and stops after the first denial. It may continue past a {@linkplain
     * Claim#getWaitingSince waiting} claim that a key's own limit denies, and then {@linkplain Denial.Kind#SKIPPED
     * skips} that key's later claims. A store that cannot decide returns {@link Denial.Kind#UNAVAILABLE}.
     *
     * @return a result for each claim up to the last one evaluated
     */
    CompletableFuture<List<AcquireResult>> acquireBatch(List<Claim> claims);

    /** Decides one claim on the calling thread. May block. */
    default AcquireResult tryAcquire(Claim claim) {
        return acquireBatch(List.of(claim)).join().get(0);
    }

    /** Returns the denial that a claim would get now, if any and if the store can determine it. Charges nothing. */
    CompletableFuture<Optional<Denial>> checkClaim(Claim claim);

    /** Returns the usage of each item. Modifies nothing. */
    CompletableFuture<List<UsageReading>> readUsage(List<ClaimItem> items);

    /** Like {@link #readUsage} for one item, from the values last known to this node. */
    double[] getCachedUsage(ClaimItem item);

    /** Leaves at most {@code remaining} free on each of the item's non-budget limits in {@code unit}. */
    void lowerRemaining(ClaimItem item, String unit, double remaining);

    /**
     * Clears all usage except slots in a quota's scopes: of one key, or if {@code key} is null of the total and every
     * key.
     */
    CompletableFuture<Void> resetUsage(UsageScope scope, @Nullable String key);

    /**
     * Evicts the state of a key that will not be used again, such as a finished run's. Best effort; other nodes need
     * not be notified.
     */
    @SuppressWarnings("FutureReturnValueIgnored") // the state expires anyway
    default void evictKey(UsageScope scope, String key) {
        resetUsage(scope, key);
    }

    /**
     * Returns the store's wall-clock time as this node last estimated it, given this node's. Records take their time and
     * day from it.
     */
    default long toStoreTime(long wallClockMicros) {
        return wallClockMicros;
    }

    /**
     * Returns whether every claim is decided on the calling thread with no round trip, so that an asynchronous call may
     * use {@link #tryAcquire}.
     */
    default boolean isSynchronous() {
        return false;
    }

    /**
     * Returns whether a synchronous store may wait for the disk on this claim, so that an asynchronous call must use
     * {@link #acquireBatch}.
     */
    default boolean mayBlockOnDisk(Claim claim) {
        return false;
    }

    /** Returns the number of live nodes that use this state, as last seen by this one. */
    default int getNodeCount() {
        return 1;
    }

    /** Throws {@link IllegalStateException} if this open store is configured in a way that can lose a cost budget. */
    default void checkCostBudgetSupport(String quota) {}

    /** Returns whether a quota's usage is stored by {@linkplain UsageScope#getShard shard}, and so is lost in another. */
    default boolean partitionsByShard() {
        return false;
    }

    /** Returns whether other nodes use the same state. Snapshots report this. */
    default boolean isShared() {
        return false;
    }

    /** Returns the store of overrides and pauses. */
    default SharedEntryStore getSharedEntryStore() {
        return SharedEntryStore.NONE;
    }

    /**
     * Blocks until the settlements made so far are stored. If the store stays unavailable for 10 s, logs them at {@code
     * ERROR} instead. Called on a shared store after {@link #close}, so that the JVM does not exit before.
     */
    default void flushSettlements() {}

    /** Stops accepting claims. Open grants can still be settled and closed. */
    @Override
    void close();
}
