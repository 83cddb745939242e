package dev.agentquota.store.redis;

import static dev.agentquota.store.redis.RedisTestNodes.REQUEST;
import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Balance;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.store.redis.support.FaultInjectingProxy;
import dev.agentquota.store.redis.support.FaultInjectingProxy.Fault;
import dev.agentquota.store.redis.support.RedisServer;
import java.io.IOException;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.LocalDate;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.locks.LockSupport;
import java.util.logging.Logger;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Tests that, with default settings, no Redis failure makes spent budget available again. */
@Timeout(120)
@Tag("integration")
class RedisBudgetFaultsTest {
    private static final String BUDGET = "per-key.rate: 90 usd/month";
    private static final QuotaRequest ACME = REQUEST.key("acme");

    @RegisterExtension
    final RedisTestNodes nodes = new RedisTestNodes();

    private final RedisServer server = nodes.closeAfterTest(RedisServer.startStandalone());

    @BeforeEach
    void useShortTimeout() {
        nodes.storeSettings = store -> store.timeout(Duration.ofMillis(700));
    }

    private static void spendUsd(Quotas node, double usd) {
        node.acquire(ACME.cost("usd", usd)).close();
    }

    private static Reason getRefusalReason(Quotas node) {
        return node.tryAcquire(ACME.cost("usd", 1)).refusal().orElseThrow().reason();
    }

    private static BigDecimal getLedgerUsd(Quotas node) {
        return node.spendReport("q", LocalDate.MIN, LocalDate.MAX).get(0).amount("usd");
    }

    @Test
    void newNodeRefusesUncachedBudgetDuringOutage() throws IOException {
        Quotas oldNode = nodes.startNode(server.getUri(), BUDGET);
        spendUsd(oldNode, 90);
        oldNode.close();
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas newNode = nodes.startNode(proxy.getUri(), BUDGET);

        proxy.stallTraffic();
        assertThat(getRefusalReason(newNode)).isEqualTo(Reason.STORE_UNAVAILABLE);
        assertThatThrownBy(() -> newNode.acquire(ACME.cost("usd", 1).maxWait(Duration.ofMillis(50))))
                .isInstanceOfSatisfying(
                        QuotaExceededException.class,
                        refusal -> assertThat(refusal.reason()).isEqualTo(Reason.STORE_UNAVAILABLE));
        assertThatThrownBy(() -> newNode.balance("q", "acme", "usd")).isInstanceOf(IllegalStateException.class);
        proxy.resumeTraffic();
        nodes.awaitConnected(newNode);

        assertThat(getRefusalReason(newNode)).isEqualTo(Reason.LIMIT);
    }

    @Test
    void settlementDuringOutageIsFlushedWithLedgerEntry() throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas node = nodes.startNode(proxy.getUri(), BUDGET);
        Permit permit = node.acquire(ACME.cost("usd", 1));
        proxy.stallTraffic();
        nodes.awaitDisconnected(node);

        permit.settle("usd", 89.5);
        permit.close();
        assertThat(getRefusalReason(node)).isEqualTo(Reason.STORE_UNAVAILABLE);
        proxy.resumeTraffic();
        nodes.awaitConnected(node);

