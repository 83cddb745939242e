package dev.agentquota.store.redis;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.store.redis.support.RedisServer;
import java.time.LocalDate;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;

/** A Redis at {@code maxmemory} rejects a batch as a whole, so the balance and the ledger never diverge. */
@Timeout(120)
@Tag("integration")
class RedisOutOfMemoryTest {
    @RegisterExtension
    final RedisTestNodes nodes = new RedisTestNodes();

    private final RedisServer server = nodes.closeAfterTest(RedisServer.startStandalone());

    @Test
    void settlementsReachBalanceAndLedgerOnceMemoryIsAvailable() {
        Quotas node = nodes.startNode(server.getUri(), "per-key.rate: 90 usd/month");
        QuotaRequest request = RedisTestNodes.REQUEST.key("acme").cost("usd", 3);
        node.acquire(request).close();
        List<Permit> permits =
                Stream.generate(() -> node.acquire(request)).limit(10).toList();

        server.sendCommand("CONFIG SET maxmemory 1");
        for (Permit permit : permits) {
            permit.settle("usd", 3);
            permit.close();
        }
        nodes.awaitDisconnected(node);
        server.sendCommand("CONFIG SET maxmemory 0");
        nodes.awaitConnected(node);

        assertThat(node.balance("q", "acme", "usd").spent()).isEqualByComparingTo("33");
        assertThat(node.spendReport("q", LocalDate.MIN, LocalDate.MAX).get(0).amount("usd"))
                .isEqualByComparingTo("33");
    }
}
