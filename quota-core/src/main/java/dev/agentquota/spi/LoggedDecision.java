package dev.agentquota.spi;

import dev.agentquota.QuotaExceededException.Reason;
import org.jspecify.annotations.Nullable;

/**
 * A refusal or a wait of one call.
 *
 * @param timeMicros when the call was decided, on the quotas' time source
 * @param reason why the call was refused, or else why it waited
 * @param limit the limit that blocked the call; empty if none is known
 * @param blockingQuota the quota of that limit, which may be any quota that the call pays
 */
public record LoggedDecision(
        long timeMicros,
        Outcome outcome,
        Reason reason,
        String limit,
        String blockingQuota,
        long waitMicros,
        @Nullable String run,
        @Nullable String traceId) {

    /** How the call ended. {@code WITHDRAWN} means that it was cancelled while it waited. */
    public enum Outcome {
        ADMITTED,
        REFUSED,
        WITHDRAWN
    }
}
