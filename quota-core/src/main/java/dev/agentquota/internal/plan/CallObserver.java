package dev.agentquota.internal.plan;

import dev.agentquota.spi.CallTiming;
import dev.agentquota.store.Costs;
import org.jspecify.annotations.Nullable;

/** Follows one admitted call on behalf of a limit that depends on the server's load. */
public interface CallObserver extends CallTiming {

    /** The application measured the call's time in the server's queue. */
    default void onQueueDelay(long delayMicros) {}

    /** The server answered 503, or the call timed out. */
    default void onOverload() {}

    /** Called once, when the permit is closed. */
    void onClosed(Costs settled, boolean isSuccess);

    /** Returns an observer that notifies both. Either may be null. */
    static @Nullable CallObserver combine(@Nullable CallObserver first, @Nullable CallObserver second) {
        return first == null ? second : second == null ? first : new Pair(first, second);
    }

    /** Notifies two observers in order. */
    record Pair(CallObserver first, CallObserver second) implements CallObserver {
        @Override
        public void onStreamSent() {
            first.onStreamSent();
            second.onStreamSent();
        }

        @Override
        public void onFirstContent() {
            first.onFirstContent();
            second.onFirstContent();
        }

        @Override
        public void onServerTimings(long queueMicros, long serviceMicros) {
            first.onServerTimings(queueMicros, serviceMicros);
            second.onServerTimings(queueMicros, serviceMicros);
        }

        @Override
        public void onQueueDelay(long delayMicros) {
            first.onQueueDelay(delayMicros);
            second.onQueueDelay(delayMicros);
        }

        @Override
        public void onOverload() {
            first.onOverload();
            second.onOverload();
        }

        @Override
        public void onClosed(Costs settled, boolean isSuccess) {
            first.onClosed(settled, isSuccess);
            second.onClosed(settled, isSuccess);
        }
    }
}
