package dev.agentquota.store.local;

import static java.util.Objects.requireNonNull;

import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.store.StoreHost;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.ReentrantLock;
import org.jspecify.annotations.Nullable;

/**
 * The key states of one scope. Caffeine's eviction would discard an exhausted key's usage, so the cache is unbounded
 * and a cyclic sweep evicts only empty states: a few for each new key once the table is large, and all on a timer.
 */
final class KeyStateTable {
    /** Below this size, keeping idle keys until the timer fires costs less than recreating their states. */
    private static final int INCREMENTAL_SWEEP_THRESHOLD = 1 << 17;

    private static final int VISITS_PER_NEW_KEY = 3;
    private static final int VISITS_WHEN_FULL = 256;
    private static final int VISITS_PER_TICK = 4096;
    private static final long TICK_MICROS = 1000;
    private static final long MIN_SWEEP_INTERVAL_MICROS = TimeUnit.SECONDS.toMicros(30);
    private static final long MAX_SWEEP_INTERVAL_MICROS = TimeUnit.HOURS.toMicros(1);

    private static final long MAX_SWEEP_LATENESS_MICROS = TimeUnit.DAYS.toMicros(1);
    private static final long CLOCK_CONFIRMATION_MICROS = TimeUnit.SECONDS.toMicros(100);

    /** Counts the keys whose latest claim had one tier. */
    static final class Tier {
        final KeyStateTable table;
        final String name;
        private final short index;
        private final AtomicInteger keyCount = new AtomicInteger();

        private Tier(KeyStateTable table, String name, short index) {
            this.table = table;
            this.name = name;
            this.index = index;
        }
    }

    final LocalStore store;
    private final StoreHost host;
    private final LocalKeyState totalState = new LocalKeyState((short) 0);
    private final List<Tier> tiers = new CopyOnWriteArrayList<>();
    private final ConcurrentMap<String, LocalKeyState> keyStates =
            Caffeine.newBuilder().<String, LocalKeyState>build().asMap();
    private final AtomicBoolean sweepScheduled = new AtomicBoolean();
    private final ReentrantLock sweepLock = new ReentrantLock();
    private Iterator<Map.Entry<String, LocalKeyState>> sweepCursor = Collections.emptyIterator();

    KeyStateTable(LocalStore store, StoreHost host) {
        this.store = store;
        this.host = host;
    }

    synchronized Tier getOrCreateTier(String name) {
        for (Tier tier : tiers) {
            if (tier.name.equals(name)) {
                return tier;
            }
        }
        Tier tier = new Tier(this, name, (short) tiers.size());
        tiers.add(tier);
        return tier;
    }

    Tier getTier(LocalKeyState keyState) {
        return tiers.get(keyState.tierIndex < 0 ? ~keyState.tierIndex : keyState.tierIndex);
    }

    /** Stops counting a locked key towards {@code max-keys}. */
    private void uncountKey(LocalKeyState keyState) {
        if (keyState.tierIndex >= 0) {
            getTier(keyState).keyCount.decrementAndGet();
            keyState.tierIndex = (short) ~keyState.tierIndex;
        }
    }

    /**
     * Returns the key's state locked, or null if the key is new and its tier already has {@code maxKeys} non-empty
     * keys.
     */
    @Nullable
    LocalKeyState lockOrCreate(@Nullable String key, Tier tier, int maxKeys) {
        while (true) {
            LocalKeyState keyState = key == null ? totalState : keyStates.get(key);
            if (keyState == null) {
                keyState = sweepAndCreate(requireNonNull(key), tier, maxKeys);
            }
            if (keyState == null) {
                return null;
            }
            if (keyState.lockUnlessEvicted()) {
                if (key != null && keyState.tierIndex != tier.index) {
                    uncountKey(keyState);
                    tier.keyCount.incrementAndGet();
                    keyState.tierIndex = tier.index;
                }
                return keyState;
            }
        }
    }

    /** Like {@link #lockOrCreate} with no key limit or sweep, for bulk loads of keys that are known to be non-empty. */
    LocalKeyState lockWithoutSweep(@Nullable String key, Tier tier) {
        if (key != null) {
            createIfAbsent(key, tier, Integer.MAX_VALUE);
        }
        return requireNonNull(lockOrCreate(key, tier, Integer.MAX_VALUE));
    }

    /** Returns the key's state locked, or null if it has none. */
    @Nullable
    LocalKeyState lockIfPresent(@Nullable String key) {
        LocalKeyState keyState = key == null ? totalState : keyStates.get(key);
        return keyState != null && keyState.lockUnlessEvicted() ? keyState : null;
    }

