package dev.agentquota.store.remote.runtime;

import dev.agentquota.store.DaemonThreads;
import dev.agentquota.store.remote.protocol.StoreScheduler;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** Runs tasks in real time on one daemon thread, regardless of the quotas' clock. */
public final class SystemScheduler implements StoreScheduler {
    private final ScheduledThreadPoolExecutor timer;

    public SystemScheduler(String threadName) {
        timer = new ScheduledThreadPoolExecutor(
                1, task -> DaemonThreads.newThread(threadName, task), new ThreadPoolExecutor.DiscardPolicy());
        timer.setExecuteExistingDelayedTasksAfterShutdownPolicy(false);
    }

    @Override
    public long getNanoTime() {
        return System.nanoTime();
    }

    @Override
    @SuppressWarnings("FutureReturnValueIgnored") // the node logs a task's failure
    public void scheduleTask(long delayNanos, Runnable task) {
        Runnable guardedTask = () -> {
            // Shutting the executor down does not cancel the tasks that are already due.
            if (!timer.isShutdown()) {
                task.run();
            }
        };
        timer.schedule(guardedTask, delayNanos, TimeUnit.NANOSECONDS);
    }

    @Override
    public void shutDown() {
        timer.shutdown();
    }

    @Override
    public boolean isShutDown() {
        return timer.isShutdown();
    }
}
