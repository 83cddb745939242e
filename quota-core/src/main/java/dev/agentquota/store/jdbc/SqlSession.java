package dev.agentquota.store.jdbc;

import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.IntFunction;
import java.util.function.IntSupplier;
import java.util.function.LongSupplier;
import java.util.function.Supplier;
import javax.sql.DataSource;
import org.jspecify.annotations.Nullable;

/**
 * A connection that is always in a transaction. Statements are queued until a result is needed, and are then sent in
 * one round trip if the database supports it. SQL names the tables with the default prefix. Not thread-safe; methods
 * throw {@link UncheckedSqlException}.
 *
 * <p>A parameter is a {@link RowId}, a string, a long, a decimal, a byte array or null. Strings are encoded by {@link
 * AsciiText}.
 */
final class SqlSession {
    static final String DEFAULT_PREFIX = "agent_quota_";

    /** The maximum number of rows in one statement. */
    static final int MAX_CHUNK_ROWS = 500;

    interface RowReader<T> {
        T read(ResultSet row) throws SQLException;
    }

    /** An array parameter, with the PostgreSQL type of its elements. */
    @SuppressWarnings("ArrayRecordComponent") // never compared
    record ArrayParameter(String type, @Nullable Object[] values) {
        static ArrayParameter of(int length, IntFunction<@Nullable Object> valueSupplier) {
            Object sample = null;
            for (int i = 0; sample == null && i < length; i++) {
                sample = valueSupplier.apply(i);
            }
            ArrayParameter array = switch (sample) {
                case String _ -> new ArrayParameter("text", new String[length]);
                case Long _ -> new ArrayParameter("int8", new Long[length]);
                case BigDecimal _ -> new ArrayParameter("numeric", new BigDecimal[length]);
                case null, default -> new ArrayParameter("bytea", new byte[length][]);
            };
            for (int i = 0; i < length; i++) {
                array.values[i] = toSqlValue(valueSupplier.apply(i));
            }
            return array;
        }
    }

    private final class QueuedStatement<T> {
        final String sql;
        final Object[] parameters;
        final @Nullable RowReader<T> reader;
        final List<T> rows = new ArrayList<>();
        int updateCount;
        boolean sent;

        QueuedStatement(String sql, Object[] parameters, @Nullable RowReader<T> reader) {
            this.sql = sql;
            this.parameters = parameters;
            this.reader = reader;
            queuedStatements.add(this);
        }

        QueuedStatement<T> ensureExecuted() {
            if (!sent) {
                flushStatements();
            }
            return this;
        }

        void readResult(PreparedStatement statement) throws SQLException {
            sent = true;
            updateCount = statement.getUpdateCount();
            if (reader != null) {
                try (ResultSet result = statement.getResultSet()) {
                    while (result.next()) {
                        rows.add(reader.read(result));
                    }
                }
            }
        }
    }

    final SqlDialect dialect;
    private final String url;
    private final Connection connection;
    private final String prefix;
    private final DatabaseClock clock;
    private final Map<String, RowId> quotaIds = new HashMap<>();
    private final boolean originalAutoCommit;
    private final int originalIsolation;
    private final int originalNetworkTimeout;
    private final List<QueuedStatement<?>> queuedStatements = new ArrayList<>();
    private final Duration initialTimeout;
    private Duration appliedTimeout = Duration.ZERO;

    private SqlSession(Connection connection, String prefix, DatabaseClock clock, Duration timeout)
            throws SQLException {
        this.connection = connection;
        this.prefix = prefix;
        this.clock = clock;
        dialect = SqlDialect.of(connection.getMetaData());
        url = String.valueOf(connection.getMetaData().getURL());
        originalAutoCommit = connection.getAutoCommit();
        originalNetworkTimeout = connection.getNetworkTimeout();
        initialTimeout = timeout;
        setNetworkTimeout(timeout);
        // Commits any transaction that the pool's validation query started, since isolation cannot be changed inside
        // one.
        connection.setAutoCommit(true);
        dialect.configureConnection(connection);
        originalIsolation = connection.getTransactionIsolation();
        setIsolation(originalIsolation, Connection.TRANSACTION_READ_COMMITTED);
        connection.setAutoCommit(false);
    }

    static SqlSession open(DataSource dataSource, String prefix, DatabaseClock clock, Duration timeout) {
        try {
            Connection connection = dataSource.getConnection();
            try {
                return new SqlSession(connection, prefix, clock, timeout);
            } catch (SQLException | RuntimeException e) {
                connection.close();
                throw e;
            }
        } catch (SQLException e) {
            throw new UncheckedSqlException(e);
        }
    }

    private void setIsolation(int from, int to) throws SQLException {
        if (from != to) {
            connection.setTransactionIsolation(to);
        }
    }

