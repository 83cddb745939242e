package dev.agentquota.limit;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;

/** The number of running calls, or the sum of their costs. A slot is a reservation that is always refunded in full and never expires. */
final class ConcurrencyState extends LimiterState {
    ConcurrencyState(Limit limit) {
        super(limit, 0);
    }

    @Override
    LimiterState copy() {
        LimiterState copy = new ConcurrencyState(limit);
        copy.used = used;
        return copy;
    }

    @Override
    public void advanceTo(long now) {}

    @Override
    public long computeWaitMicros(double maxUsage, long now) {
        return Limit.FOREVER;
    }

    @Override
    public long reserve(double scaledAmount) {
        used += scaledAmount;
        return 0;
    }

    @Override
    public void settle(long reservationId, double estimate, double refund) {
        used -= refund;
    }

    @Override
    public double getUnsettledAmount() {
        return used;
    }

    @Override
    void finalizeReservations() {}

    @Override
    void rescaleUsage(double ratio) {
        throw new AssertionError("Concurrency has a fixed scale, but ratio=" + ratio);
    }

    @Override
    void writeState(DataOutput out) throws IOException {}

    @Override
    void readState(DataInput in) throws IOException {}
}
