package dev.agentquota.store.jdbc;

/**
 * Thrown when the database is unusable as configured, for example because the store's tables are missing. The message
 * gives the fix.
 */
public sealed class JdbcSetupException extends IllegalStateException permits OldNodesRunningException {
    private static final long serialVersionUID = 1L;

    JdbcSetupException(String message) {
        super(message);
    }
}
