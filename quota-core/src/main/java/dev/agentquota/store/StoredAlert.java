package dev.agentquota.store;

import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/**
 * An alert that awaits delivery.
 *
 * @param id unique in the store
 * @param key null for a quota's total
 * @param payload the engine's encoding of the event, which is opaque to the store
 */
@SuppressWarnings("ArrayRecordComponent") // never changed or compared
public record StoredAlert(String id, String quota, @Nullable String key, byte[] payload) {
    /** How long after it was raised an alert that is not acknowledged is deleted. */
    public static final long RETENTION_MICROS = TimeUnit.HOURS.toMicros(24);
}
