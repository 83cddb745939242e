package dev.agentquota.internal.permit;

import dev.agentquota.Attempt;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.internal.support.MessageText;
import java.util.Optional;

/** A permit that is also its own successful {@link Attempt}, which saves an allocation on the fast path. */
public interface AdmittedAttempt extends Permit, Attempt {

    @Override
    default boolean admitted() {
        return true;
    }

    @Override
    default Permit permit() {
        return this;
    }

    @Override
    default Optional<QuotaExceededException> refusal() {
        return Optional.empty();
    }

    @Override
    void close();

    static IllegalArgumentException createMissingEstimateException(String unit) {
        return new IllegalArgumentException(
                "Cannot settle " + MessageText.quote(unit) + ": the call gave no cost in that unit");
    }
}