        assertThat(node.balance("q", "acme", "usd").spent()).isEqualByComparingTo("89.5");
        assertThat(getLedgerUsd(node)).isEqualByComparingTo("89.5");
    }

    @Test
    void closeDuringOutageWaitsToFlushSettlements() throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas node = nodes.startNode(proxy.getUri(), BUDGET);
        Permit permit = node.acquire(ACME.cost("usd", 1));
        proxy.stallTraffic();
        nodes.awaitDisconnected(node);
        permit.settle("usd", 4.5);
        permit.close();

        CompletableFuture<Void> shutdown = CompletableFuture.runAsync(node::close);
        waitUntil(() -> getRefusalReason(node) == Reason.SHUTDOWN);
        assertThat(shutdown).failsWithin(Duration.ofMillis(500));
        proxy.resumeTraffic();
        shutdown.join();

        Quotas nextNode = nodes.startNode(server.getUri(), BUDGET);
        assertThat(nextNode.balance("q", "acme", "usd").spent()).isEqualByComparingTo("4.5");
        assertThat(getLedgerUsd(nextNode)).isEqualByComparingTo("4.5");
    }

    @Test
    void closeDuringOutageWaitsToFlushLocalAdmissions() throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas node = nodes.startNode(proxy.getUri(), "per-key.rate: 2/month");
        node.acquire(ACME).close();
        proxy.stallTraffic();
        nodes.awaitDisconnected(node);
        node.acquire(ACME).close();

        CompletableFuture<Void> shutdown = CompletableFuture.runAsync(node::close);
        waitUntil(() -> getRefusalReason(node) == Reason.SHUTDOWN);
        assertThat(shutdown).failsWithin(Duration.ofMillis(500));
        proxy.resumeTraffic();
        shutdown.join();

        assertThat(getRefusalReason(nodes.startNode(server.getUri(), "per-key.rate: 2/month")))
                .isEqualTo(Reason.LIMIT);
    }

    @Test
    void closeLogsUnflushedSpendWhileCallStillRuns() throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas node = nodes.startNode(proxy.getUri(), BUDGET, "total.concurrency: 2");
        Permit running = node.acquire(ACME.cost("usd", 1));
        Permit ended = node.acquire(ACME.cost("usd", 1));
        proxy.stallTraffic();
        nodes.awaitDisconnected(node);
        ended.settle("usd", 4.5);
        ended.close();
        List<String> logMessages = new CopyOnWriteArrayList<>();
        Logger log = Logger.getLogger(RedisStore.class.getName());
        log.setFilter(record -> logMessages.add(record.getMessage()));
        nodes.closeAfterTest(() -> log.setFilter(null));

        node.close();
        QuotaIntegration.of(node).getStore().close();

        assertThat(logMessages).anyMatch(line -> line.contains("4.5 usd on quota 'q' for 'acme'"));
        proxy.resumeTraffic();
        running.close();
    }

    @Test
    void callEndingMoreThanOneLeaseAfterCloseIsSettled() {
        nodes.storeSettings = store -> store.lease(Duration.ofSeconds(1));
        Quotas node = nodes.startNode(server.getUri(), BUDGET);
        Permit permit = node.acquire(ACME.cost("usd", 1));

        node.close();
        LockSupport.parkNanos(Duration.ofMillis(1600).toNanos());
        permit.settle("usd", 4.5);
        permit.close();
        QuotaIntegration.of(node).getStore().close();

        assertThat(getLedgerUsd(nodes.startNode(server.getUri(), BUDGET))).isEqualByComparingTo("4.5");
    }

    @ParameterizedTest
    @EnumSource(names = {"CLOSE_BEFORE_REPLY", "LOSE_REPLY", "HOLD_REQUEST"})
    void inDoubtCallOrCreditIsAppliedOnce(Fault fault) throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas node = nodes.startNode(proxy.getUri(), BUDGET);

        proxy.injectFaultOnRequest(":usage:q", fault);
        CompletableFuture<Permit> waiter = node.acquireAsync(ACME.cost("usd", 3, 40));
        waitUntil(() -> waiter.isDone() || node.snapshots().get(0).waiting().get(Priority.NORMAL) == 1);
        proxy.resumeTraffic();
        Permit permit = waiter.join();
        proxy.injectFaultOnRequest(":journal", fault);
        permit.close();
        node.snapshot("q", "acme");
        proxy.resumeTraffic();
        nodes.awaitConnected(node);
        proxy.injectFaultOnRequest(":ids:q", fault);
        try {
            node.credit("q", "acme", "5 usd", "payment");
        } catch (IllegalStateException unconfirmed) {
            assertThat(unconfirmed).hasMessageContaining("unknown");
        }
        proxy.resumeTraffic();
        nodes.awaitConnected(node);
        proxy.deliverHeldRequest();
        node.credit("q", "acme", "5 usd", "payment");

        Balance balance = node.balance("q", "acme", "usd");
        assertThat(List.of(balance.spent(), balance.held(), balance.credit(), getLedgerUsd(node)))
                .map(BigDecimal::intValueExact)
                .containsExactly(3, 0, 5, 3);
    }

    @Test
    void nodesRestoreMaxSpendAndMinCreditAfterDataLoss() {
        Quotas firstNode = nodes.startNode(server.getUri(), BUDGET);
        Quotas secondNode = nodes.startNode(server.getUri(), BUDGET);
        Quotas uncachedNode = nodes.startNode(server.getUri(), BUDGET);
        nodes.awaitConnected(firstNode, secondNode, uncachedNode);
        firstNode.credit("q", "acme", "10 usd", "payment");
        spendUsd(firstNode, 30);
        spendUsd(secondNode, 67);
        secondNode.snapshot("q", "acme");
        nodes.awaitConnected(firstNode, secondNode, uncachedNode);

        server.kill();
        server.start();
        assertThatThrownBy(() -> uncachedNode.acquire(ACME.cost("usd", 4)))
                .isInstanceOfSatisfying(
                        QuotaExceededException.class,
                        refusal -> assertThat(refusal.balance().orElseThrow().remaining())
                                .isEqualByComparingTo("3"));
    }

    @Test
    void detectsFlushAllBeforeNextCall() {
        Quotas node = nodes.startNode(server.getUri(), BUDGET);
        spendUsd(node, 90);
        node.snapshot("q", "acme");
        server.sendCommand("FLUSHALL");

        assertThatThrownBy(() -> spendUsd(node, 1))
                .isInstanceOf(QuotaExceededException.class)
                .hasMessageContaining("90 usd/month");
    }

    @Test
    void denyModeKeepsWaitersQueuedDuringOutage() throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas node = nodes.startNode(proxy.getUri(), "total.concurrency: 1", "on-store-failure: deny");
        Permit first = node.acquire(REQUEST);
        List<CompletableFuture<Void>> calls = Stream.generate(
                        () -> node.acquireAsync(REQUEST.maxWait(Duration.ofMinutes(1)))
                                .thenAccept(Permit::close))
                .limit(100)
                .toList();

        proxy.stallTraffic();
        first.close();
        nodes.awaitDisconnected(node);
        assertThat(calls).noneMatch(CompletableFuture::isDone);
        proxy.resumeTraffic();

        assertThat(calls).allSatisfy(call -> assertThat(call).succeedsWithin(Duration.ofMinutes(1)));
    }

    @Test
    void allowModeAdmissionsAreChargedToBudgetAndCredit() throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas node = nodes.startNode(proxy.getUri(), "per-key.rate: 1 usd/month", "on-store-failure: allow");
        node.credit("q", "acme", "20 usd", "payment");
        proxy.stallTraffic();
        nodes.awaitDisconnected(node);

        spendUsd(node, 3);
        spendUsd(node, 3);
        proxy.resumeTraffic();
        nodes.awaitConnected(node);

        Balance balance = node.balance("q", "acme", "usd");
        assertThat(List.of(balance.spent(), balance.credit(), getLedgerUsd(node)))
                .map(BigDecimal::intValueExact)
                .containsExactly(6, 15, 6);
    }

    @Test
    void nonMonetaryLimitsFallBackToLocalShare() throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas node = nodes.startNode(proxy.getUri(), "total.rate: 5/month");
        proxy.stallTraffic();

        assertThat(RedisTestNodes.countAdmitted(node, REQUEST, 9)).isEqualTo(5);
    }
}
