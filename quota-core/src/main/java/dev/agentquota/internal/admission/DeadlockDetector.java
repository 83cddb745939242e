package dev.agentquota.internal.admission;

import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.store.Costs;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Detects this node's nested calls that wait for weighted concurrency which only each other's enclosing calls could
 * release. This is the safety check of the banker's algorithm, in dispatch order.
 */
final class DeadlockDetector {
    /** Half of the thousandth to which costs are rounded. */
    private static final double ROUNDING_TOLERANCE = 5e-4;

    /** A waiting call's demand on one limit of {@code key}, or of the total if that is null. */
    private record Demand(
            CallPlan plan, QuotaPlan quotaPlan, @Nullable String key, Limit limit, double held, double excess) {
        boolean hasSameLimitAs(Demand other) {
            return quotaPlan.quota().equals(other.quotaPlan.quota())
                    && Objects.equals(key, other.key)
                    && limit.getUnit().equals(other.limit.getUnit());
        }
    }

    /** In arrival order. Guarded by this. */
    private final List<Demand> demands = new ArrayList<>();

    /** Registers a call that is about to wait and returns null, or returns why its wait could never end. */
    synchronized @Nullable BlockReason registerWaiter(CallPlan plan) {
        List<Demand> newDemands = Stream.of(plan.quotaPlans)
                .flatMap(quotaPlan -> streamDemands(plan, quotaPlan))
                .toList();
        for (Demand demand : newDemands) {
            if (causesDeadlock(demand)) {
                return BlockReason.ofPermanent(Reason.LIMIT, demand.quotaPlan, demand.limit.toString());
            }
        }
        demands.addAll(newDemands);
        return null;
    }

    synchronized void unregisterWaiter(CallPlan plan) {
        demands.removeIf(demand -> demand.plan.equals(plan));
    }

    private boolean causesDeadlock(Demand newDemand) {
        List<Demand> queue = Stream.concat(demands.stream().filter(newDemand::hasSameLimitAs), Stream.of(newDemand))
                .sorted(Comparator.comparing(demand -> demand.plan.priority))
                .toList();
        double free = newDemand.limit.getAmount()
                - queue.stream().mapToDouble(Demand::held).sum();
        for (Demand demand : queue) {
            if (demand.excess > free + ROUNDING_TOLERANCE) {
                return queue.size() > 1;
            }
            free += demand.held;
        }
        return false;
    }

    private static Stream<Demand> streamDemands(CallPlan plan, QuotaPlan quotaPlan) {
        LimitSet keyLimits = quotaPlan.policy().limits();
        return Stream.concat(
                streamDemands(
                        plan,
                        quotaPlan,
                        null,
                        quotaPlan.enforcesTotal() ? quotaPlan.config().total : LimitSet.NONE,
                        quotaPlan.totalHeldCosts()),
                // A key that can borrow may be admitted beyond its own limit.
                streamDemands(
                        plan,
                        quotaPlan,
                        quotaPlan.getKeyOrAnonymous(),
                        quotaPlan.enforcesKey() && !keyLimits.hasLoans() ? keyLimits : LimitSet.NONE,
                        quotaPlan.keyHeldCosts()));
    }

    private static Stream<Demand> streamDemands(
            CallPlan plan, QuotaPlan quotaPlan, @Nullable String key, LimitSet limits, @Nullable Costs heldCosts) {
        if (heldCosts == null) {
            return Stream.empty();
        }
        return limits.getEnforced().stream()
                .filter(limit -> limit.isConcurrency() && !limit.isRequestBased())
                .map(limit -> {
                    double held = Math.max(0, heldCosts.getAmountFor(limit));
                    return new Demand(
                            plan, quotaPlan, key, limit, held, quotaPlan.costs().getAmountFor(limit) - held);
                })
                // The scheduler refuses a cost above the limit as TOO_LARGE.
                .filter(demand -> demand.excess > 0 && demand.held + demand.excess <= demand.limit.getAmount());
    }
}
