package dev.agentquota.store.jdbc;

import static dev.agentquota.store.jdbc.JdbcTestNodes.REQUEST;
import static dev.agentquota.store.jdbc.JdbcTestNodes.getLedgerUsd;
import static dev.agentquota.store.jdbc.JdbcTestNodes.readAccount;
import static dev.agentquota.store.jdbc.JdbcTestNodes.spendUsd;
import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.UsagePage;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.store.jdbc.support.DatabaseServer;
import dev.agentquota.store.jdbc.support.PostgresServer;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Tests that each call is charged once when its node dies, the database rejects its settlement, or a stale standby is promoted. */
@Timeout(180)
@Tag("integration")
class ReservationRecoveryTest {
    private static final String BUDGET = "per-key.rate: 100 usd/month";
    private static final QuotaRequest ACME = REQUEST.key("acme");

    @RegisterExtension
    final JdbcTestNodes nodes = new JdbcTestNodes();

    @ParameterizedTest
    @EnumSource
    void reservationsOfCutOffNodeExpireAndAreAdjustedWhenItReturns(TestDatabase database) {
        nodes.storeCustomizer = builder -> builder.lease(Duration.ofSeconds(1));
        InterceptedDataSource pool = nodes.closeAfterTest(new InterceptedDataSource(database.getUrl()));
        Quotas owner = nodes.startNode(pool, "per-key.rate: 0 usd/month");
        Quotas survivor = nodes.startNode(database, "per-key.rate: 0 usd/month");
        owner.credit("q", "acme", "5 usd", "payment");
        List<Permit> permits = Stream.generate(() -> owner.acquire(ACME.cost("usd", 0.02, 0.10)))
                .limit(50)
                .toList();

        pool.cutOff();
        waitUntil(() -> readAccount(survivor, "acme").equals(List.of(1.0, 0.0, 4.0, 1.0)));
        assertThat(survivor.listUsage("q", UsageQuery.all().kind(UsageRecord.Kind.EXPIRED))
                        .records())
                .hasSize(50)
                .allMatch(UsageRecord::estimated);

        for (int i = 0; i < permits.size(); i++) {
            permits.get(i).settle("usd", i < 10 ? 0.05 : 0.01);
            permits.get(i).close();
        }
        pool.reconnect();
        waitUntil(() -> nodes.stores.getFirst().health().reachable());
        assertThat(readAccount(owner, "acme")).containsExactly(0.9, 0.0, 4.1, 0.9);
        assertThat(owner.listUsage("q", UsageQuery.all().kind(UsageRecord.Kind.ADJUSTMENT))
                        .records())
                .hasSize(50);
        assertThat(nodes.countRows(database, "reservations")).isZero();
    }

    @ParameterizedTest
    @EnumSource
    void rejectedSettlementIsRetried(TestDatabase database) {
        InterceptedDataSource pool = nodes.closeAfterTest(new InterceptedDataSource(database.getUrl()));
        Quotas node = nodes.startNode(pool, BUDGET);
        List<Permit> permits = Stream.generate(() -> node.acquire(ACME.cost("usd", 1)))
                .limit(10)
                .toList();
        AtomicInteger rejectionCount = new AtomicInteger();
        pool.interceptor = sql -> {
            if (sql.contains("INTO " + nodes.prefix + "records") && rejectionCount.incrementAndGet() <= 6) {
                throw new SQLException("No space left on device", "53100");
            }
            return sql;
        };
        for (Permit permit : permits) {
            permit.settle("usd", 3);
            permit.close();
        }

        waitUntil(() ->
                rejectionCount.get() > 6 && nodes.stores.getFirst().health().reachable());
        assertThat(readAccount(node, "acme")).containsExactly(30.0, 0.0, 0.0, 30.0);
    }

    @Test
    void writesThatPromotedStandbyLacksAreReplayed() {
        DatabaseServer primary = nodes.closeAfterTest(DatabaseServer.startPostgres());
        PostgresServer standby = nodes.closeAfterTest(PostgresServer.startStandbyOf(primary));
        Quotas first = nodes.startNode(nodes.createPool(standby.getFailoverUrl(primary.port)), BUDGET);
        Quotas second = nodes.startNode(nodes.createPool(standby.getFailoverUrl(primary.port)), BUDGET);
        spendUsd(first, "acme", 10);
        Permit replicatedCall = second.acquire(ACME.cost("usd", 6));
        waitUntil(() -> nodes.stores.stream().allMatch(store -> store.health().nodes() == 2)
                && getLedgerUsd(first, "acme").signum() > 0);
        String walPosition = DatabaseServer.executeSql(primary.getUrl(), "SELECT pg_current_wal_lsn()")
                .getFirst();
        waitUntil(() -> DatabaseServer.executeSql(
                        standby.getUrl(), "SELECT pg_last_wal_replay_lsn() >= '" + walPosition + "'")
                .contains("t"));

        standby.stopReplication();
        replicatedCall.settle("usd", 4);
        replicatedCall.close();
        spendUsd(second, "acme", 2);
        second.credit("q", "acme", "20 usd", "payment");
        Permit lostCall = first.acquire(ACME.cost("usd", 1, 8));
        assertThat(readAccount(first, "acme")).containsExactly(16.0, 8.0, 20.0, 16.0);
        UsagePage pageBeforeFailover = first.listUsage("q", UsageQuery.all());
        primary.crash();

        standby.promoteToPrimary();
        lostCall.settle("usd", 1);
        lostCall.close();

        waitUntil(() -> nodes.stores.stream()
                .allMatch(
                        store -> store.health().outages() > 0 && store.health().reachable()));
        assertThat(second.credit("q", "acme", "20 usd", "payment")).isFalse();
        assertThat(readAccount(first, "acme")).containsExactly(17.0, 0.0, 20.0, 17.0);
        List<UsageRecord> allRecords = first.listUsage("q", UsageQuery.all()).records();
        assertThat(allRecords).extracting(UsageRecord::id).hasSize(5).doesNotHaveDuplicates();
        assertThat(Stream.concat(
                                pageBeforeFailover.records().stream(),
                                first
                                        .listUsage("q", UsageQuery.all().after(pageBeforeFailover.nextCursor()))
                                        .records()
                                        .stream())
                        .map(UsageRecord::id))
                .as("the ids that a reader has seen")
                .hasSameElementsAs(allRecords.stream().map(UsageRecord::id).toList());
    }

    @Test
    void settlementAfterItsTombstoneWasDeletedIsStillAnAdjustment() {
        ManualTimeSource time = nodes.useManualTime();
        Quotas node = nodes.startNode(TestDatabase.H2, BUDGET);
        try (Permit permit = node.acquire(ACME.cost("usd", 2))) {
            time.advance(Duration.ofHours(1));
            assertThat(readAccount(node, "acme")).containsExactly(2.0, 0.0, 0.0, 2.0);
            time.advance(Duration.ofDays(8));
            waitUntil(() -> nodes.countRows(TestDatabase.H2, "reservations") == 0);
            permit.settle("usd", 3);
        }
        assertThat(readAccount(node, "acme")).containsExactly(3.0, 0.0, 0.0, 3.0);
    }
}
