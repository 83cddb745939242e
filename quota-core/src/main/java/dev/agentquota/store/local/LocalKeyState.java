package dev.agentquota.store.local;

import dev.agentquota.limit.KeyLimiterStates;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.util.concurrent.locks.LockSupport;

/**
 * The limiter states of one key or total, guarded by a one-word lock.
 *
 * <p>The lock is held for a few dozen nanoseconds and never during a callback. Eviction is marked under the lock, so a
 * caller that raced with it repeats the lookup.
 */
final class LocalKeyState extends KeyLimiterStates {
    private static final short UNLOCKED = 0;
    private static final short LOCKED = 1;
    private static final short EVICTED = 2;
    private static final VarHandle STATE;

    static {
        try {
            STATE = MethodHandles.lookup().findVarHandle(LocalKeyState.class, "state", short.class);
        } catch (ReflectiveOperationException e) {
            throw new ExceptionInInitializerError(e);
        }
    }

    private volatile short state;

    /** The index of the key's tier in its table, or its complement while the key is not counted in that tier. Guarded by the lock. Two shorts keep this object at 24 bytes. */
    short tierIndex;

    LocalKeyState(short tierIndex) {
        this.tierIndex = tierIndex;
    }

    /** Acquires the lock, or returns false without it if this state has been evicted. */
    boolean lockUnlessEvicted() {
        while (!tryLock()) {
            if (state == EVICTED) {
                return false;
            }
            // Backing off lets the holder keep the cache line, which is several times faster than spinning.
            LockSupport.parkNanos(1);
        }
        return true;
    }

    boolean tryLock() {
        return (short) STATE.compareAndExchangeAcquire(this, UNLOCKED, LOCKED) == UNLOCKED;
    }

    void unlock() {
        STATE.setRelease(this, UNLOCKED);
    }

    /** Releases the lock and makes every later attempt to lock fail. */
    void markEvicted() {
        state = EVICTED;
    }
}
