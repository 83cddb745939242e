package dev.agentquota;

import java.util.concurrent.Executor;

/** The clock and timer of a set of quotas. */
public interface TimeSource {

    /** Returns microseconds since the epoch. If the value moves backwards, no extra capacity is granted. */
    long nowMicros();

    /** Returns how far the wall clock, which fixed windows follow, lags {@link #nowMicros} after being set back. */
    default long wallClockLagMicros() {
        return 0;
    }

    /**
     * Runs a short task once {@link #nowMicros} has reached {@code atMicros}, never synchronously.
     *
     * @return an action that cancels the task
     */
    Runnable schedule(long atMicros, Runnable task);

    /** Returns the executor that resumes asynchronous calls after a wait, unless the builder is given one. */
    Executor executor();
}
