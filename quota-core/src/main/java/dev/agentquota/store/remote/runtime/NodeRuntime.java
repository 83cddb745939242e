package dev.agentquota.store.remote.runtime;

import dev.agentquota.store.ReservationId;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.remote.protocol.RemoteSettings;
import java.lang.System.Logger.Level;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;

/** The settings, clocks and logger that the components of one node share. */
public record NodeRuntime(
        long nodeId,
        RemoteSettings settings,
        StoreHost host,
        StoreClock clock,
        System.Logger log,
        AtomicLong reservationCount) {
    public ReservationId createReservationId() {
        return new ReservationId(nodeId, reservationCount.incrementAndGet());
    }

    /** Returns the innermost message of {@code error}, or its type if there is none. */
    public static String describeFailure(Throwable error) {
        Throwable cause = error;
        while (cause.getCause() != null) {
            cause = cause.getCause();
        }
        return cause instanceof TimeoutException || cause.getMessage() == null
                ? cause.getClass().getSimpleName()
                : cause.getMessage();
    }

    public long getNanoTime() {
        return settings.scheduler().getNanoTime();
    }

    /** Schedules {@code task} on the node's timer, and logs its failure. */
    public void scheduleTask(long delayNanos, Runnable task) {
        settings.scheduler().scheduleTask(delayNanos, () -> {
            try {
                task.run();
            } catch (RuntimeException e) {
                log.log(Level.ERROR, "A task of the " + settings.name() + " store failed", e);
            }
        });
    }
}
