package dev.agentquota.internal.schedule;

import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.Predicate;

/**
 * A set of flows outside their usual queues, ordered by priority and then by arrival. Flows that one key has parked are
 * restored in small batches, because a key may have thousands of flows and capacity for only one call.
 */
final class OrderedFlowSet {
    private static final int BATCH_SIZE = 8;

    /**
     * {@code sequenceNumber} is that of the flow's first waiter at insertion. That waiter may since have moved to
     * another flow, so {@code insertionIndex} breaks ties.
     */
    private record Rank(int level, long sequenceNumber, long insertionIndex) implements Comparable<Rank> {
        private static final Comparator<Rank> ORDER = Comparator.comparingInt(Rank::level)
                .thenComparingLong(Rank::sequenceNumber)
                .thenComparingLong(Rank::insertionIndex);

        static Rank createLowerBound(int level, long sequenceNumber) {
            return new Rank(level, sequenceNumber, -1);
        }

        @Override
        public int compareTo(Rank other) {
            return ORDER.compare(this, other);
        }
    }

    // Allocated lazily, since most keys never add a flow here.
    private NavigableMap<Rank, Flow> flows = Collections.emptyNavigableMap();
    private Map<Flow, Rank> ranks = Collections.emptyMap();
    private long insertionCount;

    /** Adds {@code flow}, or moves it to the rank of its current first waiter. */
    void add(Flow flow) {
        if (insertionCount == 0) {
            flows = new TreeMap<>();
            ranks = new HashMap<>(2);
        }
        remove(flow);
        Rank rank = new Rank(flow.level, flow.getFirstWaiter().sequenceNumber, insertionCount++);
        ranks.put(flow, rank);
        flows.put(rank, flow);
    }

    void remove(Flow flow) {
        Rank rank = ranks.remove(flow);
        if (rank != null) {
            flows.remove(rank);
        }
    }

    boolean isEmpty() {
        return flows.isEmpty();
    }

    Optional<Flow> findFirst(Predicate<Flow> filter) {
        return flows.values().stream().filter(filter).findFirst();
    }

    /** Returns whether the set has a flow with the same priority as {@code flow} and an earlier arrival. */
    boolean hasEarlierFlow(Flow flow) {
        Rank predecessor = flows.isEmpty()
                ? null
                : flows.lowerKey(Rank.createLowerBound(flow.level, flow.getFirstWaiter().sequenceNumber));
        return predecessor != null && predecessor.level == flow.level;
    }

    /**
     * Removes and returns up to {@value #BATCH_SIZE} flows of each priority, stopping in each at the first that fails
     * {@code isDue}.
     */
    List<Flow> takeBatch(Predicate<Flow> isDue) {
        List<Flow> batch = new ArrayList<>();
        for (Rank first = flows.ceilingKey(Rank.createLowerBound(0, Long.MIN_VALUE)); first != null; ) {
            Rank nextLevel = Rank.createLowerBound(first.level + 1, Long.MIN_VALUE);
            flows.subMap(first, nextLevel).values().stream()
                    .limit(BATCH_SIZE)
                    .takeWhile(isDue)
                    .forEach(batch::add);
            first = flows.ceilingKey(nextLevel);
        }
        batch.forEach(this::remove);
        return batch;
    }

    /** Returns the number of waiters in the flows with a higher priority than {@code level}. */
    long countHigherPriorityWaiters(int level) {
        return flows.headMap(Rank.createLowerBound(level, Long.MIN_VALUE)).values().stream()
                .mapToLong(flow -> flow.waiters.size())
                .sum();
    }
}
