package dev.agentquota.store.remote.pipeline;

import dev.agentquota.store.remote.protocol.OperationBatch;
import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.remote.runtime.NodeRuntime;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** A batch under construction or in flight: its operations, and the work that waits for their results. */
public final class PendingBatch {
    /**
     * Bounds the time that a batch blocks the store's other clients to a few milliseconds. Backends may rely on this
     * limit.
     */
    private static final int MAX_ITEM_COUNT = 256;

    final List<PendingWork> work = new ArrayList<>();
    final List<StoreOperation> operations = new ArrayList<>();
    private final NodeRuntime runtime;
    final String shard;
    final long sequence;
    final long time;
    private int itemCount;

    /** False once the store has answered that it did not execute this batch. */
    volatile boolean mayHaveExecuted = true;

    PendingBatch(NodeRuntime runtime, String shard, long sequence) {
        this.runtime = runtime;
        this.shard = shard;
        this.sequence = sequence;
        this.time = runtime.clock().now();
    }

    /**
     * Returns whether the store should have an earlier batch from this node. If not, a missing sequence number is not
     * data loss.
     */
    boolean hasPredecessor() {
        return sequence > 1 || shard.isEmpty();
    }

    boolean isFull() {
        return itemCount >= MAX_ITEM_COUNT;
    }

    void addWork(PendingWork pending) {
        work.add(pending);
        pending.addOperations(this);
    }

    void addOperation(StoreOperation operation) {
        operations.add(operation);
        itemCount += operation instanceof StoreOperation.ClaimOperation claimOperation
                ? claimOperation.claim().size()
                : 1;
    }

    OperationBatch toBatch() {
        long timeoutMicros = TimeUnit.MICROSECONDS.convert(runtime.settings().timeout());
        return new OperationBatch(
                shard, sequence, time, runtime.clock().getOffsetFromHost(), timeoutMicros, operations);
    }

    OperationBatch toProbe() {
        return new OperationBatch(shard, sequence, runtime.clock().now(), 0, -1, operations);
    }
}
