package dev.agentquota.store.local;

import static java.util.Objects.requireNonNull;

import dev.agentquota.limit.CreditBalance;
import dev.agentquota.limit.KeyLimiterStates;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.limit.LimiterState;
import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.Costs;
import dev.agentquota.store.Grant;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.usage.UsageAccounting;
import java.math.BigDecimal;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** A grant's reservation on one limiter state, and the head of a linked list of its other reservations. */
final class LocalGrant implements Grant {
    private static final long CLOCK_NOT_READ = 0;

    private final LocalStore store;
    private final ClaimItem item;
    private final short itemIndex;
    private final LocalKeyState keyState;
    private final LimiterState limiter;
    private final long reservationId;
    private final CreditBalance.@Nullable CreditReservation creditReservation;
    private final @Nullable LocalGrant next;
    private boolean released;
    private boolean settled;

    /** Whether the key was erased, so that a settlement must not recreate its state. */
    private boolean erased;

    /** The signed amount that credit paid in the latest settlement, or null if none. */
    private @Nullable BigDecimal creditPaid;

    /** Whether {@link #creditPaid} is still to be added to a record. */
    private boolean creditUnrecorded;

    LocalGrant(
            LocalStore store,
            ClaimItem item,
            int itemIndex,
            LocalKeyState keyState,
            LimiterState limiter,
            long reservationId,
            CreditBalance.@Nullable CreditReservation creditReservation,
            @Nullable LocalGrant next) {
        this.creditReservation = creditReservation;
        this.store = store;
        this.item = item;
        this.itemIndex = (short) itemIndex;
        this.keyState = keyState;
        this.limiter = limiter;
        this.reservationId = reservationId;
        this.next = next;
    }

    @Override
    public void settle(Costs actual) {
        notifyHighSpend(settleUnits(actual, true));
    }

    @Override
    public void chargeExcess(Costs actual) {
        notifyHighSpend(settleUnits(actual, false));
    }

    @Override
    public void close(Costs settledCosts) {
        long now = settleAtEstimates(settledCosts);
        releaseSlots();
        notifyHighSpend(now);
    }

    /**
     * Settles the units of {@code actual}; unless {@code isOpen}, only their excess. Like the other settling methods, it
     * returns the argument for {@link #notifyHighSpend}.
     */
    long settleUnits(Costs actual, boolean isOpen) {
        long now = CLOCK_NOT_READ;
        for (LocalGrant grant = this; grant != null; grant = grant.next) {
            double actualAmount = grant.isEstimate() ? actual.getAmountFor(grant.limiter.getLimit()) : -1;
            if (actualAmount >= 0 && (isOpen || actualAmount > grant.getEstimate())) {
                now = grant.settleLimit(actualAmount, isOpen, now);
            }
        }
        return now;
    }

    /** Settles each open estimate whose unit is not in {@code settledCosts} at its own amount. */
    long settleAtEstimates(Costs settledCosts) {
        long now = CLOCK_NOT_READ;
        for (LocalGrant grant = this; grant != null; grant = grant.next) {
            if (grant.isEstimate()
                    && !grant.settled
                    && !settledCosts.hasUnit(grant.limiter.getLimit().getUnit())) {
                now = grant.settleLimit(grant.getEstimate(), true, now);
            }
        }
        return now;
    }

    /** Settles every open estimate at zero. */
    void refundEstimates() {
        for (LocalGrant grant = this; grant != null; grant = grant.next) {
            if (grant.isEstimate() && !grant.settled) {
                grant.settleLimit(0, true, CLOCK_NOT_READ);
            }
        }
    }

    /** After an expiry has settled the estimates, applies the signed differences of {@code actual} from them. */
    long settleDifferences(Costs actual, long elapsedMicros) {
        for (LocalGrant grant = this; grant != null; grant = grant.next) {
            double actualAmount = grant.isEstimate() ? actual.getAmountFor(grant.limiter.getLimit()) : -1;
            if (actualAmount >= 0 && actualAmount < grant.getEstimate()) {
                grant.refundLimit(actualAmount, elapsedMicros);
            }
        }
        return settleUnits(actual, false);
    }

