package dev.agentquota.store.jdbc;

import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** H2, in any compatibility mode. It usually runs in-process, so one statement per row is cheap. */
final class H2Dialect implements SqlDialect {
    private static final int DUPLICATE_KEY = 23505;
    private static final int DEADLOCK = 40001;
    private static final int LOCK_TIMEOUT = 50200;
    private static final int CONCURRENT_UPDATE = 90131;

    private @Nullable Boolean canCheckpoint;
    private boolean isInSnapshotMode;

    @Override
    public String getPlatformName() {
        return "h2";
    }

    @Override
    public String getCurrentTimeSql() {
        return "CAST(EXTRACT(EPOCH FROM CURRENT_TIMESTAMP) * 1000000 AS BIGINT)";
    }

    /** Does nothing: H2 has a default lock timeout of two seconds, and no idle transaction timeout. */
    @Override
    public void setTimeouts(SqlSession session, Duration timeout) {}

    /** By default H2 writes a commit to the file half a second later. Forcing the write requires admin rights. */
    @Override
    public void flushToDisk(SqlSession session) {
        if (canCheckpoint == null) {
            canCheckpoint = session.queueQuery(
                            "SELECT IS_ADMIN FROM INFORMATION_SCHEMA.USERS WHERE UPPER(USER_NAME) = UPPER(CURRENT_USER)",
                            row -> row.getBoolean(1))
                    .get()
                    .contains(true);
        }
        if (canCheckpoint) {
            session.queueStatement("CHECKPOINT");
        }
    }

    @Override
    public void writeRows(
            SqlSession session, TableDefinition table, TableDefinition.WriteMode mode, List<List<?>> rows) {
        List<String> columns = table.getColumns();
        Function<String, String> toPlaceholder = column -> "?" + (columns.indexOf(column) + 1);
        String values = table.formatColumnList() + " VALUES ("
                + columns.stream().map(toPlaceholder).collect(Collectors.joining(", ")) + ")";
        String sql = mode == TableDefinition.WriteMode.INSERT
                ? "INSERT INTO " + table.name() + " " + values
                : "MERGE INTO " + table.name() + " USING DUAL ON "
                        + table.keyColumns().stream()
                                .map(column -> column + " = " + toPlaceholder.apply(column))
                                .collect(Collectors.joining(" AND "))
                        + " WHEN MATCHED THEN UPDATE SET "
                        + table.formatAssignments(mode, column -> column, toPlaceholder)
                        + " WHEN NOT MATCHED THEN INSERT " + values;
        rows.forEach(row -> session.queueStatement(sql, row.toArray()));
    }

    @Override
    public boolean isConflict(SQLException failure) {
        return Set.of(DUPLICATE_KEY, DEADLOCK, CONCURRENT_UPDATE).contains(failure.getErrorCode());
    }

    @Override
    public boolean isLockTimeout(SQLException failure) {
        return failure.getErrorCode() == LOCK_TIMEOUT;
    }

    @Override
    public boolean isMissingTable(SQLException failure) {
        return Set.of("42S02", "42S03", "42S04").contains(String.valueOf(failure.getSQLState()));
    }

    @Override
    public void beginSnapshot(SqlSession session) {
        isInSnapshotMode = true;
        session.queueStatement("SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SNAPSHOT");
    }

    @Override
    public void restoreSettings(SqlSession session) {
        if (isInSnapshotMode) {
            session.queueStatement("SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ COMMITTED");
        }
    }
}
