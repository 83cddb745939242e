package dev.agentquota.bench;

import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSpec;
import dev.agentquota.Quotas;
import io.github.bucket4j.Bucket;
import io.github.bucket4j.BucketConfiguration;
import io.github.bucket4j.distributed.ExpirationAfterWriteStrategy;
import io.github.bucket4j.distributed.proxy.ProxyManager;
import io.github.bucket4j.distributed.proxy.RemoteBucketBuilder;
import io.github.bucket4j.distributed.proxy.optimization.Optimizations;
import io.github.bucket4j.redis.lettuce.Bucket4jLettuce;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.LongFunction;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.redisson.Redisson;
import org.redisson.api.RPermitExpirableSemaphore;
import org.redisson.api.RRateLimiter;
import org.redisson.api.RateType;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Measures decisions per second by synchronous callers against a private Redis server on loopback. */
final class RedisBenchmark implements AutoCloseable {
    private static final long HIGH_LIMIT = 100_000_000;
    private static final QuotaRequest REQUEST = QuotaRequest.of("q");

    private final BenchmarkRedisServer redis = new BenchmarkRedisServer(Duration.ZERO);
    private final List<Runnable> cleanupActions = new ArrayList<>();

    private RedisBenchmark() throws IOException {}

    static void addRows(BenchmarkReport report) {
        report.addRow(
                "Redis, 1 caller, against Bucket4j",
                withRedis(redis -> redis.compareThroughput(1, 1, HIGH_LIMIT, "Bucket4j")));
        report.addRow(
                "Redis, 1 caller, against Redisson",
                withRedis(redis -> redis.compareThroughput(1, 1, HIGH_LIMIT, "Redisson")));
        report.addRow(
                "Redis, 64 callers, 1,000 keys",
                withRedis(redis ->
                        redis.compareThroughput(64, 1000, HIGH_LIMIT, "Bucket4j", "Bucket4j batching", "Redisson")));
        report.addRow(
                "Redis, 64 callers, one key",
                withRedis(redis -> redis.compareThroughput(64, 1, HIGH_LIMIT, "Bucket4j batching", "Redisson")));
        report.addRow(
                "Redis, 64 callers, one exhausted key",
                withRedis(redis -> redis.compareThroughput(64, 1, 1, "Bucket4j batching", "Redisson")));
        report.addRow("Redis, slot freed to running on another node, p99", withRedis(RedisBenchmark::compareHandoff));
        report.addRow(
                "Redis, 64 callers, a tenant's budget and a total, reserved, settled and recorded",
                withRedis(redis -> redis.compareBudgetThroughput(
                        TenantWorkload.createSpendCall(redis.startNode(TenantWorkload::configureBudgets)),
                        TenantWorkload::createSpendCall)));
        report.addRow(
                "Redis, 64 callers, the same with a token bucket and a slot",
                withRedis(redis -> redis.compareBudgetThroughput(
                        TenantWorkload.createModelCall(redis.startNode(TenantWorkload::configureModelLimits)),
                        TenantWorkload::createModelCall)));
        RedisLedgerBenchmark.addRows(report);
        report.addRow("Redis, full LLM call, 1 caller", withRedis(RedisBenchmark::measureFullCall));
    }

    private interface Measurement {
        BenchmarkReport.Result run(RedisBenchmark redis) throws Exception;
    }

    private static Supplier<BenchmarkReport.Result> withRedis(Measurement measurement) {
        return () -> {
            try (RedisBenchmark redis = new RedisBenchmark()) {
                return measurement.run(redis);
            } catch (Exception e) {
                throw new IllegalStateException(e);
            }
        };
    }

    private Quotas startNode(Consumer<QuotaSpec> settings) {
        return redis.startNode("q", settings);
    }

    private RedissonClient createRedissonClient() {
        Config config = new Config();
        config.useSingleServer().setAddress(redis.url);
        RedissonClient redisson = Redisson.create(config);
        cleanupActions.add(redisson::shutdown);
        return redisson;
    }

    private BenchmarkReport.Result compareThroughput(int callerCount, int keyCount, long limitPerHour, String... peers)
            throws InterruptedException {
        Throughput agentQuota = measureThroughput("", callerCount, keyCount, limitPerHour);
        Throughput fastestPeer = new Throughput("", 0, 0);
        for (String peer : peers) {
            fastestPeer = fastestPeer.selectFaster(measureThroughput(peer, callerCount, keyCount, limitPerHour));
        }
        return agentQuota.compareWith(fastestPeer, "scripts");
    }

    private Throughput measureThroughput(String limiterName, int callerCount, int keyCount, long limitPerHour)
            throws InterruptedException {
        Function<String, BooleanSupplier> limiter = createLimiterFactory(limiterName, limitPerHour);
        List<BooleanSupplier> limitersByKey = IntStream.range(0, keyCount)
                .mapToObj(i -> limiter.apply(limiterName + i))
                .toList();
        return measureThroughput(
                limiterName,
                callerCount,
                () -> limitersByKey
                                .get(ThreadLocalRandom.current().nextInt(keyCount))
                                .getAsBoolean()
                        == (limitPerHour > 1));
    }

