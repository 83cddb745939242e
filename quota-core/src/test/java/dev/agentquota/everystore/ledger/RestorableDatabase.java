package dev.agentquota.everystore.ledger;

import com.zaxxer.hikari.HikariDataSource;
import dev.agentquota.Quotas;
import dev.agentquota.store.jdbc.TestDatabase;
import dev.agentquota.store.remote.RemoteStore;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Types;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** The tables of one store, whose rows are copied to memory and back. */
final class RestorableDatabase implements RestorableServer {
    private interface Transaction {
        void run(Connection connection) throws SQLException;
    }

    private final HikariDataSource pool;
    private final String prefix = TestDatabase.newPrefix();
    private final List<String> tables = new ArrayList<>();
    private final Map<String, List<List<Object>>> initialRows;
    private Map<String, List<List<Object>>> snapshot;

    RestorableDatabase(TestDatabase database) {
        pool = TestDatabase.createPool(database.getUrl());
        pool.setMaximumPoolSize(30);
        Quotas.builder().store(createStore(Duration.ofMinutes(1))).build().close();
        runTransaction(connection -> {
            try (ResultSet rows = connection.getMetaData().getTables(null, null, "%", new String[] {"TABLE"})) {
                while (rows.next()) {
                    tables.add(rows.getString("TABLE_NAME"));
                }
            }
        });
        tables.removeIf(table -> !table.toLowerCase(Locale.ROOT).startsWith(prefix));
        takeSnapshot();
        initialRows = snapshot;
    }

    private void runTransaction(Transaction transaction) {
        try (Connection connection = pool.getConnection()) {
            connection.setAutoCommit(false);
            transaction.run(connection);
            connection.commit();
        } catch (SQLException e) {
            throw new IllegalStateException(e);
        }
    }

    @Override
    public RemoteStore createStore(Duration lease) {
        return TestDatabase.createStoreBuilder(pool, prefix)
                .clientClock(true)
                .lease(lease)
                .build();
    }

    @Override
    public void deleteAllData() {
        snapshot = initialRows;
        restoreSnapshot();
    }

    @Override
    public void takeSnapshot() {
        snapshot = new HashMap<>();
        runTransaction(connection -> {
            for (String table : tables) {
                snapshot.put(table, readRows(connection, table));
            }
        });
    }

    private static List<List<Object>> readRows(Connection connection, String table) throws SQLException {
        List<List<Object>> rows = new ArrayList<>();
        try (Statement statement = connection.createStatement();
                ResultSet result = statement.executeQuery("SELECT * FROM " + table)) {
            while (result.next()) {
                rows.add(new ArrayList<>());
                for (int column = 1; column <= result.getMetaData().getColumnCount(); column++) {
                    rows.getLast()
                            .add(
                                    switch (result.getMetaData().getColumnType(column)) {
                                        case Types.BLOB, Types.LONGVARBINARY -> result.getBytes(column);
                                        case Types.CLOB, Types.LONGVARCHAR -> result.getString(column);
                                        default -> result.getObject(column);
                                    });
                }
            }
        }
        return rows;
    }

    @Override
    public void restoreSnapshot() {
        runTransaction(connection -> {
            for (String table : tables) {
                deleteRows(connection, table);
                insertRows(connection, table, snapshot.get(table));
            }
        });
    }

    private static void deleteRows(Connection connection, String table) throws SQLException {
        try (Statement statement = connection.createStatement()) {
            statement.executeUpdate("DELETE FROM " + table);
        }
    }

    private static void insertRows(Connection connection, String table, List<List<Object>> rows) throws SQLException {
        if (rows.isEmpty()) {
            return;
        }
        String parameters =
                String.join(", ", Collections.nCopies(rows.getFirst().size(), "?"));
        try (PreparedStatement insert =
                connection.prepareStatement("INSERT INTO " + table + " VALUES (" + parameters + ")")) {
            for (List<Object> row : rows) {
                for (int i = 0; i < row.size(); i++) {
                    insert.setObject(i + 1, row.get(i));
                }
                insert.addBatch();
            }
            insert.executeBatch();
        }
    }

    @Override
    public void discardMessages() {
        runTransaction(connection -> deleteRows(connection, prefix + "signals"));
    }

    @Override
    public void close() {
        pool.close();
    }
}
