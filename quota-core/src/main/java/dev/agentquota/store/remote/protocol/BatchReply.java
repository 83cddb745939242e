package dev.agentquota.store.remote.protocol;

import java.util.List;

/**
 * A store's reply to an {@link OperationBatch}.
 *
 * @param time the current time on the store's clock
 * @param results one result per operation if the batch executed, and otherwise empty
 * @param lastSequence see {@link #ofDataLoss}
 */
public record BatchReply(Status status, long time, List<OperationResult> results, long lastSequence) {
    public BatchReply(Status status, long time, List<OperationResult> results) {
        this(status, time, results, -1);
    }

    /** Creates the reply of a store whose last batch from this node is {@code lastSequence}, or -1 if it has none. */
    public static BatchReply ofDataLoss(long time, long lastSequence) {
        return new BatchReply(Status.DATA_LOST, time, List.of(), lastSequence);
    }

    public enum Status {
        EXECUTED,
        /** The batch arrived after its timeout, or the clocks have drifted apart. It has not executed and never will. */
        EXPIRED,
        /** The store has lost earlier batches of this node. This one has not executed. */
        DATA_LOST
    }
}
