package dev.agentquota.internal.schedule;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * The waiters for the alternatives of one call, each queued on its own quotas. At most one has a claim in flight at a
 * time, and the first grant withdraws the others. Guarded by the scheduler's lock.
 */
public final class AlternativeGroup {
    private final List<Waiter> waiters = new ArrayList<>();
    private boolean isDecided;

    /** The number of members that are queued under each key and priority. */
    private final Map<QueuePosition, Integer> memberCounts = new HashMap<>();

    private record QueuePosition(KeyQueue keyQueue, int level) {}

    /** Adds {@code delta} members under a key, and returns the change in the number of calls there. */
    int adjustMemberCount(KeyQueue keyQueue, int level, int delta) {
        int memberCount = memberCounts.merge(new QueuePosition(keyQueue, level), delta, Integer::sum);
        return Integer.signum(memberCount) - Integer.signum(memberCount - delta);
    }

    /** Adds {@code waiter}, or returns false if another member has already been granted. */
    boolean tryAddWaiter(Waiter waiter) {
        return !isDecided && waiters.add(waiter);
    }

    List<Waiter> markDecided() {
        isDecided = true;
        return waiters;
    }
}
