package dev.agentquota.everystore;

import dev.agentquota.QuotaSnapshot;
import dev.agentquota.QuotaSnapshot.Use;
import dev.agentquota.Quotas;
import dev.agentquota.everystore.SimulatedCall.State;
import java.time.Duration;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.locks.LockSupport;

/** Checks the nodes against the model, using only their public snapshots. */
final class InvariantChecker {
    private static final int MAX_ATTEMPT_COUNT = 30;

    /** The interval at which a waiter on a shared store polls for capacity that it was not notified of. */
    private static final Duration POLL_INTERVAL = Duration.ofMillis(500);

    private final ReferenceModel model;
    private final List<Quotas> nodes;
    private final SteppingClock clock;
    private final boolean nodesMayPoll;
    private int snapshotCount;

    InvariantChecker(ReferenceModel model, List<Quotas> nodes, SteppingClock clock, boolean nodesMayPoll) {
        this.model = model;
        this.nodes = nodes;
        this.clock = clock;
        this.nodesMayPoll = nodesMayPoll;
    }

    /**
     * Waits until the nodes match the model and no waiter has capacity, so that the state cannot change spontaneously.
     * Cancels waiters that have capacity but are correctly queued behind others.
     */
    void awaitQuiescence() {
        awaitConsistency();
        for (List<SimulatedCall> blockedByOrder = findWaitersWithCapacity();
                !blockedByOrder.isEmpty();
                blockedByOrder = findWaitersWithCapacity()) {
            model.onCancelled(blockedByOrder.get(0));
            blockedByOrder.get(0).cancelAction.run();
            awaitConsistency();
        }
        model.markQuiescent();
    }

    private List<SimulatedCall> findWaitersWithCapacity() {
        return model.findCalls(call -> call.isWaiting() && model.hasCapacity(call));
    }

    private void awaitConsistency() {
        for (int attempt = 0; ; attempt++) {
            clock.jumpTo(clock.getInstant());
            List<String> overdueCalls = findOverdueCalls();
            // Reading balances is slow, so skip it while calls are still overdue.
            List<String> violations = overdueCalls.isEmpty() || attempt == MAX_ATTEMPT_COUNT
                    ? findBalanceViolations()
                    : new ArrayList<>();
            violations.addAll(overdueCalls.isEmpty() ? findOverdueCalls() : overdueCalls);
            List<String> modelViolations = model.getViolations();
            if (!modelViolations.isEmpty() || (attempt == MAX_ATTEMPT_COUNT && !violations.isEmpty())) {
                throw new AssertionError(String.join("\n", modelViolations.isEmpty() ? violations : modelViolations));
            } else if (violations.isEmpty()) {
                return;
            }
            // Exponential backoff, over 30 seconds in total.
            LockSupport.parkNanos((long) (500_000 * Math.pow(1.42, attempt)));
            if (nodesMayPoll && attempt >= 6) {
                clock.jumpTo(clock.getInstant().plus(POLL_INTERVAL));
            }
        }
    }

    private List<String> findBalanceViolations() {
        List<String> violations = new ArrayList<>();
        // A node's read is ordered after its own writes, so after this round the store has applied all writes.
        List<List<QuotaSnapshot>> nodeSnapshots =
                nodes.stream().map(Quotas::snapshots).toList();
        if (nodeSnapshots.stream()
                        .map(snapshots ->
                                snapshots.stream().map(QuotaSnapshot::settings).toList())
                        .distinct()
                        .count()
                > 1) {
            violations.add("the nodes' settings differ");
        }
        for (QuotaSnapshot quota : nodeSnapshots.get(nodeSnapshots.size() - 1)) {
            compareWithModel(new ModelAccount.Id(quota.name(), null), "", quota.total(), violations);
            for (String key : quota.perKey().isEmpty() ? List.<String>of() : ReferenceSettings.KEYS) {
                QuotaSnapshot.Key keySnapshot =
                        nodes.get(snapshotCount++ % nodes.size()).snapshot(quota.name(), key);
                String tier = Objects.requireNonNullElse(keySnapshot.tier(), "");
                compareWithModel(new ModelAccount.Id(quota.name(), key), tier, keySnapshot.limits(), violations);
            }
        }
        return violations;
    }

    private void compareWithModel(
            ModelAccount.Id accountId, String tier, List<Use> actualUses, List<String> violations) {
        Map<ModelLimitType, Integer> limits = new EnumMap<>(ModelLimitType.class);
        for (Use use : actualUses) {
            ModelLimitType kind = ModelLimitType.of(use);
            limits.put(kind, (int) use.capacity());
            int used = model.getUsed(accountId, kind);
            if (Math.abs(use.used() - used) > kind.getTolerance()) {
                violations.add("balance mismatch: kind=%s, account=%s, actual=%s, expected=%d"
                        .formatted(kind, accountId, use.used(), used));
            }
        }
        if (!limits.equals(model.getLimits(accountId, tier))) {
            violations.add("limit mismatch: account=%s, tier=%s, actual=%s, expected=%s"
                    .formatted(accountId, tier, limits, model.getLimits(accountId, tier)));
        }
    }

    private List<String> findOverdueCalls() {
        synchronized (model) {
            List<String> violations = new ArrayList<>();
            findLostWakeUps()
                    .forEach(call -> violations.add(
                            "lost wake-up: " + call + " has capacity and is not blocked by another call"));
            model.findCalls(call -> call.state == State.ACQUIRING && hasWaited(call, call.parameters.maxWait()))
                    .forEach(call -> violations.add(call + " waits past its max-wait"));
            model.findCalls(call -> call.state == State.ACQUIRING && call.cancelled)
                    .forEach(call -> violations.add(call + " still waits after cancellation"));
            return violations;
        }
    }

    private List<SimulatedCall> findLostWakeUps() {
        List<SimulatedCall> blockedCalls =
                new ArrayList<>(model.findCalls(call -> call.isWaiting() && !model.hasCapacity(call)));
        List<SimulatedCall> eligibleCalls = new ArrayList<>(findWaitersWithCapacity());
        for (int i = 0; i < blockedCalls.size(); i++) {
            SimulatedCall ahead = blockedCalls.get(i);
            eligibleCalls.removeIf(call -> blocksCall(ahead, call) && blockedCalls.add(call));
        }
        return eligibleCalls;
    }

    /**
     * Returns whether docs/scheduling.md allows {@code ahead}, which has no capacity, to block {@code call}, which has.
     */
    private boolean blocksCall(SimulatedCall ahead, SimulatedCall call) {
        boolean aged = hasWaited(ahead, ReferenceSettings.AGING);
        boolean blocksAllQueues = aged && ahead.parameters.quotas().size() > 1;
        // A call that reacquires its slots bypasses all others, because every tier has the same concurrency limit.
        return call.state == State.ACQUIRING
                && (aged || ahead.parameters.priority().compareTo(call.parameters.priority()) <= 0)
                && ahead.getAccountIds().stream()
                        .filter(call.getAccountIds()::contains)
                        .anyMatch(sharedAccount -> blocksAllQueues || !model.hasCapacity(sharedAccount, ahead));
    }

    private boolean hasWaited(SimulatedCall call, Duration duration) {
        return call.waitingSince.plus(duration).isBefore(model.getCurrentTime());
    }
}
