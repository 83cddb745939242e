package dev.agentquota.internal.schedule;

/** An entry in a {@link FairQueue}. */
final class QueueEntry<T> {
    /**
     * The parameters that determine an entry's position.
     *
     * @param sequenceNumber unique, and lower for an entry that is dispatched earlier within its key
     * @param yieldsToBoosted whether a boosted entry of another key may be dispatched ahead of this one
     * @param boostAtMicros the time from which this entry is boosted, or {@code Long.MAX_VALUE} for never
     */
    record SchedulingParameters(
            long waitStartMicros, long sequenceNumber, boolean yieldsToBoosted, long boostAtMicros) {}

    final T value;
    final PriorityLevel.KeyShare<T> share;
    final int level;
    final long waitStartMicros;
    final long sequenceNumber;
    final boolean yieldsToBoosted;
    final long boostAtMicros;

    QueueEntry(T value, PriorityLevel.KeyShare<T> share, int level, SchedulingParameters parameters) {
        this.value = value;
        this.share = share;
        this.level = level;
        this.waitStartMicros = parameters.waitStartMicros;
        this.sequenceNumber = parameters.sequenceNumber;
        this.yieldsToBoosted = parameters.yieldsToBoosted;
        this.boostAtMicros = parameters.boostAtMicros;
    }
}
