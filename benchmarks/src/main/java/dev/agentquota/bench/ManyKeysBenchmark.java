package dev.agentquota.bench;

import static java.util.Objects.requireNonNull;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import io.github.bucket4j.Bucket;
import java.time.Duration;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.IntStream;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;

/** Measures the Java API on randomly selected keys and quotas. */
@State(Scope.Benchmark)
public class ManyKeysBenchmark {
    private static final QuotaRequest PER_USER = QuotaRequest.of("user");

    private final String[] keys =
            IntStream.range(0, 100_000).mapToObj(i -> "tenant-" + i).toArray(String[]::new);
    private final QuotaRequest[] perQuotaRequests =
            IntStream.range(0, 5000).mapToObj(i -> QuotaRequest.of(keys[i])).toArray(QuotaRequest[]::new);
    private final QuotaRequest globalRequest = QuotaRequest.of("global");
    private final QuotaRequest toolRequest = QuotaRequest.of("tool").key("search");
    private final Cache<String, Bucket> buckets = newBucketCache();
    private final Bucket globalBucket = SingleBucketBenchmark.newBucket();
    private Quotas quotas;

    /** Creates a cache that evicts idle buckets, which Bucket4j needs to bound its key count. */
    static Cache<String, Bucket> newBucketCache() {
        return Caffeine.newBuilder().expireAfterAccess(Duration.ofHours(1)).build();
    }

    @Setup
    public void createQuotas() {
        QuotasBuilder builder = Quotas.builder()
                .quota("user", q -> q.perKeyRate(BenchmarkApplication.HIGH_RATE))
                .quota("tool", q -> q.perKeyRate(BenchmarkApplication.HIGH_RATE))
                .quota("global", q -> q.totalRate(BenchmarkApplication.HIGH_RATE));
        IntStream.range(0, perQuotaRequests.length)
                .forEach(i -> builder.quota(keys[i], q -> q.totalRate(BenchmarkApplication.HIGH_RATE)));
        quotas = builder.build();
    }

    private String pickRandomKey(int keyCount) {
        return keys[ThreadLocalRandom.current().nextInt(keyCount)];
    }

    private boolean consumeToken(String key) {
        return requireNonNull(buckets.get(key, _ -> SingleBucketBenchmark.newBucket()))
                .tryConsume(1);
    }

    @Benchmark
    public boolean keysAgentQuota() {
        return quotas.tryAcquire(PER_USER.key(pickRandomKey(keys.length))).admitted();
    }

    @Benchmark
    public boolean keysBucket4j() {
        return consumeToken(pickRandomKey(keys.length));
    }

    @Benchmark
    public boolean quotasAgentQuota() {
        return quotas.tryAcquire(perQuotaRequests[ThreadLocalRandom.current().nextInt(perQuotaRequests.length)])
                .admitted();
    }

    @Benchmark
    public boolean quotasBucket4j() {
        return consumeToken(pickRandomKey(perQuotaRequests.length));
    }

    @Benchmark
    public boolean threeQuotasAgentQuota() {
        return quotas.tryAcquire(
                        PER_USER.key(pickRandomKey(1000)).and(toolRequest).and(globalRequest))
                .admitted();
    }

    /** Not atomic: Bucket4j has no transactions across buckets. */
    @Benchmark
    public boolean threeQuotasBucket4j() {
        return consumeToken(pickRandomKey(1000)) && consumeToken("search") && globalBucket.tryConsume(1);
    }
}