    private void refundLimit(double actualAmount, long elapsedMicros) {
        long now = store.getNowMicros();
        LocalKeyState lockedState = lockState();
        try {
            BigDecimal drawn = Objects.requireNonNullElse(creditPaid, BigDecimal.ZERO);
            setCreditPaid(UsageAccounting.refundCharge(
                            lockedState,
                            item,
                            limiter.getLimit(),
                            limiter,
                            limiter.getLimit().toRefundId(reservationId, getEstimate(), elapsedMicros),
                            getEstimate(),
                            actualAmount,
                            drawn,
                            now)
                    .negate());
        } finally {
            lockedState.unlock();
        }
    }

    /** An evicted state was empty, but the call may have used more than it reserved. */
    private LocalKeyState lockState() {
        return keyState.lockUnlessEvicted() ? keyState : store.lockIgnoringMaxKeys(item);
    }

    private void setCreditPaid(BigDecimal amount) {
        creditUnrecorded = amount.signum() != 0;
        creditPaid = creditUnrecorded ? amount : null;
    }

    /** Returns {@code records} with what credit has paid since the previous call. */
    List<StoredRecord> addCreditPaid(List<StoredRecord> records) {
        List<StoredRecord> result = creditUnrecorded
                ? records.stream()
                        .map(record -> record.quota().equals(item.scope().getQuota())
                                ? record.withCreditPaid(limiter.getLimit().getUnit(), requireNonNull(creditPaid))
                                : record)
                        .toList()
                : records;
        creditUnrecorded = false;
        return next == null ? result : next.addCreditPaid(result);
    }

    void markErased(String quota, KeySelector selector) {
        for (LocalGrant grant = this; grant != null; grant = grant.next) {
            grant.erased |= grant.item.scope().getQuota().equals(quota) && selector.matches(grant.item.key());
        }
    }

    /** Writes the open holds on budgets, for {@link #readHolds}. */
    static void writeHolds(@Nullable LocalGrant head, BinaryWriter out) {
        for (LocalGrant grant = head; grant != null; grant = grant.next) {
            Limit limit = grant.limiter.getLimit();
            if (limit.isBudget() && grant.isEstimate() && !grant.settled) {
                int limitIndex = 0;
                while (!grant.item.limits().get(limitIndex).isCompatibleWith(limit)) {
                    limitIndex++;
                }
                out.writeBoolean(true)
                        .writeLong(grant.itemIndex)
                        .writeLong(limitIndex)
                        .writeBoolean(grant.isLimiterCurrent())
                        .writeLong(grant.reservationId)
                        .writeDouble(grant.creditReservation == null ? -1 : grant.creditReservation.held());
            }
        }
        out.writeBoolean(false);
    }

    /** Returns whether no reset or eviction has replaced the state that has the hold. */
    private boolean isLimiterCurrent() {
        if (!keyState.lockUnlessEvicted()) {
            return false;
        }
        boolean isCurrent = keyState.findCompatible(limiter.getLimit()) == limiter;
        keyState.unlock();
        return isCurrent;
    }

    /** Reads holds and links them to the restored states of {@code items}. Returns null if there are none. */
    static @Nullable LocalGrant readHolds(LocalStore store, List<ClaimItem> items, BinaryReader in) {
        LocalGrant head = null;
        while (in.readBoolean()) {
            int itemIndex = in.readInt();
            ClaimItem item = items.get(itemIndex);
            Limit limit = item.limits().get(in.readInt());
            boolean isCurrent = in.readBoolean();
            long reservationId = in.readLong();
            double heldCredit = in.readDouble();
            LocalKeyState keyState = store.lockIgnoringMaxKeys(item);
            LimiterState limiter = isCurrent ? keyState.findCompatible(limit) : null;
            keyState.unlock();
            head = new LocalGrant(
                    store,
                    item,
                    itemIndex,
                    keyState,
                    limiter != null
                            ? limiter
                            : new KeyLimiterStates().applyLimits(LimitSet.of(List.of(limit)), store.getNowMicros()),
                    reservationId,
                    heldCredit < 0 ? null : new CreditBalance.CreditReservation(heldCredit),
                    head);
        }
        return head;
    }

