package dev.agentquota.internal.config;

import dev.agentquota.TimeSource;
import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.ZoneHistory;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.SharedEntry;
import java.time.ZoneId;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * Keeps the {@link ZoneHistory} in a shared entry, so that window boundaries survive a change of zone even for keys
 * with no stored state. A node appends its zone once, at startup, and then follows the stored history.
 */
public final class ZoneHistoryTracker {
    /** The history belongs to no quota, so it has a namespace of its own. */
    private static final String NAMESPACE = "@calendar";

    private static final String ENTRY_NAME = "@zones";

    private final ZoneId zone;
    private final QuotaStore store;
    private final TimeSource timeSource;
    private final AtomicBoolean isZoneRecorded = new AtomicBoolean();
    private volatile boolean isLoaded;
    private volatile boolean hasBudgets;
    private volatile Optional<SharedEntry> storedEntry = Optional.empty();
    private volatile ZoneHistory history = ZoneHistory.EMPTY;

    public ZoneHistoryTracker(ZoneId zone, QuotaStore store, TimeSource timeSource) {
        this.zone = zone;
        this.store = store;
        this.timeSource = timeSource;
    }

    public ZoneHistory getHistory() {
        return history;
    }

    /** Receives the changed shared entries. The store's first delivery has all of them. */
    public void onSharedEntries(Map<String, Map<String, SharedEntry>> entriesByQuota) {
        SharedEntry entry = entriesByQuota.getOrDefault(NAMESPACE, Map.of()).get(ENTRY_NAME);
        if (entry != null && !entry.equals(SharedEntry.TOMBSTONE)) {
            storedEntry = Optional.of(entry);
            history = parseEntry(storedEntry);
        }
        isLoaded = true;
        recordZoneOnce();
    }

    /** Nothing is stored until a quota may have a budget. */
    public void onReconfigured(QuotaConfig config) {
        if (config.total.hasBudget() || config.perKey.limits().hasBudget() || config.mayKeepLedger()) {
            hasBudgets = true;
            recordZoneOnce();
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored") // a failure is retried at the next delivery
    private void recordZoneOnce() {
        if (!isLoaded || !hasBudgets || isZoneRecorded.getAndSet(true)) {
            return;
        }
        Optional<SharedEntry> knownEntry = storedEntry;
        long now = timeSource.nowMicros() - timeSource.wallClockLagMicros();
        ZoneHistory knownHistory = history;
        history = knownHistory.withZone(zone, now);
        if (knownEntry.isPresent() && history.equals(knownHistory)) {
            return;
        }
        store.getSharedEntryStore()
                .updateEntry(
                        NAMESPACE,
                        ENTRY_NAME,
                        knownEntry,
                        stored -> Optional.of(new SharedEntry(
                                parseEntry(stored).withZone(zone, now).toStoredText(), Limit.FOREVER)))
                .exceptionally(error -> {
                    isZoneRecorded.set(false);
                    EngineLog.warn("Could not record the zone " + zone + " in the store", error);
                    return Optional.empty();
                });
    }

    private static ZoneHistory parseEntry(Optional<SharedEntry> entry) {
        return entry.map(SharedEntry::getLatestValue).map(ZoneHistory::parse).orElse(ZoneHistory.EMPTY);
    }
}
