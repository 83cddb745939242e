package dev.agentquota.internal.permit;

import dev.agentquota.Permit;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.schedule.RunningCall;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import dev.agentquota.store.Grant;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Manages the slots of a permit. {@code checkpoint} and {@code releaseWhile} each suspend and then resume it. A resume
 * is an ordinary admission of a plan that acquires only slots, and the resulting permit becomes this call's {@code
 * slotHolder}.
 */
abstract class SuspendablePermit extends RunningCall implements AdmittedAttempt {
    private static final long RETRY_DELAY_MILLIS = 10;

    final PermitManager permits;
    final Grant grant;
    private final Claim claim;

    // Written under this permit's monitor.
    private volatile @Nullable Permit slotHolder = this;
    private volatile boolean closed;
    private int suspensionCount;

    SuspendablePermit(PermitManager permits, CallPlan plan, Claim claim, Grant grant) {
        super(plan);
        this.permits = permits;
        this.claim = claim;
        this.grant = grant;
    }

    /** Marks the permit closed, after which {@code slotHolder} no longer changes. The caller must hold the monitor. */
    final void markClosed() {
        closed = true;
    }

    /** Releases the slots if they were reacquired, and so are held by another permit. */
    @SuppressWarnings("ReferenceEquality") // compares identity
    final void releaseReacquiredSlots() {
        Permit holder = slotHolder;
        if (holder != null && holder != this) {
            holder.close();
        }
    }

