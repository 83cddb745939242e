package dev.agentquota.store.jdbc;

import static dev.agentquota.store.jdbc.JdbcTestNodes.REQUEST;
import static dev.agentquota.store.jdbc.JdbcTestNodes.getTotalUsed;
import static dev.agentquota.store.jdbc.JdbcTestNodes.tryCall;
import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import com.zaxxer.hikari.HikariDataSource;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.SpendBy;
import dev.agentquota.SpendRow;
import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.IntConsumer;
import java.util.function.Supplier;
import java.util.logging.Logger;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Tests several nodes that share one database, on each supported database. */
@Timeout(120)
@Tag("integration")
class SharedDatabaseTest {
    @RegisterExtension
    final JdbcTestNodes nodes = new JdbcTestNodes();

    private static void runInParallel(int threadCount, IntConsumer work) {
        IntStream.range(0, threadCount)
                .mapToObj(thread ->
                        CompletableFuture.runAsync(() -> work.accept(thread), task -> new Thread(task).start()))
                .toList()
                .forEach(CompletableFuture::join);
    }

    @ParameterizedTest
    @EnumSource
    void budgetAndOverrideSurviveRestart(TestDatabase database) {
        try (Quotas first = nodes.startNode(database, "total.rate: 10 usd/month")) {
            try (Permit permit = first.acquire(REQUEST.cost("usd", 5))) {
                permit.settle("usd", 3);
            }
            first.set("q", "total.rate", "20 usd/month");
        }
        assertThat(nodes.countRows(database, "nodes") + nodes.countRows(database, "batches"))
                .isZero();
        assertThat(nodes.startNode(database, "total.rate: 10 usd/month")
                        .snapshot("q")
                        .total()
                        .get(0)
                        .remaining())
                .isEqualTo(17);
    }

    @ParameterizedTest
    @EnumSource
    void nodesRacingOnNewKeysAdmitEachKeyOnce(TestDatabase database) {
        List<Quotas> cluster = Stream.generate(() -> nodes.startNode(database, "per-key.rate: 1/month"))
                .limit(3)
                .toList();
        AtomicInteger admittedCount = new AtomicInteger();
        runInParallel(
                9,
                thread -> IntStream.range(0, 60)
                        .filter(key ->
                                tryCall(cluster.get(thread % 3), REQUEST.key("k" + (thread < 6 ? key : 59 - key))))
                        .forEach(key -> admittedCount.incrementAndGet()));
        assertThat(admittedCount).hasValue(60);
        assertThat(database.executeSql("SELECT SUM(key_count) FROM " + nodes.prefix + "tiers"))
                .containsExactly("60");
        assertThat(nodes.stores).allMatch(store -> store.health().outages() == 0);
    }

    @ParameterizedTest
    @EnumSource
    void enforcesMaxKeysAcrossNodes(TestDatabase database) {
        List<Quotas> cluster = Stream.generate(() -> nodes.startNode(database, "per-key.rate: 1/month", "max-keys: 40"))
                .limit(3)
                .toList();
        AtomicInteger admittedCount = new AtomicInteger();
        runInParallel(
                6,
                thread -> IntStream.range(0, 20)
                        .filter(key -> tryCall(cluster.get(thread % 3), REQUEST.key(thread + "/" + key)))
                        .forEach(key -> admittedCount.incrementAndGet()));
        assertThat(admittedCount).hasValue(40);
        assertThat(nodes.countRows(database, "usage")).isEqualTo(40);
    }

    @ParameterizedTest
    @EnumSource
    void keysAndSettingsAreComparedExactly(TestDatabase database) {
        String longPrefix = "\u4e2d".repeat(1023);
        List<String> keys = List.of(
                "a",
                "A",
                "a ",
                "a  ",
                "a\0",
                "\0",
                "\ud800",
                "\ud801",
                "?",
                "\\d800",
                "\u00e9",
                "e",
                "e\u0301",
                "\ud83d\ude00",
                "\ud83d\ude01",
                "'; --",
                " agent_quota_usage",
                "{\"a\",NULL}",
                "NULL",
                longPrefix + "a",
                longPrefix + "b");
        Quotas firstNode = nodes.startNode(database, "per-key.rate: 1/month");
        assertThat(keys).allMatch(key -> tryCall(firstNode, REQUEST.key(key)));
        firstNode.set("q", "keys.\u00e9.rate", "2/month");

        Quotas secondNode = nodes.startNode(database, "per-key.rate: 1/month");
        assertThat(keys)
                .filteredOn(key -> tryCall(secondNode, REQUEST.key(key)))
                .containsExactly("\u00e9");
        secondNode.resetAllUsage("q");
        assertThat(keys).allMatch(key -> tryCall(secondNode, REQUEST.key(key)));
    }

