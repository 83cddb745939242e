package dev.agentquota.limit;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.util.ArrayDeque;
import java.util.Iterator;

/**
 * A usage log in slices of 1/64 of the period. A slice expires one period after its latest call, so no interval of one
 * period exceeds the amount, and usage expires at most one slice late. A reservation id is the id of its slice.
 */
final class SlidingWindowState extends LimiterState {
    private static final int SLICES_PER_PERIOD = 64;

    private static final class Slice {
        final long sliceId;
        long lastChargedAt;
        double used;
        double unsettled;

        Slice(long sliceId) {
            this.sliceId = sliceId;
        }
    }

    private final ArrayDeque<Slice> slices = new ArrayDeque<>(1);

    SlidingWindowState(Limit limit, long now) {
        super(limit, now);
    }

    @Override
    LimiterState copy() {
        SlidingWindowState copy = new SlidingWindowState(limit, updatedAt);
        for (Slice slice : slices) {
            copy.updatedAt = slice.lastChargedAt;
            copy.charge(slice.used);
            copy.slices.getLast().unsettled += slice.unsettled;
        }
        copy.updatedAt = updatedAt;
        return copy;
    }

    @Override
    public void advanceTo(long now) {
        updatedAt = Math.max(updatedAt, now);
        while (!slices.isEmpty() && getExpiryTime(slices.getFirst()) <= updatedAt) {
            used -= slices.removeFirst().used;
        }
        if (slices.isEmpty()) {
            used = 0;
        }
    }

    private long getExpiryTime(Slice slice) {
        return slice.lastChargedAt + limit.getPeriodMicros();
    }

    @Override
    public long computeWaitMicros(double maxUsage, long now) {
        double remainingUsage = used;
        long availableAt = now;
        for (Iterator<Slice> oldestFirst = slices.iterator(); remainingUsage > maxUsage && oldestFirst.hasNext(); ) {
            Slice slice = oldestFirst.next();
            remainingUsage -= slice.used;
            availableAt = getExpiryTime(slice);
        }
        return availableAt - now;
    }

    @Override
    public void charge(double scaledAmount) {
        long sliceId = Math.floorDiv(updatedAt, (limit.getPeriodMicros() + SLICES_PER_PERIOD - 1) / SLICES_PER_PERIOD);
        if (slices.isEmpty() || slices.getLast().sliceId != sliceId) {
            slices.addLast(new Slice(sliceId));
        }
        Slice slice = slices.getLast();
        slice.lastChargedAt = updatedAt;
        slice.used += scaledAmount;
        used += scaledAmount;
    }

    @Override
    public long reserve(double scaledAmount) {
        charge(scaledAmount);
        slices.getLast().unsettled += scaledAmount;
        return slices.getLast().sliceId;
    }

    @Override
    public void settle(long reservationId, double estimate, double refund) {
        for (Iterator<Slice> newestFirst = slices.descendingIterator(); newestFirst.hasNext(); ) {
            Slice slice = newestFirst.next();
            if (slice.sliceId == reservationId) {
                double appliedRefund = Math.min(refund, slice.used);
                slice.used -= appliedRefund;
                slice.unsettled = Math.max(0, slice.unsettled - estimate);
                used -= appliedRefund;
                return;
            }
        }
    }

    @Override
    public double getUnsettledAmount() {
        return slices.stream().mapToDouble(slice -> slice.unsettled).sum();
    }

    @Override
    void finalizeReservations() {
        slices.forEach(slice -> slice.unsettled = 0);
    }

    @Override
    void releaseReservations() {
        for (Slice slice : slices) {
            settle(slice.sliceId, slice.unsettled, slice.unsettled);
        }
    }

    @Override
    void removeSettled(double scaledAmount) {
        double remaining = scaledAmount;
        for (Slice slice : slices.reversed()) {
            double removed = Math.min(remaining, Math.max(0, slice.used - slice.unsettled));
            slice.used -= removed;
            used -= removed;
            remaining -= removed;
        }
    }

    @Override
    public void refundSettled(long refundId, BigDecimal amount) {
        settle(refundId, 0, ExactAmounts.toScaled(limit, amount, RoundingMode.FLOOR));
    }

    @Override
    void rescaleUsage(double ratio) {
        used = 0;
        for (Slice slice : slices) {
            slice.used = rescaleAmount(slice.used, ratio);
            slice.unsettled = rescaleAmount(slice.unsettled, ratio);
            used += slice.used;
        }
    }

    @Override
    void writeState(DataOutput out) throws IOException {
        out.writeInt(slices.size());
        for (Slice slice : slices) {
            out.writeLong(slice.sliceId);
            out.writeLong(slice.lastChargedAt);
            out.writeDouble(slice.used);
            out.writeDouble(slice.unsettled);
        }
    }

    @Override
    void readState(DataInput in) throws IOException {
        for (int remainingCount = in.readInt(); remainingCount > 0; remainingCount--) {
            Slice slice = new Slice(in.readLong());
            slice.lastChargedAt = in.readLong();
            slice.used = in.readDouble();
            slice.unsettled = in.readDouble();
            slices.addLast(slice);
        }
    }
}
