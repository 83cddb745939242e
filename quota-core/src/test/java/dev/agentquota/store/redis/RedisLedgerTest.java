package dev.agentquota.store.redis;

import static dev.agentquota.store.redis.RedisTestNodes.REQUEST;
import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Permit;
import dev.agentquota.Quotas;
import dev.agentquota.UsagePage;
import dev.agentquota.UsageQuery;
import dev.agentquota.UsageRecord;
import dev.agentquota.store.redis.support.RedisServer;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests what is particular to the ledger on Redis: lost data, eviction, the key index, erasure and Redis Cluster. */
@Timeout(120)
@Tag("integration")
class RedisLedgerTest {
    private static final String BUDGET = "per-key.rate: 90 usd/month";
    private static final String PREPAID = "per-key.rate: 0 usd/month";

    @RegisterExtension
    final RedisTestNodes nodes = new RedisTestNodes();

    private final RedisServer server = nodes.closeAfterTest(RedisServer.startStandalone("--rdbcompression", "no"));

    @BeforeEach
    void useShortTimeout() {
        nodes.storeSettings = store -> store.timeout(Duration.ofSeconds(2));
    }

    private static void spendUsd(Quotas node, String key, double usd) {
        node.acquire(REQUEST.key(key).cost("usd", usd)).close();
    }

    private static BigDecimal getCredit(Quotas node) {
        return node.balance("q", "acme", "usd").credit();
    }

    private static BigDecimal getReportedUsd(Quotas node) {
        return node.spendReport("q", LocalDate.MIN, LocalDate.MAX).getFirst().amount("usd");
    }

    /** Restarts Redis from its last {@code SAVE}, if any, and waits until the nodes have sent their writes again. */
    private void restartServer(Quotas... runningNodes) {
        nodes.awaitConnected(runningNodes);
        server.kill();
        nodes.awaitDisconnected(runningNodes);
        server.start();
        nodes.awaitConnected(runningNodes);
    }

    @Test
    void paymentsCountOnceAfterAnEmptyRestart() {
        Quotas firstNode = nodes.startNode(server.getUri(), PREPAID);
        Quotas secondNode = nodes.startNode(server.getUri(), PREPAID);
        firstNode.credit("q", "acme", "1 usd", "pay-1");
        assertThat(getCredit(secondNode)).isEqualByComparingTo("1");
        firstNode.credit("q", "acme", "100 usd", "pay-2");

        restartServer(firstNode, secondNode);

        assertThat(secondNode.credit("q", "acme", "100 usd", "pay-2")).isFalse();
        assertThat(getCredit(secondNode)).isEqualByComparingTo("101");
    }

    @Test
    void olderSnapshotLosesNoSpendAndNoRecordAfterACursor() {
        Quotas node = nodes.startNode(server.getUri(), PREPAID);
        node.credit("q", "acme", "20 usd", "pay-1");
        spendUsd(node, "acme", 1);
        node.snapshot("q", "acme");
        server.sendCommand("SAVE");
        spendUsd(node, "acme", 14);
        node.credit("q", "acme", "100 usd", "pay-2");
        String cursor = node.listUsage("q", UsageQuery.all()).nextCursor();

        restartServer(node);
        spendUsd(node, "acme", 2);

        assertThat(getCredit(node)).isEqualByComparingTo("103");
        assertThat(getReportedUsd(node)).isEqualByComparingTo("17");
        assertThat(node.listUsage("q", UsageQuery.all()).records()).hasSize(5);
        assertThat(node.listUsage("q", UsageQuery.all().after(cursor))
                        .records()
                        .getLast()
                        .amount("usd"))
                .isEqualByComparingTo("2");
    }

    @Test
    void evictionPolicyFailsStartupOnlyWithACostBudget() {
        server.sendCommand("CONFIG SET maxmemory-policy allkeys-lru");

        assertThatThrownBy(() -> nodes.startNode(server.getUri(), "tiers.pro.rate: 90 usd/month"))
                .hasMessageContainingAll("allkeys-lru", "noeviction", "agent-quota.redis.allow-eviction");
        assertThat(nodes.startNode(server.getUri(), "total.rate: 90/month")
                        .tryAcquire(REQUEST)
                        .admitted())
                .isTrue();
        nodes.storeSettings = store -> store.allowEviction(true);
        spendUsd(nodes.startNode(server.getUri(), BUDGET), "acme", 1);
    }

    @Test
    void nodeThatStartedWithoutRedisUsesItOnlyOnceItDoesNotEvict() {
        RedisServer evictingServer =
                nodes.closeAfterTest(RedisServer.startStandalone("--maxmemory-policy", "volatile-lru"));
        evictingServer.kill();
        Quotas node = nodes.startNode(evictingServer.getUri(), BUDGET);

        evictingServer.start();
        // Each attempt reads the policy, as does each of these polls.
        long[] pollCount = {0};
        RedisServer.waitUntil(() -> evictingServer.getCommandCount("info") - pollCount[0]++ >= 4);
        assertThat(nodes.getStore(node).status().reachable()).isFalse();
        assertThat(node.tryAcquire(REQUEST.key("acme").cost("usd", 1)).admitted())
                .isFalse();

        evictingServer.sendCommand("CONFIG SET maxmemory-policy noeviction");
        nodes.awaitConnected(node);
        spendUsd(node, "acme", 1);
        assertThat(getReportedUsd(node)).isEqualByComparingTo("1");
    }