    /**
     * Reacquires the slots of the enclosing calls, which continue now that this call has ended. If this call's own
     * attempt to reacquire them failed, retries until it succeeds or the engine closes, because the enclosing calls did
     * not ask to yield.
     */
    final void awaitEnclosingSlots() {
        for (int i = 0; plan.isNewCall && i < plan.slotHolders.size(); i++) {
            SuspendablePermit enclosingPermit = (SuspendablePermit) plan.slotHolders.get(i);
            if (plan.share != null && !plan.share.isBlocking()) {
                enclosingPermit.startSlotReacquisition();
                continue;
            }
            while (enclosingPermit.needsSlotReacquisition() && !permits.slotAcquirer.isClosed()) {
                permits.slotAcquirer
                        .reacquireSlotsAsync(enclosingPermit.plan)
                        .thenAccept(enclosingPermit::restoreSlots)
                        // Some refusals are immediate whatever the maximum wait, so delay the retry.
                        .exceptionallyCompose(refusal -> new CompletableFuture<Void>()
                                .completeOnTimeout(null, RETRY_DELAY_MILLIS, TimeUnit.MILLISECONDS))
                        .join();
            }
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored") // after a refusal, the call goes on without its slots
    private void startSlotReacquisition() {
        if (needsSlotReacquisition()) {
            permits.slotAcquirer.reacquireSlotsAsync(plan).thenAccept(this::restoreSlots);
        }
    }

    @Override
    public final boolean isClosed() {
        return closed;
    }

    @Override
    public final boolean hasSlots() {
        for (QuotaPlan quotaPlan : plan.quotaPlans) {
            if (holdsSlotFor(quotaPlan)) {
                return true;
            }
        }
        return false;
    }

    @Override
    public final boolean holdsSlot(Quota quota, @Nullable String key) {
        return slotHolder instanceof SuspendablePermit holder && !closed && holder.findSlotItemIndex(quota, key) >= 0;
    }

    @Override
    protected final boolean isSlotBorrowed(QuotaPlan quotaPlan) {
        if (!(slotHolder instanceof SuspendablePermit holder)) {
            return false;
        }
        int itemIndex = holder.findSlotItemIndex(quotaPlan.quota(), quotaPlan.getKeyOrAnonymous());
        return itemIndex >= 0 && holder.grant.isBorrowed(itemIndex, true);
    }

    private int findSlotItemIndex(Quota quota, @Nullable String key) {
        for (int i = 0; i < claim.size(); i++) {
            ClaimItem item = claim.getItem(i);
            if (item.limits().hasConcurrency()
                    && item.limitFilter() != ClaimItem.LimitFilter.RATES
                    && item.scope().getQuota().equals(quota.name)
                    && Objects.equals(item.key(), key)) {
                // Another engine may have a quota of the same name.
                return plan.getQuotaPlan(quota.name).quota() == quota ? i : -1;
            }
        }
        return -1;
    }

    @Override
    public final boolean shouldYield() {
        return permits.isPreemptionRequested(this)
                || (slotHolder instanceof SuspendablePermit holder
                        && !closed
                        && holder.grant.isPreemptionRequested(plan.priority.level()))
                || (!plan.slotHolders.isEmpty() && getEnclosingPermits().anyMatch(SuspendablePermit::shouldYield));
    }

    @Override
    public final void checkpoint() {
        boolean mustYield = shouldYield();
        if (mustYield) {
            permits.countYield(plan);
        }
        // Slots are missing if the caller caught the refusal of an earlier checkpoint.
        if (mustYield
                || needsSlotReacquisition()
                || getEnclosingPermits().anyMatch(SuspendablePermit::needsSlotReacquisition)) {
            releaseWhile(() -> {});
        }
    }

    @Override
    public <T extends @Nullable Object> T releaseWhile(Supplier<T> work) {
        List<SuspendablePermit> suspended = suspendAll();
        T result;
        try {
            result = work.get();
        } catch (Throwable e) { // Kotlin throws checked exceptions anywhere.
            try {
                resumeAll(suspended);
            } catch (RuntimeException reacquireError) {
                e.addSuppressed(reacquireError);
            }
            throw e;
        }
        resumeAll(suspended);
        return result;
    }

    @Override
    public <T extends @Nullable Object> CompletableFuture<T> releaseWhileAsync(
            Supplier<? extends CompletionStage<T>> work) {
        List<SuspendablePermit> suspended = suspendAll();
        CompletableFuture<T> workFuture =
                CompletableFuture.completedFuture(this).thenCompose(_ -> work.get());
        CompletableFuture<Void> resumeFuture = workFuture
                .handle((result, error) -> suspended.stream()
                        .filter(SuspendablePermit::endSuspension)
                        .toList())
                .thenCompose(permitsToResume -> {
                    CompletableFuture<Void> chain = CompletableFuture.completedFuture(null);
                    for (SuspendablePermit permit : permitsToResume) {
                        chain = chain.thenCompose(_ -> permits.slotAcquirer
                                .reacquireSlotsAsync(permit.plan)
                                .thenAccept(permit::restoreSlots));
                    }
                    return chain;
                });
        // If both fail, report the work's exception and not the failure to reacquire.
        return resumeFuture
                .exceptionallyCompose(reacquireError ->
                        workFuture.thenCompose(result -> CompletableFuture.failedFuture(reacquireError)))
                .thenCompose(_ -> workFuture);
    }

    private Stream<SuspendablePermit> getEnclosingPermits() {
        return plan.slotHolders.stream().map(SuspendablePermit.class::cast);
    }

    /** Releases this call's slots and those of the enclosing calls that it re-entered, and returns their permits. */
    private List<SuspendablePermit> suspendAll() {
        List<SuspendablePermit> suspended =
                Stream.concat(getEnclosingPermits(), Stream.of(this)).toList();
        suspended.forEach(SuspendablePermit::suspendSlots);
        return suspended;
    }

    @SuppressWarnings("ReferenceEquality") // compares identity
    private void suspendSlots() {
        Permit holder;
        synchronized (this) {
            suspensionCount++;
            holder = closed ? null : slotHolder;
            if (holder == null) {
                return;
            }
            slotHolder = null;
            if (holder == this) {
                grant.releaseSlots();
            }
        }
        if (holder != this) {
            holder.close();
        }
        permits.onSlotsReleased(this, null, Costs.NONE, 0);
    }

    private void resumeAll(List<SuspendablePermit> suspended) {
        for (SuspendablePermit permit :
                suspended.stream().filter(SuspendablePermit::endSuspension).toList()) {
            permit.restoreSlots(permits.slotAcquirer.reacquireSlots(permit.plan));
        }
    }

    /** Ends one suspension, and returns whether the slots must now be reacquired. */
    private synchronized boolean endSuspension() {
        suspensionCount--;
        return needsSlotReacquisition();
    }

    private synchronized boolean needsSlotReacquisition() {
        return suspensionCount == 0 && !closed && slotHolder == null;
    }

    /**
     * Stores the reacquired slots, or releases them if no longer needed. If no quota limits concurrency any more,
     * {@code slotPermit} holds nothing.
     */
    private void restoreSlots(Permit slotPermit) {
        synchronized (this) {
            if (needsSlotReacquisition()) {
                slotHolder = slotPermit;
                return;
            }
        }
        slotPermit.close();
    }
}
