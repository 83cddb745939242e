package dev.agentquota.store;

/**
 * A reader's position among a quota's records, which a store numbers upwards from 1 in commit order.
 *
 * <p>Credit records outlive their neighbours, so a new reader may be below the trimmed position without having missed
 * anything. The cursor therefore also has the trimmed position that the reader last saw.
 *
 * @param position the last position that was examined; the page continues above it, or if newest first below it
 * @param trimmedPosition the highest position that had been trimmed when the cursor was created
 */
public record RecordCursor(long position, long trimmedPosition) {
    private static final int RADIX = 36;

    /**
     * Returns the position after which the page of {@code query} starts: without a cursor 0, or if newest first {@link
     * Long#MAX_VALUE}.
     *
     * @param trimmedPosition the highest position that retention or {@code max-records} has removed, or 0
     * @throws IllegalArgumentException if the cursor is malformed or of another quota, or unread records were trimmed
     */
    public static long resolveStart(RecordQuery query, long trimmedPosition) {
        String text = query.cursor();
        if (text == null) {
            return query.newestFirst() ? Long.MAX_VALUE : 0;
        }
        String quota = query.scope().getQuota();
        String[] parts = text.matches("([0-9a-z]{1,12}-){2}[0-9a-z]{1,7}") ? text.split("-", -1) : null;
        RecordCursor cursor = parts == null
                ? null
                : new RecordCursor(Long.parseLong(parts[0], RADIX), Long.parseLong(parts[1], RADIX));
        if (cursor == null || !cursor.format(quota).equals(text)) {
            throw new IllegalArgumentException("Invalid cursor for quota '" + quota
                    + "'. Pass the nextCursor of an earlier page of that quota, unchanged");
        }
        if (!query.newestFirst() && trimmedPosition > Math.max(cursor.position, cursor.trimmedPosition)) {
            throw new IllegalArgumentException("Records of quota '" + quota + "' after cursor=" + text
                    + " were trimmed before they were read. Start again without a cursor, and read more often or raise"
                    + " agent-quota.ledger.record-retention or agent-quota.ledger.max-records");
        }
        return cursor.position;
    }

    /** Returns the text form, which has a checksum that includes the quota's name. Positions must be below 2^62. */
    public String format(String quota) {
        String body = Long.toString(position, RADIX) + "-" + Long.toString(trimmedPosition, RADIX) + "-";
        return body + Integer.toUnsignedString((body + quota).hashCode(), RADIX);
    }
}
