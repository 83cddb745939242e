package dev.agentquota.store.jdbc;

import com.zaxxer.hikari.HikariDataSource;
import dev.agentquota.store.BudgetContract;
import dev.agentquota.store.QuotaStore;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.Tag;

@Tag("integration")
class JdbcContractTest {
    /** Each test reuses the tables of earlier tests, because clearing tables is much faster than creating them. */
    private static final Map<TestDatabase, Deque<String>> REUSABLE_PREFIXES = new ConcurrentHashMap<>();

    abstract static class DatabaseContract extends BudgetContract {
        private final TestDatabase database;
        private final HikariDataSource pool;
        private final Deque<String> reusablePrefixes;
        private final List<String> usedPrefixes = new ArrayList<>();
        private final List<QuotaStore> stores = new ArrayList<>();

        DatabaseContract(TestDatabase database) {
            this.database = database;
            pool = TestDatabase.createPool(database.getUrl());
            pool.setMaximumPoolSize(40);
            reusablePrefixes = REUSABLE_PREFIXES.computeIfAbsent(database, _ -> new ArrayDeque<>());
        }

        @Override
        protected QuotaStore newStore() {
            String prefix = reusablePrefixes.isEmpty() ? TestDatabase.newPrefix() : clearTables(reusablePrefixes.pop());
            usedPrefixes.add(prefix);
            stores.add(TestDatabase.createStoreBuilder(pool, prefix)
                    .clientClock(true)
                    .build());
            return stores.get(stores.size() - 1);
        }

        private String clearTables(String prefix) {
            try (Connection connection = pool.getConnection();
                    Statement statement = connection.createStatement()) {
                for (TableDefinition table : SchemaInitializer.TABLES) {
                    statement.execute("DELETE FROM " + table.name().replace(SqlSession.DEFAULT_PREFIX, prefix));
                }
                return prefix;
            } catch (SQLException e) {
                throw new IllegalStateException(database.name(), e);
            }
        }

        /** A store with open permits keeps running until its pool is closed. */
        @AfterEach
        void closePool() {
            stores.forEach(QuotaStore::close);
            pool.close();
            reusablePrefixes.addAll(usedPrefixes);
        }
    }

    @Nested
    class OnPostgres extends DatabaseContract {
        OnPostgres() {
            super(TestDatabase.POSTGRESQL);
        }
    }

    @Nested
    class OnMariaDb extends DatabaseContract {
        OnMariaDb() {
            super(TestDatabase.MARIADB);
        }
    }

    @Nested
    class OnH2 extends DatabaseContract {
        OnH2() {
            super(TestDatabase.H2);
        }
    }
}