    /** Returns whether the database is in-memory, which Spring Boot calls embedded. */
    boolean isInMemory() {
        return url.startsWith("jdbc:h2:mem:");
    }

    /**
     * Sets this transaction's lock wait and idle timeouts to {@code timeout}, and the network timeout to twice that.
     */
    void setTimeouts(Duration timeout) {
        setNetworkTimeout(timeout);
        dialect.setTimeouts(this, timeout);
    }

    /** Makes a statement fail if the database is silent for twice {@code timeout}. */
    void setNetworkTimeout(Duration timeout) {
        if (!timeout.equals(appliedTimeout)) {
            appliedTimeout = timeout;
            runUnchecked(() -> connection.setNetworkTimeout(
                    Runnable::run, (int) Math.min(Integer.MAX_VALUE, 2 * timeout.toMillis())));
        }
    }

    /** Queues a statement whose result is not needed. */
    void queueStatement(String sql, Object... parameters) {
        var _ = new QueuedStatement<>(sql, parameters, null);
    }

    /** Executes {@code sql} immediately, without replacing the table prefix. */
    void executeVerbatim(String sql) {
        flushStatements();
        runUnchecked(() -> {
            try (PreparedStatement statement = connection.prepareStatement(sql)) {
                statement.execute();
            }
        });
    }

    /** Queues an update, and returns a supplier of its matched row count. */
    IntSupplier queueUpdate(String sql, Object... parameters) {
        QueuedStatement<?> queuedStatement = new QueuedStatement<>(sql, parameters, null);
        return () -> queuedStatement.ensureExecuted().updateCount;
    }

    <T> Supplier<List<T>> queueQuery(String sql, RowReader<T> reader, Object... parameters) {
        QueuedStatement<T> queuedStatement = new QueuedStatement<>(sql, parameters, reader);
        return () -> queuedStatement.ensureExecuted().rows;
    }

    /** Queues a query for one number, which is 0 if there is no row. */
    LongSupplier queryLong(String sql, Object... parameters) {
        Supplier<List<Long>> rows = queueQuery(sql, row -> row.getLong(1), parameters);
        return () -> rows.get().isEmpty() ? 0 : rows.get().getFirst();
    }

    /** Queues a query for the database time. */
    LongSupplier queryTime() {
        Supplier<List<Long>> rows = queueQuery(
                "SELECT " + dialect.getCurrentTimeSql(),
                row -> clock.filterTime(row.getLong(1), !(dialect instanceof H2Dialect)));
        return () -> rows.get().getFirst();
    }

    /** Returns {@code RowId.of(quota)}, from a cache. */
    RowId getQuotaId(String quota) {
        if (quotaIds.size() > MAX_CHUNK_ROWS) {
            quotaIds.clear();
        }
        return quotaIds.computeIfAbsent(quota, _ -> RowId.of(quota));
    }

    /** Makes all queries of this transaction, which must not have started, read one snapshot. */
    void beginSnapshot() {
        dialect.beginSnapshot(this);
        flushStatements();
    }

    /** Queues a query for {@code ids}. The id condition is inserted between {@code sqlPrefix} and {@code sqlSuffix}. */
    <T> Supplier<List<T>> queryByIds(String sqlPrefix, Collection<RowId> ids, String sqlSuffix, RowReader<T> reader) {
        if (ids.isEmpty()) {
            return List::of;
        }
        List<Supplier<List<T>>> chunkResults = new ArrayList<>();
        forEachChunk(List.copyOf(ids), chunk -> {
            List<Object> parameters = new ArrayList<>();
            chunkResults.add(queueQuery(
                    sqlPrefix + dialect.buildIdCondition(chunk, parameters) + sqlSuffix, reader, parameters.toArray()));
        });
        return chunkResults.size() == 1
                ? chunkResults.getFirst()
                : () -> chunkResults.stream()
                        .flatMap(chunkResult -> chunkResult.get().stream())
                        .toList();
    }

    void deleteRows(TableDefinition table, Collection<RowId> ids) {
        forEachChunk(List.copyOf(ids), chunk -> {
            List<Object> parameters = new ArrayList<>();
            queueStatement(
                    "DELETE FROM " + table.name() + " WHERE " + dialect.buildIdCondition(chunk, parameters),
                    parameters.toArray());
        });
    }

    /** Queues a write of {@code rows}, which must have distinct keys and are locked in list order. */
    void writeRows(TableDefinition table, TableDefinition.WriteMode mode, List<List<?>> rows) {
        forEachChunk(rows, chunk -> dialect.writeRows(this, table, mode, chunk));
    }

