package dev.agentquota.internal.schedule;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.SlotHolder;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.Claim;
import dev.agentquota.store.Grant;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A queued call. The scheduler reports the end of its wait through one of the {@code on...} methods, with no lock held.
 * Its fields are guarded by the scheduler's lock.
 */
public abstract class Waiter {
    /**
     * Added to the sequence number of a call that reacquires its slots, to order it before the new calls of its key.
     */
    private static final long RESUME_SEQUENCE_OFFSET = Long.MIN_VALUE / 2;

    /** Added to the sequence number of a run's first call when it is demoted behind started runs. */
    static final long DEMOTED_SEQUENCE_OFFSET = Long.MAX_VALUE / 2;

    protected final long waitStartMicros;
    final long deadlineMicros;
    final boolean blocksBoundedPoolThread;

    /** The running calls that enclose this one, on its own thread or on the threads that submitted its task. */
    final List<SlotHolder> ancestors;

    /** The group of the call's alternatives, or null if it waits for only one. */
    final @Nullable AlternativeGroup alternativeGroup;

    CallPlan plan;
    long sequenceNumber;

    @Nullable
    Flow flow;

    DeadlineQueue.@Nullable Task timeoutTask;

    /** The fair-share charges of its dispatch. Set while its claim is in flight and after it is granted. */
    @Nullable
    FairShareCharges fairShareCharges;

    /** Whether it could not be admitted immediately and has been accepted within the queue's bounds. */
    boolean isAccepted;

    /** Whether it would be the first call of its run. */
    boolean startsRun;

    /** Whether its latest attempt was denied by a limit of its own key or run. */
    boolean isDeniedByOwnLimit;

    /** The last known reason why it could not be admitted. Read without the lock. */
    volatile @Nullable BlockReason latestBlockReason;

    /** Whether it has left the scheduler. */
    volatile boolean isFinished;

    protected Waiter(
            CallPlan plan,
            long waitStartMicros,
            long maxWaitMicros,
            boolean blocksBoundedPoolThread,
            List<SlotHolder> ancestors,
            @Nullable AlternativeGroup alternativeGroup) {
        this.alternativeGroup = alternativeGroup;
        this.plan = plan;
        this.waitStartMicros = waitStartMicros;
        this.deadlineMicros = waitStartMicros + maxWaitMicros;
        this.blocksBoundedPoolThread = blocksBoundedPoolThread;
        this.ancestors = ancestors;
    }

    /** Called when the claim has been granted. {@code plan} reflects the settings at that time. */
    protected abstract void onAdmitted(
            CallPlan plan, Claim claim, Grant grant, @Nullable FairShareCharges fairShareCharges);

    protected abstract void onRefused(CallPlan plan, BlockReason blockReason, QuotaExceededException refusal);

    /** Called when a settings change has made the call invalid. */
    protected abstract void onFailed(IllegalArgumentException error);

    /**
     * Called when the caller has cancelled. If the claim is in flight, {@link #onAdmitted} may still be called
     * afterwards.
     */
    protected abstract void onWithdrawn();

    /** Records the block reason of the latest attempt, which is null if there has been none. */
    public final void recordLastDenial(@Nullable BlockReason blockReason) {
        isDeniedByOwnLimit = blockReason != null && blockReason.isKeyOrRunLocal();
        if (blockReason != null) {
            latestBlockReason = blockReason;
        }
    }

    /** Returns null if nothing is known to have blocked this waiter. */
    public final @Nullable BlockReason getLatestBlockReason() {
        return latestBlockReason;
    }

    @Nullable
    BlockReason findCurrentBlockReason() {
        BlockReason flowReason = flow == null ? null : flow.findLatestBlockReason();
        return flowReason != null ? flowReason : latestBlockReason;
    }

    public final boolean mayWait() {
        return deadlineMicros > waitStartMicros;
    }

    void assignSequenceNumber(long arrivalIndex) {
        sequenceNumber = plan.isNewCall ? arrivalIndex : RESUME_SEQUENCE_OFFSET + arrivalIndex;
        if (plan.isNewCall && plan.run != null && !plan.run.hasStarted()) {
            plan.run.setWaited(true);
            startsRun = !plan.run.hasStarted();
        }
    }

    boolean continuesRun() {
        return plan.run != null && !startsRun;
    }

    /**
     * A call of a started run is boosted after a third of its maximum wait, so that a timeout does not abort the run.
     */
    QueueEntry.SchedulingParameters getSchedulingParameters() {
        return new QueueEntry.SchedulingParameters(
                waitStartMicros,
                sequenceNumber,
                startsRun,
                continuesRun() ? waitStartMicros + (deadlineMicros - waitStartMicros) / 3 : Long.MAX_VALUE);
    }

    /**
     * Returns the time from which it keeps its position in {@code queue} while another quota blocks it. An alternative
     * never does, because it could block the other alternatives of its own call.
     */
    long getAgedAtMicros(QuotaQueue queue) {
        return alternativeGroup != null ? Limit.FOREVER : waitStartMicros + queue.quota.getConfig().agingMicros;
    }

    boolean isPartOfRunningCall() {
        return !plan.isNewCall || !ancestors.isEmpty();
    }

    /** Returns whether refusing this call would abort a running call or a started run. */
    boolean continuesStartedWork() {
        return !plan.isNewCall || (plan.run != null && plan.run.hasStarted());
    }

    boolean isSubjectToBounds() {
        return plan.isNewCall;
    }

    boolean countsAgainstBounds() {
        return isAccepted && isSubjectToBounds();
    }
}
