package dev.agentquota.store.local;

import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.StoredRecord;
import java.util.List;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;

/**
 * The lock that makes each change to money atomic across limiter states, reservations and records, and the listener of
 * those changes. It is acquired before the lock of any key, and the host is never notified under it.
 */
public final class ChangeFeed {
    final ReentrantLock lock = new ReentrantLock();
    private volatile ChangeListener listener;

    ChangeFeed(ChangeListener listener) {
        this.listener = listener;
    }

    ChangeListener getListener() {
        return listener;
    }

    /** Replaces the listener. The caller must hold the lock. */
    public void setListener(ChangeListener newListener) {
        listener = newListener;
    }

    public <T> T callLocked(Supplier<T> action) {
        lock.lock();
        try {
            return action.get();
        } finally {
            unlock();
        }
    }

    public void runLocked(Runnable action) {
        lock.lock();
        try {
            action.run();
        } finally {
            unlock();
        }
    }

    /** Releases the lock. Its outermost release ends a transaction. */
    void unlock() {
        try {
            if (listener.isPersistent() && lock.getHoldCount() == 1) {
                listener.onTransactionEnd();
            }
        } finally {
            lock.unlock();
        }
    }

    void appendRecords(List<StoredRecord> records) {
        for (int i = 0; i < records.size(); i++) {
            listener.onRecordAppended(records.get(i));
        }
    }

    /** Reports a change to each item that has a budget. */
    void markChanged(List<ClaimItem> items) {
        for (int i = 0; listener.isPersistent() && i < items.size(); i++) {
            if (items.get(i).limits().hasBudget()) {
                listener.onStateChanged(StateId.of(items.get(i)));
            }
        }
    }
}
