package dev.agentquota.store;

/** Identifies a reservation by the node that created it and that node's sequence number. */
public record ReservationId(long nodeId, long sequence) {
    /** Parses the result of {@link #toString}, or throws {@link IllegalArgumentException}. */
    public static ReservationId parse(String text) {
        int separatorIndex = text.indexOf('-');
        return new ReservationId(
                Long.parseUnsignedLong(text.substring(0, Math.max(0, separatorIndex)), 16),
                Long.parseUnsignedLong(text.substring(separatorIndex + 1), 16));
    }

    @Override
    public String toString() {
        return Long.toHexString(nodeId) + "-" + Long.toHexString(sequence);
    }
}
