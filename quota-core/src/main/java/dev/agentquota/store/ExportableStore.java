package dev.agentquota.store;

import java.util.Iterator;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;

/** Exports and imports a store's durable state, in bounded memory. Both methods block. */
public interface ExportableStore {
    /**
     * Passes the entries of the scopes' quotas to {@code consumer}. A key's balances, totals and records are of one
     * instant, and its records are in commit order. Open reservations are omitted.
     *
     * @throws IllegalStateException if the store is unreachable
     */
    void exportEntries(List<UsageScope> scopes, Consumer<StateEntry> consumer);

    /** Makes a store that is in standby load and persist its state. */
    default void startPersistence() {}

    /**
     * Checks that this node can import.
     *
     * @param discardSpend whether to delete all budgets, credit, totals and records, which an interrupted import has left
     * @throws IllegalStateException before any change, if the store has another live node, or has spend or credit that is not
     *     to be discarded
     */
    void prepareImport(boolean discardSpend);

    /**
     * After {@link #prepareImport}, durably stores validated entries, which may be in any order. Records are appended in the
     * order given. A failure may leave some of them stored.
     *
     * @param scopeResolver returns a scope for the name of any quota in {@code entries}
     */
    void importEntries(Iterator<StateEntry> entries, Function<String, UsageScope> scopeResolver);
}