    private Function<String, BooleanSupplier> createLimiterFactory(String limiterName, long limitPerHour) {
        if (limiterName.isEmpty()) {
            Quotas quotas = startNode(q -> q.perKeyRate(limitPerHour + "/h"));
            return key -> () -> quotas.tryAcquire(REQUEST.key(key)).admitted();
        }
        if (limiterName.equals("Redisson")) {
            RedissonClient redisson = createRedissonClient();
            return key -> {
                RRateLimiter limiter = redisson.getRateLimiter(key);
                // Redisson keeps a record of each call for a whole period, so a short period is its best case.
                limiter.trySetRate(
                        RateType.OVERALL, limitPerHour, limitPerHour > 1 ? Duration.ofSeconds(1) : Duration.ofHours(1));
                return limiter::tryAcquire;
            };
        }
        Function<String, Bucket> buckets = createBucketFactory(limiterName, limitPerHour);
        return key -> {
            Bucket bucket = buckets.apply(key);
            return () -> bucket.tryConsume(1);
        };
    }

    private Function<String, Bucket> createBucketFactory(String limiterName, long limitPerHour) {
        ProxyManager<byte[]> buckets = Bucket4jLettuce.casBasedBuilder(redis.client)
                .expirationAfterWrite(
                        ExpirationAfterWriteStrategy.basedOnTimeForRefillingBucketUpToMax(Duration.ofSeconds(10)))
                .build();
        BucketConfiguration limit = BucketConfiguration.builder()
                .addLimit(bandwidth -> bandwidth.capacity(limitPerHour).refillGreedy(limitPerHour, Duration.ofHours(1)))
                .build();
        return key -> {
            RemoteBucketBuilder<byte[]> builder = limiterName.endsWith("batching")
                    ? buckets.builder().withOptimization(Optimizations.batching())
                    : buckets.builder();
            return builder.build(key.getBytes(StandardCharsets.UTF_8), () -> limit);
        };
    }

    private Throughput measureThroughput(String limiterName, int callerCount, BooleanSupplier call)
            throws InterruptedException {
        return Throughput.measure(limiterName, callerCount, call, this::countScripts);
    }

    private long countScripts() {
        return redis.countCommands("eval\\w*");
    }

    private BenchmarkReport.Result measureFullCall() throws InterruptedException {
        Quotas quotas = startNode(
                q -> q.totalRate(HIGH_LIMIT + "/min, 1000000M tokens/min").totalConcurrency(100));
        Throughput spacedCalls = measureThroughput("", 1, () -> {
            try (Permit permit = quotas.acquire(REQUEST.cost("tokens", 3000))) {
                permit.settle("tokens", 1200);
            }
            // Without this delay, the settlement would share a round trip with the next call.
            LockSupport.parkNanos(500_000);
            return true;
        });
        Throughput continuousCalls = measureThroughput("", 1, () -> {
            try (Permit permit = quotas.acquire(REQUEST.cost("tokens", 3000))) {
                permit.settle("tokens", 1200);
                return true;
            }
        });
        return new BenchmarkReport.Result(
                "%,.0f/s; %.2f round trips for a lone call"
                        .formatted(
                                continuousCalls.decisionsPerSecond(),
                                spacedCalls.roundTripsPerSecond() / spacedCalls.decisionsPerSecond()),
                "",
                Double.NaN);
    }

    private BenchmarkReport.Result compareBudgetThroughput(
            BooleanSupplier call, Function<LongFunction<Bucket>, BooleanSupplier> peerCallFactory)
            throws InterruptedException {
        Throughput agentQuota = measureThroughput("", 64, call);
        Throughput fastestPeer = new Throughput("", 0, 0);
        for (String peer : List.of("Bucket4j", "Bucket4j batching")) {
            Function<String, Bucket> buckets = createBucketFactory(peer, HIGH_LIMIT);
            fastestPeer = fastestPeer.selectFaster(
                    measureThroughput(peer, 64, peerCallFactory.apply(key -> buckets.apply(peer + key))));
        }
        return agentQuota.compareWith(fastestPeer, "scripts");
    }

    private BenchmarkReport.Result compareHandoff() throws Exception {
        double agentQuotaMillis = measureHandoffMillis(Stream.generate(() -> startNode(q -> q.totalConcurrency(1)))
                .limit(2)
                .<Callable<Runnable>>map(node -> () -> node.acquire(REQUEST)::close)
                .toList());
        double redissonMillis = measureHandoffMillis(Stream.generate(this::createRedissonClient)
                .limit(2)
                .<Callable<Runnable>>map(node -> {
                    RPermitExpirableSemaphore semaphore = node.getPermitExpirableSemaphore("slots");
                    semaphore.trySetPermits(1);
                    return () -> {
                        String id = semaphore.acquire(15, TimeUnit.SECONDS);
                        return () -> semaphore.release(id);
                    };
                })
                .toList());
        return new BenchmarkReport.Result(
                "%.2f ms".formatted(agentQuotaMillis),
                "Redisson %.2f ms".formatted(redissonMillis),
                redissonMillis / agentQuotaMillis);
    }

    private static double measureHandoffMillis(List<Callable<Runnable>> acquirers) throws Exception {
        return HandoffLatency.measureP99Millis(acquirers, 8000, 3);
    }

    @Override
    public void close() {
        cleanupActions.forEach(Runnable::run);
        redis.close();
    }
}
