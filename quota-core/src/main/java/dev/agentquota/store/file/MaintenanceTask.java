package dev.agentquota.store.file;

import dev.agentquota.store.StoreHost;
import dev.agentquota.store.usage.KeyState;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/** Renews the directory's lock and enforces {@code max-records} each second, and periodically removes expired data. */
final class MaintenanceTask {
    private static final long SWEEP_INTERVAL_MICROS = TimeUnit.MINUTES.toMicros(10);
    private static final long CLOCK_JUMP_MICROS = TimeUnit.DAYS.toMicros(1);

    /** How many executions must see a forward jump of the clock before data is removed because of it. */
    private static final int CLOCK_CONFIRMATION_COUNT = 60;

    private final StoreHost host;
    private final FileCommitWriter writer;
    private final FileLedger ledger;
    private final ScheduledExecutorService executor;

    // Guarded by this.
    private long lastSweepAt;
    private int jumpSeenCount;
    private @Nullable Future<?> nextExecution;
    private boolean stopped;

    MaintenanceTask(StoreHost host, FileCommitWriter writer, FileLedger ledger, ScheduledExecutorService executor) {
        this.host = host;
        this.writer = writer;
        this.ledger = ledger;
        this.executor = executor;
    }

    synchronized void start() {
        lastSweepAt = getWallClockMicros() - SWEEP_INTERVAL_MICROS;
        nextExecution = executor.scheduleWithFixedDelay(this::runPeriodicTasks, 1, 1, TimeUnit.SECONDS);
    }

    private long getWallClockMicros() {
        return host.getNowMicros() - host.getWallClockLagMicros();
    }

    synchronized void runPeriodicTasks() {
        // Edits are never discarded, so during a failure each execution would grow the writer's queue.
        if (stopped || writer.getFailure() != null) {
            return;
        }
        long elapsedMicros = getWallClockMicros() - lastSweepAt;
        jumpSeenCount = elapsedMicros > CLOCK_JUMP_MICROS ? jumpSeenCount + 1 : 0;
        writer.runIgnoringFailure(() -> {
            writer.renewLock();
            if (Math.abs(elapsedMicros) >= SWEEP_INTERVAL_MICROS
                    && (jumpSeenCount == 0 || jumpSeenCount > CLOCK_CONFIRMATION_COUNT)) {
                removeExpiredData();
            } else {
                ledger.trim(false);
            }
        });
    }

    synchronized void removeExpiredData() {
        long now = getWallClockMicros();
        writer.editRange(
                RecordRange.ofPrefix(RecordNames.of(RecordNames.BUDGETS)),
                (records, page) -> page.stream()
                        .filter(entry -> KeyState.readExpiryTime(entry.getValue()) <= now)
                        .forEach(entry -> records.putRecord(entry.getKey(), null)));
        ledger.trim(true);
        lastSweepAt = now;
    }

    synchronized void stop() {
        stopped = true;
        if (nextExecution != null) {
            nextExecution.cancel(false);
        }
    }
}
