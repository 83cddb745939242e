package dev.agentquota;

import java.time.Duration;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * A provider's throttling or overload response.
 *
 * @param status 429, 503 or 529
 * @param retryAfter the delay that the provider requested, if any
 * @param billing whether the account is out of funds, in which case backoff does not help
 */
public record ProviderError(int status, @Nullable Duration retryAfter, boolean billing) {

    /** Detects throttling responses in exceptions. */
    @FunctionalInterface
    public interface Classifier {
        /** Classifies one exception. Called for a failed call's exception, then for each of its causes. */
        Optional<ProviderError> classify(Throwable error);
    }
}
