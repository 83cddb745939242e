package dev.agentquota.internal.admission;

import dev.agentquota.TimeSource;
import dev.agentquota.internal.config.EngineSettings;
import dev.agentquota.internal.keys.KeySettingsManager;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;

/**
 * Waits, with a timeout, for lookups of key settings and run limits. A lookup continues after the timeout, so later
 * calls can use its result.
 */
public final class LookupAwaiter {

    private final TimeSource timeSource;
    private final BooleanSupplier isEventLoop;
    private final BooleanSupplier isBoundedPoolThread;

    /** Keeps a hung source from blocking all the pool threads, which calls with cached settings also need. */
    private final Semaphore blockedThreadPermits;

    public LookupAwaiter(TimeSource timeSource, EngineSettings settings) {
        this.timeSource = timeSource;
        this.isEventLoop = settings.isEventLoop();
        this.isBoundedPoolThread = settings.isBoundedPoolThread();
        this.blockedThreadPermits = new Semaphore(Math.max(1, settings.maxBlockedThreads()));
    }

    /**
     * Returns a future that completes when {@code lookups} does, or after {@code maxWaitMicros} plus the grace period.
     */
    CompletableFuture<Void> withTimeout(CompletableFuture<Void> lookups, long maxWaitMicros) {
        if (lookups.isDone()) {
            return lookups;
        }
        CompletableFuture<Void> completion = lookups.copy();
        Runnable cancelTimer = timeSource.schedule(
                timeSource.nowMicros() + maxWaitMicros + KeySettingsManager.LOOKUP_GRACE_MICROS,
                () -> completion.complete(null));
        return completion.thenRun(cancelTimer);
    }

    /** The blocking form of {@link #withTimeout}. Returns immediately if the current thread must not block. */
    public void awaitLookups(CompletableFuture<Void> lookups, long maxWaitMicros) {
        if (lookups.isDone()) {
            return;
        }
        boolean isBounded = isBoundedPoolThread.getAsBoolean();
        if (isEventLoop.getAsBoolean() || (isBounded && !blockedThreadPermits.tryAcquire())) {
            return;
        }
        try {
            // Also time out in real time, since a manual TimeSource may never advance.
            withTimeout(lookups, maxWaitMicros)
                    .completeOnTimeout(
                            null, maxWaitMicros + KeySettingsManager.LOOKUP_GRACE_MICROS, TimeUnit.MICROSECONDS)
                    .get();
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw (CancellationException)
                    new CancellationException("Interrupted while waiting for a key's settings").initCause(e);
        } catch (ExecutionException e) {
            throw new AssertionError("A lookup future must not complete exceptionally", e);
        } finally {
            blockedThreadPermits.release(isBounded ? 1 : 0);
        }
    }

    /**
     * Returns the time since {@code startMicros} beyond the grace period, which counts toward the call's maximum wait.
     */
    long computeOverrunMicros(long startMicros) {
        return Math.max(0, timeSource.nowMicros() - startMicros - KeySettingsManager.LOOKUP_GRACE_MICROS);
    }
}
