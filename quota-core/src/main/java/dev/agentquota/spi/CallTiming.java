package dev.agentquota.spi;

import dev.agentquota.Permit;

/** Receives the timing of one model request, from which {@code total.concurrency: auto} estimates its queue delay. */
public interface CallTiming {

    /** Ignores everything. It is the timing of a call that has no adaptive quota. */
    CallTiming NONE = new CallTiming() {};

    /** Implemented by permits that may have a timing. */
    interface Source {
        CallTiming getTiming();
    }

    static CallTiming of(Permit permit) {
        return permit instanceof Source source ? source.getTiming() : NONE;
    }

    /** A streamed request was handed to the HTTP client. It counts as queued until its first content. */
    default void onStreamSent() {}

    /** The stream delivered its first content or reasoning. */
    default void onFirstContent() {}

    /**
     * The response reported the server's own timings.
     *
     * @param queueMicros the time in the server's queue, or -1
     * @param serviceMicros the time that the server worked on the request, or -1
     */
    default void onServerTimings(long queueMicros, long serviceMicros) {}
}
