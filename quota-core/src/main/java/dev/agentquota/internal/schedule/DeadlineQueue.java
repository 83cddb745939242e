package dev.agentquota.internal.schedule;

import static java.util.Objects.requireNonNull;

import dev.agentquota.TimeSource;
import dev.agentquota.limit.Limit;
import java.util.TreeSet;
import org.jspecify.annotations.Nullable;

/**
 * Multiplexes all of the scheduler's deadlines onto one timer. Guarded by the scheduler's lock, under which the actions
 * run.
 */
final class DeadlineQueue {
    record Task(long atMicros, long sequenceNumber, Runnable action) implements Comparable<Task> {
        @Override
        public int compareTo(Task other) {
            return atMicros != other.atMicros
                    ? Long.compare(atMicros, other.atMicros)
                    : Long.compare(sequenceNumber, other.sequenceNumber);
        }
    }

    private final TreeSet<Task> tasks = new TreeSet<>();
    private final TimeSource timeSource;
    private final Runnable onTimer;
    private long nextSequenceNumber;
    private long timerAtMicros = Limit.FOREVER;
    private Runnable cancelTimer = () -> {};

    /** The timer calls {@code onTimer}, which must take the lock and call {@link #runExpired}. */
    DeadlineQueue(TimeSource timeSource, Runnable onTimer) {
        this.timeSource = timeSource;
        this.onTimer = onTimer;
    }

    /** Schedules {@code action}, or returns null if {@code atMicros} is {@link Limit#FOREVER} or later. */
    @Nullable
    Task schedule(long atMicros, Runnable action) {
        if (atMicros >= Limit.FOREVER) {
            return null;
        }
        Task task = new Task(atMicros, nextSequenceNumber++, action);
        tasks.add(task);
        ensureTimerBy(atMicros);
        return task;
    }

    /**
     * Keeps {@code existing} if it is pending and due by {@code atMicros}, and otherwise replaces it with a new task.
     */
    @Nullable
    Task scheduleIfEarlier(@Nullable Task existing, long atMicros, Runnable action) {
        if (existing != null && existing.atMicros <= atMicros && tasks.contains(existing)) {
            return existing;
        }
        cancel(existing);
        return schedule(atMicros, action);
    }

    /**
     * Removes {@code task} but leaves the timer set: a spurious expiry costs less than resetting the timer for each
     * call.
     */
    void cancel(@Nullable Task task) {
        if (task != null) {
            tasks.remove(task);
        }
    }

    void runExpired(long now) {
        while (!tasks.isEmpty() && tasks.first().atMicros <= now) {
            requireNonNull(tasks.pollFirst()).action.run();
        }
        timerAtMicros = Limit.FOREVER;
        if (!tasks.isEmpty()) {
            ensureTimerBy(tasks.first().atMicros);
        }
    }

    private void ensureTimerBy(long atMicros) {
        if (atMicros < timerAtMicros) {
            cancelTimer.run();
            timerAtMicros = atMicros;
            cancelTimer = timeSource.schedule(atMicros, onTimer);
        }
    }
}
