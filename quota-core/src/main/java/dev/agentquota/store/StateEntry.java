package dev.agentquota.store;

import dev.agentquota.limit.BalanceSnapshot;
import org.jspecify.annotations.Nullable;

/** A store-neutral entry of an export. Overrides are not among them: the engine holds them all. */
public sealed interface StateEntry permits StateEntry.Balances, StateEntry.Total, StateEntry.Usage, IdempotencyEntry {

    /**
     * The budgets and credit of one scope of a key or total.
     *
     * @param scope the {@linkplain UsageScope#getName scope's name}
     */
    record Balances(String quota, String scope, @Nullable String key, String tier, BalanceSnapshot snapshot)
            implements StateEntry {}

    /** A daily total. A store derives its monthly totals from these. */
    record Total(LedgerTotal total) implements StateEntry {}

    /** A record. The totals already include it, so an import must not add it to them. */
    record Usage(StoredRecord record) implements StateEntry {}
}
