package dev.agentquota.spi;

import dev.agentquota.Caller;
import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.call.Run;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Lets a framework attach state to a caller's run. The state lives as long as a caller references the run. */
public final class RunHandle {
    private final Run run;

    private RunHandle(Run run) {
        this.run = run;
    }

    /** Returns the run of {@code caller}, or null if it is in none. */
    public static @Nullable RunHandle of(Caller caller) {
        Run run = InternalFieldAccess.getRun(caller);
        return run == null ? null : new RunHandle(run);
    }

    /** Returns the tenant and id of a run that later callers may continue, or null for any other run. */
    public @Nullable String getContinuationKey() {
        return run.retention.outlivesCallers() ? run.getKey() : null;
    }

    public <T> @Nullable T findState(Class<T> type) {
        return type.cast(run.findAccount(type));
    }

    public <T> T getOrCreateState(Class<T> type, Supplier<T> factory) {
        T state = findState(type);
        return state != null ? state : type.cast(run.getOrCreateAccount(type, factory::get));
    }

    /** Marks the run's snapshot on each quota that has admitted one of its calls. */
    public void markFinalAnswer() {
        run.markFinalAnswer();
    }
}
