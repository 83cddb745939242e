package dev.agentquota.limit;

import static java.util.Objects.requireNonNull;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.math.BigDecimal;
import java.math.RoundingMode;
import org.jspecify.annotations.Nullable;

/**
 * The usage of one limit by one key or total. Not thread-safe. Call {@link #advanceTo} first: the other methods act at
 * the time passed to it. A time earlier than the previous one counts as no elapsed time.
 */
public abstract sealed class LimiterState
        permits BucketState, SlidingWindowState, FixedWindowState, ConcurrencyState, CumulativeCounter {
    Limit limit;

    /** The scaled usage. Usage above the capacity is debt. */
    double used;

    /** The latest time passed to {@link #advanceTo}. */
    long updatedAt;

    /**
     * The next state of the same key. A linked list is smaller than an array for the one or two limits that most keys
     * have.
     */
    @Nullable
    LimiterState next;

    /**
     * The key's credit account, set only on its first state. The field fits in object padding, so it costs no memory.
     */
    @Nullable
    CreditAccount creditAccount;

    LimiterState(Limit limit, long updatedAt) {
        this.updatedAt = updatedAt;
        this.limit = limit;
    }

    static LimiterState createEmpty(Limit limit, long now) {
        return switch (limit.getAlgorithm()) {
            case TOKEN_BUCKET, LEAKY_BUCKET -> new BucketState(limit, now);
            case SLIDING_WINDOW -> new SlidingWindowState(limit, now);
            case FIXED_WINDOW -> new FixedWindowState(limit, now);
            case CONCURRENCY -> new ConcurrencyState(limit);
            case RUN_LIMIT -> new CumulativeCounter(limit, now);
        };
    }

    public final Limit getLimit() {
        return limit;
    }

    public final @Nullable LimiterState getNext() {
        return next;
    }

    /** Returns the state {@code offset} positions later in the linked list. */
    public final LimiterState getAtOffset(int offset) {
        LimiterState limiter = this;
        for (int i = 0; i < offset; i++) {
            limiter = requireNonNull(limiter.next);
        }
        return limiter;
    }

    /** Returns the usage in the limit's unit. */
    public final double getUsedAmount() {
        return used / limit.getScale();
    }

    /** Returns the debt that a replacing rate limit takes over, in the limit's unit. A window's debt ends with it. */
    double getDebtAmount() {
        return 0;
    }

    /** Returns whether the scaled usage is at most {@code maxUsage}, a result of {@link Limit#computeMaxUsage}. */
    public final boolean isUsageAtMost(double maxUsage) {
        return used <= maxUsage;
    }

    /** Raises the usage to at least {@code amount}, in the limit's unit. */
    public final void raiseUsageTo(double amount) {
        double shortfall = limit.toScaledAmount(amount) - used;
        if (shortfall > 0) {
            charge(shortfall);
        }
    }

    /** Releases the usage that has been refilled or has expired by {@code now}. */
    public abstract void advanceTo(long now);

    /**
     * Returns the time until refill or expiry lowers the usage to {@code maxUsage}, which must be non-negative and
     * below the usage.
     */
    public abstract long computeWaitMicros(double maxUsage, long now);

    /** Charges a final cost. */
    public void charge(double scaledAmount) {
        used += scaledAmount;
    }

    /** Charges an estimate, and returns the reservation id for {@link #settle}. */
    public abstract long reserve(double scaledAmount);

    /** Closes a reservation, and refunds as much of {@code refund} as the algorithm's guarantee allows. */
    public abstract void settle(long reservationId, double estimate, double refund);

    /** Returns the maximum scaled amount that can still be refunded. */
    public abstract double getUnsettledAmount();

    /** Makes every open reservation final at its estimate. */
    abstract void finalizeReservations();

    /** Cancels every open reservation. */
    void releaseReservations() {
        used = getSettledAmount();
        finalizeReservations();
    }

    /** Removes at most {@code scaledAmount} of the settled usage, newest first. */
    void removeSettled(double scaledAmount) {
        used -= Math.min(scaledAmount, getSettledAmount());
    }

    /** Adds a signed amount in the limit's unit to the settled usage, which stops at zero. */
    public void addSettled(BigDecimal amount) {
        double scaledAmount = ExactAmounts.toScaled(limit, amount, RoundingMode.CEILING);
        if (scaledAmount > 0) {
            charge(scaledAmount);
        } else {
            removeSettled(-scaledAmount);
        }
    }

    /** Refunds part of a reservation that is already settled. {@code refundId} is from {@link Limit#toRefundId}. */
    public void refundSettled(long refundId, BigDecimal amount) {
        addSettled(amount.negate());
    }

    /** Returns the billionths by which rounding has made the scaled usage exceed the sum of its costs. */
    public int getSurplusNanos() {
        return 0;
    }

    /** Returns the settled usage in the limit's unit, without the {@linkplain #getSurplusNanos surplus}. */
    public final BigDecimal getExactSettled() {
        return ExactAmounts.fromScaled(limit, getSettledAmount()).subtract(ExactAmounts.fromNanos(getSurplusNanos()));
    }

    /** Returns the scaled usage that no open reservation can refund. */
    public final double getSettledAmount() {
        return Math.max(0, used - getUnsettledAmount());
    }

    /** Returns the scaled capacity minus the settled usage, or 0 if that is negative. */
    public final double getUnspentAmount() {
        return Math.max(0, limit.getCapacity() - getSettledAmount());
    }

    /** Returns the reservation id for an estimate of zero. */
    public long getEmptyReservationId() {
        return 0;
    }

    long computeResetTime(long now) {
        return used > 0 ? now + computeWaitMicros(0, now) : now;
    }

    /**
     * Returns a copy with the same usage. Only a budget's copy reports its unsettled amount, and no copy can settle
     * reservations.
     */
    abstract LimiterState copy();

    /** Switches to a {@linkplain Limit#isCompatibleWith compatible} limit, and keeps the usage. */
    void reconfigureLimit(Limit target) {
        if (target.getScale() != limit.getScale()) {
            rescaleUsage(target.getScale() / limit.getScale());
        }
        limit = target;
    }

    abstract void rescaleUsage(double ratio);

    static double rescaleAmount(double scaledAmount, double ratio) {
        return ratio >= 1 ? scaledAmount * ratio : Math.ceil(scaledAmount / Math.rint(1 / ratio));
    }

    /** Writes the algorithm-specific fields, which exclude {@code used} and {@code updatedAt}. */
    abstract void writeState(DataOutput out) throws IOException;

    abstract void readState(DataInput in) throws IOException;
}