    private boolean isEstimate() {
        return !erased && !limiter.getLimit().isConcurrency() && item.needsReservation(limiter.getLimit());
    }

    private double getEstimate() {
        return item.getCost(limiter.getLimit());
    }

    /**
     * Settles this reservation, and returns the current time. The clock is read once and only if needed, because that
     * costs as much as the rest of the settlement.
     */
    private long settleLimit(double actualAmount, boolean isOpen, long cachedNow) {
        long now = cachedNow == CLOCK_NOT_READ
                        && UsageAccounting.needsCurrentTime(limiter.getLimit(), getEstimate(), actualAmount)
                ? store.getNowMicros()
                : cachedNow;
        LocalKeyState lockedState = lockState();
        try {
            if (now == CLOCK_NOT_READ && lockedState.hasBudgetOutside(item.limits())) {
                now = store.getNowMicros();
            }
            Limit limit = limiter.getLimit();
            settled = true;
            double reserved = isOpen ? item.getReservedAmount(limit) : getEstimate();
            CreditBalance.CreditReservation heldCredit = isOpen ? creditReservation : null;
            if (limit.isCalendarBudget()
                    && lockedState.findCompatible(limit) != limiter
                    && UsageAccounting.precedesReset(lockedState, limit, reservationId, reserved, now)) {
                setCreditPaid(UsageAccounting.settleBeforeReset(
                        lockedState, item, limit, reserved, heldCredit, actualAmount, now));
                return now;
            }
            setCreditPaid(UsageAccounting.settleReservation(
                    lockedState,
                    item,
                    limit,
                    isOpen ? limiter : null,
                    reservationId,
                    reserved,
                    heldCredit,
                    actualAmount,
                    next == null || !next.containsItemAndUnitOf(this),
                    now));
        } finally {
            lockedState.unlock();
        }
        return now;
    }

    /** Notifies the host of high spend. If the clock was not read, no budget was settled. */
    void notifyHighSpend(long now) {
        for (LocalGrant grant = this; now != CLOCK_NOT_READ && grant != null; grant = grant.next) {
            // Read without the lock: the value includes at least this thread's charges.
            if (grant.item.exceedsAlertThreshold(grant.limiter.getLimit(), grant.limiter.getUsedAmount())) {
                store.notifyIfHighSpend(grant.item, grant.limiter.getLimit());
            }
        }
    }

    @Override
    public void releaseSlots() {
        for (LocalGrant grant = this; !released && grant != null; grant = grant.next) {
            if (grant.limiter.getLimit().isConcurrency()
                    && grant.item.needsReservation(grant.limiter.getLimit())
                    && grant.keyState.lockUnlessEvicted()) {
                double scaledCost = grant.limiter.getLimit().toScaledAmount(grant.getEstimate());
                grant.limiter.settle(grant.reservationId, scaledCost, scaledCost);
                grant.keyState.unlock();
            }
        }
        released = true;
    }

    private boolean containsItemAndUnitOf(LocalGrant other) {
        return itemIndex == other.itemIndex
                && ((!limiter.getLimit().isConcurrency()
                                && limiter.getLimit()
                                        .getUnit()
                                        .equals(other.limiter.getLimit().getUnit()))
                        || (next != null && next.containsItemAndUnitOf(other)));
    }

    @Override
    public boolean isBorrowed(int claimItemIndex, boolean concurrencyOnly) {
        Limit limit = limiter.getLimit();
        return (itemIndex == claimItemIndex
                        && limit.getRole() == Limit.Role.LOAN
                        && (!concurrencyOnly || limit.isConcurrency()))
                || (next != null && next.isBorrowed(claimItemIndex, concurrencyOnly));
    }
}
