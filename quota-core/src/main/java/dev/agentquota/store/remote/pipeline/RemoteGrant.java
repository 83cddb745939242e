package dev.agentquota.store.remote.pipeline;

import dev.agentquota.limit.CreditBalance;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.Costs;
import dev.agentquota.store.FairShare;
import dev.agentquota.store.Grant;
import dev.agentquota.store.WriteResult;
import dev.agentquota.store.remote.cluster.PreemptionRequests;
import dev.agentquota.store.remote.outage.LimitCharge;
import dev.agentquota.store.remote.protocol.StoreOperation;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import org.jspecify.annotations.Nullable;

/** The slots, estimates and loans that a granted claim holds. Created under the pipeline's lock. */
sealed class RemoteGrant implements Grant permits ReservedGrant {

    final ShardPipeline pipeline;
    private final List<LimitCharge> charges;
    private final Grant localGrant;
    private final List<FairShare.ClusterUsage> clusterUsages;
    private final List<LimitCharge> estimates = new ArrayList<>();
    private final List<SlotLeases.Holding> slots = new ArrayList<>();

    /** The token under which the store accepted this grant's slot offer, or 0. */
    private volatile long preemptionToken;

    /** Creates a grant. {@code localGrant} is the grant from this node's share if the claim was decided locally. */
    RemoteGrant(
            ShardPipeline pipeline,
            List<LimitCharge> charges,
            Grant localGrant,
            List<FairShare.ClusterUsage> clusterUsages,
            boolean settlesEstimates) {
        this.clusterUsages = clusterUsages;
        this.pipeline = pipeline;
        this.charges = charges;
        this.localGrant = localGrant;
        for (LimitCharge charge : charges) {
            if (charge.item().needsReservation(charge.getLimit())
                    && charge.getLimit().isConcurrency()) {
                slots.add(pipeline.leases.acquireSlot(
                        charge.item(),
                        charge.receipt().limitIndex(),
                        charge.receipt().generationId() != 0));
            } else if (settlesEstimates && charge.item().needsReservation(charge.getLimit())) {
                estimates.add(charge);
            }
        }
        pipeline.openEstimateCount += estimates.size();
    }

    @Override
    public void settle(Costs actual) {
        localGrant.settle(actual);
        pipeline.applyChange(() -> {
            estimates.removeIf(charge -> {
                double used = actual.getAmountFor(charge.getLimit());
                if (used >= 0) {
                    settleCharge(charge, used);
                }
                return used >= 0;
            });
            return getSettlementFlushPolicy();
        });
    }

    /** The slot release usually follows a settlement immediately, so both can share a batch. */
    final ShardPipeline.FlushPolicy getSettlementFlushPolicy() {
        return slots.isEmpty() ? ShardPipeline.FlushPolicy.IMMEDIATE : ShardPipeline.FlushPolicy.AFTER_LINGER;
    }

    @Override
    public void releaseSlots() {
        localGrant.releaseSlots();
        pipeline.applyChange(this::releaseHeldSlots);
    }

    @Override
    public void close(Costs settled) {
        localGrant.close(settled);
        pipeline.applyChange(() -> {
            boolean hadOpenEstimates = !estimates.isEmpty();
            // Unchanged estimates are settled too. Otherwise a busy bucket would accumulate thousands, which every call
            // would have to load.
            estimates.forEach(charge -> settleCharge(charge, charge.getEstimate()));
            estimates.clear();
            ShardPipeline.FlushPolicy flushPolicy = releaseHeldSlots();
            return hadOpenEstimates ? ShardPipeline.FlushPolicy.IMMEDIATE : flushPolicy;
        });
    }

    /** Refunds all estimates and releases all slots, for a call that did not run. */
    void cancel() {
        pipeline.applyChange(() -> {
            estimates.forEach(charge -> settleCharge(charge, 0));
            estimates.clear();
            releaseHeldSlots();
            return ShardPipeline.FlushPolicy.IMMEDIATE;
        });
    }

