package dev.agentquota.store.jdbc;

import static dev.agentquota.store.jdbc.JdbcTestNodes.REQUEST;
import static dev.agentquota.store.jdbc.JdbcTestNodes.readAccount;
import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Permit;
import dev.agentquota.Quotas;
import dev.agentquota.UsageQuery;
import dev.agentquota.store.redis.support.RedisServer;
import java.io.IOException;
import java.io.InputStream;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.time.LocalDate;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/**
 * Opens the tables that build 24d0e7e left when it was killed. Under {@code 10 usd/month}, acme had spent 12 usd with 20 usd of credit and held 3 usd more, globex had spent
 * 1.25 usd on each of two days and held 5 usd, and initech's budget was overridden.
 */
@Timeout(180)
@Tag("integration")
class JdbcMigrationTest {
    private static final String[] SETTINGS = {"per-key.rate: 10 usd/month", "total.rate: 1000 usd/month"};

    @RegisterExtension
    final JdbcTestNodes nodes = new JdbcTestNodes();

    private void loadFormat1(TestDatabase database) throws Exception {
        nodes.useManualTime().advance(Duration.ofDays(2));
        executeScript(database, readScript("format-1-" + database.name().toLowerCase(Locale.ROOT) + ".sql"));
    }

    private String readScript(String resourceName) throws IOException {
        try (InputStream in = getClass().getResourceAsStream(resourceName)) {
            return new String(in.readAllBytes(), UTF_8);
        }
    }

    private void executeScript(TestDatabase database, String script) throws SQLException {
        try (Connection connection = DriverManager.getConnection(database.getUrl());
                Statement statement = connection.createStatement()) {
            for (String sql : script.strip().split(";\\n", -1)) {
                statement.execute(sql.replace("agent_quota_", nodes.prefix));
            }
        }
    }

    /** Build b436916 had no {@code pending_totals} table. Its rows have the same spend, and acme's open call was estimated at 3 usd. */
    @ParameterizedTest
    @EnumSource
    void format2WithoutPendingTotalsOpensWhole(TestDatabase database) throws Exception {
        nodes.useManualTime().advance(Duration.ofDays(2));
        String platform =
                database == TestDatabase.MARIADB ? "mysql" : database.name().toLowerCase(Locale.ROOT);
        executeScript(database, readScript("schema-" + platform + ".sql"));
        database.executeSql("DROP TABLE " + nodes.prefix + "pending_totals");
        String rows = readScript("format-2-rows.sql");
        executeScript(database, database == TestDatabase.POSTGRESQL ? rows.replace("X'", "'\\x") : rows);

        Quotas node = nodes.startNode(database, SETTINGS);
        waitUntil(() -> readAccount(node, "acme").equals(List.of(15.0, 0.0, 15.0, 15.0)));
        assertThat(readAccount(node, "globex")).containsExactly(2.5, 0.0, 0.0, 2.5);
        assertThat(node.credit("q", "acme", "20 usd", "pay-1")).isFalse();
        assertThat(node.listUsage("q", UsageQuery.all()).records())
                .map(record -> record.kind() + " " + record.key() + " "
                        + record.amount("usd").doubleValue())
                .containsExactly(
                        "CREDIT acme 20.0",
                        "CALL acme 12.0",
                        "CALL globex 1.25",
                        "CALL globex 1.25",
                        "EXPIRED acme 3.0");
    }

    private void assertMigrated(TestDatabase database, Quotas node) {
        assertThat(readAccount(node, "acme")).containsExactly(12.0, 0.0, 18.0, 12.0);
        assertThat(readAccount(node, "globex")).containsExactly(2.5, 0.0, 0.0, 2.5);
        assertThat(node.spendReport("q", "globex", LocalDate.of(2024, 1, 2), LocalDate.of(2024, 1, 2)))
                .singleElement()
                .satisfies(row -> assertThat(row.amount("usd")).isEqualByComparingTo("1.25"));
        assertThat(node.snapshot("q").total().getFirst().used()).isEqualTo(14.5);
        assertThat(node.balance("q", "initech", "usd").remaining()).isEqualByComparingTo("77");
        assertThat(node.credit("q", "acme", "20 usd", "pay-1")).isFalse();
        assertThat(nodes.countRows(database, "credits") + nodes.countRows(database, "ledger"))
                .isZero();
        // Old nodes reject both of these.
        assertThat(database.executeSql(
                        "SELECT version FROM " + nodes.prefix + "meta WHERE name IN ('format', 'migration')"))
                .containsExactly("2");
        assertThat(database.executeSql("SELECT quota_key FROM " + nodes.prefix + "usage WHERE state < "
                        + (database == TestDatabase.POSTGRESQL ? "'\\x02'" : "X'02'")))
                .isEmpty();
    }

