package dev.agentquota.replay;

import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import io.github.bucket4j.Bucket;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.function.Function;

/** The limiter configurations that the call replay compares. */
enum CallLimiterStrategy {
    NO_LIMITER("No limiter, two retries"),
    BUCKET_PER_AGENT("Bucket4j, an equal bucket per agent, refunds"),
    SHARED_BUCKET("Bucket4j, one shared bucket"),
    SHARED_BUCKET_REFUNDS("Bucket4j, one shared bucket, refunds"),
    AGENT_QUOTA("Agent Quota, total and priorities"),
    LEARNED_LIMITS("Agent Quota, learn-limits and priorities");

    final String label;

    CallLimiterStrategy(String label) {
        this.label = label;
    }

    ProviderSimulation simulate(List<TraceCall> calls, long tokensPerMinute) {
        ProviderSimulation simulation = new ProviderSimulation(tokensPerMinute);
        long agentCount = calls.stream().map(TraceCall::agent).distinct().count();
        simulation.replayCalls(
                calls,
                switch (this) {
                    case NO_LIMITER -> call -> sendWithRetries(simulation, call, 0);
                    case BUCKET_PER_AGENT ->
                        createBucketLimiter(
                                simulation, TraceCall::agent, Math.max(1, tokensPerMinute / agentCount), true);
                    case SHARED_BUCKET -> createBucketLimiter(simulation, call -> "", tokensPerMinute, false);
                    case SHARED_BUCKET_REFUNDS -> createBucketLimiter(simulation, call -> "", tokensPerMinute, true);
                    case AGENT_QUOTA -> createQuotaLimiter(List.of(simulation));
                    case LEARNED_LIMITS -> new LearnedLimitsClient(simulation);
                });
        return simulation;
    }

    /** Retries like the model SDKs: after 0.5 s, then after 1 s. */
    private static void sendWithRetries(ProviderSimulation simulation, TraceCall call, int retryCount) {
        if (!simulation.sendCall(call) && retryCount < 2) {
            simulation.scheduleAfter(500_000L << retryCount, () -> sendWithRetries(simulation, call, retryCount + 1));
        }
    }

    private static Consumer<TraceCall> createBucketLimiter(
            ProviderSimulation simulation, Function<TraceCall, String> bucketSelector, long capacity, boolean refunds) {

        Map<String, Bucket> buckets = new HashMap<>();
        return call -> {
            Bucket bucket = buckets.computeIfAbsent(
                    bucketSelector.apply(call),
                    name -> VirtualTimeBuckets.createPerMinuteBucket(capacity, simulation.timeSource));
            AtomicLong delayNanos = new AtomicLong();
            if (bucket.asBlocking()
                    .tryConsumeUninterruptibly(
                            call.getEstimatedTokens(), TraceCall.MAX_WAIT.toNanos(), delayNanos::set)) {
                simulation.scheduleAfter((delayNanos.get() + 999) / 1000, () -> {
                    if (simulation.sendCall(call) && refunds && call.getEstimatedTokens() > call.getTotalTokens()) {
                        simulation.scheduleAfter(
                                call.getDurationMicros(),
                                () -> bucket.addTokens(call.getEstimatedTokens() - call.getTotalTokens()));
                    }
                });
            }
        };
    }

    /** Runs Agent Quota with two API keys of equal limits as alternatives, and returns one simulation per key. */
    static List<ProviderSimulation> simulateTwoKeys(List<TraceCall> calls, long tokensPerMinute) {
        ProviderSimulation first = new ProviderSimulation(tokensPerMinute);
        List<ProviderSimulation> providers = List.of(first, new ProviderSimulation(tokensPerMinute, first.timeSource));
        first.replayCalls(calls, createQuotaLimiter(providers));
        return providers;
    }

    private static Consumer<TraceCall> createQuotaLimiter(List<ProviderSimulation> providers) {
        QuotasBuilder builder = Quotas.builder().timeSource(providers.get(0).timeSource);
        List<QuotaRequest> alternatives = new ArrayList<>();
        for (ProviderSimulation provider : providers) {
            String name = "llm-" + alternatives.size();
            builder.quota(name, q -> q.totalRate(provider.tokensPerMinute + " tokens/min"));
            alternatives.add(QuotaRequest.of(name));
        }
        return createDispatcher(
                builder.build(),
                alternatives.stream().reduce(QuotaRequest::or).orElseThrow(),
                providers,
                TraceCall.MAX_WAIT);
    }

    static Consumer<TraceCall> createDispatcher(Quotas quotas, ProviderSimulation simulation, Duration maxWait) {
        return createDispatcher(quotas, QuotaRequest.of("llm"), List.of(simulation), maxWait);
    }

    private static Consumer<TraceCall> createDispatcher(
            Quotas quotas, QuotaRequest request, List<ProviderSimulation> providers, Duration maxWait) {
        return call -> quotas.acquireAsync(request.key(call.agent())
                        .priority(call.priority())
                        .cost("tokens", call.getEstimatedTokens())
                        .maxWait(maxWait))
                .thenAccept(permit -> {
                    ProviderSimulation simulation = providers.get(permit.choice());
                    if (simulation.sendCall(call)) {
                        simulation.scheduleAfter(call.getDurationMicros(), () -> {
                            permit.settle("tokens", call.getTotalTokens());
                            permit.close();
                        });
                    } else {
                        permit.close();
                    }
                })
                .exceptionally(refusal -> null);
    }
}
