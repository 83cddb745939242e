package dev.agentquota.store.redis;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Balance;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.Quotas;
import dev.agentquota.SpendBy;
import dev.agentquota.store.redis.connection.RedisConnectionManager;
import dev.agentquota.store.redis.support.RedisServer;
import io.lettuce.core.RedisClient;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.codec.ByteArrayCodec;
import java.io.IOException;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Migrates format-1-money.txt, whose header lists the calls that produced it. */
@Timeout(120)
@Tag("integration")
class RedisMigrationTest {
    private static final String DUMP = "format-1-money.txt";
    private static final String OLD_NODES_KEY = "agent-quota:v1:{shard}:nodes";
    private static final LocalDate TODAY = LocalDate.of(2024, 1, 10);

    @RegisterExtension
    final RedisTestNodes nodes = new RedisTestNodes();

    private final RedisServer server = nodes.closeAfterTest(RedisServer.startStandalone());
    private final RedisCommands<byte[], byte[]> redis =
            nodes.createClient(server.getUri()).connect(ByteArrayCodec.INSTANCE).sync();
    private final ManualTimeSource time = new ManualTimeSource(Instant.parse("2024-01-10T12:01:00Z"));
    private final List<String> alertedKeys = new CopyOnWriteArrayList<>();

    @BeforeEach
    void loadDump() throws IOException {
        Format1Fixture.loadDump(DUMP, redis);
        nodes.storeSettings =
                store -> store.prefix("agent-quota").clientClock(true).lease(Duration.ofMillis(500));
        nodes.quotaSettings = builder -> builder.timeSource(time)
                .onBudgetAlert(alert -> alertedKeys.add(alert.key()))
                .quota("budget", q -> q.totalRate("1000 usd/month").perKeyRate("10 usd/month"))
                .quota("prepaid", q -> q.perKeyRate("0 usd/month"))
                .quota(
                        "sharded",
                        q -> q.perKeyRate("20 usd/week, 1000 tokens/min").set("shard", "models"));
    }

    private static String formatAmounts(BigDecimal... amounts) {
        return Stream.of(amounts)
                .map(amount -> amount.stripTrailingZeros().toPlainString())
                .collect(Collectors.joining(" "));
    }

    /** Returns spent, held, credit and remaining. */
    private static String describeBalance(Quotas node, String quota, String key) {
        Balance balance = node.balance(quota, key, "usd");
        return formatAmounts(balance.spent(), balance.held(), balance.credit(), balance.remaining());
    }

    private static List<String> describeReport(Quotas node, String quota, LocalDate day) {
        return node.spendReport(quota, day, day, SpendBy.KEY, SpendBy.AGENT).stream()
                .map(row ->
                        row.key() + " " + row.agent() + " " + formatAmounts(row.amount("usd"), row.amount("requests")))
                .toList();
    }

    private static void assertMigrated(Quotas node) {
        assertThat(describeBalance(node, "budget", null)).isEqualTo("56.250000001 0 0 943.749999999");
        assertThat(describeBalance(node, "budget", "acme")).isEqualTo("3.75 0 0 6.25");
        assertThat(describeBalance(node, "budget", "a}b:{c}")).isEqualTo("0.000000001 0 0 9.999999999");
        assertThat(describeBalance(node, "budget", "credited")).isEqualTo("14 0 16 16");
        assertThat(describeBalance(node, "budget", "raised")).isEqualTo("30 0 0 20");
        assertThat(describeBalance(node, "prepaid", "ada")).isEqualTo("1 0 3 3");
        assertThat(describeBalance(node, "prepaid", "rich")).isEqualTo("0 0 10000000 10000000");
        assertThat(describeBalance(node, "prepaid", "empty")).isEqualTo("1 0 0 0");
        assertThat(describeBalance(node, "sharded", "acme")).isEqualTo("7 0 0 13");
        assertThat(describeReport(node, "budget", TODAY.minusDays(1))).containsExactly("acme writer 1.25 1");
        assertThat(describeReport(node, "budget", TODAY))
                .map(row -> row.replace("null", ""))
                .containsExactlyInAnyOrder(
                        "acme  2.5 1", "a}b:{c}  0.000000001 1", "alerted  8.5 1", "credited  14 1", "raised  30 1");
        assertThat(describeReport(node, "sharded", TODAY))
                .singleElement()
                .asString()
                .endsWith(" 7 1");
        assertThat(node.snapshot("budget").overrides())
                .extracting(QuotaSnapshot.Overridden::setting)
                .contains("max-wait");
        assertThat(node.credit("budget", "credited", "20 usd", "pay-1")).isFalse();
        assertThat(node.credit("prepaid", "ada", "-1 usd", "refund-2")).isFalse();
        assertThat(node.credit("prepaid", "rich", "10000000 usd", "pay:{3}%")).isFalse();
    }

