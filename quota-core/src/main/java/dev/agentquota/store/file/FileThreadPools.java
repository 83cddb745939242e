package dev.agentquota.store.file;

import dev.agentquota.store.DaemonThreads;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/**
 * Creates pools whose threads exit when idle. They are never shut down, because a settlement may arrive after the store
 * closes.
 */
final class FileThreadPools {
    private FileThreadPools() {}

    static ScheduledExecutorService createPool(String name, int threadCount) {
        ScheduledThreadPoolExecutor pool =
                new ScheduledThreadPoolExecutor(threadCount, task -> DaemonThreads.newThread(name, task));
        pool.setKeepAliveTime(2, TimeUnit.SECONDS);
        pool.allowCoreThreadTimeOut(true);
        pool.setRemoveOnCancelPolicy(true);
        return pool;
    }
}
