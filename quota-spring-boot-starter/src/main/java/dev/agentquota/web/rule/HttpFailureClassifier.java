package dev.agentquota.web.rule;

import org.jspecify.annotations.Nullable;
import org.springframework.web.ErrorResponse;

/** Decides which HTTP outcomes count as failures for the breaker and for backoff. */
public final class HttpFailureClassifier {
    private HttpFailureClassifier() {}

    /** Returns the failure to report for a completed response, or null for a success or a client error. */
    public static @Nullable Throwable classifyResponse(int status, @Nullable Throwable handledError) {
        if (handledError != null && (status >= 500 || status == 429)) {
            return handledError;
        }
        return status >= 500 ? new IllegalStateException("The request completed with HTTP status " + status) : null;
    }

    /** Returns the failure to report for an error that has not yet been converted to a response, or null. */
    public static @Nullable Throwable classifyError(Throwable error) {
        return error instanceof ErrorResponse response
                ? classifyResponse(response.getStatusCode().value(), error)
                : error;
    }
}
