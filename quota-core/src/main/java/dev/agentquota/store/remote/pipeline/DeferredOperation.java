package dev.agentquota.store.remote.pipeline;

import static java.util.Objects.requireNonNull;

import dev.agentquota.store.remote.protocol.StoreOperation;
import java.util.List;
import java.util.function.LongFunction;
import org.jspecify.annotations.Nullable;

/** An operation of a recovery that is built for the time at which it is sent, because a period may end before then. */
final class DeferredOperation implements PendingWork {
    private final LongFunction<StoreOperation.ItemOperation> factory;
    private @Nullable PendingOperation sentOperation;

    DeferredOperation(LongFunction<StoreOperation.ItemOperation> factory) {
        this.factory = factory;
    }

    @Override
    public void addOperations(PendingBatch batch) {
        sentOperation = new PendingOperation(factory.apply(batch.time));
        sentOperation.addOperations(batch);
    }

    @Override
    public void readResults(ReplyReader reply) {
        requireNonNull(sentOperation).readResults(reply);
    }

    @Override
    public List<PendingWork> getRetryOperations(boolean isDataLost) {
        return List.of(this);
    }
}
