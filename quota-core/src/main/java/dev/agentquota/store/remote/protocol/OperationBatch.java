package dev.agentquota.store.remote.protocol;

import dev.agentquota.limit.LimitSet;
import java.util.List;

/**
 * Operations for one shard, from a node that has no other batch in flight on that shard. Times are microseconds.
 *
 * @param sequence one more than the sequence number of the node's previous batch on this shard
 * @param time the send time, by the node's estimate of the store's clock; with {@code clientClock}, the authoritative
 *     time
 * @param clockOffset how far the store's clock is ahead of the quotas' clock
 * @param timeout the maximum difference between {@code time} and the execution time; negative in a probe
 */
public record OperationBatch(
        String shard, long sequence, long time, long clockOffset, long timeout, List<StoreOperation> operations) {
    /**
     * Returns whether this is a probe, which only fetches the reply to an earlier attempt, and prevents that attempt
     * from executing later.
     */
    public boolean isProbe() {
        return timeout < 0;
    }

    /**
     * Returns the status of a batch that is newer than {@code lastSequence}, which is -1 if the store has no batch from
     * this node.
     */
    public BatchReply.Status computeStatus(long lastSequence, long now) {
        if (lastSequence < sequence - 1) {
            return BatchReply.Status.DATA_LOST;
        }
        return Math.abs(now - time) > timeout ? BatchReply.Status.EXPIRED : BatchReply.Status.EXECUTED;
    }

    /** Converts {@link LimitSet#configuredAt} to the store's clock. On both clocks, 0 means the distant past. */
    public long getLimitsEffectiveTime(LimitSet limits) {
        return limits.getConfiguredAt() == 0 ? 0 : Math.min(time, limits.getConfiguredAt() + clockOffset);
    }
}
