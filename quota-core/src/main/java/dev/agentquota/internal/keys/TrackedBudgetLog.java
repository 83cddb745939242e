package dev.agentquota.internal.keys;

import dev.agentquota.limit.Limit;
import dev.agentquota.limit.RateSetting;
import dev.agentquota.store.SharedEntry;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * The budgets that a quota's key settings source has returned, stored as one shared entry. Every node counts every key's
 * spend for them, even before its own source has returned them.
 */
final class TrackedBudgetLog {
    static final String ENTRY_NAME = "@budgets";

    private TrackedBudgetLog() {}

    /** Returns the text of each budget in {@code entry}, newest first. */
    static List<String> listBudgets(SharedEntry entry) {
        return entry.values().reversed().stream()
                .map(SharedEntry.TimedValue::value)
                .toList();
    }

    /** Returns {@code entry} with {@code budgets} added. The oldest are dropped when the entry is full. */
    static SharedEntry addBudgets(Optional<SharedEntry> entry, List<Limit> budgets) {
        return new SharedEntry(Stream.concat(
                        budgets.stream().map(Limit::toString),
                        entry.stream().flatMap(stored -> listBudgets(stored).stream()))
                .distinct()
                .limit(RateSetting.MAX_ITEM_COUNT)
                .map(budget -> new SharedEntry.TimedValue(budget, Limit.FOREVER))
                .toList()
                .reversed());
    }
}
