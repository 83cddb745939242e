package dev.agentquota.actuate;

import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.spi.LoggedDecision;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.actuate.endpoint.OperationResponseBody;

/** A key's latest refusals and waits on this node, newest first. */
record DecisionsResponse(List<Decision> decisions) implements OperationResponseBody {
    record Decision(
            String time,
            LoggedDecision.Outcome outcome,
            Reason reason,
            String limit,
            String blockingQuota,
            long waitMillis,
            @Nullable String run,
            @Nullable String traceId) {}

    static DecisionsResponse of(List<LoggedDecision> decisions, long wallClockLagMicros) {
        return new DecisionsResponse(decisions.stream()
                .map(decision -> new Decision(
                        Instant.EPOCH
                                .plus(decision.timeMicros() - wallClockLagMicros, ChronoUnit.MICROS)
                                .toString(),
                        decision.outcome(),
                        decision.reason(),
                        decision.limit(),
                        decision.blockingQuota(),
                        decision.waitMicros() / 1000,
                        decision.run(),
                        decision.traceId()))
                .toList());
    }
}
