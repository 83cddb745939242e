package dev.agentquota.store.redis;

import dev.agentquota.store.BudgetContract;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.redis.support.RedisServer;
import io.lettuce.core.RedisClient;
import java.util.UUID;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;

@Tag("integration")
class RedisStandaloneContractTest extends BudgetContract {
    private static RedisServer server;
    private static RedisClient client;

    @BeforeAll
    static void startRedis() {
        server = RedisServer.startStandalone();
        client = RedisClient.create(server.getUri());
    }

    @AfterAll
    static void stopRedis() {
        client.shutdown();
        server.close();
    }

    static RedisStore buildWithClientClock(RedisStore.Builder builder) {
        return builder.prefix(UUID.randomUUID().toString())
                .clientClock(true)
                .timeout(RedisServer.TIMEOUT)
                .build();
    }

    @Override
    protected QuotaStore newStore() {
        return buildWithClientClock(RedisStore.using(client));
    }
}