    final ShardPipeline.FlushPolicy releaseHeldSlots() {
        boolean hadSlots = !slots.isEmpty();
        slots.forEach(SlotLeases.Holding::release);
        slots.clear();
        return hadSlots ? ShardPipeline.FlushPolicy.IMMEDIATE : ShardPipeline.FlushPolicy.WITH_NEXT_BATCH;
    }

    @Override
    public void chargeExcess(Costs actual) {
        localGrant.chargeExcess(actual);
        pipeline.applyChange(() -> {
            for (LimitCharge charge : charges) {
                double used = actual.getAmountFor(charge.getLimit());
                if (charge.item().needsReservation(charge.getLimit())
                        && !charge.getLimit().isConcurrency()
                        && !charge.isReserved()
                        && used > charge.getEstimate()) {
                    enqueueSettlement(charge, -charge.receipt().generationId(), charge.getEstimate(), null, used);
                }
            }
            return ShardPipeline.FlushPolicy.IMMEDIATE;
        });
    }

    private void settleCharge(LimitCharge charge, double actual) {
        pipeline.openEstimateCount--;
        boolean settledLocally =
                charge.outageUsage() != null && charge.outageUsage().settle(charge, actual);
        if (!settledLocally
                && !charge.isReserved()
                && (charge.receipt().generationId() != 0 || actual > charge.getEstimate())) {
            enqueueSettlement(
                    charge,
                    charge.receipt().generationId(),
                    charge.getReservedAmount(),
                    charge.receipt().creditReservation(),
                    actual);
        }
    }

    private void enqueueSettlement(
            LimitCharge charge,
            long generationId,
            double reserved,
            CreditBalance.@Nullable CreditReservation creditReservation,
            double actual) {
        pipeline.outbox.add(new PendingOperation(new StoreOperation.Settle(
                charge.item(),
                charge.receipt().limitIndex(),
                generationId,
                charge.receipt().reservationId(),
                reserved,
                creditReservation,
                actual,
                charge.receipt()
                        .isFirstOfItsUnit(
                                charges.stream().map(LimitCharge::receipt).toList(),
                                charge.item().limits()))));
    }

    @Override
    public boolean isBorrowed(int itemIndex, boolean slot) {
        for (LimitCharge charge : charges) {
            Limit limit = charge.getLimit();
            if (charge.receipt().itemIndex() == itemIndex
                    && limit.getRole() == Limit.Role.LOAN
                    && (!slot || limit.isConcurrency())) {
                return true;
            }
        }
        return localGrant.isBorrowed(itemIndex, slot);
    }

    @Override
    public List<FairShare.ClusterUsage> getClusterUsage() {
        return clusterUsages;
    }

    @Override
    public boolean isPreemptionRequested(int urgency) {
        PreemptionRequests requests = pipeline.caches.preemptions();
        if (requests.isEmpty()) {
            return false;
        }
        long previousToken = preemptionToken;
        long token =
                previousToken != 0 ? previousToken : ThreadLocalRandom.current().nextLong(1, 1L << 52);
        boolean isAccepted = charges.stream()
                .filter(charge ->
                        charge.getLimit().isConcurrency() && charge.item().needsReservation(charge.getLimit()))
                .anyMatch(charge -> requests.offerSlot(
                        new StoreOperation.OfferSlot(charge.item(), computeRank(charge, urgency), token),
                        previousToken != 0,
                        this::sendOffer));
        preemptionToken = isAccepted ? token : 0;
        return isAccepted;
    }

    private boolean sendOffer(StoreOperation.OfferSlot offer) {
        return pipeline.submit(offer)
                .result
                .join()
                .filter(usage -> usage.writeResult() == WriteResult.APPLIED)
                .isPresent();
    }

    /** A borrowed slot of the total can be preempted by any key that is within its own share. */
    private int computeRank(LimitCharge slot, int urgency) {
        boolean isBorrowed = slot.item().key() == null
                && charges.stream()
                        .anyMatch(charge -> charge.getLimit().isConcurrency()
                                && charge.getLimit().getRole() == Limit.Role.LOAN
                                && charge.item()
                                        .scope()
                                        .getQuota()
                                        .equals(slot.item().scope().getQuota()));
        return urgency + (isBorrowed ? PreemptionRequests.BORROWER_RANK_OFFSET : 0);
    }
}
