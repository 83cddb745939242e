package dev.agentquota.spi;

import dev.agentquota.Caller;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.SpendEvent;
import java.time.Duration;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/** Acquires and settles permits on behalf of application code. */
public interface PermitOperations {
    /** Like {@link Quotas#acquire}, but reuses the slots of the {@linkplain Permit#makeCurrent current} permits. */
    Permit acquireNested(QuotaRequest request);

    /** Shares the {@code permit} of {@code request}, which {@code caller} acquired. Close the result instead of the permit. */
    SharedPermit sharePermit(Permit permit, QuotaRequest request, Caller caller);

    /**
     * Like {@link #acquireNested}, for a request with no alternatives. On each quota of the caller's {@link SharedPermit}, the
     * first such call with no cost in requests pays no request, and one call at a time needs no slot of its own.
     */
    Permit acquireForMethod(QuotaRequest request);

    /** Like {@link #acquireForMethod}, but waits on no thread and reuses only the slots of a {@link SharedPermit}. */
    CompletableFuture<Permit> acquireForMethodAsync(QuotaRequest request);

    /** Like {@link Permit#settle}, for several units in one store write. */
    void settle(Permit permit, Settlement... settlements);

    /** Marks the amounts that the call will settle as estimates, in its record and its {@link SpendEvent}. */
    void markEstimated(Permit permit);

    /** Closes the permit of a call whose costs were a fixed price, so that its record is not marked as estimated. */
    void closeAtFixedCost(Permit permit);

    /** Sets the provider's response id in the records that the call appends from now on. */
    void setResponseId(Permit permit, String responseId);

    /**
     * Closes the permit of a background response, but leaves its reservation open for {@link #settleDetached}. After 24
     * hours it is settled at its estimate. A permit with no reservation is only closed.
     */
    void detach(Permit permit, String responseId);

    /**
     * Settles a reservation that any node has {@linkplain #detach detached}, for its original caller. It does not block.
     * The result is false if no reservation is open under {@code responseId}.
     */
    CompletableFuture<Boolean> settleDetached(String responseId, Settlement... settlements);

    /**
     * Like {@link Permit#fail}, for an error that concerns only some of the call's quotas. Those {@code quotas} back
     * off, and no breaker counts the error. Returns the provider's retry delay, if any.
     */
    Optional<Duration> failOnQuotas(Permit permit, Set<String> quotas, Throwable error);

    /**
     * Returns the quotas on which the still-running ancestor calls of a {@linkplain Caller#current captured} caller
     * declared a cost in a token unit.
     */
    Set<String> getAncestorTokenCostQuotas(Caller caller);
}
