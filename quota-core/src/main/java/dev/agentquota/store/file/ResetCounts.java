package dev.agentquota.store.file;

import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import dev.agentquota.store.usage.KeyState;

/**
 * Makes the reset of a whole quota one atomic write. It only increments the quota's count, and a state that was stored
 * with an earlier count is reset when it is read.
 */
final class ResetCounts {

    private ResetCounts() {}

    static String toName(String quota) {
        return RecordNames.of(RecordNames.RESET_COUNT, quota);
    }

    static byte[] encodeCount(long count) {
        return new BinaryWriter(10).writeLong(count).toByteArray();
    }

    static long readCount(RecordBuffer records, String quota) {
        byte[] stored = records.getRecord(toName(quota));
        return stored == null ? 0 : new BinaryReader(stored).readLong();
    }

    /** Decodes a stored state of a quota that has been reset {@code resetCount} times. */
    static KeyState decodeState(byte[] bytes, long resetCount, long now) {
        KeyState state = KeyState.decode(bytes, now);
        if (state.getResetCount() != resetCount) {
            state.resetUsage(now);
        }
        return state;
    }
}
