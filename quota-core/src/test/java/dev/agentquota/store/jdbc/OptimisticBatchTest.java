package dev.agentquota.store.jdbc;

import static dev.agentquota.store.jdbc.JdbcTestNodes.REQUEST;
import static dev.agentquota.store.jdbc.JdbcTestNodes.getTotalUsed;
import static dev.agentquota.store.jdbc.JdbcTestNodes.tryCall;
import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import java.time.Duration;
import java.util.Random;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@Timeout(120)
@Tag("integration")
class OptimisticBatchTest {
    private static final TestDatabase DATABASE = TestDatabase.POSTGRESQL;

    @RegisterExtension
    final JdbcTestNodes nodes = new JdbcTestNodes();

    private final AtomicInteger attemptCount = new AtomicInteger();
    private final AtomicInteger lockQueryCount = new AtomicInteger();

    private Quotas startObservedNode(String... settings) {
        InterceptedDataSource pool = nodes.closeAfterTest(new InterceptedDataSource(DATABASE.getUrl()));
        pool.interceptor = sql -> {
            attemptCount.addAndGet(sql.contains("WITH written") ? 1 : 0);
            lockQueryCount.addAndGet(sql.contains("SELECT id, state, tier") ? 1 : 0);
            return sql;
        };
        return nodes.startNode(pool, settings);
    }

    /** Makes calls until one is admitted without a lock query, and returns their count. */
    private int callUntilOptimistic(Quotas node, QuotaRequest request) {
        for (int callCount = 1; ; callCount++) {
            int initialLockQueryCount = lockQueryCount.get();
            assertThat(tryCall(node, request)).isTrue();
            if (lockQueryCount.get() == initialLockQueryCount) {
                return callCount;
            }
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"total", "per-key"})
    void admitsExactlyTheLimitWhileAnotherNodeWritesBetweenBatches(String scope) {
        String limit = scope + ".rate: 300/month";
        QuotaRequest request = REQUEST.key("acme");
        Quotas node = startObservedNode(limit);
        Quotas otherNode = nodes.startNode(DATABASE, limit);
        int admittedCount = callUntilOptimistic(node, request);
        Random random = new Random(1);
        for (int i = 0; i < 320; i++) {
            admittedCount += tryCall(random.nextInt(10) == 0 ? otherNode : node, request) ? 1 : 0;
        }
        assertThat(admittedCount).isEqualTo(300);
    }

    @Test
    void denialIsNotTakenFromStaleCopy() {
        nodes.useManualTime();
        Quotas node = startObservedNode("total.rate: 5/month");
        Quotas otherNode = nodes.startNode(DATABASE, "total.rate: 5/month");
        for (int i = 0; i < 5; i++) {
            assertThat(tryCall(node, REQUEST)).isTrue();
        }
        otherNode.resetAllUsage("q");
        assertThat(tryCall(node, REQUEST)).isTrue();
        assertThat(getTotalUsed(otherNode)).isEqualTo(1);
    }

    @Test
    void contendedRowIsAlwaysLocked() {
        Quotas node = startObservedNode("total.rate: 300/month");
        Quotas otherNode = nodes.startNode(DATABASE, "total.rate: 300/month");
        for (int i = 0; i < 20; i++) {
            assertThat(tryCall(node, REQUEST) && tryCall(otherNode, REQUEST)).isTrue();
        }
        assertThat(attemptCount).hasValue(0);
    }

    @Test
    void refilledKeyDoesNotReturnPastMaxKeys() {
        ManualTimeSource time = nodes.useManualTime();
        String[] settings = {"per-key.rate: 1000/s", "max-keys: 1"};
        Quotas node = startObservedNode(settings);
        Quotas otherNode = nodes.startNode(DATABASE, settings);
        callUntilOptimistic(node, REQUEST.key("acme"));
        time.advance(Duration.ofSeconds(1));
        assertThat(tryCall(otherNode, REQUEST.key("globex"))).isTrue();
        assertThat(tryCall(node, REQUEST.key("acme"))).isFalse();
    }

    @Test
    void staleSequenceNumberPreventsTheWrite() {
        nodes.useManualTime();
        Quotas node = startObservedNode("total.rate: 100000/month");
        int callCount = callUntilOptimistic(node, REQUEST);
        int initialLockQueryCount = lockQueryCount.get();
        DATABASE.executeSql("UPDATE " + nodes.prefix + "batches SET last_batch = last_batch - 2");
        assertThat(tryCall(node, REQUEST)).isTrue();
        assertThat(lockQueryCount).hasValueGreaterThan(initialLockQueryCount);
        waitUntil(() -> getTotalUsed(node) == callCount + 1);
    }
}
