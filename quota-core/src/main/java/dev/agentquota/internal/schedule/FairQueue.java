package dev.agentquota.internal.schedule;

import dev.agentquota.store.FairShare;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Orders entries by priority level, within a level by their key's usage divided by its weight, and within a key by
 * arrival. This is start-time fair queuing (Goyal, Vin and Cheng, 1996) with estimated costs. Not thread-safe.
 *
 * <p>A key that was idle restarts from the virtual time, which is the settled usage of the key at the head. Idling
 * therefore earns no credit, and other keys' overestimates do not penalize it. Entries that have aged up to the highest
 * priority level in use get one dispatch in {@value #PROMOTION_INTERVAL}, unless that is level 0.
 *
 * <p>If the store counts usage across nodes, each grant carries its key's {@linkplain PendingCharge#applyClusterUsage
 * cluster-wide usage}, which positions that key's next call here. The store serves the node whose next call has the
 * lowest usage, so the nodes' queues act as one. A key that waits on several nodes exceeds its share by at most one
 * call per node.
 *
 * @param <T> the type of the queued values
 */
final class FairQueue<T> {
    static final int PROMOTION_INTERVAL = 10;

    private final List<PriorityLevel<T>> levels;
    private int dispatchesSincePromotion = PROMOTION_INTERVAL;
    private int size;

    FairQueue(int levelCount) {
        levels = Stream.generate(PriorityLevel<T>::new).limit(levelCount).toList();
    }

    /**
     * Adds an entry for {@code value}.
     *
     * @param wasIdle false if the key was removed only for a dispatch, in which case it keeps its position
     */
    QueueEntry<T> add(
            T value,
            String key,
            int level,
            double weight,
            QueueEntry.SchedulingParameters parameters,
            boolean wasIdle) {
        size++;
        return levels.get(level).add(value, key, level, weight, parameters, wasIdle);
    }

    void remove(QueueEntry<T> entry) {
        size--;
        levels.get(entry.level).remove(entry);
    }

    boolean isEmpty() {
        return size == 0;
    }

    /**
     * Returns the next value to dispatch, or null if there is none.
     *
     * @param blockedLevelMask a bit for each level to skip
     */
    @Nullable
    T peek(long now, long agingMicros, int blockedLevelMask) {
        int topLevel = findNextLevel(0, blockedLevelMask);
        if (topLevel == levels.size()) {
            return null;
        }
        QueueEntry<T> promoted = null;
        if (topLevel > 0 && dispatchesSincePromotion >= PROMOTION_INTERVAL - 1) {
            for (int i = findNextLevel(topLevel + 1, blockedLevelMask);
                    i < levels.size();
                    i = findNextLevel(i + 1, blockedLevelMask)) {
                QueueEntry<T> agedEntry = levels.get(i).findAgedEntry(now - agingMicros * (i - topLevel));
                if (agedEntry != null && (promoted == null || agedEntry.waitStartMicros < promoted.waitStartMicros)) {
                    promoted = agedEntry;
                }
            }
        }
        return (promoted != null ? promoted : levels.get(topLevel).peekNextEntry(now)).value;
    }

    /**
     * Returns the first time after {@code now} at which an entry ages up to the highest level in use, or {@code
     * Long.MAX_VALUE}.
     */
    long getNextPromotionTime(long now, long agingMicros, int blockedLevelMask) {
        int topLevel = findNextLevel(0, blockedLevelMask);
        long nextPromotionAt = Long.MAX_VALUE;
        for (int i = findNextLevel(topLevel + 1, blockedLevelMask);
                topLevel > 0 && i < levels.size();
                i = findNextLevel(i + 1, blockedLevelMask)) {
            long promotionAt = levels.get(i).getOldestEntry().waitStartMicros + agingMicros * (i - topLevel);
            nextPromotionAt = promotionAt > now ? Math.min(nextPromotionAt, promotionAt) : nextPromotionAt;
        }
        return nextPromotionAt;
    }

    private int findNextLevel(int startLevel, int blockedLevelMask) {
        int level = startLevel;
        while (level < levels.size() && (levels.get(level).isEmpty() || (blockedLevelMask & (1 << level)) != 0)) {
            level++;
        }
        return level;
    }

    /** Returns the queued values, highest priority first. */
    Stream<T> values() {
        return levels.stream().flatMap(PriorityLevel::values);
    }

    /**
     * The highest priority level in use, with its entry count and its first key's usage, and the local virtual time of
     * a given entry's own level.
     */
    record HeadState(int level, int entryCount, double minUsage, double virtualTime) {}

    HeadState getHeadState(QueueEntry<T> entry) {
        int topLevel = findNextLevel(0, 0);
        return new HeadState(
                topLevel,
                levels.get(topLevel).size(),
                levels.get(topLevel).getMinUsage(),
                levels.get(entry.level).getLocalVirtualTime());
    }

    /** Removes {@code entry} and charges {@code estimate} to its key. */
    PendingCharge dispatchEntry(QueueEntry<T> entry, double estimate) {
        int previousCount = dispatchesSincePromotion;
        dispatchesSincePromotion =
                findNextLevel(0, 0) < entry.level ? 0 : Math.min(PROMOTION_INTERVAL, previousCount + 1);
        remove(entry);
        return new PendingCharge(entry, estimate / entry.share.weight, previousCount);
    }

    /**
     * The estimated charge of a dispatch whose actual cost is not yet known. It must be settled or undone exactly once.
     */
    final class PendingCharge {
        private final PriorityLevel<T> level;
        private final PriorityLevel.KeyShare<T> share;
        private final double estimate;
        private final int previousDispatchesSincePromotion;
        private final double reportedUsage;
        private final boolean wasReactivated;

        private PendingCharge(QueueEntry<T> entry, double estimate, int previousDispatchesSincePromotion) {
            this.level = levels.get(entry.level);
            this.share = entry.share;
            this.estimate = estimate;
            this.previousDispatchesSincePromotion = previousDispatchesSincePromotion;
            this.reportedUsage = share.unreportedUsage;
            this.wasReactivated = share.isReactivated;
            share.unreportedUsage = 0;
            share.isReactivated = false;
            level.chargeShare(share, estimate, 0);
        }

        /**
         * Adopts the store's cluster-wide usage of the key. If {@code clusterUsage} is null, this charge remains to be
         * reported to the store.
         */
        void applyClusterUsage(FairShare.@Nullable ClusterUsage clusterUsage) {
            share.unreportedUsage += clusterUsage == null ? reportedUsage + estimate : 0;
            level.applyClusterUsage(share, clusterUsage);
            if (clusterUsage != null && clusterUsage.hasPromotionDebt()) {
                dispatchesSincePromotion = 0;
            }
        }

        void settle(double cost) {
            share.unreportedUsage += cost / share.weight - estimate;
            level.chargeShare(share, -estimate, cost / share.weight);
        }

        /** Reverts the charge of a dispatch that was not granted. Charges must be undone in reverse order. */
        void undo() {
            level.chargeShare(share, -estimate, 0);
            dispatchesSincePromotion = previousDispatchesSincePromotion;
            share.unreportedUsage += reportedUsage;
            share.isReactivated |= wasReactivated;
        }
    }
}
