package dev.agentquota.store.jdbc;

import java.sql.SQLException;

/** An unchecked wrapper for an {@link SQLException}. */
final class UncheckedSqlException extends RuntimeException {
    final SQLException sqlException;

    UncheckedSqlException(SQLException sqlException) {
        super(sqlException);
        this.sqlException = sqlException;
    }
}
