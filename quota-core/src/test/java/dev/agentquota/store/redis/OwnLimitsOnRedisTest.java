package dev.agentquota.store.redis;

import dev.agentquota.store.OwnLimitsContract;
import dev.agentquota.store.redis.support.RedisServer;
import dev.agentquota.store.remote.RemoteStore;
import java.time.Duration;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.extension.RegisterExtension;

@Tag("integration")
class OwnLimitsOnRedisTest extends OwnLimitsContract {
    @RegisterExtension
    final RedisTestNodes nodes = new RedisTestNodes();

    private final RedisServer server = nodes.closeAfterTest(RedisServer.startStandalone());

    @Override
    protected RemoteStore newNode() {
        return RedisStore.using(nodes.createClient(server.getUri()))
                .clientClock(true)
                .lease(Duration.ofMinutes(1))
                .timeout(RedisServer.TIMEOUT)
                .build();
    }
}
