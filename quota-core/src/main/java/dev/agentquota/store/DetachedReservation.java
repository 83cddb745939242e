package dev.agentquota.store;

/** An open reservation that has no owner and is found by the provider's response id. */
public record DetachedReservation(String responseId, StoredReservation reservation, long admittedAtMicros) {}
