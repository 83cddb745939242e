package dev.agentquota.replay;

import dev.agentquota.Caller;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.TimeSource;
import io.github.bucket4j.Bucket;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;

/** The limiter configurations that the run replay compares. */
enum RunLimiterStrategy {
    SHARED_BUCKET("Bucket4j, one shared bucket"),
    BUCKET_PER_TENANT("Bucket4j, an equal bucket per tenant"),
    AGENT_QUOTA_WITHOUT_RUNS("Agent Quota, not told of runs"),
    AGENT_QUOTA("Agent Quota, with runs");

    /** Admits or refuses a call, immediately or after a wait. */
    interface Limiter {
        void acquire(Caller caller, long tokens, Runnable onAdmitted, Runnable onRefused);
    }

    final String label;

    RunLimiterStrategy(String label) {
        this.label = label;
    }

    Limiter createLimiter(TimeSource timeSource, RunScenario scenario) {
        return switch (this) {
            case SHARED_BUCKET -> createBucketLimiter(timeSource, scenario, 1);
            case BUCKET_PER_TENANT -> createBucketLimiter(timeSource, scenario, scenario.tenantCount());
            case AGENT_QUOTA_WITHOUT_RUNS, AGENT_QUOTA -> createQuotaLimiter(timeSource, scenario);
        };
    }

    private static Limiter createBucketLimiter(TimeSource timeSource, RunScenario scenario, int bucketCount) {
        Map<String, Bucket> buckets = new HashMap<>();
        return (caller, tokens, onAdmitted, onRefused) -> {
            Bucket bucket = buckets.computeIfAbsent(
                    bucketCount == 1 ? "" : caller.tenant(),
                    name -> VirtualTimeBuckets.createPerMinuteBucket(
                            Math.max(1, scenario.tokensPerMinute() / bucketCount), timeSource));
            AtomicLong delayNanos = new AtomicLong();
            if (bucket.asBlocking()
                    .tryConsumeUninterruptibly(
                            Math.max(1, tokens), Math.max(1, scenario.maxWait().toNanos()), delayNanos::set)) {
                timeSource.schedule(timeSource.nowMicros() + (delayNanos.get() + 999) / 1000, onAdmitted);
            } else {
                onRefused.run();
            }
        };
    }

    private Limiter createQuotaLimiter(TimeSource timeSource, RunScenario scenario) {
        Quotas quotas = Quotas.builder()
                .timeSource(timeSource)
                .quota(
                        "llm",
                        q -> q.totalRate(scenario.tokensPerMinute() + " tokens/min")
                                .maxWait(scenario.maxWait()))
                .build();
        return (caller, tokens, onAdmitted, onRefused) -> quotas.acquireAsync(QuotaRequest.of("llm")
                        .cost("tokens", (double) tokens)
                        .key(caller.tenant())
                        .caller(this == AGENT_QUOTA ? caller : Caller.none()))
                .thenAccept(permit -> {
                    permit.close();
                    onAdmitted.run();
                })
                .exceptionally(refusal -> {
                    onRefused.run();
                    return null;
                });
    }
}
