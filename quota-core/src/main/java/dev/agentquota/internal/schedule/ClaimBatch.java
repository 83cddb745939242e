package dev.agentquota.internal.schedule;

import dev.agentquota.QuotaExceededException;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.adapt.AdaptationManager;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.support.EngineLog;
import dev.agentquota.internal.support.StoreClient;
import dev.agentquota.store.Claim;
import dev.agentquota.store.Denial;
import dev.agentquota.store.FairShare;
import dev.agentquota.store.Grant;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** The waiters that have been removed from their flows together while the store decides their claims. */
final class ClaimBatch {
    /** One waiter's attempt. It ends with a grant, a block reason, or neither if the store skipped it. */
    static final class Dispatch {
        final Flow flow;
        final Waiter waiter;
        final CallPlan plan;
        private final long borrowMask;
        private final int backlog;
        private final List<FairShare> shares;
        private final long[] initialWakeCounts;
        private final long initialRunWakeCount;

        @Nullable
        Claim claim;

        @Nullable
        Grant grant;

        @Nullable
        BlockReason blockReason;

        private Dispatch(Flow flow) {
            this.flow = flow;
            this.borrowMask = flow.getBorrowMask();
            this.backlog = flow.waiters.size();
            this.shares = flow.getShard().isRemote ? flow.getFairShares() : List.of();
            this.waiter = flow.dispatchFirstWaiter();
            this.plan = waiter.plan;
            this.initialRunWakeCount = sumRunWakeCounts();
            this.initialWakeCounts = new long[2 * flow.memberships.length];
            for (int i = 0; i < flow.memberships.length; i++) {
                flow.memberships[i].queue.claimsInFlight++;
                initialWakeCounts[2 * i] = flow.memberships[i].queue.wakeCount;
                initialWakeCounts[2 * i + 1] = flow.memberships[i].keyQueue.wakeCount;
            }
        }

        void markCompleted() {
            for (Flow.QueueMembership membership : flow.memberships) {
                membership.queue.claimsInFlight--;
            }
        }

        private long sumRunWakeCounts() {
            long wakeCount = 0;
            for (Flow.QueueMembership membership : flow.memberships) {
                wakeCount += membership.getRunWakeCount();
            }
            return wakeCount;
        }

        boolean racedWithWake(BlockReason reason) {
            if (reason.scope() == BlockReason.BlockScope.RUN) {
                return sumRunWakeCounts() != initialRunWakeCount;
            }
            int i = List.of(plan.quotaPlans).indexOf(reason.quotaPlan());
            return reason.isKeyScoped()
                    ? flow.memberships[i].keyQueue.wakeCount != initialWakeCounts[2 * i + 1]
                    : flow.memberships[i].queue.wakeCount != initialWakeCounts[2 * i];
        }
    }

    final List<Dispatch> dispatches = new ArrayList<>(1);
    final SchedulerShard shard;

    ClaimBatch(SchedulerShard shard) {
        this.shard = shard;
    }

    /** Moves the first waiter of {@code flow} into the batch. The caller holds the scheduler's lock. */
    void addFlowHead(Flow flow) {
        dispatches.add(new Dispatch(flow));
    }

    /**
     * Returns whether the last waiter is in an {@link AlternativeGroup}, whose other members must not join the same
     * batch.
     */
    boolean endsWithAlternative() {
        return dispatches.get(dispatches.size() - 1).waiter.alternativeGroup != null;
    }

    /** Returns whether any claim was denied for a reason that is not specific to its key or run. */
    boolean hasSharedDenial() {
        return dispatches.stream()
                .anyMatch(dispatch -> dispatch.blockReason != null
                        && !dispatch.blockReason.isKeyScoped()
                        && !dispatch.blockReason.isKeyOrRunLocal());
    }

    int size() {
        return dispatches.size();
    }

    /** Decides as many dispatches as possible, in order. The future never fails. The caller must hold no lock. */
    CompletableFuture<Void> acquireClaims(AdaptationManager adaptations, StoreClient store, TimeSource timeSource) {
        return CompletableFuture.completedFuture(this)
                .thenCompose(_ -> submitClaims(adaptations, store, timeSource))
                .exceptionally(error -> {
                    // A batch that never completed would stall every queue.
                    EngineLog.warn(
                            "Failed to acquire the claims of a batch of waiting calls: batchSize=" + dispatches.size(),
                            error);
                    dispatches.get(0).blockReason = BlockReason.ofPermanent(
                            QuotaExceededException.Reason.STORE_UNAVAILABLE, dispatches.get(0).plan.quotaPlans[0], "");
                    return null;
                });
    }

    private CompletableFuture<Void> submitClaims(
            AdaptationManager adaptations, StoreClient store, TimeSource timeSource) {
        long now = timeSource.nowMicros();
        List<Claim> claims = new ArrayList<>(dispatches.size());
        for (Dispatch dispatch : dispatches) {
            BlockReason pauseReason = adaptations.findPause(dispatch.plan, dispatch.waiter.mayWait(), now);
            Claim claim =
                    adaptations.createClaim(dispatch.plan, dispatch.borrowMask, dispatch.waiter.waitStartMicros, now);
            dispatch.claim = claim;
            if (pauseReason != null || claim.size() == 0) {
                // This dispatch does not need the store, so it is decided only if no earlier one is waiting for the
                // store.
                if (claims.isEmpty()) {
                    dispatch.blockReason = pauseReason;
                    dispatch.grant = pauseReason == null ? Grant.NO_OP : null;
                    return CompletableFuture.completedFuture(null);
                }
                break;
            }
            claims.add(
                    shard.isRemote
                            ? claim.withQueueInfo(dispatch.waiter.mayWait(), dispatch.backlog, dispatch.shares)
                            : claim);
        }
        return store.acquireBatch(claims).thenAccept(acquireResults -> {
            for (int i = 0; i < acquireResults.size(); i++) {
                Dispatch dispatch = dispatches.get(i);
                if (acquireResults.get(i) instanceof Denial denial) {
                    dispatch.blockReason = denial.kind() == Denial.Kind.SKIPPED
                            ? null
                            : BlockReason.of(dispatch.plan, claims.get(i), denial, timeSource.nowMicros());
                } else {
                    dispatch.grant = (Grant) acquireResults.get(i);
                }
            }
        });
    }
}
