package dev.agentquota.store;

import dev.agentquota.limit.BudgetStatus;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The usage of one claim item.
 *
 * @param used the usage of each limit, in the limit's unit
 * @param tier the {@linkplain UsageScope#getTier tier} of the key's latest claim, or null if the store has no state for
 *     it
 * @param maxKeysReached whether the key has no state and its tier cannot accept another key
 * @param budgets the status of each enforced budget; empty if the store did not respond
 */
@SuppressWarnings("ArrayRecordComponent") // read once, and never compared
public record UsageReading(double[] used, @Nullable String tier, boolean maxKeysReached, List<BudgetStatus> budgets) {
    public static UsageReading of(double[] used) {
        return new UsageReading(used, null, false, List.of());
    }
}
