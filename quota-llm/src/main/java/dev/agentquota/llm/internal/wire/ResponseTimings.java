package dev.agentquota.llm.internal.wire;

import dev.agentquota.spi.CallTiming;

/** Passes a response's first content and its server's timings to the call's {@link CallTiming}. Guarded by its report. */
public final class ResponseTimings {
    private static final double UNKNOWN = -1;

    private volatile CallTiming timing = CallTiming.NONE;
    private volatile boolean awaitsFirstContent;

    // Of the document that is being read.
    private double queueMillis = UNKNOWN;
    private double serviceMillis = UNKNOWN;

    /** Called when the request has been admitted and is about to be sent. */
    public void start(CallTiming callTiming, boolean isStreamed) {
        timing = callTiming;
        awaitsFirstContent = isStreamed;
        if (isStreamed) {
            callTiming.onStreamSent();
        }
    }

    void onContent() {
        if (awaitsFirstContent) {
            awaitsFirstContent = false;
            timing.onFirstContent();
        }
    }

    void setQueueTime(double millis) {
        queueMillis = millis;
    }

    void addServiceTime(double millis) {
        if (millis >= 0) {
            serviceMillis = Math.max(0, serviceMillis) + millis;
        }
    }

    void commitDocument() {
        if (queueMillis >= 0 || serviceMillis >= 0) {
            timing.onServerTimings(toMicros(queueMillis), toMicros(serviceMillis));
            queueMillis = serviceMillis = UNKNOWN;
        }
    }

    private static long toMicros(double millis) {
        return millis < 0 ? -1 : Math.round(millis * 1000);
    }
}
