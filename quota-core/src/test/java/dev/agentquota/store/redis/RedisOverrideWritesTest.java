package dev.agentquota.store.redis;

import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Quotas;
import dev.agentquota.spi.AuditRecord;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.store.redis.support.FaultInjectingProxy;
import dev.agentquota.store.redis.support.RedisServer;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Tests overrides that are written concurrently or during a Redis failure. */
@Timeout(120)
@Tag("integration")
class RedisOverrideWritesTest {
    @RegisterExtension
    final RedisTestNodes nodes = new RedisTestNodes();

    private final RedisServer server = nodes.closeAfterTest(RedisServer.startStandalone());

    @Test
    void writeReportedAsFailedIsNeverApplied() throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        nodes.storeSettings = store -> store.timeout(Duration.ofMillis(700));
        Quotas node = nodes.startNode(proxy.getUri(), "total.rate: 5/month");
        proxy.injectFaultOnRequest(":entries", FaultInjectingProxy.Fault.HOLD_REQUEST);
        assertThatThrownBy(() -> node.set("q", "mode", "paused")).hasMessageContaining("nothing was changed");
        proxy.deliverHeldRequest();
        proxy.resumeTraffic();
        nodes.awaitConnected(node);
        assertThat(node.unset("q", "mode")).isEmpty();
    }

    @Test
    void writeWithLostReplyReportsUnknownOutcome() throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        nodes.storeSettings = store -> store.timeout(Duration.ofMillis(700));
        Quotas node = nodes.startNode(proxy.getUri(), "total.rate: 5/month");
        List<AuditRecord> writes = new ArrayList<>();
        QuotaIntegration.of(node).addAuditListener(writes::add);
        proxy.injectFaultOnRequest("paused", FaultInjectingProxy.Fault.LOSE_REPLY);
        assertThatThrownBy(() -> node.set("q", "mode", "paused")).hasMessageContaining("outcome is unknown");
        assertThat(writes).extracting(AuditRecord::type).containsExactly("QUOTA_WRITE_UNCONFIRMED");
    }

    @Test
    void concurrentOverridesOfDifferentLimitsAreAllKept() {
        List<Quotas> cluster = Stream.generate(() -> nodes.startNode(server.getUri(), "total.rate: 5/s"))
                .limit(3)
                .toList();
        IntStream.range(0, 3)
                .mapToObj(node -> CompletableFuture.runAsync(
                        () -> IntStream.range(0, 4)
                                .forEach(write -> cluster.get(node)
                                        .set(
                                                "q",
                                                "total.rate",
                                                "9/" + (2 + 4 * node + write) + "day",
                                                Duration.ofHours(1 + write))),
                        task -> new Thread(task).start()))
                .toList()
                .forEach(CompletableFuture::join);
        Quotas newNode = nodes.startNode(server.getUri(), "total.rate: 5/s");
        assertThat(newNode.snapshot("q").total()).hasSize(13);
        waitUntil(() ->
                cluster.stream().allMatch(node -> node.snapshot("q").total().size() == 13));
    }

    @Test
    void writesPropagateIncrementally() {
        Quotas writer = nodes.startNode(server.getUri(), "per-key.rate: 5/h", "total.rate: 1000/h");
        Quotas reader = nodes.startNode(server.getUri(), "per-key.rate: 5/h", "total.rate: 1000/h");
        IntStream.range(0, 200).forEach(key -> writer.set("q", "keys.k" + key + ".rate", "7/h"));
        waitUntil(() -> reader.snapshot("q").overrides().size() == 200);
        long fullReadCount = server.getCommandCount("hgetall");

        writer.set("q", "keys.k0.rate", "9/h");
        writer.unset("q", "keys.k1.rate");
        writer.set("q", "total.rate", "100/h");

        waitUntil(() -> RedisTestNodes.getRemaining(reader) == 100);
        assertThat(Stream.of("k0", "k1", "k2")
                        .map(key -> RedisTestNodes.countAdmitted(reader, RedisTestNodes.REQUEST.key(key), 10)))
                .containsExactly(9, 5, 7);
        assertThat(server.getCommandCount("hgetall")).isEqualTo(fullReadCount);
    }

    /** The first release writes a shared entry with no change log, and a version that is only a digest. */
    @Test
    void writeMissingFromChangeLogStillPropagates() {
        Quotas writer = nodes.startNode(server.getUri(), "per-key.rate: 5/h");
        Quotas reader = nodes.startNode(server.getUri(), "per-key.rate: 5/h");
        IntStream.range(0, 30).forEach(key -> writer.set("q", "keys.k" + key + ".rate", "7/h"));

        nodes.createClient(server.getUri())
                .connect()
                .sync()
                .hset(
                        nodes.prefix + ":v2:{shard}:entries",
                        Map.of("q:max-wait", "1 2305843009213693951 5s", "version", "0123abcd"));
        writer.set("q", "keys.last.rate", "7/h");

        waitUntil(() -> Stream.of(writer, reader)
                .allMatch(node -> node.snapshot("q").overrides().size() == 32));
    }

    @Test
    void restoresOverridesAfterDataLoss() {
        Quotas writer = nodes.startNode(server.getUri(), "per-key.rate: 5/h");
        IntStream.range(0, 30).forEach(key -> writer.set("q", "keys.k" + key + ".rate", "7/h"));

        server.sendCommand("DEL " + nodes.prefix + ":v2:{shard}:entries");
        Quotas newNode = nodes.startNode(server.getUri(), "per-key.rate: 5/h");

        waitUntil(() -> newNode.snapshot("q").overrides().size() == 30);
        assertThat(server.sendCommand("PTTL " + nodes.prefix + ":v2:{shard}:entries"))
                .contains("-1");
    }
}
