package dev.agentquota.soak;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Caller;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.soak.SoakLogEntry.EventType;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import org.springframework.beans.factory.annotation.Value;

/** Assigns each call its id, and logs its request and its outcome. */
final class CallLogger {
    private final SoakLog eventLog;
    private final String nodeName;
    private final AtomicLong callCounter = new AtomicLong();
    private final AtomicInteger openCallCount = new AtomicInteger();

    CallLogger(SoakLog eventLog, @Value("${soak.node}") String nodeName) {
        this.eventLog = eventLog;
        this.nodeName = nodeName;
    }

    /** Returns a name that no other call of this method returns, on any node. */
    String createUniqueName() {
        return nodeName + "-" + callCounter.getAndIncrement();
    }

    /** Logs a new call and returns its id. */
    String logRequest(Caller caller, String quota, String key) {
        String callId = nodeName + "/" + callCounter.getAndIncrement();
        long maxWaitMillis = requireNonNull(caller.maxWait()).toMillis();
        openCallCount.incrementAndGet();
        eventLog.writeEntry(
                EventType.REQUEST,
                callId,
                new CallRequest(maxWaitMillis, quota, key, Objects.toString(caller.run(), CallRequest.NONE)));
        return callId;
    }

    void logOutcome(String callId, String outcome) {
        eventLog.writeEntry(EventType.OUTCOME, callId, outcome);
        openCallCount.decrementAndGet();
    }

    boolean hasOpenCalls() {
        return openCallCount.get() > 0;
    }

    static String describeOutcome(Throwable error) {
        if (error instanceof QuotaExceededException refusal) {
            return refusal.reason().name();
        }
        return error.getClass().getSimpleName().equals("RateLimitException")
                ? "provider-429"
                : error.toString().replace('\n', ' ');
    }
}
