package dev.agentquota.store.remote.pipeline;

import dev.agentquota.store.remote.reservation.ReservationStep;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Predicate;

/** The reservations of this node's running calls in one shard, and the steps that no call asks for. Guarded by the pipeline's lock. */
final class OpenReservations {
    private final ShardPipeline pipeline;
    private final Set<TrackedReservation> reservations = new HashSet<>();
    private long earliestDeadline = Long.MAX_VALUE;

    OpenReservations(ShardPipeline pipeline) {
        this.pipeline = pipeline;
    }

    void add(TrackedReservation reservation) {
        reservations.add(reservation);
        earliestDeadline = Math.min(earliestDeadline, reservation.deadline);
    }

    void remove(TrackedReservation reservation) {
        reservations.remove(reservation);
    }

    boolean isEmpty() {
        return reservations.isEmpty();
    }

    /** Expires the overdue reservations before the next operation, so that this node's reads never show them as held. */
    void expireOverdue(long now) {
        if (now < earliestDeadline) {
            return;
        }
        List<TrackedReservation> overdue =
                listInAdmissionOrder(reservation -> reservation.deadline <= now && reservation.unsentStepCount == 0);
        overdue.forEach(reservations::remove);
        earliestDeadline = reservations.stream()
                .mapToLong(reservation -> reservation.deadline)
                .min()
                .orElse(Long.MAX_VALUE);
        pipeline.outbox.prependAll(overdue.stream().map(this::createExpiry).toList());
    }

    /** Adds to the replay the reservations that were lost with the batches after {@code lastSequence}. */
    void replayLost(long lastSequence) {
        for (TrackedReservation lost : listInAdmissionOrder(reservation -> !reservation.hasStep
                && !reservation.state.isAbsent()
                && reservation.startPosition.sequence() > lastSequence)) {
            lost.hasStep = true;
            pipeline.recovery.replayLog.addWrite(createStep(lost, new ReservationStep.Restore()), lost.startPosition);
        }
    }

    /** Charges the estimates of the running calls that were admitted in an outage, because the store holds nothing for them. */
    void expireUnstored() {
        for (TrackedReservation unstored :
                listInAdmissionOrder(reservation -> !reservation.hasStep && reservation.state.isAbsent())) {
            unstored.hasStep = true;
            pipeline.outbox.add(createExpiry(unstored));
        }
    }

    private PendingReservationStep createExpiry(TrackedReservation reservation) {
        return createStep(
                reservation, new ReservationStep.Expire(pipeline.runtime.host().toEpochDay(reservation.admittedAt)));
    }

    private List<TrackedReservation> listInAdmissionOrder(Predicate<TrackedReservation> filter) {
        return reservations.stream()
                .filter(filter)
                .sorted(Comparator.comparingLong(reservation -> reservation.startPosition.ordinal()))
                .toList();
    }

    private PendingReservationStep createStep(TrackedReservation reservation, ReservationStep step) {
        return new PendingReservationStep(pipeline, reservation, step, null);
    }
}