    boolean hasKeyCapacity(Tier tier, int maxKeys) {
        if (tier.keyCount.get() >= maxKeys) {
            sweepKeys(VISITS_WHEN_FULL);
        }
        return tier.keyCount.get() < maxKeys;
    }

    private @Nullable LocalKeyState sweepAndCreate(String key, Tier tier, int maxKeys) {
        if (tier.keyCount.get() >= Math.min(INCREMENTAL_SWEEP_THRESHOLD, maxKeys)) {
            sweepKeys(VISITS_PER_NEW_KEY);
        }
        if (!hasKeyCapacity(tier, maxKeys)) {
            return keyStates.get(key);
        }
        return createIfAbsent(key, tier, maxKeys);
    }

    private @Nullable LocalKeyState createIfAbsent(String key, Tier tier, int maxKeys) {
        LocalKeyState keyState = keyStates.computeIfAbsent(
                key, _ -> tryIncrementKeyCount(tier, maxKeys) ? new LocalKeyState(tier.index) : null);
        if (!sweepScheduled.get() && sweepScheduled.compareAndSet(false, true)) {
            scheduleSweep(MIN_SWEEP_INTERVAL_MICROS);
        }
        return keyState;
    }

    private static boolean tryIncrementKeyCount(Tier tier, int maxKeys) {
        return tier.keyCount.getAndUpdate(count -> count < maxKeys ? count + 1 : count) < maxKeys;
    }

    /** Evicts empty states. It never waits for a key's lock, so the caller may hold others. */
    private void sweepKeys(int maxVisitCount) {
        long now = host.getNowMicros();
        sweepLock.lock();
        try {
            for (int remainingCount = Math.min(maxVisitCount, size()); remainingCount > 0; remainingCount--) {
                if (!sweepCursor.hasNext()) {
                    sweepCursor = keyStates.entrySet().iterator();
                }
                if (sweepCursor.hasNext()) {
                    evictIfEmpty(sweepCursor.next(), now);
                }
            }
        } finally {
            sweepLock.unlock();
        }
    }

    private void evictIfEmpty(Map.Entry<String, LocalKeyState> entry, long now) {
        LocalKeyState keyState = entry.getValue();
        if (!keyState.tryLock()) {
            return;
        }
        if (keyState.isEmpty(now)) {
            evictLocked(entry.getKey(), keyState);
        } else {
            if (!keyState.isActive(now)) {
                uncountKey(keyState);
            }
            keyState.unlock();
        }
    }

    void evictKey(String key) {
        LocalKeyState keyState = lockIfPresent(key);
        if (keyState != null) {
            evictLocked(key, keyState);
        }
    }

    private void evictLocked(String key, LocalKeyState keyState) {
        keyStates.remove(key, keyState);
        uncountKey(keyState);
        keyState.markEvicted();
    }

    private void scheduleSweep(long delayMicros) {
        long dueAt = host.getNowMicros() + delayMicros;
        host.scheduleTask(dueAt, () -> {
            if (delayMicros != CLOCK_CONFIRMATION_MICROS && host.getNowMicros() - dueAt > MAX_SWEEP_LATENESS_MICROS) {
                // The clock has jumped. If it returns, budgets that look expired now still count.
                scheduleSweep(CLOCK_CONFIRMATION_MICROS);
            } else {
                sweepInTicks(size(), size(), delayMicros);
            }
        });
    }

    /** Sweeps in short ticks, so that the timer thread stays available for waiting calls. */
    private void sweepInTicks(int remainingCount, int sizeAtStart, long lastDelayMicros) {
        sweepKeys(Math.min(remainingCount, VISITS_PER_TICK));
        if (remainingCount > VISITS_PER_TICK) {
            host.scheduleTask(
                    host.getNowMicros() + TICK_MICROS,
                    () -> sweepInTicks(remainingCount - VISITS_PER_TICK, sizeAtStart, lastDelayMicros));
            return;
        }
        sweepScheduled.set(false);
        if (size() > 0 && sweepScheduled.compareAndSet(false, true)) {
            scheduleSweep(
                    size() == sizeAtStart
                            ? Math.min(MAX_SWEEP_INTERVAL_MICROS, 2 * lastDelayMicros)
                            : MIN_SWEEP_INTERVAL_MICROS);
        }
    }

    void resetKey(@Nullable String key) {
        LocalKeyState keyState = lockIfPresent(key);
        if (keyState != null) {
            try {
                keyState.resetUsage(host.getNowMicros());
            } finally {
                keyState.unlock();
            }
        }
    }

    void resetAll() {
        resetKey(null);
        keyStates.keySet().forEach(this::resetKey);
    }

    /** Returns a live view of the keys. */
    Set<String> getKeys() {
        return keyStates.keySet();
    }

    int size() {
        return keyStates.size();
    }
}
