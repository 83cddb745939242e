package dev.agentquota.store.redis;

import dev.agentquota.store.BudgetContract;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.redis.support.RedisServer;
import io.lettuce.core.cluster.RedisClusterClient;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;

@Tag("integration")
class RedisClusterContractTest extends BudgetContract {
    private static List<RedisServer> servers;
    private static RedisClusterClient client;

    @BeforeAll
    static void startCluster() {
        servers = RedisServer.startCluster();
        client = RedisClusterClient.create(servers.get(0).getUri());
    }

    @AfterAll
    static void stopCluster() {
        client.shutdown();
        servers.forEach(RedisServer::close);
    }

    @Override
    protected QuotaStore newStore() {
        return RedisStandaloneContractTest.buildWithClientClock(RedisStore.using(client));
    }
}