    @ParameterizedTest
    @EnumSource
    void opensWholeAndReleasesOwnerlessHoldsOnce(TestDatabase database) throws Exception {
        loadFormat1(database);
        Quotas node = nodes.startNode(database, SETTINGS);
        assertMigrated(database, node);
        try (Permit _ = node.acquire(REQUEST.key("acme").cost("usd", 4))) {
            assertThat(readAccount(nodes.startNode(database, SETTINGS), "acme")).containsExactly(12.0, 4.0, 18.0, 12.0);
        }
    }

    /** Each attempt gets one write further than the one before, and then loses its connection. */
    @ParameterizedTest
    @EnumSource
    void resumesAfterInterruptionAtEveryWrite(TestDatabase database) throws Exception {
        loadFormat1(database);
        InterceptedDataSource pool = nodes.closeAfterTest(new InterceptedDataSource(database.getUrl()));
        SchemaInitializer schema = new SchemaInitializer(nodes.prefix, JdbcStore.InitializeSchema.ALWAYS);
        Set<String> interruptedWrites = new HashSet<>();
        pool.interceptor = sql -> {
            if (sql.matches("(?s).*(CREATE|INSERT|MERGE|DELETE) .*") && interruptedWrites.add(sql)) {
                throw new SQLException("The connection is cut", "08006");
            }
            return sql;
        };
        for (boolean isFinished = false; !isFinished; ) {
            SqlSession session =
                    SqlSession.open(pool, nodes.prefix, new DatabaseClock(System::nanoTime), RedisServer.TIMEOUT);
            try {
                schema.ensureSchema(
                        session,
                        Duration.ofSeconds(30),
                        () -> TimeUnit.DAYS.toMicros(LocalDate.of(2024, 1, 3).toEpochDay()));
                session.commit();
                isFinished = true;
            } catch (UncheckedSqlException e) {
                assertThat(e).hasMessageContaining("The connection is cut");
            } finally {
                session.close();
            }
        }
        assertThat(interruptedWrites).anyMatch(sql -> sql.contains("DELETE FROM " + nodes.prefix + "ledger"));
        assertMigrated(database, nodes.startNode(database, SETTINGS));
    }

    @ParameterizedTest
    @EnumSource
    void withoutInitializationFailsAndNamesTheScript(TestDatabase database) throws Exception {
        loadFormat1(database);
        nodes.storeCustomizer = builder -> builder.initializeSchema(JdbcStore.InitializeSchema.NEVER);
        assertThatThrownBy(() -> nodes.startNode(database, SETTINGS))
                .isInstanceOf(JdbcSetupException.class)
                .hasMessageContainingAll("initialize-schema", "dev/agentquota/store/jdbc/schema-");
        assertThat(database.executeSql("SELECT version FROM " + nodes.prefix + "meta WHERE name = 'format'"))
                .containsExactly("1");
    }

    @ParameterizedTest
    @EnumSource
    void waitsTwoLeasesForOldNodes(TestDatabase database) throws Exception {
        loadFormat1(database);
        database.executeSql("UPDATE " + nodes.prefix + "nodes SET keep_until = " + Long.MAX_VALUE / 2);
        nodes.storeCustomizer = builder -> builder.clientClock(true).lease(Duration.ofMillis(300));
        assertThatThrownBy(() -> nodes.startNode(database, SETTINGS))
                .isInstanceOf(JdbcSetupException.class)
                .hasMessageContainingAll("stop all old nodes", "strategy: Recreate");
        assertThat(database.executeSql("SELECT version FROM " + nodes.prefix + "meta WHERE name = 'format'"))
                .containsExactly("1");

        database.executeSql(
                "UPDATE " + nodes.prefix + "nodes SET keep_until = " + (System.currentTimeMillis() + 1000) * 1000);
        nodes.storeCustomizer = builder -> builder.clientClock(true);
        assertMigrated(database, nodes.startNode(database, SETTINGS));
    }
}
