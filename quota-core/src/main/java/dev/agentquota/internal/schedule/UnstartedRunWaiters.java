package dev.agentquota.internal.schedule;

import dev.agentquota.internal.call.Run;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.plan.QuotaPlan;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Stream;

/**
 * The waiters whose runs have not started. They keep their arrival order until a call of a started run joins one of
 * their queues, and are then demoted to the back of their key, because refusing them wastes no completed work. Calls
 * outside any run are never demoted, so they cannot starve. Guarded by the scheduler's lock.
 */
final class UnstartedRunWaiters {

    private final Map<String, Set<Waiter>> waitersByRun = new HashMap<>();
    private final Map<Quota, Set<Waiter>> undemotedByQuota = new HashMap<>();

    private final Map<Quota, Long> lastDemotionAt = new HashMap<>();

    /**
     * Adds {@code waiter}. If others were demoted within its maximum wait before it arrived, it is demoted too, so that
     * it does not overtake them.
     */
    void add(Waiter waiter) {
        waitersByRun
                .computeIfAbsent(getRunKey(waiter), _ -> new LinkedHashSet<>())
                .add(waiter);
        long recentCutoff = waiter.waitStartMicros - (waiter.deadlineMicros - waiter.waitStartMicros);
        if (Stream.of(waiter.plan.quotaPlans)
                .anyMatch(
                        quotaPlan -> lastDemotionAt.getOrDefault(quotaPlan.quota(), Long.MIN_VALUE) >= recentCutoff)) {
            waiter.sequenceNumber += Waiter.DEMOTED_SEQUENCE_OFFSET;
            return;
        }
        for (QuotaPlan quotaPlan : waiter.plan.quotaPlans) {
            undemotedByQuota
                    .computeIfAbsent(quotaPlan.quota(), _ -> new LinkedHashSet<>())
                    .add(waiter);
        }
    }

    void remove(Waiter waiter) {
        removeFromSet(waitersByRun, getRunKey(waiter), waiter);
        for (QuotaPlan quotaPlan : waiter.plan.quotaPlans) {
            removeFromSet(undemotedByQuota, quotaPlan.quota(), waiter);
        }
    }

    private static <K> void removeFromSet(Map<K, Set<Waiter>> sets, K key, Waiter waiter) {
        sets.computeIfPresent(key, (_, set) -> set.remove(waiter) && set.isEmpty() ? null : set);
    }

    private static String getRunKey(Waiter waiter) {
        return Objects.requireNonNull(waiter.plan.run).getKey();
    }

    /** Removes and returns the waiters on {@code quota} that have not been demoted. The caller must demote them. */
    Set<Waiter> takeWaitersToDemote(Quota quota, long now) {
        lastDemotionAt.put(quota, now);
        return Objects.requireNonNullElse(undemotedByQuota.remove(quota), Set.of());
    }

    List<Waiter> getWaiters(Run run) {
        return List.copyOf(waitersByRun.getOrDefault(run.getKey(), Set.of()));
    }
}
