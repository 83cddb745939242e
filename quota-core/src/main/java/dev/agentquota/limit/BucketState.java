package dev.agentquota.limit;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.math.BigDecimal;
import java.math.RoundingMode;
import org.jspecify.annotations.Nullable;

/**
 * The state of a token bucket, stored as the scaled amount consumed from it. A leaky bucket uses the same state, but
 * admits a call only at zero usage.
 *
 * <p>Refill is exact: the fractional remainder of each step is carried into the next.
 */
final class BucketState extends LimiterState {

    private double refillRemainder;
    private @Nullable BucketReservations reservations;

    /**
     * The faster limit that applied before a reconfiguration left usage above the new capacity: a rate's debt, or a
     * budget's spend. That excess drains at the faster rate.
     */
    private @Nullable Limit previousLimit;

    BucketState(Limit limit, long now) {
        super(limit, now);
    }

    @Override
    LimiterState copy() {
        BucketState copy = new BucketState(limit, updatedAt);
        copy.used = used;
        copy.refillRemainder = refillRemainder;
        copy.previousLimit = previousLimit;
        if (limit.isBudget() && getUnsettledAmount() > 0) {
            copy.reservations = new BucketReservations();
            copy.reservations.addReservation(getUnsettledAmount(), used);
        }
        return copy;
    }

    @Override
    public void advanceTo(long now) {
        long elapsedMicros = now - updatedAt;
        if (elapsedMicros <= 0) {
            return;
        }
        updatedAt = now;
        if (previousLimit != null) {
            elapsedMicros = drainExcess(previousLimit, elapsedMicros);
        }
        used -= elapsedMicros * limit.getRefillQuotient();
        if (used > 0 && limit.getRefillNumerator() != 0) {
            double fractionNumerator = elapsedMicros * limit.getRefillNumerator() + refillRemainder;
            double refilledAmount = Math.floor(fractionNumerator / limit.getRefillDenominator());
            refillRemainder = fractionNumerator - refilledAmount * limit.getRefillDenominator();
            used -= refilledAmount;
        }
        if (used <= 0) {
            used = 0;
            refillRemainder = 0;
        }
        if (reservations != null) {
            reservations.lowerWaterMarks(used);
        }
    }

    /**
     * Drains usage above the capacity, and returns the part of {@code elapsedMicros} that remains for the current
     * limit.
     */
    private long drainExcess(Limit fasterLimit, long elapsedMicros) {
        long drainMicros = computeExcessDrainMicros(fasterLimit);
        if (elapsedMicros < drainMicros) {
            used -= Math.floor(elapsedMicros * getUnitsPerMicro(fasterLimit) * limit.getScale());
            return 0;
        }
        used = Math.min(used, limit.getCapacity());
        previousLimit = null;
        return elapsedMicros - drainMicros;
    }

    private long computeExcessDrainMicros(Limit fasterLimit) {
        return clampWaitMicros(
                Math.max(0, used - limit.getCapacity()) / (getUnitsPerMicro(fasterLimit) * limit.getScale()));
    }

    private static double getUnitsPerMicro(Limit limit) {
        return limit.getAmount() / limit.getPeriodMicros();
    }

    @Override
    public long computeWaitMicros(double maxUsage, long now) {
        double excessUsage = (previousLimit == null ? used : Math.min(used, limit.getCapacity())) - maxUsage;
        double denominator = limit.getRefillDenominator();
        long refillMicros = clampWaitMicros((excessUsage * denominator - refillRemainder)
                / (limit.getRefillQuotient() * denominator + limit.getRefillNumerator()));
        return Math.max(
                1,
                updatedAt - now + refillMicros + (previousLimit == null ? 0 : computeExcessDrainMicros(previousLimit)));
    }

    private static long clampWaitMicros(double micros) {
        return (long) Math.min(Math.ceil(micros), Limit.FOREVER / 4.0);
    }

    @Override
    public long reserve(double scaledAmount) {
        used += scaledAmount;
        if (reservations == null) {
            reservations = new BucketReservations();
        }
        return reservations.addReservation(scaledAmount, used);
    }

