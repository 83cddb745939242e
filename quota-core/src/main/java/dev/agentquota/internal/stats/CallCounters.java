package dev.agentquota.internal.stats;

import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException.Reason;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.LongAdder;
import java.util.stream.Stream;

/** The cumulative call counters of one quota on this node. */
@SuppressWarnings("EnumOrdinal") // only to index arrays
public final class CallCounters {
    private static final int PRIORITY_COUNT = Priority.values().length;

    public final LongAdder borrowed = new LongAdder();
    public final LongAdder yielded = new LongAdder();

    /**
     * Admissions by priority of calls whose completion is not tracked. Calls in flight are {@link #trackedAdmissions}
     * minus {@link #completions}.
     */
    private final LongAdder[] untrackedAdmissions = createAdders();

    private final LongAdder[] trackedAdmissions = createAdders();
    private final LongAdder completions = new LongAdder();
    private final AtomicLongArray refusals = new AtomicLongArray(2 * PRIORITY_COUNT * Reason.values().length);

    private static LongAdder[] createAdders() {
        return Stream.generate(LongAdder::new).limit(PRIORITY_COUNT).toArray(LongAdder[]::new);
    }

    void countAdmission(Priority priority, boolean isTracked) {
        (isTracked ? trackedAdmissions : untrackedAdmissions)[priority.level()].increment();
    }

    public void countCompletion() {
        completions.increment();
    }

    void countRefusal(Priority priority, Reason reason, boolean isShadow) {
        refusals.incrementAndGet(computeIndex(priority, reason, isShadow));
    }

    public long getAdmittedCount(Priority priority) {
        return untrackedAdmissions[priority.level()].sum() + trackedAdmissions[priority.level()].sum();
    }

    public long getRefusedCount(Priority priority, Reason reason, boolean isShadow) {
        return refusals.get(computeIndex(priority, reason, isShadow));
    }

    public long getInFlightCount() {
        long completedCount = completions.sum();
        return Stream.of(trackedAdmissions).mapToLong(LongAdder::sum).sum() - completedCount;
    }

    private static int computeIndex(Priority priority, Reason reason, boolean isShadow) {
        return (reason.ordinal() * PRIORITY_COUNT + priority.level()) * 2 + (isShadow ? 1 : 0);
    }
}
