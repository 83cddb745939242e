package dev.agentquota.store.redis;

import dev.agentquota.store.DifferentialHistory;
import dev.agentquota.store.redis.support.RedisServer;
import io.lettuce.core.RedisClient;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/**
 * Checks the Lua scripts against the Java implementation: random histories must give the same results and balances in
 * both stores.
 */
@Tag("integration")
class RedisLocalEquivalenceTest {
    private static final int HISTORY_COUNT = Integer.getInteger("histories", 15);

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

    static IntStream getSeeds() {
        return IntStream.range(0, HISTORY_COUNT);
    }

    @ParameterizedTest
    @MethodSource("getSeeds")
    void matchesLocalStoreOnRandomHistory(int seed) {
        try (RedisStore redis = RedisStore.using(client)
                .prefix("history-" + seed)
                .clientClock(true)
                .timeout(RedisServer.TIMEOUT)
                .build()) {
            new DifferentialHistory(seed, redis).runSteps(400);
        }
    }
}
