package dev.agentquota.store;

import static dev.agentquota.store.redis.support.RedisServer.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.Attempt;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.store.redis.support.RedisServer;
import dev.agentquota.store.remote.RemoteStore;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** On a shared store, keys that wait for their own limits do not delay other keys, and cause few round trips. */
@Timeout(120)
public abstract class OwnLimitsContract {
    private static final int KEY_COUNT = 1500;
    private static final QuotaRequest REQUEST = QuotaRequest.of("q").maxWait(Duration.ofHours(1));

    private static final ClaimItem PROBE = ClaimItem.of(
            new UsageScope("probe", "total", "", 1, "", UsageScope.FailurePolicy.DENY, 1), null, LimitSet.NONE);

    private final ManualTimeSource time = new ManualTimeSource();
    private final AtomicInteger roundTrips = new AtomicInteger();
    private RemoteStore store;
    private Quotas holderNode;
    private Quotas waiterNode;
    private List<Permit> holders;
    private List<CompletableFuture<Permit>> waiters;

    /**
     * Creates a node's store on the data that all nodes of the test share. It must use the client's clock, with leases
     * of at least a minute.
     */
    protected abstract RemoteStore newNode();

    private Quotas startNode(RemoteStore store) {
        return Quotas.builder()
                .store(store)
                .timeSource(time)
                .quota("q", q -> q.totalConcurrency(10 * KEY_COUNT).set("per-key.concurrency", "1"))
                .build();
    }

    private static List<CompletableFuture<Permit>> acquireForEachKey(Quotas node) {
        return IntStream.range(0, KEY_COUNT)
                .mapToObj(key -> node.acquireAsync(REQUEST.key("k" + key)))
                .toList();
    }

    @BeforeEach
    void queueOneWaiterPerKey() {
        store = newNode();
        store.onRoundTrip(nanos -> roundTrips.incrementAndGet());
        holderNode = startNode(newNode());
        waiterNode = startNode(store);
        holders = acquireForEachKey(holderNode).stream()
                .map(CompletableFuture::join)
                .toList();
        waiters = acquireForEachKey(waiterNode);
        waitUntil(() -> waiterNode.stats("q").waiting(Priority.NORMAL) == KEY_COUNT);
        waitUntilIdle();
    }

    /** Waits until the node sends nothing but the probe reads. */
    private void waitUntilIdle() {
        waitUntil(() -> {
            int roundTripsBefore = roundTrips.get();
            IntStream.range(0, 3)
                    .forEach(read -> store.readUsage(List.of(PROBE)).join());
            return roundTrips.get() - roundTripsBefore <= 3;
        });
    }

    @AfterEach
    void closeNodes() {
        waiters.forEach(call -> call.cancel(false));
        waiters.stream()
                .filter(call -> !call.isCancelled())
                .forEach(call -> call.join().close());
        holders.forEach(Permit::close);
        waiterNode.close();
        holderNode.close();
    }

    @Test
    void otherKeyNeedsFewRoundTripsWhileAllWaitersRetry() {
        List<Integer> roundTripCounts = new ArrayList<>();
        for (int round = 0; round < 3; round++) {
            waiterNode.set("q", "max-queue", Integer.toString(5000 + round));
            int roundTripsBefore = roundTrips.get();
            try (Attempt attempt = waiterNode.tryAcquire(REQUEST.key("other"))) {
                roundTripCounts.add(roundTrips.get() - roundTripsBefore);
                assertThat(attempt.admitted()).isTrue();
            }
            waitUntilIdle();
        }
        // Uses the minimum, because a descheduled thread also counts unrelated round trips.
        assertThat(Collections.min(roundTripCounts)).isLessThanOrEqualTo(3);
    }

    @Test
    void waitersPollInInfrequentBatchesAndWakeOnRelease() {
        int roundTripsBefore = roundTrips.get();
        for (int second = 0; second < 10; second++) {
            time.advance(Duration.ofSeconds(1));
            waitUntilIdle();
        }
        assertThat(roundTrips.get() - roundTripsBefore).isLessThan(KEY_COUNT / 3);

        holders.get(KEY_COUNT - 1).close();
        assertThat(waiters.get(KEY_COUNT - 1)).succeedsWithin(RedisServer.TIMEOUT);
        assertThat(waiters).filteredOn(CompletableFuture::isDone).hasSize(1);
    }
}