    @ParameterizedTest
    @EnumSource
    void removesExpiredUsageRows(TestDatabase database) {
        ManualTimeSource time = nodes.useManualTime();
        Quotas node = nodes.startNode(database, "per-key.rate: 1/h", "keys.slow.rate: 1/month");
        runInParallel(
                30, thread -> IntStream.range(0, 20).forEach(key -> tryCall(node, REQUEST.key(thread + "/" + key))));
        assertThat(tryCall(node, REQUEST.key("slow"))).isTrue();
        assertThat(nodes.countRows(database, "usage")).isEqualTo(601);

        time.advance(Duration.ofHours(2));
        waitUntil(() -> nodes.countRows(database, "usage") == 1);
        assertThat(database.executeSql("SELECT SUM(key_count) FROM " + nodes.prefix + "tiers"))
                .containsExactly("1");
        assertThat(tryCall(node, REQUEST.key("slow"))).isFalse();
    }

    @ParameterizedTest
    @EnumSource
    void ledgerDistinguishesLongKeysAndAppliesRetention(TestDatabase database) {
        ManualTimeSource time = nodes.useManualTime();
        nodes.quotasCustomizer = builder -> builder.timeSource(time).ledgerRetention(Duration.ofDays(10));
        Quotas node = nodes.startNode(database, "per-key.rate: 10 usd/month");
        List<String> keys =
                List.of("a", "A", "a ", "\0", "\ud800", "\u4e2d".repeat(1023) + "a", "\u4e2d".repeat(1023) + "b");
        Supplier<List<SpendRow>> report =
                () -> node.spendReport("q", LocalDate.EPOCH, LocalDate.of(9999, 1, 1), SpendBy.KEY);
        for (int day = 0; day < 2; day++) {
            time.advance(Duration.ofDays(8));
            keys.forEach(key -> tryCall(node, REQUEST.key(key).cost("usd", 0.1)));
        }
        assertThat(report.get())
                .allMatch(row -> row.amount("usd").compareTo(new BigDecimal("0.2")) == 0)
                .extracting(SpendRow::key)
                .containsExactlyInAnyOrderElementsOf(keys);

        waitUntil(() -> nodes.countRows(database, "pending_totals") == 0);
        long rowCount = nodes.countRows(database, "totals WHERE monthly = 0");
        time.advance(Duration.ofDays(5));
        waitUntil(() -> nodes.countRows(database, "totals WHERE monthly = 0") == rowCount / 2);
        assertThat(report.get())
                .hasSameSizeAs(keys)
                .allMatch(row -> row.amount("usd").compareTo(new BigDecimal("0.1")) == 0);
    }

    @ParameterizedTest
    @EnumSource
    void keyWithUsedUpCreditKeepsItsRowButLeavesItsTierCount(TestDatabase database) {
        ManualTimeSource time = nodes.useManualTime();
        Quotas node = nodes.startNode(database, "per-key.rate: 0 usd/month", "max-keys: 1");
        node.credit("q", "trial", "-1 usd", "chargeback");
        time.advance(Duration.ofDays(400));
        waitUntil(() -> nodes.countRows(database, "usage WHERE quota_key = 'trial' AND tier_id IS NULL") == 1);
        assertThat(database.executeSql("SELECT SUM(key_count) FROM " + nodes.prefix + "tiers"))
                .containsExactly("0");

        node.credit("q", "trial", "3 usd", "payment");
        assertThat(node.balance("q", "trial", "usd").credit()).isEqualByComparingTo("2");
        assertThat(database.executeSql("SELECT SUM(key_count) FROM " + nodes.prefix + "tiers"))
                .containsExactly("1");
    }

