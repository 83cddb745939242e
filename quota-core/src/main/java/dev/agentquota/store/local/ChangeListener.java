package dev.agentquota.store.local;

import dev.agentquota.store.StoredRecord;
import org.jspecify.annotations.Nullable;

/**
 * Receives a {@link LocalStore}'s changes to money. The {@code on} methods are called under the lock of its {@link
 * ChangeFeed}, so the changes between two acquisitions of that lock are a consistent set.
 */
public interface ChangeListener {
    void onRecordAppended(StoredRecord record);

    /** Returns whether budgets outlive the process, so that every hold on one needs a reservation. */
    default boolean isPersistent() {
        return false;
    }

    default void onStateChanged(StateId id) {}

    /** Called when a reservation is created, changed or resolved. */
    default void onReservationChanged(LocalReservation reservation) {}

    /** Called when all usage of a quota is reset. Its states are not reported as changed. */
    default void onQuotaReset(String quota) {}

    /** Called on a persistent listener before the lock is released, with no key locked. */
    default void onTransactionEnd() {}

    /** Called when an alert is stored, or with null when it is deleted. */
    default void onAlertChanged(String alertId, byte @Nullable [] encodedAlert) {}

    /** Called after a settlement, with no lock held. May wait for the disk. */
    default void afterSettlement(boolean changedBudget) {}
}
