package dev.agentquota.bench;

import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;

/** Measures one enqueue plus one grant and release, on a queue of constant length. */
@State(Scope.Benchmark)
public class WaitQueueBenchmark {
    @Param("100")
    public int waiterCount;

    /** If 0, each waiter has a distinct key. */
    @Param("10")
    public int keyCount;

    private final Queue<Permit> openPermits = new ArrayDeque<>();
    private QuotaRequest[] requests = {};
    private Quotas quotas;
    private int nextIndex;

    @Setup
    public void fillQueue() {
        quotas = Quotas.builder()
                .executor(Runnable::run)
                .quota("q", q -> q.totalConcurrency(1).maxQueue(2 * waiterCount).maxWait(Duration.ofHours(1)))
                .build();
        requests = IntStream.range(0, keyCount == 0 ? waiterCount + 2 : keyCount)
                .mapToObj(i -> QuotaRequest.of("q").key("k" + i))
                .toArray(QuotaRequest[]::new);
        Stream.generate(this::enqueueCall)
                .limit(waiterCount + 1)
                .toList()
                .get(0)
                .join();
    }

    private CompletableFuture<Void> enqueueCall() {
        nextIndex = (nextIndex + 1) % requests.length;
        return quotas.acquireAsync(requests[nextIndex]).thenAccept(openPermits::add);
    }

    @Benchmark
    public CompletableFuture<Void> enqueueAndGrant() {
        CompletableFuture<Void> arrival = enqueueCall();
        openPermits.remove().close();
        return arrival;
    }

    @TearDown
    public void closeQuotas() {
        quotas.close();
    }
}
