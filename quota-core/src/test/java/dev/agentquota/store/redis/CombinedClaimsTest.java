package dev.agentquota.store.redis;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.store.redis.support.FaultInjectingProxy;
import dev.agentquota.store.redis.support.RedisServer;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Identical claims that share a batch are granted exactly as if each had been sent alone. */
@Timeout(120)
@Tag("integration")
class CombinedClaimsTest {
    private static final QuotaRequest REQUEST = RedisTestNodes.REQUEST.key("acme");

    @RegisterExtension
    final RedisTestNodes nodes = new RedisTestNodes();

    private final RedisServer server = nodes.closeAfterTest(RedisServer.startStandalone());

    @ParameterizedTest
    @ValueSource(
            strings = {
                "per-key.rate: 50/month",
                "per-key.rate: 50/week token-bucket",
                "per-key.rate: 50/week sliding-window",
                "total.rate: 50/month, 70/week token-bucket"
            })
    void admitsExactlyTheLimit(String setting) throws IOException {
        FaultInjectingProxy proxy = nodes.closeAfterTest(new FaultInjectingProxy(server));
        Quotas node = nodes.startNode(proxy.getUri(), setting);
        // While the first call's batch is delayed, the others collect in the next.
        proxy.delayRequests(Duration.ofMillis(50));

        assertThat(countAdmittedConcurrently(node, 20)).as("on a new key").isEqualTo(20);
        assertThat(countAdmittedConcurrently(node, 20)).as("if all fit").isEqualTo(20);
        assertThat(countAdmittedConcurrently(node, 11)).as("if all but one fit").isEqualTo(10);
    }

    private static long countAdmittedConcurrently(Quotas node, int callCount) {
        List<CompletableFuture<Boolean>> calls = Stream.generate(() -> CompletableFuture.supplyAsync(
                        () -> node.tryAcquire(REQUEST).admitted(), Thread::startVirtualThread))
                .limit(callCount)
                .toList();
        return calls.stream().filter(CompletableFuture::join).count();
    }
}
