package dev.agentquota.internal.time;

import dev.agentquota.TimeSource;
import java.time.InstantSource;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.ForkJoinWorkerThread;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;

/** The system time source, based on a {@link SteadyClock}. Its threads terminate when idle. */
public final class SystemTimeSource implements TimeSource {
    private static final int MAX_BLOCKED_WORKERS = 256;

    private final SteadyClock clock;
    private final Set<Timer> pendingTimers = ConcurrentHashMap.newKeySet();
    private final ScheduledThreadPoolExecutor timerExecutor = new ScheduledThreadPoolExecutor(
            1, SystemTimeSource::createTimerThread, new ThreadPoolExecutor.DiscardPolicy());

    /**
     * The pool compensates for a worker that blocks in a quota's queue, so that worker cannot starve the call that it
     * waits for.
     */
    private final ForkJoinPool workers;

    public SystemTimeSource() {
        this(System::nanoTime, InstantSource.system());
    }

    public SystemTimeSource(LongSupplier nanoTime, InstantSource wallClock) {
        clock = new SteadyClock(
                nanoTime, wallClock, () -> timerExecutor.execute(() -> pendingTimers.forEach(Timer::reschedule)));
        int parallelism = Math.max(4, Runtime.getRuntime().availableProcessors());
        ClassLoader applicationLoader = Thread.currentThread().getContextClassLoader();
        workers = new ForkJoinPool(
                parallelism,
                pool -> {
                    ForkJoinWorkerThread worker = new ForkJoinWorkerThread(pool) {};
                    worker.setName("agent-quota-worker");
                    worker.setContextClassLoader(applicationLoader);
                    return worker;
                },
                null,
                true,
                0,
                parallelism + MAX_BLOCKED_WORKERS,
                1,
                saturatedPool -> true,
                10,
                TimeUnit.SECONDS);
        timerExecutor.setKeepAliveTime(10, TimeUnit.SECONDS);
        timerExecutor.allowCoreThreadTimeOut(true);
        timerExecutor.setRemoveOnCancelPolicy(true);
        timerExecutor.setExecuteExistingDelayedTasksAfterShutdownPolicy(false);
    }

    private static Thread createTimerThread(Runnable task) {
        Thread thread = new Thread(null, task, "agent-quota-timer", 0, false);
        thread.setDaemon(true);
        return thread;
    }

    @Override
    public long nowMicros() {
        return clock.nowMicros();
    }

    @Override
    public long wallClockLagMicros() {
        return clock.getLagMicros();
    }

    @Override
    public Runnable schedule(long atMicros, Runnable task) {
        Timer scheduled = new Timer(atMicros, task);
        pendingTimers.add(scheduled);
        scheduled.reschedule();
        return scheduled::cancel;
    }

    /**
     * A scheduled task. The executor's clock stops while the host is suspended, so each timer is rescheduled after a
     * forward jump.
     */
    private final class Timer implements Runnable {
        private final long atMicros;
        private final Runnable task;
        private @Nullable Future<?> scheduledFuture;

        Timer(long atMicros, Runnable task) {
            this.atMicros = atMicros;
            this.task = task;
        }

        synchronized void reschedule() {
            cancelFuture();
            if (pendingTimers.contains(this)) {
                scheduledFuture = timerExecutor.schedule(this, atMicros - nowMicros(), TimeUnit.MICROSECONDS);
            }
        }

        synchronized void cancel() {
            pendingTimers.remove(this);
            cancelFuture();
        }

        private void cancelFuture() {
            if (scheduledFuture != null) {
                scheduledFuture.cancel(false);
            }
        }

        @Override
        public void run() {
            if (pendingTimers.remove(this)) {
                task.run();
            }
        }
    }

    @Override
    @SuppressWarnings("UnnecessaryMethodReference")
    public Executor executor() {
        // Wrap the task, or a blocked worker would help run pending CompletableFuture stages inside the call that
        // blocks it.
        return task -> workers.execute(task::run);
    }

    public void close() {
        timerExecutor.shutdown();
        workers.shutdown();
    }
}
