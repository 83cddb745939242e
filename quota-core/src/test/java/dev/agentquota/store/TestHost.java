package dev.agentquota.store;

import dev.agentquota.ManualTimeSource;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import org.jspecify.annotations.Nullable;

/** A store host with a manual clock, which records the callbacks that it receives. */
public final class TestHost implements StoreHost {
    public final ManualTimeSource time = new ManualTimeSource();
    public volatile Map<String, Map<String, SharedEntry>> sharedEntries = Map.of();
    public final List<String> wakeUps = new CopyOnWriteArrayList<>();
    public final Queue<Runnable> scheduledTasks = new ConcurrentLinkedQueue<>();

    @Override
    public long getNowMicros() {
        return time.nowMicros();
    }

    @Override
    public Runnable scheduleTask(long timeMicros, Runnable task) {
        scheduledTasks.add(task);
        return () -> scheduledTasks.remove(task);
    }

    @Override
    public void wakeWaiters(String quota, @Nullable String key) {
        wakeUps.add(quota + "/" + key);
    }

    @Override
    public void onSharedEntries(Map<String, Map<String, SharedEntry>> sharedEntries) {
        this.sharedEntries = sharedEntries;
    }
}
