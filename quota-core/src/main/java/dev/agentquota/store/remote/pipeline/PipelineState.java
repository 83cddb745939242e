package dev.agentquota.store.remote.pipeline;

import java.util.List;

/** The status of a pipeline's latest batch. */
sealed interface PipelineState {

    /** The batch has executed, and the next may be sent. */
    record Idle() implements PipelineState {}

    /** The batch was sent, and its deadline has not passed. */
    record AwaitingReply(PendingBatch batch) implements PipelineState {}

    /** The batch got no reply. Only probes are sent until its outcome is known. */
    record InDoubt(PendingBatch batch) implements PipelineState {}

    /** The node has shut down, and sends nothing more. */
    record Terminated(PendingBatch batch) implements PipelineState {}

    /** Returns the work that was sent and not confirmed. */
    default List<PendingWork> getUnconfirmedWork() {
        return switch (this) {
            case Idle _ -> List.of();
            case AwaitingReply(PendingBatch batch) -> batch.work;
            case InDoubt(PendingBatch batch) -> batch.work;
            case Terminated(PendingBatch batch) -> batch.work;
        };
    }
}
