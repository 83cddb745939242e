package dev.agentquota.store.local;

import dev.agentquota.limit.BalanceSnapshot;
import dev.agentquota.limit.KeyLimiterStates;
import dev.agentquota.store.AlertMarker;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.RecordAmount;
import dev.agentquota.store.RecordKind;
import dev.agentquota.store.StateEntry;
import dev.agentquota.store.StoredAlert;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.WriteResult;
import dev.agentquota.store.usage.UsageAccounting;
import java.util.List;
import java.util.Set;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Administrative changes to the balances of a {@link LocalStore}. Each is atomic with its record. */
public final class LocalBalances {
    private final LocalStore store;
    private final ChangeFeed feed;

    LocalBalances(LocalStore store, ChangeFeed feed) {
        this.store = store;
        this.feed = feed;
    }

    private <T> T updateState(ClaimItem item, Function<KeyLimiterStates, T> updater) {
        feed.getListener().onStateChanged(StateId.of(item));
        LocalKeyState keyState = store.lockIgnoringMaxKeys(item);
        try {
            return updater.apply(keyState);
        } finally {
            keyState.unlock();
        }
    }

    /** Applies a credit or a correction whose id is new, and appends its record unless it is rejected. */
    public WriteResult applyOperation(List<ClaimItem> items, StoredRecord record) {
        return feed.callLocked(() ->
                record.kind() == RecordKind.CREDIT ? addCredit(items.getFirst(), record) : correctSpend(items, record));
    }

    private WriteResult addCredit(ClaimItem item, StoredRecord credit) {
        return updateState(item, states -> {
            feed.appendRecords(List.of(UsageAccounting.addCredit(states, item, credit, store.getNowMicros())));
            return WriteResult.APPLIED;
        });
    }

    private WriteResult correctSpend(List<ClaimItem> items, StoredRecord correction) {
        long now = store.getNowMicros();
        if (!items.isEmpty()
                && !updateState(
                        items.getFirst(),
                        states -> UsageAccounting.acceptsCorrection(
                                states, items.getFirst(), correction.amounts().getFirst(), now))) {
            return WriteResult.REJECTED;
        }
        StoredRecord completed = correction;
        for (ClaimItem item : items) {
            for (RecordAmount amount : correction.amounts()) {
                completed = completed.withCreditPaid(
                        amount.unit(),
                        updateState(item, states -> UsageAccounting.applyCorrection(states, item, amount, now)));
            }
        }
        feed.appendRecords(List.of(completed));
        return WriteResult.APPLIED;
    }

    WriteResult raiseAlert(ClaimItem item, AlertMarker marker, @Nullable StoredAlert alert, long leaseMicros) {
        return feed.callLocked(() -> {
            WriteResult result = updateState(
                    item, states -> UsageAccounting.setAlertMarker(states, item, marker, store.getNowMicros()));
            if (result == WriteResult.APPLIED && alert != null) {
                store.getAlerts().addAlert(alert, leaseMicros);
            }
            return result;
        });
    }

    /** Resets a key, or with a null key the whole quota. */
    void resetUsage(String quota, @Nullable String key, List<StoredRecord> records) {
        feed.runLocked(() -> {
            store.getTables(quota).forEach((scope, table) -> {
                if (key == null) {
                    table.resetAll();
                } else {
                    table.resetKey(key);
                    feed.getListener().onStateChanged(new StateId(quota, scope, key));
                }
            });
            if (key == null) {
                feed.getListener().onQuotaReset(quota);
            }
            // Their holds were on the replaced states.
            store.getReservations().markAllChanged();
            feed.appendRecords(records);
        });
    }

    /** Deletes the selected keys' states and alerts, and makes their reservations anonymous. */
    public void eraseKeys(String quota, KeySelector selector) {
        feed.runLocked(() -> {
            store.getReservations().eraseKeys(quota, selector);
            store.getAlerts().eraseKeys(quota, selector);
            store.getTables(quota).forEach((scope, table) -> {
                for (String key : selector.includesSubkeys() ? table.getKeys() : Set.of(selector.key())) {
                    if (selector.matches(key)) {
                        table.evictKey(key);
                        feed.getListener().onStateChanged(new StateId(quota, scope, key));
                    }
                }
            });
        });
    }

    /** Returns the ids of the states in the quotas that {@code quotaFilter} accepts. */
    public Stream<StateId> streamStateIds(Predicate<String> quotaFilter) {
        return store.getQuotaNames().stream()
                .filter(quotaFilter)
                .flatMap(quota -> store.getTables(quota).entrySet().stream()
                        .flatMap(table -> Stream.concat(
                                Stream.of(new StateId(quota, table.getKey(), null)),
                                table.getValue().getKeys().stream()
                                        .map(key -> new StateId(quota, table.getKey(), key)))));
    }

    /** Applies {@code reader} to a key's locked states, which are empty if it has none, and its tier. */
    public <T> T inspectState(StateId id, BiFunction<KeyLimiterStates, String, T> reader) {
        KeyStateTable table = store.getTable(id.quota(), id.scope());
        LocalKeyState keyState = table.lockIfPresent(id.key());
        if (keyState == null) {
            return reader.apply(new KeyLimiterStates(), "");
        }
        try {
            return reader.apply(keyState, id.key() == null ? "" : table.getTier(keyState).name);
        } finally {
            keyState.unlock();
        }
    }

    /** Adds stored budgets and credit to a key, ignoring {@code max-keys}. The change is not reported. */
    public void restoreState(StateId id, String tier, KeyLimiterStates stored) {
        KeyStateTable table = store.getTable(id.quota(), id.scope());
        LocalKeyState keyState = table.lockWithoutSweep(id.key(), table.getOrCreateTier(tier));
        try {
            keyState.addStoredBalances(stored, store.getNowMicros());
        } finally {
            keyState.unlock();
        }
    }

    public void importBalances(StateEntry.Balances balances) {
        StateId id = new StateId(balances.quota(), balances.scope(), balances.key());
        feed.runLocked(() -> {
            restoreState(id, balances.tier(), balances.snapshot().toStates());
            feed.getListener().onStateChanged(id);
        });
    }

    /** Returns the balances that have spend or credit. */
    Stream<StateEntry.Balances> streamBalances(Predicate<String> quotaFilter) {
        long now = store.getNowMicros();
        return streamStateIds(quotaFilter)
                .map(id -> inspectState(
                        id,
                        (states, tier) -> new StateEntry.Balances(
                                id.quota(), id.scope(), id.key(), tier, BalanceSnapshot.of(states, now))))
                .filter(balances -> !balances.snapshot().isEmpty());
    }

    /** Deletes all spend and credit. The change is not reported. */
    public void deleteBalances() {
        feed.runLocked(() -> streamBalances(_ -> true).forEach(balances -> {
            KeyStateTable table = store.getTable(balances.quota(), balances.scope());
            if (balances.key() == null) {
                table.resetKey(null);
            } else {
                table.evictKey(balances.key());
            }
        }));
    }

    /** Throws {@link IllegalStateException} if any balance has spend or credit, or the ledger is not empty. */
    public void requireEmpty(boolean isLedgerEmpty) {
        if (!isLedgerEmpty || streamBalances(_ -> true).iterator().hasNext()) {
            throw new IllegalStateException(
                    "The store already has spend or credit, so nothing was imported. Import into an empty store, before any call");
        }
    }
}
