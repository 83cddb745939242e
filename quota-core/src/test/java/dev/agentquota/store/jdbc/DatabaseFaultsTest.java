package dev.agentquota.store.jdbc;

import static dev.agentquota.store.jdbc.JdbcTestNodes.REQUEST;
import static dev.agentquota.store.jdbc.JdbcTestNodes.getTotalUsed;
import static dev.agentquota.store.jdbc.JdbcTestNodes.tryCall;
import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static java.lang.reflect.Proxy.newProxyInstance;
import static org.assertj.core.api.Assertions.assertThat;

import com.zaxxer.hikari.HikariDataSource;
import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.store.jdbc.support.DatabaseServer;
import dev.agentquota.store.redis.support.FaultInjectingProxy;
import java.lang.reflect.InvocationTargetException;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Injects one database fault at a deterministic point. The multi-process tests inject faults at random points. */
@Timeout(120)
@Tag("integration")
class DatabaseFaultsTest {
    private static final String BUDGET = "total.rate: 100 usd/month";
    private static final QuotaRequest PRICED_REQUEST = REQUEST.cost("usd", 10);

    @RegisterExtension
    final JdbcTestNodes nodes = new JdbcTestNodes();

    /**
     * While {@code armed} is set, the next transaction with a statement that matches {@code writePattern} commits and then throws a connection error.
     */
    private static final class LostCommitReplyDataSource extends HikariDataSource {
        final AtomicBoolean armed = new AtomicBoolean();

        private final String writePattern;

        LostCommitReplyDataSource(String url, String writePattern) {
            this.writePattern = writePattern;
            setJdbcUrl(url);
            setMinimumIdle(0);
        }

        @Override
        public Connection getConnection() throws SQLException {
            Connection delegate = super.getConnection();
            AtomicBoolean wroteUsage = new AtomicBoolean();
            return (Connection) newProxyInstance(
                    getClass().getClassLoader(), new Class<?>[] {Connection.class}, (self, method, arguments) -> {
                        Object result;
                        try {
                            result = method.invoke(delegate, arguments);
                        } catch (InvocationTargetException e) {
                            throw e.getCause();
                        }
                        if (method.getName().equals("prepareStatement")
                                && ((String) arguments[0]).matches(writePattern)) {
                            wroteUsage.set(true);
                        } else if (method.getName().equals("commit")
                                && wroteUsage.getAndSet(false)
                                && armed.getAndSet(false)) {
                            throw new SQLException("The reply was lost", "08006");
                        }
                        return result;
                    });
        }
    }

    @ParameterizedTest
    @EnumSource
    void commitWithLostReplyIsAppliedOnce(TestDatabase database) {
        LostCommitReplyDataSource pool =
                nodes.closeAfterTest(new LostCommitReplyDataSource(database.getUrl(), ".*INTO \\w+_usage.*"));
        Quotas node = nodes.startNode(pool, BUDGET);

        pool.armed.set(true);
        Permit permit = node.acquire(PRICED_REQUEST);
        assertThat(pool.armed).isFalse();
        assertThat(getTotalUsed(node)).isEqualTo(10);

        pool.armed.set(true);
        permit.settle("usd", 25);
        permit.close();
        assertThat(getTotalUsed(node)).isEqualTo(25);
        assertThat(pool.armed).isFalse();
        assertThat(nodes.stores.get(0).health().outages()).isZero();
    }

    @Test
    void optimisticCommitWithLostReplyIsAppliedOnce() {
        LostCommitReplyDataSource pool = nodes.closeAfterTest(
                new LostCommitReplyDataSource(TestDatabase.POSTGRESQL.getUrl(), ".*WITH written.*"));
        Quotas node = nodes.startNode(pool, "total.rate: 100000/month");
        pool.armed.set(true);
        int callCount = 0;
        for (; pool.armed.get(); callCount++) {
            node.acquire(REQUEST).close();
        }
        assertThat(getTotalUsed(node)).isEqualTo(callCount);
        assertThat(nodes.stores.getFirst().health().outages()).isZero();
    }

