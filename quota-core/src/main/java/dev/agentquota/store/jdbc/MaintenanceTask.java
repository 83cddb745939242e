package dev.agentquota.store.jdbc;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;

/** Schedules background work that runs in short rounds, between which other transactions run. */
final class MaintenanceTask {
    private static final long INTERVAL_NANOS = TimeUnit.SECONDS.toNanos(2);

    private volatile long lastEndNanos = System.nanoTime();
    private volatile boolean running;

    /** If the task is due, starts {@code round}, and repeats it while it completes with true. */
    void runIfDue(Supplier<CompletableFuture<Boolean>> round) {
        if (!running && System.nanoTime() - lastEndNanos > INTERVAL_NANOS) {
            running = true;
            runRound(round);
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored") // the next run finds what a failed round left
    private void runRound(Supplier<CompletableFuture<Boolean>> round) {
        round.get().whenComplete((hasMore, _) -> {
            if (Boolean.TRUE.equals(hasMore)) {
                runRound(round);
            } else {
                lastEndNanos = System.nanoTime();
                running = false;
            }
        });
    }
}
