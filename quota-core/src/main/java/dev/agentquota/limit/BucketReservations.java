package dev.agentquota.limit;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.Arrays;

/**
 * The unsettled reservations of a bucket, and the refundable amount of each.
 *
 * <p>Had a call been charged <i>r</i> less, the bucket's usage would have been <i>r</i> lower ever since, except that
 * usage stops at zero. The exact refund is therefore capped by the lowest usage since that call's admission. These
 * low-water marks never decrease from an older call to a newer one, so they form a stack: refill merges the top
 * entries, and a refund lowers its own entry and all above it. The bucket refills as usual while reservations are open,
 * so a permit that is never closed blocks no capacity.
 */
final class BucketReservations {
    /** Beyond this count, new reservations share the newest entry, which can only reduce their refunds. */
    static final int MAX_ENTRY_COUNT = 4096;

    /** Entry i covers the reservations from {@code firstReservationIds[i]} up to the first of the next entry. */
    private long[] firstReservationIds = new long[2];

    private double[] lowWaterMarks = new double[2];
    private double[] openAmounts = new double[2];
    private int size;
    private long lastReservationId;

    long addReservation(double estimate, double used) {
        if (size == MAX_ENTRY_COUNT) {
            openAmounts[size - 1] += estimate;
            return ++lastReservationId;
        }
        if (size == firstReservationIds.length) {
            resize(2 * size);
        }
        firstReservationIds[size] = ++lastReservationId;
        lowWaterMarks[size] = used;
        openAmounts[size++] = estimate;
        return lastReservationId;
    }

    void lowerWaterMarks(double used) {
        if (used == 0) {
            size = 0;
        }
        for (; size > 1 && lowWaterMarks[size - 2] >= used; size--) {
            openAmounts[size - 2] += openAmounts[size - 1];
        }
        if (size > 0) {
            lowWaterMarks[size - 1] = Math.min(lowWaterMarks[size - 1], used);
        }
    }

    /** Closes a reservation, and returns the refundable part of {@code requestedRefund}. */
    double settleReservation(long reservationId, double estimate, double requestedRefund) {
        int searchResult = Arrays.binarySearch(firstReservationIds, 0, size, reservationId);
        int entryIndex = searchResult >= 0 ? searchResult : -searchResult - 2;
        if (entryIndex < 0) {
            return 0;
        }
        double refund = Math.min(requestedRefund, lowWaterMarks[entryIndex]);
        if (refund > 0) {
            for (int i = entryIndex; i < size; i++) {
                lowWaterMarks[i] -= refund;
            }
            for (int i = entryIndex - 1; i >= 0 && lowWaterMarks[i] > lowWaterMarks[entryIndex]; i--) {
                lowWaterMarks[i] = lowWaterMarks[entryIndex];
            }
        }
        openAmounts[entryIndex] -= estimate;
        if (openAmounts[entryIndex] <= 0) {
            size--;
            System.arraycopy(firstReservationIds, entryIndex + 1, firstReservationIds, entryIndex, size - entryIndex);
            System.arraycopy(lowWaterMarks, entryIndex + 1, lowWaterMarks, entryIndex, size - entryIndex);
            System.arraycopy(openAmounts, entryIndex + 1, openAmounts, entryIndex, size - entryIndex);
        }
        return refund;
    }

    double getTotalAmount() {
        double total = 0;
        for (int i = 0; i < size; i++) {
            total += openAmounts[i];
        }
        return total;
    }

    void rescale(double ratio) {
        for (int i = 0; i < size; i++) {
            lowWaterMarks[i] = LimiterState.rescaleAmount(lowWaterMarks[i], ratio);
            openAmounts[i] = LimiterState.rescaleAmount(openAmounts[i], ratio);
        }
    }

    void write(DataOutput out) throws IOException {
        out.writeLong(lastReservationId);
        out.writeShort(size);
        for (int i = 0; i < size; i++) {
            out.writeLong(firstReservationIds[i]);
            out.writeDouble(lowWaterMarks[i]);
            out.writeDouble(openAmounts[i]);
        }
    }

    static BucketReservations read(DataInput in) throws IOException {
        BucketReservations reservations = new BucketReservations();
        reservations.lastReservationId = in.readLong();
        reservations.size = in.readUnsignedShort();
        reservations.resize(reservations.size + 2);
        for (int i = 0; i < reservations.size; i++) {
            reservations.firstReservationIds[i] = in.readLong();
            reservations.lowWaterMarks[i] = in.readDouble();
            reservations.openAmounts[i] = in.readDouble();
        }
        return reservations;
    }

    private void resize(int capacity) {
        firstReservationIds = Arrays.copyOf(firstReservationIds, capacity);
        lowWaterMarks = Arrays.copyOf(lowWaterMarks, capacity);
        openAmounts = Arrays.copyOf(openAmounts, capacity);
    }
}
