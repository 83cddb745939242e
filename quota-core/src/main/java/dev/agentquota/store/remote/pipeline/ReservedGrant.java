package dev.agentquota.store.remote.pipeline;

import dev.agentquota.store.Costs;
import dev.agentquota.store.FairShare;
import dev.agentquota.store.Grant;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.StoredReservation;
import dev.agentquota.store.remote.outage.LimitCharge;
import dev.agentquota.store.remote.reservation.ReservationStep;
import java.util.List;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** A grant whose estimates belong to a reservation in the store. Created under the pipeline's lock. */
final class ReservedGrant extends RemoteGrant {
    private final TrackedReservation reservation;

    private final StoredReservation initialReservation;
    /** Whether one settlement left no unit open, so that closing needs no commit. */
    private boolean isResolvedBySettlement;

    /** If so, the superclass settles the local share and the rates. */
    private final boolean isAdmittedLocally;

    private @Nullable PendingReservationStep lastStep;

    ReservedGrant(
            ShardPipeline pipeline,
            List<LimitCharge> charges,
            Grant localGrant,
            List<FairShare.ClusterUsage> clusterUsages,
            TrackedReservation reservation) {
        super(pipeline, charges, localGrant, clusterUsages, reservation.state.isAbsent());
        this.reservation = reservation;
        isAdmittedLocally = reservation.state.isAbsent();
        initialReservation = reservation.state.reservation();
        pipeline.openReservations.add(reservation);
    }

    /** Replaces {@code lateGrant}, which the store made in the batch {@code sequence} for the same call after it was admitted locally. */
    void adoptLateGrant(ReservedGrant lateGrant, long sequence) {
        reservation.markStored(sequence);
        pipeline.openReservations.remove(lateGrant.reservation);
        lateGrant.releaseHeldSlots();
    }

    @Override
    public ReservationId getReservationId() {
        return initialReservation.id();
    }

    @Override
    public long getAdmittedAtMicros() {
        return reservation.admittedAt;
    }

    @Override
    public void settle(Costs actual) {
        settle(actual, List.of());
    }

    @Override
    public void settle(Costs actual, List<StoredRecord> records) {
        if (isAdmittedLocally) {
            super.settle(actual);
        }
        pipeline.applyChange(() -> {
            enqueueStep(new ReservationStep.Settle(actual, records, false));
            if (initialReservation.isResolvedBy(actual, records)) {
                isResolvedBySettlement = true;
                pipeline.openReservations.remove(reservation);
            }
            return getSettlementFlushPolicy();
        });
    }

    @Override
    public void close(Costs settled) {
        close(settled, List.of());
    }

    @Override
    public void close(Costs settled, List<StoredRecord> records) {
        closeLocalGrant(settled);
        finishWith(new ReservationStep.Settle(Costs.NONE, records, true));
    }

    @Override
    public void readExpiredRecords(Consumer<List<StoredRecord>> consumer) {
        long minLifetimeMicros = Math.min(
                reservation.deadline - reservation.admittedAt,
                pipeline.runtime.settings().getLeaseMicros());
        // Half of it allows for the delay until the settlement reaches the store.
        if (lastStep == null || pipeline.runtime.clock().now() - reservation.admittedAt < minLifetimeMicros / 2) {
            consumer.accept(List.of());
        } else {
            lastStep.runWhenStored(() -> consumer.accept(reservation.expiredRecords));
        }
    }

    @Override
    void cancel() {
        finishWith(new ReservationStep.Cancel(pipeline.runtime.host().toEpochDay(reservation.admittedAt)));
    }

    @Override
    public void detach(String responseId) {
        closeLocalGrant(Costs.NONE);
        finishWith(new ReservationStep.Detach(
                responseId, pipeline.runtime.clock().now() + StoredReservation.DETACHED_TIMEOUT_MICROS));
    }

    private void closeLocalGrant(Costs settled) {
        if (isAdmittedLocally) {
            super.close(settled);
        }
    }

    private void finishWith(ReservationStep step) {
        pipeline.applyChange(() -> {
            pipeline.openReservations.remove(reservation);
            if (step instanceof ReservationStep.Settle && step.records().isEmpty() && isResolvedBySettlement) {
                return releaseHeldSlots();
            }
            enqueueStep(step);
            releaseHeldSlots();
            return ShardPipeline.FlushPolicy.IMMEDIATE;
        });
    }

    @Override
    public void chargeExcess(Costs actual) {
        chargeExcess(actual, List.of());
    }

    @Override
    public void chargeExcess(Costs actual, List<StoredRecord> records) {
        if (isAdmittedLocally) {
            super.chargeExcess(actual);
        }
        pipeline.applyChange(() -> {
            enqueueStep(new ReservationStep.ChargeExcess(actual, records));
            return ShardPipeline.FlushPolicy.IMMEDIATE;
        });
    }

    private void enqueueStep(ReservationStep step) {
        lastStep = new PendingReservationStep(pipeline, reservation, step, null);
        pipeline.outbox.add(lastStep);
    }
}
