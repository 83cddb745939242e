package dev.agentquota.store;

/** The kind of a {@link StoredRecord}. The ordinal is persisted. */
public enum RecordKind {
    CALL,
    EXPIRED,
    ADJUSTMENT,
    CORRECTION,
    CREDIT,
    RESET;

    /** Returns whether the amounts of such a record count in the ledger's totals. */
    public boolean isCharge() {
        return this != CREDIT && this != RESET;
    }
}
