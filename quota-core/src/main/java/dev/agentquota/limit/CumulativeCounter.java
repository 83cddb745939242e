package dev.agentquota.limit;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;

/** The cumulative usage of a run limit. It resets to zero if it is not advanced for one period. */
final class CumulativeCounter extends LimiterState {
    private double unsettled;

    CumulativeCounter(Limit limit, long now) {
        super(limit, now);
    }

    @Override
    LimiterState copy() {
        CumulativeCounter copy = new CumulativeCounter(limit, updatedAt);
        copy.used = used;
        copy.unsettled = unsettled;
        return copy;
    }

    @Override
    public void advanceTo(long now) {
        if (now - updatedAt >= limit.getPeriodMicros()) {
            used = 0;
            unsettled = 0;
        }
        updatedAt = Math.max(updatedAt, now);
    }

    @Override
    public long computeWaitMicros(double maxUsage, long now) {
        return updatedAt + limit.getPeriodMicros() - now;
    }

    @Override
    public long reserve(double scaledAmount) {
        used += scaledAmount;
        unsettled += scaledAmount;
        return 0;
    }

    @Override
    public void settle(long reservationId, double estimate, double refund) {
        used -= Math.min(refund, Math.min(used, unsettled));
        unsettled = Math.max(0, unsettled - estimate);
    }

    @Override
    public double getUnsettledAmount() {
        return unsettled;
    }

    @Override
    void finalizeReservations() {
        unsettled = 0;
    }

    @Override
    void rescaleUsage(double ratio) {
        used = rescaleAmount(used, ratio);
        unsettled = rescaleAmount(unsettled, ratio);
    }

    @Override
    void writeState(DataOutput out) throws IOException {
        out.writeDouble(unsettled);
    }

    @Override
    void readState(DataInput in) throws IOException {
        unsettled = in.readDouble();
    }
}
