package dev.agentquota.store;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/** The engine's services and callbacks for a store. No method blocks. */
public interface StoreHost {

    /** Returns this node's time, in microseconds since the epoch. */
    long getNowMicros();

    /**
     * Schedules a short task at {@code timeMicros} on this node's clock, and returns an action that cancels it. No task
     * runs after the engine closes.
     */
    Runnable scheduleTask(long timeMicros, Runnable task);

    /**
     * Signals that another node may have freed capacity in a quota's total and in {@code key}, or in every key if that
     * is null.
     */
    void wakeWaiters(String quota, @Nullable String key);

    /** Returns whether the current thread must not block. */
    default boolean isOnEventLoop() {
        return false;
    }

    /** Receives shared entries by quota and name. Each replaces the previous entry, and an expired one removes it. */
    void onSharedEntries(Map<String, Map<String, SharedEntry>> entries);

    /**
     * Signals that an item's budget usage {@linkplain ClaimItem#exceedsAlertThreshold exceeds the alert threshold}. It
     * may read the store, so the caller must hold no lock.
     */
    default void onHighSpend(ClaimItem item) {}

    /** Returns the retention of ledger entries, or empty for the store's default. */
    default Optional<Duration> getLedgerRetention() {
        return Optional.empty();
    }

    /** Returns how long records other than credits are kept. */
    default Duration getRecordRetention() {
        return Duration.ofDays(35);
    }

    /** Returns the maximum number of records in one quota, not counting credits, or empty for the store's default. */
    default OptionalLong getMaxRecords() {
        return OptionalLong.empty();
    }

    /** Returns how far this node's wall clock is behind {@link #getNowMicros}. */
    default long getWallClockLagMicros() {
        return 0;
    }

    /** Returns the day of a wall-clock time in the quotas' time zone, in days since 1970-01-01. */
    default long toEpochDay(long wallClockMicros) {
        return Math.floorDiv(wallClockMicros, TimeUnit.DAYS.toMicros(1));
    }

    /**
     * Receives the records, if any, of one reservation that this node has expired.
     * It must not use the store.
     */
    default void onReservationExpired(List<StoredRecord> records) {}
}
