package dev.agentquota.internal.runs;

import dev.agentquota.TimeSource;
import dev.agentquota.internal.call.Run;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLongArray;
import org.jspecify.annotations.Nullable;

/**
 * Tracks the named runs that this node admitted in the last day, so that a later request continues them as started
 * runs. It is a fixed-size hash table: after a collision, a run is merely queued as a new one.
 */
public final class StartedRuns {

    private static final int TABLE_SIZE = 1 << 16;
    private static final int TTL_MINUTES = 24 * 60;

    private final TimeSource timeSource;

    /**
     * Each element has a run's hash in the high 32 bits and the minute of its last call in the low 32. Created lazily.
     */
    private volatile @Nullable AtomicLongArray table;

    public StartedRuns(TimeSource timeSource) {
        this.timeSource = timeSource;
    }

    public void recordAdmission(Run run) {
        if (run.retention.outlivesCallers()) {
            getOrCreateTable().set(getTableIndex(run), ((long) run.getKey().hashCode() << 32) | getCurrentMinute());
        }
        if (!run.hasStarted()) {
            run.markStarted();
        }
    }

    /** Marks {@code run} as started if other callers have started it. */
    public void restoreStartedState(Run run) {
        AtomicLongArray current = table;
        if (current != null && !run.hasStarted() && run.retention.outlivesCallers()) {
            long entry = current.get(getTableIndex(run));
            if ((int) (entry >> 32) == run.getKey().hashCode() && getCurrentMinute() - (int) entry < TTL_MINUTES) {
                run.markStarted();
            }
        }
    }

    private static int getTableIndex(Run run) {
        return (run.getKey().hashCode() * 0x9E3779B9) >>> 16;
    }

    private long getCurrentMinute() {
        return TimeUnit.MICROSECONDS.toMinutes(timeSource.nowMicros());
    }

    private AtomicLongArray getOrCreateTable() {
        AtomicLongArray current = table;
        if (current == null) {
            // Two threads may each create a table, which at worst loses a run's entry.
            current = new AtomicLongArray(TABLE_SIZE);
            table = current;
        }
        return current;
    }
}
