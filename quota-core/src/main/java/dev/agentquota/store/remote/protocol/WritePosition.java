package dev.agentquota.store.remote.protocol;

/**
 * When an operation executed.
 *
 * @param sequence its batch, which shows whether a data loss included it
 * @param ordinal orders it among the operations of its node and shard
 * @param time on the store's clock, which orders it among those of other nodes
 */
public record WritePosition(long sequence, long ordinal, long time) {
    /** Returns this position in the batch {@code replaySequence} if it was lost with those after {@code lastSequence}. */
    public WritePosition afterReplay(long lastSequence, long replaySequence) {
        return sequence > lastSequence ? new WritePosition(replaySequence, ordinal, time) : this;
    }
}
