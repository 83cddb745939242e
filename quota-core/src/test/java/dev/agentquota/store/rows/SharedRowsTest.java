package dev.agentquota.store.rows;

import static org.assertj.core.api.Assertions.assertThat;

import com.zaxxer.hikari.HikariDataSource;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSpec;
import dev.agentquota.Quotas;
import dev.agentquota.store.DifferentialHistory;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.jdbc.JdbcStore;
import dev.agentquota.store.jdbc.TestDatabase;
import dev.agentquota.store.remote.protocol.StoreScheduler;
import dev.agentquota.store.remote.runtime.SystemScheduler;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Tests that a row-based store serializes state without loss and serves several nodes. */
class SharedRowsTest {
    private static final QuotaRequest REQUEST = QuotaRequest.of("q");

    private final HikariDataSource pool = TestDatabase.createPool("jdbc:h2:mem:" + UUID.randomUUID());

    /** Runs only the tasks that have no delay, so that there is no heartbeat and no sweep. */
    private static final class PausedScheduler implements StoreScheduler {
        private final StoreScheduler delegate = new SystemScheduler("paused-store");

        @Override
        public long getNanoTime() {
            return 0;
        }

        @Override
        public void scheduleTask(long delayNanos, Runnable task) {
            if (delayNanos == 0) {
                delegate.scheduleTask(0, task);
            }
        }

        @Override
        public void shutDown() {
            delegate.shutDown();
        }

        @Override
        public boolean isShutDown() {
            return delegate.isShutDown();
        }
    }

    private final ManualTimeSource time = new ManualTimeSource();

    @AfterEach
    void closePool() {
        pool.close();
    }

    private JdbcStore.Builder createStoreBuilder() {
        return TestDatabase.createStoreBuilder(pool, "quota_").clientClock(true);
    }

    private Quotas startNode(Consumer<QuotaSpec> settings) {
        return Quotas.builder()
                .store(createStoreBuilder().build())
                .timeSource(time)
                .quota("q", settings)
                .build();
    }

    static IntStream getSeeds() {
        return IntStream.range(0, Integer.getInteger("histories", 15));
    }

    @ParameterizedTest
    @MethodSource("getSeeds")
    void matchesLocalStoreResultsAndBalances(int seed) {
        // The local store's sweeper does not run in these histories either.

        try (QuotaStore store =
                createStoreBuilder().scheduler(new PausedScheduler()).build()) {
            new DifferentialHistory(seed, store).runSteps(400);
        }
    }

    @Test
    void budgetAndOverrideSurviveNodeShutdown() {
        try (Quotas first = startNode(q -> q.totalRate("10 usd/month"))) {
            try (Permit permit = first.acquire(REQUEST.cost("usd", 5))) {
                permit.settle("usd", 3);
            }
            first.set("q", "total.rate", "20 usd/month");
        }
        try (Quotas second = startNode(q -> q.totalRate("10 usd/month"))) {
            assertThat(second.snapshot("q").total().get(0).remaining()).isEqualTo(17);
        }
    }

    @Test
    void slotReleaseWakesWaiterOnOtherNode() {
        try (Quotas holderNode = startNode(q -> q.totalConcurrency(1));
                Quotas waiterNode = startNode(q -> q.totalConcurrency(1))) {
            Permit running = holderNode.acquire(REQUEST);
            CompletableFuture<Permit> waiting = waiterNode.acquireAsync(REQUEST);
            assertThat(waiterNode.snapshot("q").total().get(0).remaining()).isZero();
            assertThat(waiting).isNotDone();
            running.close();
            waiting.orTimeout(30, TimeUnit.SECONDS).join().close();
        }
    }
}