    @Test
    void settlementAfterTerminationIsLogged() {
        List<String> logMessages = new CopyOnWriteArrayList<>();
        Logger log = Logger.getLogger(JdbcStore.class.getName());
        log.setFilter(logRecord -> logMessages.add(logRecord.getLevel() + " " + logRecord.getMessage()));
        nodes.closeAfterTest(() -> log.setFilter(null));
        AtomicBoolean isTerminated = new AtomicBoolean();
        nodes.storeCustomizer = builder -> builder.afterClose(() -> isTerminated.set(true));
        Quotas node = nodes.startNode(TestDatabase.H2, "per-key.rate: 10 usd/month");
        Permit permit = node.acquire(REQUEST.key("acme").cost("usd", 1));
        permit.close();
        node.close();
        waitUntil(isTerminated::get);

        permit.settle("usd", 3);
        assertThat(logMessages)
                .anyMatch(message -> message.startsWith("SEVERE") && message.contains("2 usd on quota 'q' for 'acme'"));
    }

    /** The clock is stopped, so the waiter never polls. */
    @ParameterizedTest
    @EnumSource
    void releaseWakesWaiterOnAnotherNode(TestDatabase database) {
        nodes.useManualTime();
        Quotas firstNode = nodes.startNode(database, "total.concurrency: 1");
        Quotas secondNode = nodes.startNode(database, "total.concurrency: 1");
        Permit running = firstNode.acquire(REQUEST);
        CompletableFuture<Permit> waiter = secondNode.acquireAsync(REQUEST);
        awaitWaiter(database);
        running.close();
        waiter.join().close();
    }

    private void awaitWaiter(TestDatabase database) {
        waitUntil(() -> nodes.countRows(database, "usage WHERE OCTET_LENGTH(waiters) > 0") == 1);
    }

    @ParameterizedTest
    @EnumSource
    void cancelledWaiterBlocksNoCall(TestDatabase database) {
        nodes.useManualTime();
        Quotas firstNode = nodes.startNode(database, "total.concurrency: 1");
        Quotas secondNode = nodes.startNode(database, "total.concurrency: 1");
        Permit running = firstNode.acquire(REQUEST);
        CompletableFuture<Permit> waiter = secondNode.acquireAsync(REQUEST);
        awaitWaiter(database);
        waiter.cancel(false);
        running.close();
        assertThat(tryCall(firstNode, REQUEST)).isTrue();
    }

    @ParameterizedTest
    @EnumSource
    void nodeSaturatingSlotsDoesNotStarveOthers(TestDatabase database) {
        assertNoStarvation(database, "total.concurrency: 1", REQUEST, REQUEST);
    }

    @ParameterizedTest
    @EnumSource
    void smallCallsDoNotStarveLargeCallOnAnotherNode(TestDatabase database) {
        assertNoStarvation(
                database, "total.rate: 100 tokens/100ms", REQUEST.cost("tokens", 5), REQUEST.cost("tokens", 80));
    }

    @ParameterizedTest
    @EnumSource
    void lightTenantWaitsBehindFewFloodCallsOnThreeNodes(TestDatabase database) {
        List<Quotas> cluster = Stream.generate(
                        () -> nodes.startNode(database, "total.rate: 100/s burst 5", "max-wait: 5min"))
                .limit(3)
                .toList();
        AtomicInteger floodAdmissionCount = new AtomicInteger();
        List<CompletableFuture<Void>> flood = IntStream.range(0, 1500)
                .mapToObj(call -> cluster.get(call % 3)
                        .acquireAsync(REQUEST.key("flood"))
                        .thenRun(floodAdmissionCount::incrementAndGet))
                .toList();

        int[] overtakeCounts = IntStream.range(0, 15)
                .map(call -> {
                    int initialCount = floodAdmissionCount.get();
                    waitUntil(() -> floodAdmissionCount.get() > initialCount + 3);
                    int before = floodAdmissionCount.get();
                    cluster.get(call % 3).acquire(REQUEST.key("light")).close();
                    return floodAdmissionCount.get() - before;
                })
                .sorted()
                .toArray();

        assertThat(overtakeCounts[overtakeCounts.length / 2]).isLessThan(10);
        assertThat(flood).anyMatch(call -> !call.isDone());
    }

