package dev.agentquota.internal.schedule;

import dev.agentquota.store.FairShare;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeSet;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The entries of one priority level of a {@link FairQueue}, and the weighted usage of each of their keys. */
final class PriorityLevel<T> {
    private static final int MIN_SWEEP_THRESHOLD = 64;

    /**
     * The maximum lead that a key may gain from boosted dispatches, in microseconds of the total's capacity. Its later
     * dispatches are delayed by the same amount.
     */
    private static final double MAX_BOOST_LEAD_MICROS = 10e6;

    private static final int MAX_BOOST_CANDIDATES = 32;

    /** The entries and weighted usage of one key. */
    static final class KeyShare<T> implements Comparable<KeyShare<T>> {
        private final TreeSet<QueueEntry<T>> entries =
                new TreeSet<>((a, b) -> Long.compare(a.sequenceNumber, b.sequenceNumber));
        private double settledUsage;
        private double pendingUsage;
        private long firstSequenceNumber;
        private boolean isNewKey = true;
        double weight = 1;

        /** The usage that has not yet been reported to a store that counts usage across nodes. */
        double unreportedUsage;

        /** Whether the key has been idle since its last dispatch. */
        boolean isReactivated = true;

        private double getUsage() {
            return settledUsage + pendingUsage;
        }

        @Override
        public int compareTo(KeyShare<T> other) {
            int byUsage = Double.compare(getUsage(), other.getUsage());
            return byUsage != 0 ? byUsage : Long.compare(firstSequenceNumber, other.firstSequenceNumber);
        }
    }

    private final Map<String, KeyShare<T>> shares = new HashMap<>();
    private final TreeSet<KeyShare<T>> activeShares = new TreeSet<>();
    private final TreeSet<QueueEntry<T>> entriesByAge = new TreeSet<>((a, b) -> a.waitStartMicros != b.waitStartMicros
            ? Long.compare(a.waitStartMicros, b.waitStartMicros)
            : Long.compare(a.sequenceNumber, b.sequenceNumber));
    /** The first entry of each key, if that entry has a boost time. */
    private final TreeSet<QueueEntry<T>> entriesByBoostTime = new TreeSet<>((a, b) -> a.boostAtMicros != b.boostAtMicros
            ? Long.compare(a.boostAtMicros, b.boostAtMicros)
            : Long.compare(a.sequenceNumber, b.sequenceNumber));

    private double lastVirtualTime;

    /** The last cluster-wide virtual time that the store reported, or NaN if it reports none. */
    private double clusterVirtualTime = Double.NaN;

    private int sweepThreshold = MIN_SWEEP_THRESHOLD;

    /**
     * The virtual start time of new keys. It advances as they are served, so that a stream of new keys cannot starve
     * the existing ones.
     */
    private double newKeyStartTime;

    QueueEntry<T> add(
            T value,
            String key,
            int level,
            double weight,
            QueueEntry.SchedulingParameters parameters,
            boolean wasIdle) {
        KeyShare<T> share = shares.get(key);
        if (share == null) {
            sweepIfDue();
            share = new KeyShare<>();
            share.settledUsage = Math.max(getVirtualTime(), newKeyStartTime);
            shares.put(key, share);
        } else if (!share.entries.isEmpty()) {
            unindexShare(share);
        } else if (wasIdle) {
            share.settledUsage = Math.max(share.settledUsage, getVirtualTime());
            share.isReactivated = true;
        }
        QueueEntry<T> entry = new QueueEntry<>(value, share, level, parameters);
        share.weight = weight;
        share.entries.add(entry);
        entriesByAge.add(entry);
        indexShare(share);
        return entry;
    }

    void remove(QueueEntry<T> entry) {
        unindexShare(entry.share);
        entry.share.entries.remove(entry);
        entriesByAge.remove(entry);
        indexShare(entry.share);
    }

    void chargeShare(KeyShare<T> share, double pendingDelta, double settledDelta) {
        if (!share.entries.isEmpty()) {
            unindexShare(share);
        }
        if (settledDelta > 0) {
            lastVirtualTime = share.settledUsage;
            if (share.isNewKey) {
                double startTime = Double.isNaN(clusterVirtualTime) ? share.settledUsage : clusterVirtualTime;
                newKeyStartTime = Math.max(newKeyStartTime, startTime) + settledDelta / (activeShares.size() + 1);
                share.isNewKey = false;
            }
        }
        share.pendingUsage = Math.max(0, share.pendingUsage + pendingDelta);
        share.settledUsage += settledDelta;
        indexShare(share);
    }

