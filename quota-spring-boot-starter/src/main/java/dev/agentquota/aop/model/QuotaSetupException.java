package dev.agentquota.aop.model;

import org.jspecify.annotations.Nullable;

/** An error in the application's annotations or properties that makes startup fail. */
public final class QuotaSetupException extends IllegalStateException {
    private static final long serialVersionUID = 1L;

    /**
     * Creates an exception with the message {@code location: problem}.
     *
     * @param location the method or the property
     * @param problem the cause and the fix
     */
    public QuotaSetupException(String location, @Nullable String problem) {
        super(location + ": " + problem);
    }
}
