package dev.agentquota.bench;

import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.IntStream;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;

/** Measures calls on 100,000 random keys whose tier comes from a key settings source or from the request. */
@State(Scope.Benchmark)
public class KeySettingsBenchmark {
    @Param("false")
    public boolean usesSource;

    private final String[] keys =
            IntStream.range(0, 100_000).mapToObj(i -> "tenant-" + i).toArray(String[]::new);
    private QuotaRequest request;
    private Quotas quotas;

    @Setup
    public void createQuotas() {
        QuotasBuilder builder = Quotas.builder()
                .quota("user", q -> q.perKeyRate("1/s").set("tiers.pro.rate", BenchmarkApplication.HIGH_RATE));
        if (usesSource) {
            builder.keySettings("plans", key -> Map.of("tier", "pro"))
                    .quota("user", q -> q.set("key-settings", "plans"));
        }
        quotas = builder.build();
        request = QuotaRequest.of("user").tier(usesSource ? null : "pro");
        for (String key : keys) {
            quotas.acquire(request.key(key)).close();
        }
    }

    @Benchmark
    public boolean acquireRandomKey() {
        return quotas.tryAcquire(request.key(keys[ThreadLocalRandom.current().nextInt(keys.length)]))
                .admitted();
    }
}
