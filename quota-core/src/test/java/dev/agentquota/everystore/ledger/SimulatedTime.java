package dev.agentquota.everystore.ledger;

import dev.agentquota.TimeSource;
import dev.agentquota.internal.time.SystemTimeSource;
import dev.agentquota.store.remote.protocol.StoreScheduler;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.Executor;
import java.util.function.BooleanSupplier;

/** The true time of a simulation, and the clocks and timers of its nodes. Timers run only in {@link #runDueTask}. */
final class SimulatedTime implements AutoCloseable {
    private record Timer(NodeClock owner, long sequence, BooleanSupplier isDue, Runnable task) {}

    /** One node's clocks. Steps of its wall clock pass through the same filter as those of the system clock. */
    final class NodeClock implements TimeSource, StoreScheduler {
        volatile Duration wallClockError;
        private final SystemTimeSource filteredClock;
        private volatile boolean isShutDown;

        private NodeClock(Duration initialError) {
            wallClockError = initialError;
            filteredClock = new SystemTimeSource(this::getNanoTime, () -> now.plus(wallClockError));
        }

        @Override
        public long nowMicros() {
            return filteredClock.nowMicros();
        }

        @Override
        public long wallClockLagMicros() {
            return filteredClock.wallClockLagMicros();
        }

        @Override
        public Runnable schedule(long atMicros, Runnable task) {
            return addTimer(this, () -> nowMicros() >= atMicros, task);
        }

        @Override
        public Executor executor() {
            return Runnable::run;
        }

        @Override
        public long getNanoTime() {
            return ChronoUnit.NANOS.between(START, now);
        }

        @Override
        public void scheduleTask(long delayNanos, Runnable task) {
            long dueNanos = getNanoTime() + delayNanos;
            addTimer(this, () -> getNanoTime() >= dueNanos, task);
        }

        @Override
        public void runBlockingTask(Runnable task) {
            scheduleTask(0, task);
        }

        @Override
        public void shutDown() {
            isShutDown = true;
        }

        @Override
        public boolean isShutDown() {
            return isShutDown;
        }
    }

    private static final Instant START = Instant.parse("2027-01-10T12:00:00Z");

    private final List<Timer> timers = new ArrayList<>();
    private final List<NodeClock> clocks = new ArrayList<>();
    private volatile Instant now = START;
    private long timerCount;

    Instant getInstant() {
        return now;
    }

    NodeClock createNodeClock(Duration wallClockError) {
        clocks.add(new NodeClock(wallClockError));
        return clocks.getLast();
    }

    private synchronized Runnable addTimer(NodeClock owner, BooleanSupplier isDue, Runnable task) {
        Timer timer = new Timer(owner, timerCount++, isDue, task);
        timers.add(timer);
        return () -> removeTimer(timer);
    }

    private synchronized void removeTimer(Timer timer) {
        timers.remove(timer);
    }

    void advanceBy(Duration duration) {
        now = now.plus(duration);
    }

    /** Runs the oldest timer that is due, and returns whether there was one. */
    boolean runDueTask() {
        Timer due;
        synchronized (this) {
            timers.removeIf(timer -> timer.owner.isShutDown);
            due = timers.stream()
                    .filter(timer -> timer.isDue.getAsBoolean())
                    .min(Comparator.comparingLong(Timer::sequence))
                    .orElse(null);
            timers.remove(due);
        }
        if (due != null) {
            due.task.run();
        }
        return due != null;
    }

    @Override
    public void close() {
        clocks.forEach(clock -> clock.filteredClock.close());
    }
}
