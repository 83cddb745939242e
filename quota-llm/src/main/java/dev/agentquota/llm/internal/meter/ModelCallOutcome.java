package dev.agentquota.llm.internal.meter;

import org.jspecify.annotations.Nullable;

/** Collects what the attempts of one model call waited and cost, for its span and its response. Thread-safe. */
public final class ModelCallOutcome {
    private long waitMicros;
    private @Nullable Double costUsd;
    private volatile @Nullable String reservationId;

    synchronized void addWait(long micros) {
        waitMicros += micros;
    }

    synchronized void addCost(double usd) {
        costUsd = costUsd == null ? usd : costUsd + usd;
    }

    void setReservationId(@Nullable String reservationId) {
        this.reservationId = reservationId;
    }

    /** Returns the time that admission took, over all attempts. */
    public synchronized long getWaitMicros() {
        return waitMicros;
    }

    /** Returns null until an attempt with a price has been settled. */
    public synchronized @Nullable Double getCostUsd() {
        return costUsd;
    }

    /** Returns the reservation of the latest attempt, or null if it paid no cost budget. */
    public @Nullable String getReservationId() {
        return reservationId;
    }
}
