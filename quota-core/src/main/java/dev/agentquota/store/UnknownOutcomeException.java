package dev.agentquota.store;

/**
 * A write was sent and no response arrived. Any other write failure means that the write has no effect, and never will.
 */
public final class UnknownOutcomeException extends IllegalStateException {
    private static final long serialVersionUID = 1L;

    public UnknownOutcomeException(String cause) {
        super("The outcome is unknown: the change was sent, and may or may not take effect (" + cause
                + "). Check the quota's state, or retry the change");
    }
}
