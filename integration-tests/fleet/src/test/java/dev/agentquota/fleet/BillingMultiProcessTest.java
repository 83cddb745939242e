package dev.agentquota.fleet;

import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Balance;
import dev.agentquota.Quotas;
import dev.agentquota.SpendBy;
import dev.agentquota.SpendRow;
import dev.agentquota.UsagePage;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.store.jdbc.support.DatabaseServer;
import dev.agentquota.store.jdbc.support.PostgresServer;
import dev.agentquota.store.redis.support.FaultInjectingProxy;
import dev.agentquota.store.redis.support.RedisServer;
import java.io.IOException;
import java.math.BigDecimal;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/**
 * Injects a sequence of faults while several JVMs spend on one database or Redis, and redeploys them after each fault. Compares
 * every record, total and balance with the calls that the JVMs printed. {@code -Dfleet.kills=300}
 * raises the kill count.
 */
@Tag("integration")
class BillingMultiProcessTest {
    private static final int KILL_COUNT = Integer.getInteger("fleet.kills", 2);
    private static final LocalDate LAST_DAY = LocalDate.of(9999, 1, 1);

    /**
     * A {@link BillingWorker} process. Its private key is derived from {@code nodeIndex}, so no other running node has cached
     * it.
     */
    private final class Node {
        final Process process;
        final Thread reader;
        final Set<String> startedIds = ConcurrentHashMap.newKeySet();
        final AtomicInteger requestedCount = new AtomicInteger();
        final AtomicInteger endedCallCount = new AtomicInteger();

        Node(int nodeIndex) throws IOException {
            process = WorkerCluster.launchJvm(BillingWorker.class, url, "node" + nodeIndex);
            reader = new Thread(() -> process.inputReader().lines().forEach(this::readLine));
            reader.start();
        }

        private void readLine(String line) {
            String[] fields = line.split(" ", -1);
            switch (fields[0]) {
                case "requested" -> requestedCount.incrementAndGet();
                case "started" -> {
                    startedIds.add(fields[2]);
                    keysByStartedId.put(fields[2], fields[1]);
                }
                case "confirmed" -> {
                    confirmedIds.add(fields[2]);
                    endedCallCount.incrementAndGet();
                }
                case "small" -> smallCallCounts.merge(fields[1], 1, Integer::sum);
                default -> {
                    if (line.matches("(WARNING|SEVERE|Exception).*")) {
                        System.out.println(process.pid() + ": " + line);
                    }
                }
            }
        }

        void awaitCalls() {
            int before = endedCallCount.get();
            waitUntil(() -> endedCallCount.get() > before + 10);
        }

        void stopGracefully() throws Exception {
            process.getOutputStream().close();
            waitUntil(() -> !process.isAlive());
            reader.join();
            assertThat(process.exitValue()).isZero();
            confirmedIds.addAll(startedIds);
        }

        /** Kills through the process handle, because {@link Process#destroyForcibly} would discard unread output. */
        void killProcess() throws InterruptedException {
            process.toHandle().destroyForcibly();
            reader.join();
            interruptedRequestCount += requestedCount.get() - startedIds.size();
        }
    }

    private final Map<String, String> keysByStartedId = new ConcurrentHashMap<>();
    /** The reservations whose settlement a node saw confirmed, or sent before it stopped gracefully. */
    private final Set<String> confirmedIds = ConcurrentHashMap.newKeySet();

    private final Map<String, Integer> smallCallCounts = new ConcurrentHashMap<>();
    /** The requests of killed nodes that did not start. The store may have granted them. */
    private int interruptedRequestCount;

    private String url;
    private final List<Node> nodes = new ArrayList<>();
    private final Random random = new Random(1);
    private DatabaseServer server;
    private FaultInjectingProxy proxy;

    @AfterEach
    void stopProcesses() {
        nodes.forEach(node -> node.process.destroyForcibly());
        if (proxy != null) {
            proxy.close();
        }
        if (server != null) {
            server.close();
        }
    }

    @Test
    void chargesEachCallExactlyOnceOnPostgres() throws Throwable {
        server = DatabaseServer.startPostgres();
        verifyDatabaseFaults("PostgreSQL", "shared");
    }