    @Override
    public void settle(long reservationId, double estimate, double refund) {
        if (reservations != null) {
            used -= reservations.settleReservation(reservationId, estimate, refund);
        }
        if (used == 0) {
            refillRemainder = 0;
        }
    }

    @Override
    public void refundSettled(long refundId, BigDecimal amount) {
        removeSettled(Math.min((double) refundId, ExactAmounts.toScaled(limit, amount, RoundingMode.FLOOR)));
    }

    @Override
    public double getUnsettledAmount() {
        return reservations == null ? 0 : reservations.getTotalAmount();
    }

    @Override
    void reconfigureLimit(Limit target) {
        if (target.equals(limit)) {
            limit = target;
            return;
        }
        Limit fastestLimit = previousLimit == null ? limit : previousLimit;
        super.reconfigureLimit(target);
        refillRemainder = 0;
        previousLimit = used > target.getCapacity() && getUnitsPerMicro(fastestLimit) > getUnitsPerMicro(target)
                ? fastestLimit
                : null;
    }

    /** A scaled limit has no debt of its own: an adaptation can shrink it below its usage. */
    @Override
    double getDebtAmount() {
        return limit.getRole() == Limit.Role.SCALED ? 0 : Math.max(0, used - limit.getCapacity()) / limit.getScale();
    }

    /**
     * Switches to a compatible limit that is not a budget. Usage is capped at the new capacity plus the debt, so that
     * the change blocks calls no longer than a full bucket would. Usage above the capacity is therefore always debt.
     *
     * <p>So that a change and its undo discard neither usage nor debt, a resize retains a copy of this state. The copy
     * refills under the old limit and is merged at the next resize.
     *
     * @param retained the result of the previous migration
     * @return the copy to retain, or null
     */
    @Nullable
    BucketState migrateRate(Limit target, double inheritedUsage, double inheritedDebt, @Nullable BucketState retained) {
        boolean isScaled = target.getRole() == Limit.Role.SCALED;
        double usage = inheritedUsage;
        double debt = Math.max(inheritedDebt, getDebtAmount());
        double minUsage = isScaled ? getUsedAmount() : 0;
        BucketState nextRetained = retained;
        if (!isScaled && (target.getCapacity() != limit.getCapacity() || target.getScale() != limit.getScale())) {
            if (retained != null) {
                usage = Math.max(usage, retained.getUsedAmount());
                debt = Math.max(debt, retained.getDebtAmount());
            }
            if (exceedsCapacity(target) && (retained == null || getUsedAmount() >= retained.getUsedAmount())) {
                nextRetained = (BucketState) copy();
            }
        }
        reconfigureLimit(target);
        raiseUsageTo(usage);
        double maxUsage = Math.max(target.getCapacity() + target.toScaledAmount(debt), target.toScaledAmount(minUsage));
        if (used > maxUsage) {
            used = maxUsage;
            // A refund would come out of the discarded usage.
            if (reservations != null) {
                reservations.lowerWaterMarks(0);
            }
        }
        return nextRetained != null && nextRetained.exceedsCapacity(target) ? nextRetained : null;
    }

    /** Returns whether the usage exceeds the capacity of this state's limit or that of {@code otherLimit}. */
    private boolean exceedsCapacity(Limit otherLimit) {
        return used > limit.getCapacity() || getUsedAmount() > otherLimit.getCapacity() / otherLimit.getScale();
    }

    @Override
    void finalizeReservations() {
        reservations = null;
    }

    @Override
    void rescaleUsage(double ratio) {
        used = rescaleAmount(used, ratio);
        if (reservations != null) {
            reservations.rescale(ratio);
        }
    }

    @Override
    void writeState(DataOutput out) throws IOException {
        out.writeDouble(refillRemainder);
        out.writeBoolean(previousLimit != null);
        if (previousLimit != null) {
            LimiterStateCodec.writeLimit(previousLimit, out);
        }
        out.writeBoolean(reservations != null);
        if (reservations != null) {
            reservations.write(out);
        }
    }

    @Override
    void readState(DataInput in) throws IOException {
        refillRemainder = in.readDouble();
        previousLimit = in.readBoolean() ? LimiterStateCodec.readLimit(in) : null;
        reservations = in.readBoolean() ? BucketReservations.read(in) : null;
    }
}
