package dev.agentquota.store.remote.pipeline;

import dev.agentquota.store.StoreHost;
import dev.agentquota.store.remote.outage.OutageLimiter;
import java.util.List;
import java.util.stream.Stream;

/** Work that is waiting for the store. All methods except {@link #complete} are called under the pipeline's lock. */
public interface PendingWork {
    /** Adds this work's operations to {@code batch}. */
    void addOperations(PendingBatch batch);

    /** Consumes one result per added operation. May be called after {@link #resolveLocally}, when the outage ends. */
    void readResults(ReplyReader reply);

    /**
     * Determines a best-effort result while the store is unavailable.
     *
     * @param sent whether this work is in the batch that got no reply, and so may have executed
     */
    default void resolveLocally(OutageLimiter outage, boolean sent) {}

    /**
     * Returns the work that must still reach the store, after this work got no reply or was never sent.
     *
     * @param isDataLost whether the store has lost earlier writes
     */
    default List<? extends PendingWork> getRetryOperations(boolean isDataLost) {
        return List.of();
    }

    /** Called for the work of a batch that got no reply and has not executed, in order. */
    default void onUnexecuted() {}

    /** Describes the amounts that this work adds to a budget or the ledger, for logging. */
    default Stream<String> describeSpend() {
        return Stream.empty();
    }

    /** Completes the caller's future with the result. */
    default void complete(StoreHost host) {}
}
