package dev.agentquota.web.rule;

import org.jspecify.annotations.Nullable;
import org.springframework.http.HttpStatus;

/**
 * Thrown if a request lacks the key that its rule requires, or has an invalid one. The message is sent to the client.
 */
public final class BadKeyException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    private final HttpStatus status;

    BadKeyException(HttpStatus status, String detail) {
        this(status, detail, null);
    }

    BadKeyException(HttpStatus status, String detail, @Nullable Throwable cause) {
        super(detail, cause, false, false);
        this.status = status;
    }

    public HttpStatus getStatus() {
        return status;
    }
}
