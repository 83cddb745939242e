package dev.agentquota.store;

/** The result of an idempotent write. */
public enum WriteResult {
    APPLIED,
    /** The same write was already applied. */
    DUPLICATE,
    /** The id was already used for a different write. */
    CONFLICT,
    /** A correction takes back more than was spent. Its id stays unused. */
    REJECTED
}
