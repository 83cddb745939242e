package dev.agentquota.internal.call;

import org.jspecify.annotations.Nullable;

/** The fields of a {@code Caller} that only the engine reads. */
public abstract class CallerFields {
    protected final AncestorCalls ancestors;

    protected final @Nullable Run run;

    protected final OrphanState orphanState;

    protected CallerFields(@Nullable Run run, AncestorCalls ancestors, OrphanState orphanState) {
        this.orphanState = orphanState;
        this.run = run;
        this.ancestors = ancestors;
    }

    public abstract @Nullable String tenant();

    protected abstract boolean isNone();

    protected abstract CallerFields withAncestors(AncestorCalls ancestors);

    protected abstract CallerFields withOrphanState(OrphanState orphanState);

    /** Adds the run of a tool loop or a workflow, unless there is a run. Keeps the orphan state. */
    protected abstract CallerFields withImplicitRun();
}
