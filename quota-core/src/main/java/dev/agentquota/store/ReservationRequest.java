package dev.agentquota.store;

import java.util.List;

/**
 * Asks the store to keep a reservation in the write that grants a claim.
 *
 * @param estimates the records to append if the call never settles: one for each quota that keeps a ledger, with every
 *     unit at its estimate. The store replaces their id, reservation id, kind, time and day.
 * @param timeoutMicros how long after its admission the reservation expires
 */
public record ReservationRequest(List<StoredRecord> estimates, long timeoutMicros) {}
