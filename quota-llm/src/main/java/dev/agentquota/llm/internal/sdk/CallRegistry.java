package dev.agentquota.llm.internal.sdk;

import dev.agentquota.llm.internal.meter.ModelCall;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/**
 * Passes a call from the application's thread to the SDK thread that sends its request. A request header carries the
 * call ID, and is removed before the request is sent.
 */
public final class CallRegistry {
    public static final String CALL_ID_HEADER = "x-agent-quota-call-id";

    private static final AtomicLong LAST_CALL_ID = new AtomicLong();
    private static final Map<String, ModelCall> CALLS_BY_ID = new ConcurrentHashMap<>();

    private CallRegistry() {}

    static String registerCall(ModelCall call) {
        String callId = Long.toString(LAST_CALL_ID.incrementAndGet());
        CALLS_BY_ID.put(callId, call);
        return callId;
    }

    static void unregisterCall(String callId) {
        CALLS_BY_ID.remove(callId);
    }

    /**
     * Returns the call of an asynchronous request, or the current thread's call if {@code callId} is null.
     *
     * @throws CancellationException if the application has cancelled the call
     */
    static ModelCall resolveCall(@Nullable String callId) {
        ModelCall call = callId == null ? ModelCall.getCurrent() : CALLS_BY_ID.get(callId);
        if (call == null) {
            throw new CancellationException();
        }
        return call.detach();
    }
}
