package dev.agentquota.internal.call;

/** Whether a caller's thread may be working for a run that it cannot see. */
public enum OrphanState {
    NONE,

    /**
     * An unwrapped task of a pool, whose submitter is unknown. It counts as an orphan only while it has no tenant, and
     * only in an application that {@linkplain RunUsage uses runs}.
     */
    POOLED,

    /** On the common pool, on a worker that an open run created, or after its inherited caller has expired. */
    ORPHANED
}
