package dev.agentquota;

import java.time.Duration;
import org.jspecify.annotations.Nullable;

/** Receives every decision, once per quota involved. It must not block; its exceptions are logged. */
@FunctionalInterface
public interface QuotaListener {

    void onDecision(Decision decision);

    /**
     * One decision on one quota.
     *
     * @param refusal why the call was refused, or in shadow mode would have been
     * @param admitted whether the call runs; in shadow mode this is true even with a refusal
     */
    record Decision(
            String quota,
            @Nullable String key,
            Priority priority,
            boolean admitted,
            Duration waited,
            @Nullable QuotaExceededException refusal) {}

    /** Receives the calls that are queued. */
    @FunctionalInterface
    interface Waits {
        /**
         * Called once per quota when a call is queued. It runs on the caller's thread, except for an asynchronous call
         * that a remote store has just denied. In both cases {@link Caller#current} returns the call's caller.
         *
         * @return the listener to notify when the wait ends; a cancelled call is not admitted and has no refusal
         */
        QuotaListener onWait(String quota, @Nullable String key, Priority priority);
    }
}
