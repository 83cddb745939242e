package dev.agentquota.bench;

import dev.agentquota.Attempt;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSpec;
import dev.agentquota.Quotas;
import dev.agentquota.store.redis.RedisStore;
import java.io.IOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.IntConsumer;
import java.util.function.Supplier;
import java.util.logging.Level;
import java.util.logging.Logger;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Measures the cost of fair queuing with many nodes on one Redis, in real time. */
final class ClusterBenchmark {
    private static final QuotaRequest REQUEST = QuotaRequest.of("q").maxWait(Duration.ofMinutes(5));
    private static final int KEY_COUNT = 10_000;

    /** Strongly referenced, because the logger and its level could otherwise be garbage collected. */
    private static final Logger AUDIT_LOGGER = Logger.getLogger("dev.agentquota.audit");

    private ClusterBenchmark() {}

    static void addRows(BenchmarkReport report) {
        for (int nodeCount : List.of(5, 20, 50)) {
            report.addRow(
                    "Fleet, scripts for each admission, %d waiting nodes".formatted(nodeCount),
                    withRedis(0, redis -> measureScriptsPerAdmission(redis, nodeCount)));
        }
        for (int latencyMillis : List.of(1, 5)) {
            report.addRow(
                    "Fleet, tryAcquire beside 10,000 keys that wait for their own slots, %d ms"
                            .formatted(latencyMillis),
                    withRedis(latencyMillis, ClusterBenchmark::measureWithWaitingKeys));
        }
        report.addRow(
                "Fleet, a light tenant beside a flood, 3 nodes, 1 ms",
                withRedis(1, ClusterBenchmark::measureLightTenantLatency));
        report.addRow(
                "Fleet, 10,000 overrides written, 10 nodes", withRedis(0, ClusterBenchmark::measureOverrideWrites));
    }

    private static Supplier<BenchmarkReport.Result> withRedis(
            int latencyMillis, Function<BenchmarkRedisServer, BenchmarkReport.Result> measurement) {
        return () -> {
            try (BenchmarkRedisServer redis = new BenchmarkRedisServer(Duration.ofMillis(latencyMillis))) {
                return measurement.apply(redis);
            } catch (IOException e) {
                throw new IllegalStateException(e);
            }
        };
    }

    private static List<Quotas> startCluster(BenchmarkRedisServer redis, int nodeCount, Consumer<QuotaSpec> settings) {
        return Stream.generate(() -> redis.startNode("q", settings))
                .limit(nodeCount)
                .toList();
    }

    /** Acquires again after each admission, until the node closes. */
    @SuppressWarnings("FutureReturnValueIgnored") // the SHUTDOWN refusal ends the loop
    private static void acquireRepeatedly(Quotas node, QuotaRequest request, LongAdder admittedCount) {
        node.acquireAsync(request).thenAcceptAsync(permit -> {
            permit.close();
            admittedCount.increment();
            acquireRepeatedly(node, request, admittedCount);
        });
    }

    private static void sleepMillis(long millis) {
        long deadlineNanos = System.nanoTime() + millis * 1_000_000;
        while (System.nanoTime() - deadlineNanos < 0) {
            LockSupport.parkNanos(deadlineNanos - System.nanoTime());
        }
    }

    /**
     * Counts MGET commands, since each decision script runs exactly one. This includes the keep-alive scripts of idle
     * nodes.
     */
    private static BenchmarkReport.Result measureScriptsPerAdmission(BenchmarkRedisServer redis, int nodeCount) {
        LongAdder admittedCount = new LongAdder();
        for (Quotas node : startCluster(redis, nodeCount, q -> q.totalRate("50/s"))) {
            Stream.of("a", "b").forEach(key -> acquireRepeatedly(node, REQUEST.key(key), admittedCount));
        }
        sleepMillis(3000);
        long initialCount = redis.countCommands("mget");
        admittedCount.reset();
        sleepMillis(5000);
        double scriptsPerAdmission = (redis.countCommands("mget") - initialCount) / admittedCount.doubleValue();
        return BenchmarkReport.Result.withoutBaseline(
                "%.1f, at %.0f admissions/s".formatted(scriptsPerAdmission, admittedCount.sum() / 5.0));
    }

