package dev.agentquota.bench;

import dev.agentquota.Attempt;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.failsafe.RateLimiter;
import io.github.bucket4j.Bucket;
import io.github.resilience4j.ratelimiter.RateLimiterConfig;
import java.time.Duration;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;

/**
 * Measures the Java API on a single limit. Agent Quota always updates its counters; the other limiters here record no
 * metrics.
 */
@State(Scope.Benchmark)
public class SingleBucketBenchmark {
    private static final int HIGH_LIMIT = 1_000_000_000;

    @Param("token-bucket")
    public String algorithm;

    private final QuotaRequest request = QuotaRequest.of("q");
    private final QuotaRequest requestWithCost = QuotaRequest.of("tokens").cost("tokens", 1000);
    private final Bucket bucket4j = newBucket();
    private final RateLimiter<Object> failsafe =
            RateLimiter.burstyBuilder(HIGH_LIMIT, Duration.ofSeconds(1)).build();
    private final io.github.resilience4j.ratelimiter.RateLimiter resilience4j =
            io.github.resilience4j.ratelimiter.RateLimiter.of(
                    "q",
                    RateLimiterConfig.custom()
                            .limitForPeriod(HIGH_LIMIT)
                            .limitRefreshPeriod(Duration.ofSeconds(1))
                            .timeoutDuration(Duration.ZERO)
                            .build());
    private Quotas quotas;

    static Bucket newBucket() {
        return Bucket.builder()
                .addLimit(limit -> limit.capacity(HIGH_LIMIT).refillGreedy(HIGH_LIMIT, Duration.ofSeconds(1)))
                .build();
    }

    @Setup
    public void createQuotas() {
        quotas = Quotas.builder()
                .quota("q", q -> q.totalRate(BenchmarkApplication.HIGH_RATE + " " + algorithm))
                .quota("tokens", q -> q.totalRate("1000000M tokens/s " + algorithm))
                .build();
    }

    @Benchmark
    public boolean acquireAgentQuota() {
        try (Attempt attempt = quotas.tryAcquire(request)) {
            return attempt.admitted();
        }
    }

    @Benchmark
    public boolean acquireBucket4j() {
        return bucket4j.tryConsume(1);
    }

    @Benchmark
    public boolean acquireFailsafe() {
        return failsafe.tryAcquirePermit();
    }

    @Benchmark
    public boolean acquireResilience4j() {
        return resilience4j.acquirePermission();
    }

    @Benchmark
    public void settleAgentQuota() {
        try (Permit permit = quotas.acquire(requestWithCost)) {
            permit.settle("tokens", 1);
        }
    }

    @Benchmark
    public boolean settleBucket4j() {
        boolean admitted = bucket4j.tryConsume(1000);
        bucket4j.addTokens(999);
        return admitted;
    }
}