    /**
     * On PostgreSQL the commit is sent in the same request as the key. The node times out and resolves the outcome
     * later.
     */
    @Test
    void commitOnStalledConnectionIsAppliedOnce() throws Exception {
        DatabaseServer server = TestDatabase.POSTGRESQL.getServer();
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server.port));
        nodes.storeCustomizer = builder -> builder.timeout(Duration.ofMillis(500));
        Quotas node = nodes.startNode(
                nodes.createPool(server.getUrl(proxy.getPort())), "per-key.rate: 100 usd/month", "max-wait: 1min");
        node.acquire(PRICED_REQUEST.key("acme")).close();
        waitUntil(() -> node.snapshot("q", "acme").limits().get(0).used() == 10);

        proxy.injectFaultOnRequest("globex", FaultInjectingProxy.Fault.LOSE_REPLY);
        CompletableFuture<Permit> call = node.acquireAsync(PRICED_REQUEST.key("globex"));
        waitUntil(() -> nodes.countRows(TestDatabase.POSTGRESQL, "usage") == 2
                && !nodes.stores.get(0).health().reachable());
        proxy.resumeTraffic();
        try (Permit permit = call.join()) {
            permit.settle("usd", 7);
        }
        assertThat(node.snapshot("q", "globex").limits().get(0).used()).isEqualTo(7);
    }

    @ParameterizedTest
    @EnumSource(names = {"POSTGRESQL", "MARIADB"})
    void droppedConnectionIsReplacedTransparently(TestDatabase database) {
        Quotas node = nodes.startNode(database, BUDGET);
        for (int call = 0; call < 3; call++) {
            database.getServer().dropConnections();
            assertThat(tryCall(node, PRICED_REQUEST)).isTrue();
        }
        assertThat(getTotalUsed(node)).isEqualTo(30);
    }

    @ParameterizedTest
    @EnumSource
    void retriesTransactionAfterDeadlock(TestDatabase database) throws SQLException {

        Quotas node = nodes.startNode(database, "total.rate: 10/month", "per-key.rate: 10/month");
        QuotaRequest call = REQUEST.key("acme");
        assertThat(tryCall(node, call)).isTrue();
        String usageTable = nodes.prefix + "usage";
        List<String> keysInLockOrder = database.executeSql("SELECT quota_key FROM " + usageTable + " ORDER BY id");
        String lockFirstRowSql = "SELECT quota FROM " + usageTable + " WHERE id = "
                + toIdLiteral(database, keysInLockOrder.get(0)) + " FOR UPDATE";

        CompletableFuture<Boolean> admitted;
        try (Connection other = DriverManager.getConnection(database.getUrl());
                Statement statement = other.createStatement()) {
            other.setAutoCommit(false);
            statement.execute("SELECT quota FROM " + usageTable + " WHERE id = "
                    + toIdLiteral(database, keysInLockOrder.get(1)) + " FOR UPDATE");
            // InnoDB rolls back the transaction that has written less.
            statement.execute(
                    "INSERT INTO " + nodes.prefix + "meta VALUES ('a', 0), ('b', 0), ('c', 0), ('d', 0), ('e', 0)");
            admitted = CompletableFuture.supplyAsync(() -> tryCall(node, call));
            waitUntil(
                    () -> database.executeSql(lockFirstRowSql + " SKIP LOCKED").isEmpty());
            try {
                statement.execute(lockFirstRowSql);
            } catch (SQLException deadlockError) {
                assertThat(deadlockError.getSQLState()).startsWith("40");
            }
            other.rollback();
        }
        assertThat(admitted.join()).isTrue();
        assertThat(getTotalUsed(node)).isEqualTo(2);
        assertThat(nodes.stores.get(0).health().outages()).isZero();
    }

    private static String toIdLiteral(TestDatabase database, String key) {
        String hex = HexFormat.of().formatHex((key.isEmpty() ? RowId.of("q") : RowId.of("q", key)).toBytes());
        return database == TestDatabase.POSTGRESQL ? "'\\x" + hex + "'" : "X'" + hex + "'";
    }

    @ParameterizedTest
    @EnumSource(names = {"POSTGRESQL", "MARIADB"})
    void locksOfPartitionedNodeAreReleased(TestDatabase database) throws Exception {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(database.getServer().port));
        Quotas other = nodes.startNode(database, "per-key.rate: 100 usd/month");
        assertThat(tryCall(other, PRICED_REQUEST.key("acme"))).isTrue();
        assertThat(other.snapshot("q", "acme").limits().get(0).used()).isEqualTo(10);
        nodes.storeCustomizer = builder -> builder.timeout(Duration.ofSeconds(1));
        Quotas partitionedNode = nodes.startNode(
                nodes.createPool(database.getServer().getUrl(proxy.getPort())), "per-key.rate: 100 usd/month");

        proxy.injectFaultOnRequest("acme", FaultInjectingProxy.Fault.HOLD_REQUEST);
        assertThat(tryCall(partitionedNode, PRICED_REQUEST.key("acme"))).isFalse();
        assertThat(tryCall(other, PRICED_REQUEST.key("acme"))).isTrue();
        assertThat(other.snapshot("q", "acme").limits().get(0).used()).isEqualTo(20);
        proxy.close();
    }

    @Test
    void corruptRowDoesNotResetBudget() {
        Quotas node = nodes.startNode(TestDatabase.H2, BUDGET);
        assertThat(tryCall(node, PRICED_REQUEST)).isTrue();
        assertThat(getTotalUsed(node)).isEqualTo(10);
        TestDatabase.H2.executeSql("UPDATE " + nodes.prefix + "usage SET state = X'01'");
        assertThat(node.tryAcquire(PRICED_REQUEST).refusal().orElseThrow().reason())
                .isEqualTo(QuotaExceededException.Reason.STORE_UNAVAILABLE);
    }
}
