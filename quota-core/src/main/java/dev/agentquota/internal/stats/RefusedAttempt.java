package dev.agentquota.internal.stats;

import static java.util.Objects.requireNonNull;

import dev.agentquota.Attempt;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.internal.plan.BlockReason;
import dev.agentquota.internal.plan.CallPlan;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** A refused attempt. For an immediate refusal, the exception is created lazily. */
public final class RefusedAttempt implements Attempt {
    public final String quota;
    public final Reason reason;
    private final @Nullable CallPlan plan;
    private final @Nullable BlockReason blockReason;
    private final int waiterCount;
    private @Nullable QuotaExceededException exception;

    public RefusedAttempt(CallPlan plan, BlockReason blockReason, int waiterCount) {
        this.quota = blockReason.getQuota().name;
        this.reason = blockReason.reason();
        this.plan = plan;
        this.blockReason = blockReason;
        this.waiterCount = waiterCount;
    }

    public RefusedAttempt(QuotaExceededException exception) {
        this.quota = exception.quota();
        this.reason = exception.reason();
        this.plan = null;
        this.blockReason = null;
        this.waiterCount = 0;
        this.exception = exception;
    }

    String getLimit() {
        return blockReason != null ? blockReason.limit() : getException().limit();
    }

    public QuotaExceededException getException() {
        if (exception == null) {
            exception = requireNonNull(blockReason).toException(reason, requireNonNull(plan), 0, waiterCount, "");
        }
        return exception;
    }

    @Override
    public boolean admitted() {
        return false;
    }

    @Override
    public Permit permit() {
        throw getException();
    }

    @Override
    public Optional<QuotaExceededException> refusal() {
        return Optional.of(getException());
    }

    @Override
    public void close() {}
}
