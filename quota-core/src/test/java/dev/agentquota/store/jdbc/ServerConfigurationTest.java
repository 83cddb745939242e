package dev.agentquota.store.jdbc;

import static dev.agentquota.store.jdbc.JdbcTestNodes.REQUEST;
import static dev.agentquota.store.jdbc.JdbcTestNodes.getLedgerUsd;
import static dev.agentquota.store.jdbc.JdbcTestNodes.readAccount;
import static dev.agentquota.store.jdbc.JdbcTestNodes.spendUsd;
import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.zaxxer.hikari.HikariDataSource;
import dev.agentquota.Permit;
import dev.agentquota.Quotas;
import dev.agentquota.UsageQuery;
import dev.agentquota.store.jdbc.support.DatabaseServer;
import dev.agentquota.store.redis.support.RedisServer;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Tests the store behind a connection pooler, and on servers whose settings or clock could break it. */
@Timeout(180)
@Tag("integration")
class ServerConfigurationTest {
    private static final String BUDGET = "per-key.rate: 1000 usd/month";

    @RegisterExtension
    final JdbcTestNodes nodes = new JdbcTestNodes();

    @Test
    void worksThroughPgBouncerInTransactionModeWithDefaultUrl() {
        DatabaseServer pgBouncer =
                nodes.closeAfterTest(DatabaseServer.startPgBouncer(TestDatabase.POSTGRESQL.getServer()));
        List<Quotas> cluster = Stream.generate(() -> nodes.startNode(nodes.createPool(pgBouncer.getUrl()), BUDGET))
                .limit(3)
                .toList();
        for (int round = 1; round <= 20; round++) {
            for (Quotas node : cluster) {
                spendUsd(node, "acme", 1);
                getLedgerUsd(node, "acme");
            }
            assertThat(cluster.get(round % 3).listUsage("q", UsageQuery.all()).records())
                    .hasSize(3 * round);
        }
        assertThat(readAccount(cluster.getFirst(), "acme")).containsExactly(60.0, 0.0, 0.0, 60.0);
        assertThat(nodes.stores).allMatch(store -> store.health().outages() == 0);
    }

    @Test
    void directConnectionKeepsServerPreparedStatements() {
        HikariDataSource pool = nodes.createPool(TestDatabase.POSTGRESQL.getUrl());
        SqlSession session =
                SqlSession.open(pool, nodes.prefix, new DatabaseClock(System::nanoTime), RedisServer.TIMEOUT);
        nodes.closeAfterTest(session::close);
        for (int i = 0; i < 10; i++) {
            assertThat(session.queryLong("SELECT 42").getAsLong()).isEqualTo(42);
        }
        assertThat(session.queryLong("SELECT COUNT(*) FROM pg_prepared_statements WHERE statement = 'SELECT 42'")
                        .getAsLong())
                .isOne();
    }

    @Test
    void statementBinlogFormatFailsStartup() {
        DatabaseServer server = nodes.closeAfterTest(DatabaseServer.startMariaDbWithBinaryLog("STATEMENT"));
        assertThatThrownBy(() -> nodes.startNode(nodes.createPool(server.getUrl()), BUDGET))
                .isInstanceOf(JdbcSetupException.class)
                .hasMessageContainingAll("binlog_format=STATEMENT", "ROW or MIXED");

        DatabaseServer.executeSql(server.getUrl(), "SET GLOBAL binlog_format = 'MIXED'");
        Quotas node = nodes.startNode(nodes.createPool(server.getUrl()), BUDGET);
        spendUsd(node, "acme", 2);
        assertThat(readAccount(node, "acme")).containsExactly(2.0, 0.0, 0.0, 2.0);
    }

    @Test
    void briefJumpOfDatabaseClockChangesNoBalance() {
        InterceptedDataSource pool = nodes.closeAfterTest(new InterceptedDataSource(TestDatabase.POSTGRESQL.getUrl()));
        Quotas node = nodes.startNode(pool, "per-key.rate: 10 usd/month");
        node.credit("q", "acme", "5 usd", "payment");
        spendUsd(node, "acme", 4);
        Permit running = node.acquire(REQUEST.key("acme").cost("usd", 1));
        Instant resetsAt = node.balance("q", "acme", "usd").resetsAt();

        AtomicInteger sweepCount = new AtomicInteger();
        pool.interceptor = sql -> {
            sweepCount.addAndGet(sql.contains("is_open = 0") ? 1 : 0);
            return sql.replace("clock_timestamp()", "clock_timestamp() + interval '400 days'");
        };
        spendUsd(node, "acme", 2);
        waitUntil(() -> sweepCount.get() >= 2);
        pool.reconnect();

        assertThat(readAccount(node, "acme")).containsExactly(6.0, 1.0, 5.0, 6.0);
        assertThat(node.balance("q", "acme", "usd").resetsAt()).isEqualTo(resetsAt);
        assertThat(node.listUsage("q", UsageQuery.all()).records())
                .hasSize(3)
                .allMatch(record -> record.time().isBefore(resetsAt));
        running.close();
    }

    @Test
    void lastingClockStepIsAdopted() {
        AtomicLong nanoTime = new AtomicLong();
        DatabaseClock clock = new DatabaseClock(nanoTime::get);
        long hour = TimeUnit.HOURS.toMicros(1);
        clock.filterTime(hour, false);
        assertThat(clock.filterTime(5 * hour, false)).isEqualTo(hour);
        nanoTime.set(TimeUnit.HOURS.toNanos(1));
        assertThat(clock.filterTime(6 * hour, false)).isEqualTo(6 * hour);
    }
}
