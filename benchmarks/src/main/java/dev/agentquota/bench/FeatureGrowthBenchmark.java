package dev.agentquota.bench;

import dev.agentquota.Attempt;
import dev.agentquota.Caller;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.IntStream;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;

/** Measures each feature with a usual number of keys or runs, and with ten times as many. */
@State(Scope.Benchmark)
public class FeatureGrowthBenchmark {
    private static final String QUOTA = "q";
    private static final int USUAL_CALLER_COUNT = 1000;

    /** The settings that enable a feature, as {@code path=value}. */
    public enum Feature {
        WEIGHTED_CONCURRENCY("a call under weighted concurrency", "total.concurrency=8, 80 gb"),
        ADAPTIVE_LIMIT("a call under an adaptive limit", "total.concurrency=auto"),
        KV_CACHE("a run's call under kv-cache", "kv-cache=1000M tokens"),
        RUN_LIMIT("a run's call under per-run", "per-run=1000 usd"),
        CREDIT("a call that credit pays", "per-key.rate=0 usd/month"),
        REFUSAL("a refusal and its decision record", "per-key.rate=1/day"),
        SNAPSHOT("the snapshot that the dashboard polls", "per-key.rate=1000 usd/month");

        private final String label;
        private final String setting;

        Feature(String label, String setting) {
            this.label = label;
            this.setting = setting;
        }
    }

    @Param("CREDIT")
    public Feature feature;

    @Param("1000")
    public int callerCount;

    private Quotas quotas;
    private List<QuotaRequest> requests;

    static void addRows(BenchmarkReport report) {
        for (Feature feature : Feature.values()) {
            report.addRow(
                    "10,000 keys and runs, " + feature.label,
                    () -> BenchmarkReport.compareTimings(
                            measureFeature(feature, 10 * USUAL_CALLER_COUNT),
                            "with 1,000",
                            measureFeature(feature, USUAL_CALLER_COUNT)));
        }
    }

    private static JmhRunner.Timing measureFeature(Feature feature, int callerCount) {
        return JmhRunner.measure(
                "FeatureGrowthBenchmark.useFeature", 1, "feature=" + feature, "callerCount=" + callerCount);
    }

    @Setup
    public void createQuota() {
        String[] setting = feature.setting.split("=", 2);
        quotas = Quotas.builder()
                .quota(QUOTA, q -> q.set("key-by", "tenant").set(setting[0], setting[1]))
                .build();
        requests = IntStream.range(0, callerCount)
                .mapToObj(index -> QuotaRequest.of(QUOTA)
                        .caller(Caller.tenant("tenant-" + index).withRun())
                        .cost("gb", 10)
                        .cost("input-tokens", 1000)
                        .cost("usd", 0.000001))
                .toList();
        for (int index = 0; feature == Feature.CREDIT && index < callerCount; index++) {
            quotas.credit(QUOTA, "tenant-" + index, "1000 usd", "payment-" + index);
        }
        requests.forEach(request -> quotas.acquire(request).close());
    }

    @Benchmark
    public Object useFeature() {
        if (feature == Feature.SNAPSHOT) {
            return quotas.snapshot(QUOTA);
        }
        try (Attempt attempt =
                quotas.tryAcquire(requests.get(ThreadLocalRandom.current().nextInt(callerCount)))) {
            if (attempt.admitted() == (feature == Feature.REFUSAL)) {
                throw new IllegalStateException("Unexpected outcome for " + feature + ": " + attempt);
            }
            return attempt;
        }
    }
}
