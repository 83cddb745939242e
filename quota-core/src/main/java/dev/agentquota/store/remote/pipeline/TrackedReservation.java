package dev.agentquota.store.remote.pipeline;

import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.StoredReservation;
import dev.agentquota.store.remote.protocol.ReservationEntry;
import dev.agentquota.store.remote.protocol.StoreOperation;
import dev.agentquota.store.remote.protocol.WritePosition;
import dev.agentquota.store.remote.reservation.CommitBuilder;
import dev.agentquota.store.remote.reservation.KeyReset;
import dev.agentquota.store.remote.reservation.ReservationState;
import dev.agentquota.store.remote.reservation.ReservationStep;
import dev.agentquota.store.usage.KeyId;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A reservation that this node owns, expires or settles. Guarded by the pipeline's lock.
 *
 * <p>Its state is speculative: it assumes that every commit built so far is applied, so that several can share a batch. After a conflict or a data loss it is
 * rolled back, and the commits of the earlier generation are built again.
 */
final class TrackedReservation {
    final long admittedAt;
    final long deadline;

    /** When this node first saw it in the store. */
    final WritePosition startPosition;

    ReservationState state;
    int generation;
    int unsentStepCount;
    long lastCommitSequence = -1;

    /** Whether some step writes it again if the store loses it. */
    boolean hasStep;

    /** Whether a step was first applied after its expiry, so that the later steps are replayed after that one. */
    boolean wasAdjusted;

    /** The records of its expiry, once a settlement has found that. */
    volatile List<StoredRecord> expiredRecords = List.of();

    private static final long NOT_STORED = Long.MAX_VALUE;

    private final ShardPipeline pipeline;
    private final int lossCountAtStart;
    private final int outageCountAtStart;
    private long lastRevision;

    /** Whether it was admitted in an outage and never sent, so that no other node can know of it. */
    private boolean isLocalOnly;

    private long storedSequence;
    private int lossCountWhenStored;
    private WritePosition resolutionPosition;

    /** Creates a tracker whose commits use the revisions after {@code lastRevision}. */
    TrackedReservation(
            ShardPipeline pipeline,
            ReservationEntry entry,
            StoredReservation reservation,
            long lastRevision,
            long now) {
        this.pipeline = pipeline;
        this.admittedAt = entry.admittedAt();
        this.deadline = entry.deadline();
        this.startPosition = pipeline.recovery.createPosition(now);
        this.resolutionPosition = startPosition;
        this.state = ReservationState.of(entry, reservation);
        this.lastRevision = lastRevision;
        this.lossCountAtStart = pipeline.recovery.getLossCount();
        markStored(startPosition.sequence());
        this.outageCountAtStart = pipeline.availability.getOutageCount() - (pipeline.availability.isDown() ? 1 : 0);
    }

    /** Notes that it was admitted in an outage. If {@code inDoubt}, the store may have granted it too. */
    void markUnstored(boolean inDoubt) {
        state = state.withStoredEntry(null);
        storedSequence = NOT_STORED;
        isLocalOnly = !inDoubt;
    }

    /** Notes that the batch {@code sequence} has created it in the store. */
    void markStored(long sequence) {
        storedSequence = sequence;
        lossCountWhenStored = pipeline.recovery.getLossCount();
    }

    /** Returns {@code resets}, and after a data loss also the resets since the admission, which the store may no longer show. */
    List<KeyReset> addResetsSinceAdmission(List<KeyReset> resets) {
        return pipeline.recovery.getLossCount() == lossCountAtStart
                ? resets
                : Stream.concat(
                                resets.stream(),
                                pipeline
                                        .recovery
                                        .decreases
                                        .findLaterResets(streamKeys(state.reservation()), startPosition)
                                        .stream()
                                        .filter(reset -> !reset.isErasure()))
                        .toList();
    }

    /** Advances the state by {@code step}, and returns its commit, or null if it has no effect. If {@code isAssumedLost}, its absence is no sign that it has expired. */
    StoreOperation.@Nullable Commit buildCommit(
            ReservationStep step, long now, boolean isAssumedLost, List<KeyReset> laterResets) {
        if (state.isAbsent()) {
            // An erasure anonymizes only the reservations that the store has.
            state = state.withErasures(pipeline.recovery.decreases.findLaterResets(
                    streamKeys(state.reservation()), state.isResolved() ? resolutionPosition : startPosition));
        }
        CommitBuilder.Transition transition = new CommitBuilder(
                        state,
                        ++lastRevision,
                        now,
                        (isAssumedLost && state.isAbsent())
                                || storedSequence == NOT_STORED
                                || pipeline.recovery.wasLost(storedSequence, lossCountWhenStored),
                        needsTombstone(now),
                        laterResets)
                .buildTransition(step);
        if (transition.nextState().isResolved() && !state.isResolved() && !pipeline.recovery.isInProgress()) {
            resolutionPosition = pipeline.recovery.createPosition(now);
        }
        state = transition.nextState();
        hasStep = true;
        isLocalOnly &= state.isResolved();
        return transition.commit();
    }

    /** Returns whether another node may replay an expiry. An outage may have hidden both that expiry and its loss from this node. */
    private boolean needsTombstone(long now) {
        boolean mayHaveExpired = now >= deadline || pipeline.availability.getOutageCount() > outageCountAtStart;
        return !isLocalOnly
                && (state.isAbsent()
                        || pipeline.recovery.getLossCount() > lossCountAtStart
                        || (mayHaveExpired && state.getStatus().isOpen()));
    }

    static Stream<KeyId> streamKeys(StoredReservation reservation) {
        return Stream.concat(
                reservation.items().stream().map(KeyId::of), PendingCommit.streamKeys(reservation.estimates()));
    }

    void rollBack(ReservationState earlierState) {
        state = earlierState;
        generation++;
    }
}
