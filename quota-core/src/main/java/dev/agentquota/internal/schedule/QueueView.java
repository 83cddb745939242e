package dev.agentquota.internal.schedule;

import dev.agentquota.Priority;
import dev.agentquota.internal.plan.BlockReason;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** A lock-free, read-only view of a quota's waiting calls, for meters and snapshots. A call with alternatives counts once. */
public final class QueueView {
    /** The priority, wait start time and known block reason of a waiting call. */
    public record WaiterInfo(
            Priority priority,
            long waitStartMicros,
            @Nullable BlockReason blockReason) {}

    private final @Nullable QuotaQueue queue;

    /** {@code queue} is null for a quota on which no call has waited. */
    QueueView(@Nullable QuotaQueue queue) {
        this.queue = queue;
    }

    public int size() {
        return queue == null ? 0 : queue.getCallCount();
    }

    public int size(Priority priority) {
        return queue == null ? 0 : queue.getCallCount(priority);
    }

    public int size(String key) {
        return findKeyQueue(key).map(state -> state.callCount).orElse(0);
    }

    public Stream<String> getKeys() {
        return queue == null
                ? Stream.empty()
                : queue.getKeyQueues().stream()
                        .filter(state -> state.waiterCount > 0)
                        .map(state -> state.key);
    }

    /** Returns whether the scheduler has been waiting for a reply from a remote store since before {@code timeMicros}. */
    public boolean isAwaitingStoreSince(long timeMicros) {
        return queue != null && queue.shard.isRemote && queue.shard.batchSentAtMicros < timeMicros;
    }

    private Optional<KeyQueue> findKeyQueue(String key) {
        return Optional.ofNullable(queue).map(state -> state.findKeyQueue(key));
    }
}
