package dev.agentquota;

import dev.agentquota.QuotaSnapshot.Use;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Stream;

/**
 * Determines from snapshots alone which calls may block which others at one instant, by the rules in
 * docs/scheduling.md. Assumes that every call costs one request.
 */
final class SchedulingOracle {
    private static final double BORROW_FLOOR = 0.2;

    /** A waiting call, with its key in each of its quotas. A call that reacquires its slots consumes no rate. */
    static final class ModelCall {
        final Map<String, String> keys;
        final Priority priority;
        final boolean reacquiring;
        final long enqueuedAtMicros;

        ModelCall(Map<String, String> keys, Priority priority, boolean reacquiring, long enqueuedAtMicros) {
            this.keys = keys;
            this.priority = priority;
            this.reacquiring = reacquiring;
            this.enqueuedAtMicros = enqueuedAtMicros;
        }

        boolean requiresLimit(Use limit) {
            return !reacquiring || limit.unit().equals("slots");
        }

        @Override
        public String toString() {
            return priority + " " + keys + (reacquiring ? " reacquiring slots" : "");
        }
    }

    private final Quotas quotas;
    private final Collection<ModelCall> waiters;
    private final long nowMicros;
    private final long agingMicros;
    private final Map<String, QuotaSnapshot> snapshotsByQuota = new HashMap<>();
    private final Map<List<String>, List<Use>> keyLimitCache = new HashMap<>();

    SchedulingOracle(Quotas quotas, Collection<ModelCall> waiters, long nowMicros, long agingMicros) {
        this.quotas = quotas;
        this.waiters = waiters;
        this.nowMicros = nowMicros;
        this.agingMicros = agingMicros;
        quotas.snapshots().forEach(quota -> snapshotsByQuota.put(quota.name(), quota));
    }

    /**
     * Returns the waiters that have capacity and that no blocked call precedes, including those that only wait for each
     * other.
     */
    List<ModelCall> findLostWakeUps() {
        List<ModelCall> blockedCalls = new ArrayList<>();
        List<ModelCall> eligibleCalls = new ArrayList<>();
        waiters.forEach(call -> (hasCapacity(call) ? eligibleCalls : blockedCalls).add(call));
        for (int i = 0; i < blockedCalls.size(); i++) {
            ModelCall ahead = blockedCalls.get(i);
            eligibleCalls.removeIf(
                    call -> matchesAnyQuota(call, quota -> blocksCall(ahead, call, quota)) && blockedCalls.add(call));
        }
        return eligibleCalls;
    }

    /**
     * Finds a waiter that is within its key's share and is blocked only by the total of {@code quota}. A borrower that
     * reacquires its slots may bypass a queue that is blocked by a rate or by another quota.
     */
    Optional<ModelCall> findOvertakenOwner(ModelCall borrower, String quota) {
        boolean bypassesQueue = borrower.reacquiring
                && waiters.stream()
                        .filter(call -> call.keys.containsKey(quota))
                        .anyMatch(call -> blocksAllQueues(call)
                                || findExhaustedLimits(call, quota).anyMatch(limit -> !borrower.requiresLimit(limit)));
        return waiters.stream()
                .filter(call ->
                        !bypassesQueue && call.keys.keySet().equals(Set.of(quota)) && isWithinShare(call, quota))
                .findFirst();
    }

    private boolean blocksCall(ModelCall ahead, ModelCall call, String quota) {
        if (!ahead.keys.containsKey(quota)) {
            return false;
        }
        boolean borrows = !isWithinShare(call, quota);
        if (borrows && isWithinShare(ahead, quota) && !hasTotalCapacity(ahead, quota)) {
            return true;
        }
        long agingIntervalCount = (nowMicros - ahead.enqueuedAtMicros) / agingMicros;
        int levelsBelow = ahead.priority.compareTo(call.priority);
        boolean hasPrecedence =
                levelsBelow <= 0 || (call.priority != Priority.CRITICAL && agingIntervalCount >= levelsBelow);
        boolean sharesLimit = !snapshotsByQuota.get(quota).total().isEmpty()
                || ahead.keys.get(quota).equals(call.keys.get(quota));
        return blocksAllQueues(ahead) && sharesLimit && (hasPrecedence || borrows);
    }

    private boolean blocksAllQueues(ModelCall call) {
        return call.keys.size() > 1 && nowMicros - call.enqueuedAtMicros >= agingMicros;
    }

    private boolean hasCapacity(ModelCall call) {
        return !matchesAnyQuota(call, quota -> !hasKeyCapacity(call, quota) || !hasTotalCapacity(call, quota));
    }

    private static boolean matchesAnyQuota(ModelCall call, Predicate<String> condition) {
        return call.keys.keySet().stream().anyMatch(condition);
    }

    private boolean isWithinShare(ModelCall call, String quota) {
        return getKeyLimits(call, quota).stream().allMatch(limit -> limit.loan() || fitsLimit(call, limit, 0));
    }

    private boolean hasKeyCapacity(ModelCall call, String quota) {
        List<Use> keyLimits = getKeyLimits(call, quota);
        return keyLimits.stream()
                .allMatch(limit -> keyLimits.stream()
                        .anyMatch(ownOrLoan -> ownOrLoan.unit().equals(limit.unit()) && fitsLimit(call, ownOrLoan, 0)));
    }

    private boolean hasTotalCapacity(ModelCall call, String quota) {
        return findExhaustedLimits(call, quota).findAny().isEmpty();
    }

    /** Returns the total limits of {@code quota} that have no capacity for {@code call}. */
    private Stream<Use> findExhaustedLimits(ModelCall call, String quota) {
        QuotaSnapshot snapshot = snapshotsByQuota.get(quota);
        boolean hasReserve = snapshot.settings().containsKey("reserve.high");
        double reserve = hasReserve && call.priority.compareTo(Priority.HIGH) > 0 ? 0.3 : 0;
        double floor = call.priority == Priority.CRITICAL || isWithinShare(call, quota) ? 0 : BORROW_FLOOR;
        return snapshot.total().stream().filter(limit -> !fitsLimit(call, limit, Math.max(reserve, floor)));
    }

    private List<Use> getKeyLimits(ModelCall call, String quota) {
        return keyLimitCache.computeIfAbsent(
                List.of(quota, call.keys.get(quota)),
                cacheKey -> quotas.snapshot(quota, cacheKey.get(1)).limits());
    }

    private static boolean fitsLimit(ModelCall call, Use limit, double reservedFraction) {
        double maxUsed = limit.limit().contains("leaky-bucket") ? 0 : limit.capacity() * (1 - reservedFraction) - 1;
        return !call.requiresLimit(limit) || limit.used() <= Math.max(0, maxUsed) + 1e-12;
    }
}
