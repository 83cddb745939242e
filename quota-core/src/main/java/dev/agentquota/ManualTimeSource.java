package dev.agentquota;

import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayDeque;
import java.util.Comparator;
import java.util.Queue;
import java.util.TreeSet;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/**
 * A test clock that moves only through {@link #advance}. Timers and the continuations of queued asynchronous calls run
 * on the thread that advances the clock or releases their slot, so their effects are visible as soon as that method
 * returns.
 */
public final class ManualTimeSource implements TimeSource {
    private record Timer(long dueAtMicros, long sequenceNumber, Runnable task) {}

    private final TreeSet<Timer> timers =
            new TreeSet<>(Comparator.comparingLong(Timer::dueAtMicros).thenComparingLong(Timer::sequenceNumber));

    @SuppressWarnings("ThreadLocalUsage") // two clocks must not run each other's tasks
    private final ThreadLocal<@Nullable Queue<Runnable>> pendingTasks = new ThreadLocal<>();

    private volatile long currentMicros;
    private long nextSequenceNumber;

    /** Starts at midnight UTC on Monday, 1 January 2024, which is a boundary of every fixed window. */
    public ManualTimeSource() {
        this(Instant.parse("2024-01-01T00:00:00Z"));
    }

    public ManualTimeSource(Instant start) {
        currentMicros = ChronoUnit.MICROS.between(Instant.EPOCH, start);
    }

    /**
     * Advances the clock, running each due timer at its scheduled time. A negative {@code duration} moves the clock
     * back.
     */
    public void advance(Duration duration) {
        long targetMicros = currentMicros + TimeUnit.MICROSECONDS.convert(duration);
        for (Timer timer = advanceToNextTimer(targetMicros); timer != null; timer = advanceToNextTimer(targetMicros)) {
            timer.task.run();
        }
    }

    private synchronized @Nullable Timer advanceToNextTimer(long targetMicros) {
        if (timers.isEmpty() || timers.first().dueAtMicros > targetMicros) {
            currentMicros = targetMicros;
            return null;
        }
        currentMicros = Math.max(currentMicros, timers.first().dueAtMicros);
        return timers.pollFirst();
    }

    @Override
    public long nowMicros() {
        return currentMicros;
    }

    @Override
    public synchronized Runnable schedule(long atMicros, Runnable task) {
        Timer timer = new Timer(atMicros, nextSequenceNumber++, task);
        timers.add(timer);
        return () -> cancelTimer(timer);
    }

    private synchronized void cancelTimer(Timer timer) {
        timers.remove(timer);
    }

    @Override
    public Executor executor() {
        return this::runSequentially;
    }

    /** Defers nested tasks until the current one returns, so that a long chain of waiters cannot overflow the stack. */
    private void runSequentially(Runnable task) {
        Queue<Runnable> tasks = pendingTasks.get();
        if (tasks != null) {
            tasks.add(task);
            return;
        }
        tasks = new ArrayDeque<>();
        pendingTasks.set(tasks);
        try {
            for (Runnable next = task; next != null; next = tasks.poll()) {
                next.run();
            }
        } finally {
            pendingTasks.remove();
        }
    }
}
