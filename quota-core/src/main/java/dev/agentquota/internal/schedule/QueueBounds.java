package dev.agentquota.internal.schedule;

import dev.agentquota.internal.config.QuotaLocal;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.QuotaPlan;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Enforces {@code max-queue} on each queue and {@code max-blocked-threads} on threads of bounded pools. Guarded by the
 * scheduler's lock.
 */
final class QueueBounds {
    /** A waiter to evict, and the bound that requires it. */
    record Eviction(Waiter waiter, QuotaPlan quotaPlan, String bound) {}

    private final QuotaLocal<QuotaQueue> queues;
    private final int maxBlockedThreads;
    private final EvictionOrder<Waiter> blockedThreads = new EvictionOrder<>();

    QueueBounds(QuotaLocal<QuotaQueue> queues, int maxBlockedThreads) {
        this.queues = queues;
        this.maxBlockedThreads = maxBlockedThreads;
    }

    /**
     * Returns the eviction needed to queue {@code newWaiter}, which may be of {@code newWaiter} itself, or null if none
     * is needed.
     */
    @Nullable
    Eviction findEviction(Waiter newWaiter) {
        CallPlan plan = newWaiter.plan;
        Eviction eviction = null;
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            if (quotaPlan.enforcesTotal()
                    && queues.get(quotaPlan.quota()).boundedWaiterCount >= quotaPlan.config().maxQueue) {
                Waiter candidate = getOrBuildEvictionOrder(queues.get(quotaPlan.quota()))
                        .findEvictionCandidate(
                                quotaPlan.getKeyOrAnonymous(), plan.priority.level(), newWaiter.sequenceNumber);
                eviction = new Eviction(
                        candidate != null ? candidate : newWaiter,
                        quotaPlan,
                        "max-queue " + quotaPlan.config().maxQueue);
                if (candidate == null) {
                    return eviction;
                }
            }
        }
        if (newWaiter.blocksBoundedPoolThread && blockedThreads.size() >= maxBlockedThreads) {
            Waiter candidate = blockedThreads.findEvictionCandidate(
                    getBlockedThreadKey(newWaiter), plan.priority.level(), newWaiter.sequenceNumber);
            Waiter evicted = candidate != null ? candidate : newWaiter;
            return new Eviction(evicted, evicted.plan.quotaPlans[0], "max-blocked-threads " + maxBlockedThreads);
        }
        return eviction;
    }

    private static EvictionOrder<Waiter> getOrBuildEvictionOrder(QuotaQueue queue) {
        EvictionOrder<Waiter> evictionOrder = queue.evictionOrder;
        if (evictionOrder == null) {
            evictionOrder = new EvictionOrder<>();
            queue.evictionOrder = evictionOrder;
            for (Flow flow : queue.flows) {
                for (Waiter waiter : flow.waiters) {
                    if (waiter.countsAgainstBounds()) {
                        evictionOrder.add(
                                waiter, flow.getMembership(queue).keyQueue.key, flow.level, waiter.sequenceNumber);
                    }
                }
            }
        }
        return evictionOrder;
    }

    private static String getBlockedThreadKey(Waiter waiter) {
        return Stream.of(waiter.plan.quotaPlans)
                .map(QuotaPlan::key)
                .filter(Objects::nonNull)
                .findFirst()
                .orElse(waiter.plan.quotaPlans[0].quota().name);
    }

    void add(Waiter waiter) {
        CallPlan plan = waiter.plan;
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            QuotaQueue queue = queues.get(quotaPlan.quota());
            queue.boundedWaiterCount++;
            if (queue.evictionOrder != null) {
                queue.evictionOrder.add(
                        waiter, quotaPlan.getKeyOrAnonymous(), plan.priority.level(), waiter.sequenceNumber);
            }
        }
        if (waiter.blocksBoundedPoolThread) {
            blockedThreads.add(waiter, getBlockedThreadKey(waiter), plan.priority.level(), waiter.sequenceNumber);
        }
    }

    void remove(Waiter waiter) {
        for (QuotaPlan quotaPlan : waiter.plan.quotaPlans) {
            QuotaQueue queue = queues.get(quotaPlan.quota());
            if (--queue.boundedWaiterCount < quotaPlan.config().maxQueue / 2) {
                queue.evictionOrder = null;
            } else if (queue.evictionOrder != null) {
                queue.evictionOrder.remove(waiter);
            }
        }
        if (waiter.blocksBoundedPoolThread) {
            blockedThreads.remove(waiter);
        }
    }
}