    @Test
    void chargesEachCallExactlyOnceOnMariaDb() throws Throwable {
        server = DatabaseServer.startMariaDb();
        verifyDatabaseFaults("MariaDB", "COMMIT");
    }

    /** {@code commitMarker} is text in the request that commits a batch. */
    private void verifyDatabaseFaults(String database, String commitMarker) throws Throwable {
        proxy = new FaultInjectingProxy(server.port);
        url = server.getUrl(proxy.getPort());
        verifyFault(database + ": dropped connections and lost replies", () -> {
            for (int i = 0; i < 3; i++) {
                server.dropConnections();
                awaitCalls();
                proxy.injectFaultOnRequest(commitMarker, FaultInjectingProxy.Fault.CLOSE_BEFORE_REPLY);
                awaitCalls();
            }
        });
        verifyFault(database + ": a crash of the database, then a stall", () -> {
            server.crash();
            server.start();
            awaitCalls();
            proxy.injectFaultOnRequest(commitMarker, FaultInjectingProxy.Fault.LOSE_REPLY);
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(1500));
            proxy.resumeTraffic();
        });
        verifyFault(database + ": kill -9, " + KILL_COUNT + " times", this::killNodes);
    }

    @Test
    void chargesEachCallExactlyOnceWhenStaleStandbyIsPromoted() throws Throwable {
        server = DatabaseServer.startPostgres();
        try (PostgresServer standby = PostgresServer.startStandbyOf(server)) {
            url = standby.getFailoverUrl(server.port);
            verifyFault("PostgreSQL: a promoted standby", () -> {
                standby.stopReplication();
                awaitCalls();
                server.crash();
                standby.promoteToPrimary();
            });
        }
    }

    @Test
    void chargesEachCallExactlyOnceOnRedis() throws Throwable {
        try (RedisServer redis = RedisServer.startStandalone()) {
            url = redis.getUri();
            // A node sends only its own writes again, so a loss comes before any node has been replaced.
            verifyFault("Redis: an empty restart, an older snapshot, and maxmemory", () -> {
                redis.kill();
                redis.start();
                awaitCalls();
                redis.sendCommand("SAVE");
                awaitCalls();
                redis.kill();
                redis.start();
                awaitCalls();
                redis.sendCommand("CONFIG SET maxmemory 1");
                LockSupport.parkNanos(TimeUnit.SECONDS.toNanos(1));
                redis.sendCommand("CONFIG SET maxmemory 0");
            });
            verifyFault("Redis: kill -9, " + KILL_COUNT + " times", this::killNodes);
        }
    }

    @Test
    void chargesEachCallExactlyOnceWhenSentinelPromotesStaleReplica() throws Throwable {
        try (RedisServer primary = RedisServer.startStandalone();
                RedisServer replica = RedisServer.startStandalone("--replicaof", "127.0.0.1", "" + primary.port);
                RedisServer sentinel = RedisServer.startSentinelWithReplica("main", primary, replica)) {
            url = "redis-sentinel://127.0.0.1:" + sentinel.port + "#main";
            verifyFault("Redis: a Sentinel failover", () -> {
                primary.sendCommand("ACL SETUSER default -psync -sync");
                primary.sendCommand("CLIENT KILL TYPE replica");
                awaitCalls();
                primary.kill();
            });
        }
    }

    private void killNodes() throws Exception {
        for (int killIndex = 0; killIndex < KILL_COUNT; killIndex++) {
            int nodeIndex = random.nextInt(nodes.size());
            nodes.get(nodeIndex).awaitCalls();
            LockSupport.parkNanos(random.nextInt(50_000_000));
            nodes.get(nodeIndex).killProcess();
            nodes.set(nodeIndex, new Node(nodeIndex));
        }
    }

    private void awaitCalls() {
        nodes.forEach(Node::awaitCalls);
    }

    private void verifyFault(String fault, ThrowingCallable action) throws Throwable {
        nodes.add(new Node(0));
        nodes.add(new Node(1));
        awaitCalls();
        action.call();
        awaitCalls();
        for (Node node : nodes) {
            node.stopGracefully();
        }
        nodes.clear();
        try (Quotas observer = BillingWorker.createQuotas(url)) {
            assertBudgets(fault, observer);
        }
    }

    /**
     * Asserts that each call that started is charged once: at its cost, or at its estimate if its node was killed before the settlement was confirmed. Balances and totals must equal the records exactly.
     */
    private void assertBudgets(String fault, Quotas observer) {
        waitUntil(() -> observer.balance("large", null, "usd").held().signum() == 0
                && observer.snapshot("large").total().get(1).used() == 0);
        List<UsageRecord> charges = listCharges(observer);
        Map<String, BigDecimal> chargesById = new HashMap<>();
        for (UsageRecord record : charges) {
            chargesById.merge(record.reservationId(), record.amount("usd"), BigDecimal::add);
            assertThat(record.key()).isEqualTo(keysByStartedId.getOrDefault(record.reservationId(), record.key()));
        }
        assertThat(chargesById.keySet()).as(fault).containsAll(keysByStartedId.keySet());
        chargesById.forEach((id, charge) -> assertThat(charge)
                .as(fault + ", reservation " + id)
                .isIn(
                        confirmedIds.contains(id)
                                ? List.of(BillingWorker.ACTUAL_USD)
                                : keysByStartedId.containsKey(id)
                                        ? List.of(BillingWorker.ESTIMATED_USD, BillingWorker.ACTUAL_USD)
                                        : List.of(BillingWorker.ESTIMATED_USD)));
        assertThat(chargesById.size() - keysByStartedId.size()).as(fault).isLessThanOrEqualTo(interruptedRequestCount);
        charges.stream().collect(Collectors.groupingBy(UsageRecord::key)).forEach((key, records) -> {
            BigDecimal charge = sumAmounts(records, record -> record.amount("usd"));
            BigDecimal creditPaid = sumAmounts(records, record -> record.creditAmount("usd"));
            Balance balance = observer.balance("large", key, "usd");
            List<SpendRow> report = observer.spendReport("large", key, LocalDate.EPOCH, LAST_DAY);
            assertThat(List.of(
                            balance.spent(),
                            balance.held(),
                            balance.credit(),
                            sumAmounts(report, row -> row.amount("usd")),
                            sumAmounts(report, row -> row.creditAmount("usd"))))
                    .as("%s: spent, held, credit, total and credit in the total of %s", fault, key)
                    .usingElementComparator(BigDecimal::compareTo)
                    .containsExactly(
                            charge,
                            BigDecimal.ZERO,
                            BillingWorker.PAYMENT_USD.subtract(creditPaid),
                            charge,
                            creditPaid);
        });
        BigDecimal totalCharge = sumAmounts(charges, record -> record.amount("usd"));
        assertThat(observer.balance("large", null, "usd").spent()).as(fault).isEqualByComparingTo(totalCharge);
        assertThat(sumAmounts(
                        observer.spendReport("large", LocalDate.EPOCH, LAST_DAY, SpendBy.DAY),
                        row -> row.amount("usd")))
                .as(fault)
                .isEqualByComparingTo(totalCharge);
        assertThat(smallCallCounts.values()).as(fault).allMatch(count -> count <= BillingWorker.SMALL_BUDGET);
        System.out.printf(
                "%s: %d calls so far, %d charged at their estimate, %s usd%n",
                fault,
                keysByStartedId.size(),
                chargesById.values().stream()
                        .filter(BillingWorker.ESTIMATED_USD::equals)
                        .count(),
                totalCharge);
    }

    private static List<UsageRecord> listCharges(Quotas observer) {
        List<UsageRecord> charges = new ArrayList<>();
        UsageQuery query = UsageQuery.all().limit(500);
        for (UsagePage page = observer.listUsage("large", query);
                !page.records().isEmpty();
                page = observer.listUsage("large", query.after(page.nextCursor()))) {
            page.records().stream()
                    .filter(record -> record.kind() != UsageRecord.Kind.CREDIT)
                    .forEach(charges::add);
        }
        return charges;
    }

    private static <T> BigDecimal sumAmounts(List<T> elements, Function<T, BigDecimal> toAmount) {
        return elements.stream().map(toAmount).reduce(BigDecimal.ZERO, BigDecimal::add);
    }
}
