package dev.agentquota.internal.schedule;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.LinkedHashSet;
import java.util.Set;

/**
 * The scheduler's state for the quotas of one store shard. No call spans shards, so each shard has its own batches and
 * a slow one does not delay the others. Guarded by the scheduler's lock.
 */
final class SchedulerShard {
    /**
     * The batch size doubles up to this value while no claim is denied by a shared limit, so that round-trip latency
     * does not cap throughput.
     */
    private static final int MAX_BATCH_SIZE = 64;

    /**
     * After an idle period the first claim is likely to be granted, and the second registers this node's next waiter
     * with the store.
     */
    private static final int INITIAL_BATCH_SIZE = 2;

    final String name;

    /** Whether each attempt costs a network round trip. */
    final boolean isRemote;

    /** The queues that have changed since they were last found to have no dispatchable flow. */
    final Set<QuotaQueue> dirtyQueues = new LinkedHashSet<>();

    /** The keys that have been woken and still have flows to restore. */
    final Set<KeyQueue> unparkingKeys = new LinkedHashSet<>();

    /** The flows whose first call may not wait, and is still untried after many batches that were not blocked. */
    final Deque<Flow> overdueFlows = new ArrayDeque<>();

    final Deque<WaiterManager.PendingReview> pendingReviews = new ArrayDeque<>();

    long completedBatchCount;
    boolean hasBatchInFlight;
    int batchSize = 1;

    /** When the batch in flight was sent, or {@code Long.MAX_VALUE}. Read without the lock. */
    volatile long batchSentAtMicros = Long.MAX_VALUE;

    SchedulerShard(String name, boolean isRemote) {
        this.name = name;
        this.isRemote = isRemote;
    }

    void onBatchCompleted(ClaimBatch batch) {
        completedBatchCount++;
        hasBatchInFlight = false;
        if (isRemote) {
            batchSentAtMicros = Long.MAX_VALUE;
            batchSize = batch.hasSharedDenial() ? 1 : Math.min(MAX_BATCH_SIZE, 2 * batchSize);
        }
    }

    void markIdle() {
        batchSize = isRemote ? Math.max(INITIAL_BATCH_SIZE, batchSize) : 1;
    }
}
