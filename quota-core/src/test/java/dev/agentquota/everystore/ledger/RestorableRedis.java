package dev.agentquota.everystore.ledger;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.store.redis.RedisStore;
import dev.agentquota.store.redis.support.RedisServer;
import dev.agentquota.store.remote.RemoteStore;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.cluster.RedisClusterClient;
import java.time.Duration;
import java.util.List;

/** Redis servers that reload their last dump. */
final class RestorableRedis implements RestorableServer {
    private final List<RedisServer> servers;
    private final AbstractRedisClient client;

    RestorableRedis(boolean isCluster) {
        String[] options = {"--enable-debug-command", "local"};
        servers = isCluster ? RedisServer.startCluster(options) : List.of(RedisServer.startStandalone(options));
        String uri = servers.getFirst().getUri();
        client = isCluster ? RedisClusterClient.create(uri) : RedisClient.create(uri);
    }

    @Override
    public RemoteStore createStore(Duration lease) {
        return (client instanceof RedisClusterClient cluster
                        ? RedisStore.using(cluster)
                        : RedisStore.using((RedisClient) client))
                .clientClock(true)
                .lease(lease)
                .timeout(RedisServer.TIMEOUT)
                .build();
    }

    private void sendToAll(String command) {
        servers.forEach(server -> assertThat(server.sendCommand(command)).isEqualTo("+OK"));
    }

    @Override
    public void deleteAllData() {
        sendToAll("FLUSHALL");
        takeSnapshot();
    }

    @Override
    public void takeSnapshot() {
        sendToAll("SAVE");
    }

    @Override
    public void restoreSnapshot() {
        sendToAll("DEBUG RELOAD NOSAVE");
    }

    /** Redis pushes each message at once. */
    @Override
    public void discardMessages() {}

    @Override
    public void close() {
        client.shutdown();
        servers.forEach(RedisServer::close);
    }
}
