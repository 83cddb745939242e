package dev.agentquota.store.remote;

import dev.agentquota.store.jdbc.JdbcStore;
import dev.agentquota.store.jdbc.support.DatabaseServer;
import dev.agentquota.store.redis.RedisStore;
import dev.agentquota.store.redis.support.RedisServer;
import io.lettuce.core.RedisClient;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import org.h2.jdbcx.JdbcDataSource;

/** A shared store that can return to an earlier state, as when a stale replica is promoted. */
interface LossyStore extends AutoCloseable {
    RemoteStore createNode();

    void takeSnapshot();

    /** Discards every write since the last snapshot, and drops all connections. */
    void restoreSnapshot();

    @Override
    void close();

    static <B extends RemoteStoreBuilder<B>> B configureBuilder(B builder) {
        return builder.clientClock(true)
                .timeout(Duration.ofMinutes(1))
                .lease(Duration.ofHours(1))
                .scheduler(new AcceleratedScheduler());
    }

    /** In-memory H2 databases, of which one is the primary at a time. */
    final class OnH2 implements LossyStore {
        private final JdbcDataSource dataSource = new JdbcDataSource();
        private List<String> snapshot = List.of();

        OnH2() {
            dataSource.setURL(createUrl());
        }

        private static String createUrl() {
            return "jdbc:h2:mem:" + UUID.randomUUID() + ";DB_CLOSE_DELAY=-1";
        }

        @Override
        public RemoteStore createNode() {
            return configureBuilder(JdbcStore.using(dataSource)).build();
        }

        @Override
        public void takeSnapshot() {
            snapshot = DatabaseServer.executeSql(dataSource.getURL(), "SCRIPT NOPASSWORDS NOSETTINGS");
        }

        @Override
        public void restoreSnapshot() {
            String oldUrl = dataSource.getURL();
            String newUrl = createUrl();
            DatabaseServer.executeSql(newUrl, String.join("\n", snapshot));
            dataSource.setURL(newUrl);
            DatabaseServer.executeSql(oldUrl, "SHUTDOWN");
        }

        @Override
        public void close() {
            DatabaseServer.executeSql(dataSource.getURL(), "SHUTDOWN");
        }
    }

    /** A Redis server that restarts from its last dump. */
    final class OnRedis implements LossyStore {
        private final RedisServer server = RedisServer.startStandalone();
        private final RedisClient client = RedisClient.create(server.getUri());

        @Override
        public RemoteStore createNode() {
            return configureBuilder(RedisStore.using(client)).build();
        }

        @Override
        public void takeSnapshot() {
            server.sendCommand("SAVE");
        }

        @Override
        public void restoreSnapshot() {
            server.kill();
            server.start();
        }

        @Override
        public void close() {
            client.shutdown();
            server.close();
        }
    }
}
