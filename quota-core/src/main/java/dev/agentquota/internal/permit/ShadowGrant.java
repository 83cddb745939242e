package dev.agentquota.internal.permit;

import dev.agentquota.store.Costs;
import dev.agentquota.store.Grant;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.StoredRecord;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** Combines an enforced grant with an asynchronous grant on shadow-mode limits, which the call does not wait for. */
final class ShadowGrant implements Grant {
    private final Grant enforced;
    private CompletableFuture<Grant> shadow;
    private Costs settled = Costs.NONE;

    ShadowGrant(Grant enforced, CompletableFuture<Grant> shadow) {
        this.enforced = enforced;
        this.shadow = shadow;
    }

    private void applyToBoth(Consumer<Grant> action) {
        action.accept(enforced);
        applyToShadow(action);
    }

    private void applyToShadow(Consumer<Grant> action) {
        shadow = shadow.thenApply(grant -> {
            action.accept(grant);
            return grant;
        });
    }

    @Override
    public void settle(Costs actual) {
        settled = settled.mergeWith(actual);
        applyToBoth(grant -> grant.settle(actual));
    }

    @Override
    public void settle(Costs actual, List<StoredRecord> records) {
        settled = settled.mergeWith(actual);
        enforced.settle(actual, records);
        applyToShadow(grant -> grant.settle(actual));
    }

    @Override
    public void releaseSlots() {
        applyToBoth(Grant::releaseSlots);
    }

    @Override
    public void close(Costs settled) {
        applyToBoth(grant -> grant.close(settled));
    }

    @Override
    public void close(Costs settled, List<StoredRecord> records) {
        enforced.close(settled, records);
        applyToShadow(grant -> grant.close(settled));
    }

    @Override
    public void chargeExcess(Costs actual) {
        applyToBoth(grant -> grant.chargeExcess(actual));
    }

    @Override
    public void chargeExcess(Costs actual, List<StoredRecord> records) {
        enforced.chargeExcess(actual, records);
        applyToShadow(grant -> grant.chargeExcess(actual));
    }

    @Override
    public @Nullable ReservationId getReservationId() {
        return enforced.getReservationId();
    }

    @Override
    public long getAdmittedAtMicros() {
        return enforced.getAdmittedAtMicros();
    }

    @Override
    public void detach(String responseId) {
        enforced.detach(responseId);
        Costs settledCosts = settled;
        applyToShadow(grant -> grant.close(settledCosts));
    }

    @Override
    public boolean isBorrowed(int itemIndex, boolean slot) {
        return enforced.isBorrowed(itemIndex, slot);
    }

    @Override
    public boolean isPreemptionRequested(int urgency) {
        return enforced.isPreemptionRequested(urgency);
    }
}