    private static BenchmarkReport.Result measureWithWaitingKeys(BenchmarkRedisServer redis) {
        RedisStore store = redis.createStore();
        LongAdder roundTrips = new LongAdder();
        store.onRoundTrip(nanos -> roundTrips.increment());
        Quotas node = redis.startNode(
                store, "q", q -> q.totalConcurrency(2 * KEY_COUNT).set("per-key.concurrency", "1"));
        Supplier<List<CompletableFuture<Permit>>> acquirePerKey = () -> IntStream.range(0, KEY_COUNT)
                .mapToObj(key -> node.acquireAsync(REQUEST.key("k" + key)))
                .toList();
        List<Permit> holders =
                acquirePerKey.get().stream().map(CompletableFuture::join).toList();
        List<CompletableFuture<Permit>> waiters = acquirePerKey.get();
        sleepMillis(5000);

        long[] roundTripCounts = new long[200];
        double[] millis = measureLatencies(roundTripCounts.length, 50, callIndex -> {
            long initialCount = roundTrips.sum();
            Attempt attempt = node.tryAcquire(REQUEST.key("other"));
            roundTripCounts[callIndex] = roundTrips.sum() - initialCount;
            attempt.permit().close();
        });
        waiters.forEach(waiter -> waiter.cancel(false));
        holders.forEach(Permit::close);
        // A round trip is counted just after its callers resume, so the count may be one too low.
        long p99 = Arrays.stream(roundTripCounts).sorted().toArray()[197] + 1;
        return BenchmarkReport.Result.withoutBaseline("p99 %d round trips, %.1f ms".formatted(p99, millis[197]));
    }

    private static BenchmarkReport.Result measureLightTenantLatency(BenchmarkRedisServer redis) {
        List<Quotas> cluster = startCluster(redis, 3, q -> q.totalRate("100/s"));
        IntStream.range(0, 1500)
                .forEach(callIndex ->
                        acquireRepeatedly(cluster.get(callIndex % 3), REQUEST.key("flood"), new LongAdder()));
        sleepMillis(3000);
        double[] millis = measureLatencies(
                100,
                25,
                callIndex ->
                        cluster.get(callIndex % 3).acquire(REQUEST.key("light")).close());
        return BenchmarkReport.Result.withoutBaseline("p50 %.0f ms, p99 %.0f ms".formatted(millis[49], millis[98]));
    }

    private static BenchmarkReport.Result measureOverrideWrites(BenchmarkRedisServer redis) {
        AUDIT_LOGGER.setLevel(Level.WARNING);
        Quotas writer = startCluster(redis, 10, q -> q.perKeyRate("5/min")).get(0);
        double[] seconds = IntStream.range(0, 10)
                .mapToDouble(batchIndex -> Arrays.stream(measureLatencies(
                                        1000,
                                        0,
                                        key -> writer.set("q", "keys.k" + batchIndex + "-" + key + ".rate", "9/min")))
                                .sum()
                        / 1000)
                .toArray();
        return new BenchmarkReport.Result(
                "%.1f s; the last thousand %.2f s"
                        .formatted(Arrays.stream(seconds).sum(), seconds[9]),
                "the second thousand %.2f s".formatted(seconds[1]),
                seconds[1] / seconds[9]);
    }

    /** Returns each call's latency in milliseconds, in ascending order. */
    private static double[] measureLatencies(int callCount, long intervalMillis, IntConsumer call) {
        return IntStream.range(0, callCount)
                .mapToDouble(i -> {
                    sleepMillis(intervalMillis);
                    long start = System.nanoTime();
                    call.accept(i);
                    return (System.nanoTime() - start) / 1e6;
                })
                .sorted()
                .toArray();
    }
}