    private void assertNoStarvation(TestDatabase database, String limit, QuotaRequest flood, QuotaRequest light) {
        Quotas floodNode = nodes.startNode(database, limit);
        Quotas lightNode = nodes.startNode(database, limit);
        AtomicBoolean done = new AtomicBoolean();
        AtomicInteger floodAdmissionCount = new AtomicInteger();
        runInParallel(9, thread -> {
            while (thread > 0 && !done.get()) {
                floodNode.acquire(flood).close();
                floodAdmissionCount.incrementAndGet();
            }
            try {
                for (int call = 0; thread == 0 && call < 5; call++) {
                    int before = floodAdmissionCount.get();
                    waitUntil(() -> floodAdmissionCount.get() > before + 20);
                    lightNode.acquire(light.maxWait(Duration.ofSeconds(20))).close();
                }
            } finally {
                done.set(true);
            }
        });
        assertThat(lightNode.stats("q").admitted(Priority.NORMAL)).isEqualTo(5);
    }

    @ParameterizedTest
    @EnumSource
    void resetAndPausePropagateToOtherNodes(TestDatabase database) {
        nodes.useManualTime();
        Quotas firstNode = nodes.startNode(database, "total.rate: 1/min", "max-wait: 1h");
        Quotas secondNode = nodes.startNode(database, "total.rate: 1/min", "max-wait: 1h");
        firstNode.acquire(REQUEST).close();
        CompletableFuture<Permit> waiter = secondNode.acquireAsync(REQUEST);
        awaitWaiter(database);
        firstNode.resetAllUsage("q");
        waiter.join().close();

        firstNode.set("q", "mode", "paused");
        waitUntil(() -> "paused".equals(secondNode.snapshot("q").settings().get("mode")));
        waitUntil(() -> nodes.stores.stream().allMatch(store -> store.health().nodes() == 2));
    }

    @ParameterizedTest
    @EnumSource
    void clockSkewGrantsNoExtraCapacity(TestDatabase database) {
        assertThat(tryCall(nodes.startNode(database, "total.rate: 1/h"), REQUEST))
                .isTrue();
        ManualTimeSource skewedClock = new ManualTimeSource(Instant.now().plus(Duration.ofDays(400)));
        nodes.quotasCustomizer = builder -> builder.timeSource(skewedClock);
        assertThat(tryCall(nodes.startNode(database, "total.rate: 1/h"), REQUEST))
                .isFalse();
        assertThat(Long.parseLong(database.executeSql("SELECT fresh_at FROM " + nodes.prefix + "usage")
                                .get(0))
                        / 1_000_000)
                .isCloseTo(Instant.now().plus(Duration.ofHours(1)).getEpochSecond(), within(300L));
    }

    @ParameterizedTest
    @EnumSource
    void worksWithExhaustedPoolAndJoinsNoTransaction(TestDatabase database) throws SQLException {
        HikariDataSource pool = nodes.createPool(database.getUrl());
        pool.setMaximumPoolSize(2);
        pool.setAutoCommit(false);
        pool.setTransactionIsolation("TRANSACTION_SERIALIZABLE");
        Quotas node = nodes.startNode(pool, "total.rate: 5/month");
        try (Connection applicationConnection = pool.getConnection()) {
            assertThat(tryCall(node, REQUEST)).isTrue();
            applicationConnection.rollback();
        }
        assertThat(getTotalUsed(nodes.startNode(database, "total.rate: 5/month")))
                .isEqualTo(1);
    }

    @Test
    void restoresSessionSettingsOfReturnedConnection() throws SQLException {
        HikariDataSource pool = nodes.createPool(TestDatabase.MARIADB.getUrl());
        pool.setMaximumPoolSize(1);
        pool.setConnectionInitSql("SET SESSION wait_timeout = 777");
        nodes.startNode(pool, "total.rate: 5/month").close();
        try (Connection connection = pool.getConnection();
                Statement statement = connection.createStatement();
                ResultSet settings =
                        statement.executeQuery("SELECT CONCAT_WS(' ', @aq_wait, @@wait_timeout, @@autocommit + 0)")) {
            settings.next();
            assertThat(settings.getString(1)).isEqualTo("777 777 1");
            ResultSet isolation = statement.executeQuery("SHOW SESSION VARIABLES LIKE 't%_isolation'");
            isolation.next();
            assertThat(isolation.getString(2)).isEqualTo("REPEATABLE-READ");
        }
    }
}
