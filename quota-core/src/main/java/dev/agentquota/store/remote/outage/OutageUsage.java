package dev.agentquota.store.remote.outage;

import dev.agentquota.limit.KeyLimiterStates;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.limit.LimiterState;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.usage.UsageAccounting;
import java.util.Arrays;
import java.util.Optional;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;

/**
 * This node's usage of one key or total during an outage. Guarded by the pipeline's lock.
 *
 * <p>The store's bucket keeps refilling throughout an outage, even while the nodes keep their shares of it empty. So
 * the amount to report is the difference between two copies of this node's share: one with the outage's calls, and one
 * without.
 */
public final class OutageUsage {
    private final StoreHost host;
    private final UnaryOperator<Limit> toLocalLimit;
    private final KeyLimiterStates actualStates = new KeyLimiterStates();
    private final KeyLimiterStates reportedStates = new KeyLimiterStates();
    private ClaimItem item;
    private LimitSet localLimits;
    private boolean closed;

    public OutageUsage(StoreHost host, ClaimItem item, UnaryOperator<Limit> toLocalLimit, double[] cachedUsage) {
        this.host = host;
        this.toLocalLimit = toLocalLimit;
        this.item = item;
        this.localLimits = item.limits().map(toLocalLimit);
        for (int i = 0; i < cachedUsage.length; i++) {
            double shareFraction = localLimits.get(i).getBurst()
                    / Math.max(Double.MIN_NORMAL, item.limits().get(i).getBurst());
            getAdvancedState(actualStates, i).raiseUsageTo(cachedUsage[i] * shareFraction);
            getAdvancedState(reportedStates, i).raiseUsageTo(cachedUsage[i] * shareFraction);
        }
    }

    public void updateItem(ClaimItem latestItem) {
        if (latestItem.limits() != item.limits()) {
            localLimits = latestItem.limits().map(toLocalLimit);
        }
        item = latestItem;
    }

    private LimiterState getAdvancedState(KeyLimiterStates limiterStates, int limitIndex) {
        LimiterState limiterState =
                limiterStates.applyLimits(localLimits, host.getNowMicros()).getAtOffset(limitIndex);
        limiterState.advanceTo(host.getNowMicros());
        return limiterState;
    }

    /**
     * Charges {@code cost} to the limit at {@code limitIndex}, and returns the reservation id if {@code isEstimate}.
     */
    public long chargeCost(int limitIndex, double cost, boolean isEstimate) {
        return UsageAccounting.chargeCost(getAdvancedState(actualStates, limitIndex), cost, isEstimate);
    }

    /**
     * Settles locally. Returns false if the store must settle instead, because the outage has ended or the limits have
     * changed.
     */
    public boolean settle(LimitCharge charge, double actual) {
        if (closed || charge.item().limits() != item.limits()) {
            return false;
        }
        LimiterState limiterState =
                getAdvancedState(actualStates, charge.receipt().limitIndex());
        UsageAccounting.settleReservation(
                actualStates,
                charge.item(),
                limiterState.getLimit(),
                limiterState,
                charge.receipt().reservationId(),
                charge.getEstimate(),
                null,
                actual,
                false,
                host.getNowMicros());
        return true;
    }

    /**
     * Returns the unreported usage per limit. Except for cost budgets it is capped at the burst, so that the excess
     * admitted by {@code allow} does not delay later calls.
     */
    public double[] getUnreportedUsage(LimitSet limits) {
        double[] used = actualStates.computeUsage(limits, host.getNowMicros());
        double[] reported = reportedStates.computeUsage(limits, host.getNowMicros());
        Arrays.setAll(
                used,
                i -> Math.max(
                        0,
                        Math.min(
                                used[i] - reported[i],
                                limits.get(i).isCostBudget()
                                        ? Double.MAX_VALUE
                                        : limits.get(i).getBurst())));
        return used;
    }

    public Stream<String> describeUnreportedSpend() {
        return SpendDescriptions.describeBudgetCharges(item, getUnreportedUsage(item.limits()));
    }

    /** Returns the operation that charges the unreported usage to the store, if there is any. */
    public Optional<StoreOperation.AddUsage> createReportOperation() {
        double[] unreportedAmounts = getUnreportedUsage(item.limits());
        for (int i = 0; i < unreportedAmounts.length; i++) {
            getAdvancedState(reportedStates, i)
                    .raiseUsageTo(getAdvancedState(actualStates, i).getUsedAmount());
        }
        return Arrays.stream(unreportedAmounts).anyMatch(amount -> amount > 0)
                ? Optional.of(new StoreOperation.AddUsage(item, unreportedAmounts))
                : Optional.empty();
    }

    public void close() {
        closed = true;
    }
}
