package dev.agentquota.internal.keys;

import dev.agentquota.internal.config.KeySettings;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** A key's cached settings and their refresh state. Written under this object's monitor and read without locking. */
final class CachedKey {

    /** The generation of a key that is new or has been invalidated. */
    static final int INVALID_GENERATION = -1;

    final String name;
    volatile @Nullable KeySettings settings;

    /** The cache's generation at the last lookup. If it differs from the current one, calls wait for a new lookup. */
    volatile int generation = INVALID_GENERATION;

    /** Whether the next use starts a background refresh, during which calls use the cached settings. */
    volatile boolean isRefreshDue;

    volatile @Nullable CompletableFuture<Void> pendingLookup;

    private int lastStartedLookup;
    private int lastCompletedLookup;

    CachedKey(String name) {
        this.name = name;
    }

    /**
     * Records the start of a lookup and returns its sequence number. Calls wait for {@code lookupToAwait} unless it is
     * null.
     */
    synchronized int startLookup(int cacheGeneration, @Nullable CompletableFuture<Void> lookupToAwait) {
        if (lookupToAwait != null) {
            pendingLookup = lookupToAwait;
        }
        generation = cacheGeneration;
        isRefreshDue = false;
        return ++lastStartedLookup;
    }

    /** Stores a result unless a later lookup has already completed. Returns whether it replaced different settings. */
    synchronized boolean completeLookup(int lookupNumber, KeySettings newSettings) {
        if (lookupNumber < lastCompletedLookup) {
            return false;
        }
        boolean changed = settings != null && settings != newSettings;
        lastCompletedLookup = lookupNumber;
        settings = newSettings;
        return changed;
    }

    @SuppressWarnings("ReferenceEquality") // compares identity
    synchronized void clearPendingLookup(CompletableFuture<Void> finishedLookup) {
        if (pendingLookup == finishedLookup) {
            isRefreshDue |= settings == null;
            pendingLookup = null;
        }
    }

    synchronized void markRefreshDue(int lookupNumber) {
        isRefreshDue |= lookupNumber == lastStartedLookup;
    }

    synchronized void invalidate() {
        generation = INVALID_GENERATION;
    }
}