    @Test
    void keepsAllDataAndReleasesHoldsOnce() {
        Quotas node = nodes.startNode(server.getUri());
        assertMigrated(node);

        node.acquire(QuotaRequest.of("budget").key("acme").cost("usd", 1));
        assertThat(describeBalance(nodes.startNode(server.getUri()), "budget", "acme"))
                .isEqualTo("3.75 1 0 5.25");
    }

    @Test
    void doesNotRaiseAnAlertAgain() {
        Quotas node = nodes.startNode(server.getUri());

        node.acquire(QuotaRequest.of("budget").key("alerted").cost("usd", 0.1)).close();
        node.acquire(QuotaRequest.of("budget").key("acme").cost("usd", 5)).close();

        RedisServer.waitUntil(() -> !alertedKeys.isEmpty());
        assertThat(alertedKeys).containsExactly("acme");
    }

    @Test
    void nodesThatStartTogetherMigrateOnce() {
        Stream.generate(() -> CompletableFuture.supplyAsync(
                        () -> {
                            RedisClient client = RedisClient.create(server.getUri());
                            RedisStore.Builder store = RedisStore.using(client)
                                    .timeout(RedisServer.TIMEOUT)
                                    .afterClose(client::shutdown);
                            nodes.storeSettings.accept(store);
                            return Quotas.builder()
                                    .timeSource(time)
                                    .store(store.build())
                                    .build();
                        },
                        Thread::startVirtualThread))
                .limit(3)
                .toList()
                .forEach(node -> node.join().close());

        assertMigrated(nodes.startNode(server.getUri()));
    }

    /** Each step stops when Redis rejects one of its commands. */
    @ParameterizedTest
    @ValueSource(strings = {"scan", "zadd", "hset", "hscan", "hmget", "renamenx", "unlink", "pttl"})
    void resumesAfterInterruption(String rejectedCommand) {
        server.sendCommand("ACL SETUSER default -" + rejectedCommand);
        Quotas interruptedNode = nodes.startNode(server.getUri());
        assertThat(interruptedNode
                        .tryAcquire(QuotaRequest.of("budget").key("acme").cost("usd", 1))
                        .admitted())
                .isFalse();
        interruptedNode.close();
        server.sendCommand("ACL SETUSER default +" + rejectedCommand);

        assertMigrated(nodes.startNode(server.getUri()));
    }

    @Test
    void migratesEveryShardOfACluster() throws IOException {
        List<RedisServer> cluster = RedisServer.startCluster();
        cluster.forEach(nodes::closeAfterTest);
        try (RedisClusterClient client =
                RedisClusterClient.create(cluster.getFirst().getUri())) {
            Format1Fixture.loadDump(
                    DUMP, client.connect(ByteArrayCodec.INSTANCE).sync());
        }

        assertMigrated(nodes.startNodeOnCluster(cluster.getFirst().getUri()));
    }

    @Test
    void failsStartupWhileAnOldNodeIsAlive() {
        server.sendCommand("ZADD " + OLD_NODES_KEY + " 1 42");
        long keyCount = redis.dbsize();

        assertThatThrownBy(() -> nodes.startNode(server.getUri())).hasMessageContaining("strategy: Recreate");
        assertThat(redis.dbsize()).isEqualTo(keyCount);

        server.sendCommand("PEXPIRE " + OLD_NODES_KEY + " 300");
        assertMigrated(nodes.startNode(server.getUri()));
    }

    @Test
    void leavesOnlyValuesOnWhichOldScriptsFail() {
        nodes.startNode(server.getUri());

        List<String> oldKeys = redis.keys("agent-quota:v1:*").stream()
                .map(key -> new String(key, UTF_8))
                .toList();
        assertThat(oldKeys)
                .containsExactlyInAnyOrder(
                        OLD_NODES_KEY,
                        "agent-quota:v1:{shard}:usage:budget",
                        "agent-quota:v1:{shard}:usage:prepaid",
                        "agent-quota:v1:{shard-models}:usage:sharded");
        assertThat(oldKeys)
                .allSatisfy(key -> assertThat(redis.get(RedisConnectionManager.toBytes(key)))
                        .asString(UTF_8)
                        .isEqualTo("v2"));
    }
}
