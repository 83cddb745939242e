package dev.agentquota.store.remote.protocol;

import dev.agentquota.store.KeySelector;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * One node's transport to one kind of shared store. Requests and replies are plain data. Thread-safe; only {@link #close} and the methods of {@link LedgerBackend} that return no future may block. A future may fail or never complete, because the node enforces
 * the timeouts.
 */
public interface StoreBackend extends LedgerBackend {
    /** Receives messages from other nodes. Delivery is best-effort, because waiters and heartbeats also poll. */
    interface Listener {
        /** Called when the membership or the shared entries have changed. */
        void onClusterChanged();

        /**
         * Called when the usage of {@code key} was reset, or that of the total and every key if {@code key} is null.
         */
        void onReset(String quota, @Nullable String key);

        /** Called when another node has erased the selected keys. */
        void onErased(String quota, KeySelector selector);

        /** Called when capacity may have been freed for {@code key}, or for the total if {@code key} is null. */
        void onCapacityFreed(String quota, @Nullable String key);

        /**
         * Called when the waiter that this node registered in batch {@code sequence} may retry at {@code wakeAt}, on
         * the store's clock.
         */
        void onWaiterScheduled(String quota, @Nullable String key, long sequence, long wakeAt);

        /**
         * Called when a call with this rank waits on another node for slots, some of
         * which this node holds.
         */
        void onPreemptionRequested(String quota, @Nullable String key, int rank);
    }

    /** Opens the first connection. */
    CompletableFuture<Void> connect();

    /**
     * Called once if the store was reachable at startup, so that the backend can warn about the store's configuration.
     */
    default void onStarted() {}

    /** Returns whether a request would be sent immediately instead of being buffered. */
    boolean isConnected();

    /** Requests new connections after repeated failures. May be called several times a second. */
    void reconnect();

    /** Called several times a second for periodic maintenance. */
    default void onTick() {}

    /**
     * Executes the operations of {@code batch} in order, atomically and at most once. The store saves the sequence
     * number of each node's last batch per shard in the same write. A batch whose number is not higher gets the last
     * reply again. Any other batch becomes the last, and executes if its {@linkplain OperationBatch#computeStatus
     * status} allows. The sequence number must be kept for a week, because its absence makes the node replay its writes.
     */
    CompletableFuture<BatchReply> executeBatch(OperationBatch batch);

    /** Returns whether batches execute on the thread that delivers their replies, so that none starts while a reply is handled. */
    default boolean executesOnReplyThread() {
        return false;
    }

    /** Atomically renews this node's membership for one lease, and writes and fetches shared entries. */
    CompletableFuture<Heartbeat.Response> sendHeartbeat(Heartbeat heartbeat);

    /**
     * Deletes this node's membership and last replies, and notifies the other nodes. Any remaining data of this node
     * must expire.
     */
    CompletableFuture<Void> leaveCluster(Set<String> shards);

    /** Blocks until the connections are closed. */
    void close();
}
