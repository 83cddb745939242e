package dev.agentquota.store.jdbc;

import static java.util.Objects.requireNonNull;

import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** PostgreSQL. Rows are sent as arrays, so that one prepared statement serves any row count. */
final class PostgresDialect implements SqlDialect {
    static final String CURRENT_TIME_SQL = "(date_part('epoch', clock_timestamp()) * 1000000)::bigint";

    /**
     * The settings are transaction-scoped, for compatibility with connection poolers. Without the last three, a plan
     * cached while a table was small would keep using a sequential scan, or every statement would be planned again.
     */
    private static final String TRANSACTION_SETTINGS_SQL = """
            SELECT set_config('lock_timeout', ?, true), set_config('idle_in_transaction_session_timeout', ?, true), \
            set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true), \
            set_config('plan_cache_mode', 'force_generic_plan', true)""";

    private static final String DRIVER_CONNECTION_TYPE = "org.postgresql.PGConnection";

    private record WriteShape(TableDefinition table, TableDefinition.WriteMode mode, List<String> columnTypes) {
        String toSql() {
            // With unnest in the FROM clause, each array would first be materialized.
            String sql = "INSERT INTO " + table.name() + " AS stored " + table.formatColumnList() + " SELECT "
                    + columnTypes.stream()
                            .map(type -> "unnest(?::" + type + "[])")
                            .collect(Collectors.joining(", "));
            return mode == TableDefinition.WriteMode.INSERT
                    ? sql
                    : sql + " ON CONFLICT (" + String.join(", ", table.keyColumns()) + ") DO UPDATE SET "
                            + table.formatAssignments(
                                    mode, column -> "stored." + column, column -> "EXCLUDED." + column);
        }
    }

    private final Map<WriteShape, String> writeStatements = new HashMap<>();
    private int originalPrepareThreshold = -1;

    /**
     * Turns off named prepared statements behind a pooler such as PgBouncer, where each transaction may run on another server connection. A pooler reports a process id of its own at login.
     */
    @Override
    public void configureConnection(Connection connection) throws SQLException {
        if (!connection.getMetaData().getDriverName().equals("PostgreSQL JDBC Driver")) {
            return;
        }
        originalPrepareThreshold = (int) requireNonNull(invokeDriverMethod(connection, "getPrepareThreshold"));
        invokeDriverMethod(connection, "setPrepareThreshold", 0);
        try (Statement statement = connection.createStatement();
                ResultSet row = statement.executeQuery("SELECT pg_backend_pid()")) {
            if (row.next() && Integer.valueOf(row.getInt(1)).equals(invokeDriverMethod(connection, "getBackendPID"))) {
                restoreConnection(connection);
            }
        }
    }

    @Override
    public void restoreConnection(Connection connection) throws SQLException {
        if (originalPrepareThreshold >= 0) {
            invokeDriverMethod(connection, "setPrepareThreshold", originalPrepareThreshold);
        }
    }

    /** Uses reflection, because the driver is not a dependency. Every argument is an int. */
    private static @Nullable Object invokeDriverMethod(Connection connection, String methodName, Object... arguments)
            throws SQLException {
        try {
            Class<?> type = Class.forName(
                    DRIVER_CONNECTION_TYPE,
                    false,
                    connection
                            .getMetaData()
                            .unwrap(DatabaseMetaData.class)
                            .getClass()
                            .getClassLoader());
            return type.getMethod(
                            methodName,
                            Collections.nCopies(arguments.length, int.class).toArray(Class<?>[]::new))
                    .invoke(connection.unwrap(type), arguments);
        } catch (ReflectiveOperationException e) {
            throw new SQLException("Cannot call " + DRIVER_CONNECTION_TYPE + "." + methodName, e);
        }
    }

    @Override
    public String getPlatformName() {
        return "postgresql";
    }

    @Override
    public String getCurrentTimeSql() {
        return CURRENT_TIME_SQL;
    }

    @Override
    public boolean supportsMultiStatements() {
        return true;
    }

    @Override
    public void setTimeouts(SqlSession session, Duration timeout) {
        String timeoutMillis = Long.toString(timeout.toMillis());
        session.queueStatement(TRANSACTION_SETTINGS_SQL, timeoutMillis, timeoutMillis);
    }

    @Override
    public void writeRows(
            SqlSession session, TableDefinition table, TableDefinition.WriteMode mode, List<List<?>> rows) {
        Object[] columns = new Object[rows.getFirst().size()];
        List<String> types = new ArrayList<>(columns.length);
        for (int i = 0; i < columns.length; i++) {
            int columnIndex = i;
            SqlSession.ArrayParameter column = SqlSession.ArrayParameter.of(
                    rows.size(), rowIndex -> rows.get(rowIndex).get(columnIndex));
            columns[i] = column;
            types.add(column.type());
        }
        session.queueStatement(
                writeStatements.computeIfAbsent(new WriteShape(table, mode, types), WriteShape::toSql), columns);
    }

    @Override
    public String buildIdCondition(List<RowId> ids, List<Object> parameters) {
        parameters.add(SqlSession.ArrayParameter.of(ids.size(), ids::get));
        return "id = ANY (?::bytea[])";
    }

    /** Matches a serialization failure, a deadlock, or a row, table or type that was created concurrently. */
    @Override
    public boolean isConflict(SQLException failure) {
        return Set.of("40001", "40P01", "23505", "42P07", "42710").contains(String.valueOf(failure.getSQLState()));
    }

    @Override
    public boolean isLockTimeout(SQLException failure) {
        return "55P03".equals(failure.getSQLState());
    }

    @Override
    public boolean isMissingTable(SQLException failure) {
        return "42P01".equals(failure.getSQLState());
    }
}
