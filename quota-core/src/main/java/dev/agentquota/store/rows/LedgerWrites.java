package dev.agentquota.store.rows;

import dev.agentquota.store.IdempotencyEntry;
import dev.agentquota.store.ReservationId;
import dev.agentquota.store.StoredRecord;
import dev.agentquota.store.remote.protocol.ReservationEntry;
import dev.agentquota.store.remote.protocol.StoreOperation;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/**
 * What a batch writes besides key states.
 *
 * @param reservations the new entry of each changed reservation, or empty to delete it
 * @param records in commit order
 * @param alerts the operations whose alerts must be stored
 */
public record LedgerWrites(
        Map<ReservationId, Optional<ReservationEntry>> reservations,
        List<StoredRecord> records,
        List<IdempotencyEntry> idempotencyEntries,
        List<StoreOperation.RaiseAlert> alerts) {}
