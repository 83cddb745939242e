package dev.agentquota;

import java.util.Optional;

/** The result of {@link Quotas#tryAcquire}. Closing it closes the permit, if there is one. */
public interface Attempt extends AutoCloseable {

    /** Whether the call may run. */
    boolean admitted();

    /**
     * Returns the permit of the admitted call.
     *
     * @throws QuotaExceededException if the call was refused
     */
    Permit permit();

    /** Returns the refusal, or empty if the call was admitted. */
    Optional<QuotaExceededException> refusal();

    @Override
    void close();
}