    /** Replaces a key's local usage with its cluster-wide usage. */
    void applyClusterUsage(KeyShare<T> share, FairShare.@Nullable ClusterUsage clusterUsage) {
        if (clusterUsage != null && clusterUsage.virtualTime() < clusterVirtualTime) {
            rebaseUsage(clusterVirtualTime - clusterUsage.virtualTime());
        }
        clusterVirtualTime = clusterUsage == null ? Double.NaN : clusterUsage.virtualTime();
        if (clusterUsage != null) {
            adjustUsage(share, clusterUsage.usage() + share.unreportedUsage - share.getUsage());
        }
    }

    /** Subtracts {@code delta} from all usage, after the store has reset its virtual time. */
    private void rebaseUsage(double delta) {
        shares.values().forEach(share -> adjustUsage(share, -delta));
        lastVirtualTime -= delta;
        newKeyStartTime -= delta;
    }

    private void adjustUsage(KeyShare<T> share, double delta) {
        if (!share.entries.isEmpty()) {
            unindexShare(share);
        }
        share.settledUsage += delta;
        indexShare(share);
    }

    private void indexShare(KeyShare<T> share) {
        if (!share.entries.isEmpty()) {
            share.firstSequenceNumber = share.entries.first().sequenceNumber;
            activeShares.add(share);
            if (share.entries.first().boostAtMicros != Long.MAX_VALUE) {
                entriesByBoostTime.add(share.entries.first());
            }
        }
    }

    private void unindexShare(KeyShare<T> share) {
        activeShares.remove(share);
        entriesByBoostTime.remove(share.entries.first());
    }

    private double getVirtualTime() {
        return Double.isNaN(clusterVirtualTime)
                ? getLocalVirtualTime()
                : activeShares.isEmpty() ? clusterVirtualTime : Math.min(clusterVirtualTime, getLocalVirtualTime());
    }

    double getLocalVirtualTime() {
        return activeShares.isEmpty() ? lastVirtualTime : activeShares.first().settledUsage;
    }

    double getMinUsage() {
        return activeShares.first().getUsage();
    }

    int size() {
        return entriesByAge.size();
    }

    /** Removes the idle keys that would restart from the current virtual time anyway. */
    private void sweepIfDue() {
        if (shares.size() >= sweepThreshold) {
            double startTime = Math.max(getVirtualTime(), newKeyStartTime);
            shares.values().removeIf(share -> share.entries.isEmpty() && share.getUsage() <= startTime);
            sweepThreshold = Math.max(MIN_SWEEP_THRESHOLD, 2 * shares.size());
        }
    }

    boolean isEmpty() {
        return activeShares.isEmpty();
    }

    /** Returns the first entry, or a boosted entry that the first one yields to. */
    QueueEntry<T> peekNextEntry(long now) {
        QueueEntry<T> first = getFirstEntry();
        return !first.yieldsToBoosted || entriesByBoostTime.isEmpty()
                ? first
                : entriesByBoostTime.stream()
                        .limit(MAX_BOOST_CANDIDATES)
                        .takeWhile(entry -> entry.boostAtMicros <= now)
                        .filter(entry -> (entry.share.getUsage() - first.share.getUsage()) * entry.share.weight
                                < MAX_BOOST_LEAD_MICROS)
                        .findFirst()
                        .orElse(first);
    }

    private QueueEntry<T> getFirstEntry() {
        return activeShares.first().entries.first();
    }

    /**
     * Returns the first entry if it has waited since {@code cutoffMicros}, else the oldest entry if that has, else
     * null.
     */
    @Nullable
    QueueEntry<T> findAgedEntry(long cutoffMicros) {
        return getFirstEntry().waitStartMicros <= cutoffMicros
                ? getFirstEntry()
                : getOldestEntry().waitStartMicros <= cutoffMicros ? getOldestEntry() : null;
    }

    QueueEntry<T> getOldestEntry() {
        return entriesByAge.first();
    }

    Stream<T> values() {
        return entriesByAge.stream().map(entry -> entry.value);
    }
}
