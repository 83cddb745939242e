package dev.agentquota.store.rows;

import dev.agentquota.store.usage.KeyState;

/**
 * One serialized {@link KeyState}, with the attributes by which a store must be able to query.
 *
 * @param activeUntil the time from which its key no longer counts towards {@code max-keys}
 */
@SuppressWarnings("ArrayRecordComponent") // never changed or compared
public record KeyStateRow(byte[] state, String tier, long activeUntil) {
    public static KeyStateRow of(KeyState state, long now) {
        return new KeyStateRow(state.encode(now), state.getTier(), state.computeActiveUntil(now));
    }

    /** Returns the time from which the row may be deleted. */
    public long getExpiryTime() {
        return KeyState.readExpiryTime(state);
    }
}