    @Test
    void readingOneKeyTransfersNothingOfOtherKeys() {
        Quotas node = nodes.startNode(server.getUri(), BUDGET);
        IntStream.range(0, 2000)
                .mapToObj(i ->
                        node.acquireAsync(REQUEST.key("k" + i).cost("usd", 1)).thenAccept(Permit::close))
                .toList()
                .forEach(call -> call.join());
        assertThat(getReportedUsd(node)).isEqualByComparingTo("2000");
        server.sendCommand("CONFIG RESETSTAT");

        assertThat(node.spendReport("q", "k1", LocalDate.MIN, LocalDate.MAX)
                        .getFirst()
                        .amount("usd"))
                .isEqualByComparingTo("1");
        assertThat(node.listUsage("q", UsageQuery.all().key("k1")).records()).hasSize(1);

        String stats = server.sendCommand("INFO everything");
        assertThat(stats).doesNotContain("cmdstat_hscan", "cmdstat_scan");
        assertThat(Pattern.compile("total_net_output_bytes:(\\d+)")
                        .matcher(stats)
                        .results()
                        .map(match -> Long.parseLong(match.group(1))))
                .singleElement()
                .matches(byteCount -> byteCount < 20_000);
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void keyIndexPagesThroughManyAppends(boolean newestFirst) {
        nodes.quotaSettings = quotas -> quotas.maxRecords(40);
        Quotas node = nodes.startNode(server.getUri(), "per-key.rate: 9000 usd/month");
        for (int usd = 1; usd <= 60; usd++) {
            spendUsd(node, usd % 2 == 0 ? "acme" : "acme2", usd);
            if (usd % 7 == 0) {
                getReportedUsd(node);
            }
        }
        UsageQuery query = (newestFirst ? UsageQuery.all().newestFirst() : UsageQuery.all())
                .key("acme")
                .limit(3);

        List<UsageRecord> records = new ArrayList<>();
        for (UsagePage page = node.listUsage("q", query);
                !page.records().isEmpty();
                page = node.listUsage("q", query.after(page.nextCursor()))) {
            records.addAll(page.records());
        }

        assertThat(newestFirst ? records.reversed() : records)
                .map(record -> record.amount("usd").intValueExact())
                .isEqualTo(IntStream.rangeClosed(11, 30).map(i -> 2 * i).boxed().toList());
    }

    @Test
    void erasureLeavesTheKeyNowhereInRedis() throws IOException {
        Quotas node = nodes.startNode(server.getUri(), BUDGET);
        node.credit("q", "erased-customer", "5 usd", "pay-1");
        spendUsd(node, "erased-customer", 80);
        Permit running = node.acquire(REQUEST.key("erased-customer").cost("usd", 3));
        waitUntil(() -> server.readSnapshot().contains("erased-customer"));

        node.eraseKey("q", "erased-customer");
        running.close();

        assertThat(getReportedUsd(node)).isEqualByComparingTo("83");
        assertThat(server.readSnapshot()).doesNotContain("erased-customer");
    }

    @Test
    void ledgerOfANamedShardOnAClusterIsExportedAndImported() throws IOException {
        List<RedisServer> cluster = RedisServer.startCluster();
        cluster.forEach(nodes::closeAfterTest);
        Quotas node =
                nodes.startNodeOnCluster(cluster.getFirst().getUri(), BUDGET, "shard: " + RedisServer.OTHER_SHARD);
        node.credit("q", "acme", "20 usd", "pay-1");
        spendUsd(node, "acme", 95);
        spendUsd(node, "a}b{", 2);
        node.correctSpend("q", "acme", "-1 usd", "ticket-1");
        node.eraseKey("q", "a}b{");
        ByteArrayOutputStream export = new ByteArrayOutputStream();
        node.exportState(export);

        Quotas target = nodes.startNode(server.getUri(), BUDGET);
        target.importState(new ByteArrayInputStream(export.toByteArray()));

        assertThat(target.balance("q", "acme", "usd")).isEqualTo(node.balance("q", "acme", "usd"));
        assertThat(getCredit(target)).isEqualByComparingTo("16");
        assertThat(getReportedUsd(target)).isEqualByComparingTo("96");
        assertThat(target.listUsage("q", UsageQuery.all()).records())
                .hasSize(3)
                .isEqualTo(node.listUsage("q", UsageQuery.all()).records());
        assertThat(target.credit("q", "acme", "20 usd", "pay-1")).isFalse();
    }
}
