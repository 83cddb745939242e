package dev.agentquota.store.rows;

import dev.agentquota.store.IdempotencyEntry;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.remote.protocol.ReservationEntry;
import dev.agentquota.store.usage.KeyId;
import java.util.Collection;
import org.jspecify.annotations.Nullable;

/** The rows of one shard as they were at the start of the current transaction. */
public interface RowSnapshot {
    /**
     * Returns a locked row, or null if absent. {@code id} is from {@link BatchEvaluator#getRequiredKeys} or {@link
     * #lockAllKeys}.
     */
    @Nullable
    KeyStateRow getRow(KeyId id);

    /** Locks all key rows of a quota for a reset, and returns their ids. */
    Collection<KeyId> lockAllKeys(String quota);

    /**
     * Returns the number of a quota's keys with an unexpired row in {@code tier}. Called only for a key that is not
     * live.
     */
    int countLiveKeys(String quota, String tier, long now);

    /** Returns a locked reservation, or null if absent. {@code id} is from {@link BatchEvaluator#getRequiredReservations}. */
    @Nullable
    ReservationEntry getReservation(ReservationId id);

    /** Returns the {@link IdempotencyEntry#contentHash} stored under {@code idHash}, or null. */
    @Nullable
    String findContentHash(String quota, String idHash);
}
