package dev.agentquota.store.remote.cache;

import dev.agentquota.limit.KeyLimiterStates;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.remote.protocol.WritePosition;

/**
 * The settled spend of one cost budget and the consumed credit of its key, as a node last saw them.
 *
 * @param spend the operation that would have restored them then
 * @param creditSeenAt may be earlier than {@code spentSeenAt}, because a read does not return the consumed credit
 */
public record SpendObservation(
        StoreOperation.RestoreSpend spend, WritePosition spentSeenAt, WritePosition creditSeenAt) {

    public Limit getLimit() {
        return spend.item().limits().get(spend.limitIndex());
    }

    /** Returns the part of the spend that still counts at {@code now}. */
    public double computeSpend(long now) {
        LimitSet limits = spend.item().limits().withStoreClock(0);
        double scale = getLimit().getScale();
        KeyLimiterStates limiterStates = new KeyLimiterStates();
        limiterStates
                .applyLimits(limits, spentSeenAt.time())
                .getAtOffset(spend.limitIndex())
                .raiseUsageTo(Math.rint(spend.spent() * scale) / scale);
        return limiterStates.computeUsage(limits, now)[spend.limitIndex()];
    }
}