    /** Flushes after each full chunk. Otherwise client and server could deadlock, both writing to a full socket. */
    private <T> void forEachChunk(List<T> elements, Consumer<List<T>> chunkConsumer) {
        for (int from = 0; from < elements.size(); from += MAX_CHUNK_ROWS) {
            List<T> chunk = elements.subList(from, Math.min(elements.size(), from + MAX_CHUNK_ROWS));
            chunkConsumer.accept(chunk);
            if (chunk.size() == MAX_CHUNK_ROWS) {
                flushStatements();
            }
        }
    }

    /** Executes a query and streams its rows to {@code rowConsumer}, so they need not fit in memory. */
    <T> void streamQuery(String sql, List<Object> parameters, RowReader<T> reader, Consumer<T> rowConsumer) {
        flushStatements();
        runUnchecked(() -> {
            try (PreparedStatement statement = prepareStatement(sql, parameters)) {
                statement.setFetchSize(dialect.getStreamingFetchSize());
                try (ResultSet result = statement.executeQuery()) {
                    while (result.next()) {
                        rowConsumer.accept(reader.read(result));
                    }
                }
            }
        });
    }

    /** Executes all queued statements. */
    void flushStatements() {
        List<QueuedStatement<?>> statements = List.copyOf(queuedStatements);
        queuedStatements.clear();
        if (dialect.supportsMultiStatements() && !statements.isEmpty()) {
            runUnchecked(() -> executeCombined(statements));
        } else {
            statements.forEach(queuedStatement -> runUnchecked(() -> executeCombined(List.of(queuedStatement))));
        }
    }

    private void executeCombined(List<QueuedStatement<?>> statements) throws SQLException {
        List<String> sqlTexts = new ArrayList<>();
        List<Object> parameters = new ArrayList<>();
        for (QueuedStatement<?> queuedStatement : statements) {
            sqlTexts.add(queuedStatement.sql);
            Collections.addAll(parameters, queuedStatement.parameters);
        }
        try (PreparedStatement statement = prepareStatement(String.join("; ", sqlTexts), parameters)) {
            statement.execute();
            for (int i = 0; i < statements.size(); i++) {
                if (i > 0) {
                    statement.getMoreResults();
                }
                statements.get(i).readResult(statement);
            }
        }
    }

    private PreparedStatement prepareStatement(String sql, List<Object> parameters) throws SQLException {
        PreparedStatement statement = connection.prepareStatement(sql.replace(" " + DEFAULT_PREFIX, " " + prefix));
        for (int i = 0; i < parameters.size(); i++) {
            if (parameters.get(i) instanceof ArrayParameter array) {
                statement.setArray(i + 1, connection.createArrayOf(array.type, array.values));
            } else {
                statement.setObject(i + 1, toSqlValue(parameters.get(i)));
            }
        }
        return statement;
    }

    private static @Nullable Object toSqlValue(@Nullable Object value) {
        return value instanceof RowId id ? id.toBytes() : value instanceof String text ? AsciiText.encode(text) : value;
    }

    static String readText(ResultSet row, int column) throws SQLException {
        return AsciiText.decode(row.getString(column));
    }

    static RowId readId(ResultSet row, int column) throws SQLException {
        return RowId.from(row.getBytes(column));
    }

    void commit() {
        if (dialect.supportsMultiStatements() && !queuedStatements.isEmpty()) {
            queueStatement("COMMIT");
        }
        flushStatements();
        runUnchecked(connection::commit);
        dialect.flushToDisk(this);
        flushStatements();
    }

    void rollBack() {
        queuedStatements.clear();
        runUnchecked(connection::rollback);
    }

    /**
     * Restores the connection's original settings and releases it. If that fails, aborts it so that the pool discards
     * it.
     */
    void close() {
        try {
            setNetworkTimeout(initialTimeout);
            rollBack();
            dialect.restoreSettings(this);
            flushStatements();
            connection.setAutoCommit(true);
            setIsolation(Connection.TRANSACTION_READ_COMMITTED, originalIsolation);
            dialect.restoreConnection(connection);
            connection.setAutoCommit(originalAutoCommit);
            connection.setNetworkTimeout(Runnable::run, originalNetworkTimeout);
            connection.close();
        } catch (SQLException | UncheckedSqlException failure) {
            abort();
        }
    }

    /** Closes the physical connection instead of returning it to the pool. */
    void abort() {
        try (connection) {
            connection.abort(Runnable::run);
        } catch (SQLException ignored) {
            // The pool throws when it finds the connection aborted, and discards it.
        }
    }

    private interface SqlAction {
        void run() throws SQLException;
    }

    private static void runUnchecked(SqlAction action) {
        try {
            action.run();
        } catch (SQLException e) {
            throw new UncheckedSqlException(e);
        }
    }
}
