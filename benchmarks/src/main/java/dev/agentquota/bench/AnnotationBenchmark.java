package dev.agentquota.bench;

import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.ConcurrencyQuota;
import dev.agentquota.annotation.Cost;
import dev.agentquota.annotation.RateLimited;
import io.github.resilience4j.bulkhead.annotation.Bulkhead;
import io.github.resilience4j.ratelimiter.RequestNotPermitted;
import io.github.resilience4j.ratelimiter.annotation.RateLimiter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;
import org.springframework.boot.WebApplicationType;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.resilience.annotation.ConcurrencyLimit;
import reactor.core.publisher.Mono;

/**
 * Measures annotated calls through Spring proxies. Benchmark methods are named scenario + library, which is how {@link
 * BenchmarkReport} selects them.
 */
@State(Scope.Benchmark)
public class AnnotationBenchmark {
    public record Customer(String id, String plan) {}

    public record Job(Customer customer, String prompt) {}

    public static class QuotaService {
        @RateLimited(BenchmarkApplication.HIGH_RATE)
        public int callWithRate(int input) {
            return input;
        }

        @RateLimited(BenchmarkApplication.HIGH_RATE)
        @ConcurrencyQuota(1000)
        public int callWithRateAndConcurrency(int input) {
            return input;
        }

        @RateLimited(value = BenchmarkApplication.HIGH_RATE, key = "#key")
        public String callWithKey(String key) {
            return key;
        }

        @RateLimited(value = "1/h", maxWait = "0")
        public int callExhausted(int input) {
            return input;
        }

        @ConcurrencyQuota(1000)
        public int callWithConcurrency(int input) {
            return input;
        }

        @RateLimited(BenchmarkApplication.HIGH_RATE)
        @ConcurrencyQuota(1000)
        public Mono<Integer> returnMono(int input) {
            return Mono.just(input);
        }

        @RateLimited(BenchmarkApplication.HIGH_RATE)
        @ConcurrencyQuota(1000)
        public CompletableFuture<Integer> returnFuture(int input) {
            return CompletableFuture.completedFuture(input);
        }

        @AgentPriority(value = Priority.HIGH, agent = "bench", tier = "#job.customer().plan()")
        @RateLimited(quota = "tiered", key = "#job.customer().id()")
        @ConcurrencyQuota(value = 1000, key = "#job.customer().id()")
        public int callWithAllAnnotations(Job job) {
            return 1;
        }

        @RateLimited(
                quota = "llm",
                key = "#job.customer().id()",
                cost = @Cost(estimate = "#job.prompt().length() / 4 + 100", actual = "#result"))
        public int callWithSettlement(Job job) {
            return 42;
        }
    }

    public static class Resilience4jService {
        @RateLimiter(name = "rate")
        public int callWithRate(int input) {
            return input;
        }

        @RateLimiter(name = "rate")
        @Bulkhead(name = "slots")
        public int callWithRateAndConcurrency(int input) {
            return input;
        }

        @RateLimiter(name = "#key")
        public String callWithKey(String key) {
            return key;
        }

        @RateLimiter(name = "exhausted")
        public int callExhausted(int input) {
            return input;
        }

        @RateLimiter(name = "rate")
        @Bulkhead(name = "slots")
        public Mono<Integer> returnMono(int input) {
            return Mono.just(input);
        }

        @RateLimiter(name = "rate")
        @Bulkhead(name = "slots")
        public CompletableFuture<Integer> returnFuture(int input) {
            return CompletableFuture.completedFuture(input);
        }

        @RateLimiter(name = "#job.customer().id()")
        @Bulkhead(name = "#job.customer().id()")
        public int callWithAllAnnotations(Job job) {
            return 1;
        }
    }

    public static class SpringService {
        @ConcurrencyLimit(1000)
        public int callWithConcurrency(int input) {
            return input;
        }
    }

    /** If true, the Prometheus and quota endpoints are scraped once a second during the benchmark. */
    @Param("false")
    public boolean scraped;

    private final ScheduledExecutorService scrapeExecutor = Executors.newSingleThreadScheduledExecutor();
    private final Job job = new Job(new Customer("acme", "pro"), "Summarise the incident in three sentences.");
    private ConfigurableApplicationContext context;
    private QuotaService agentQuota;
    private Resilience4jService resilience4j;
    private SpringService spring;
    private Future<?> scrapeTask = CompletableFuture.completedFuture(null);

    @Setup
    public void startApplication() {
        context = BenchmarkApplication.builder(QuotaService.class, Resilience4jService.class, SpringService.class)
                .web(scraped ? WebApplicationType.SERVLET : WebApplicationType.NONE)
                .properties(
                        "agent-quota.quotas.tiered.per-key.rate=1/s",
                        "agent-quota.quotas.tiered.tiers.pro.rate=" + BenchmarkApplication.HIGH_RATE,
                        "agent-quota.quotas.llm.total.rate=" + BenchmarkApplication.HIGH_RATE + ", 1000000M tokens/s",
                        "agent-quota.quotas.llm.total.concurrency=1000",
                        "agent-quota.quotas.llm.per-key.rate=1000000M tokens/s",
                        "resilience4j.ratelimiter.configs.default.limit-for-period=1000000000",
                        "resilience4j.ratelimiter.configs.default.limit-refresh-period=1s",
                        "resilience4j.ratelimiter.configs.default.timeout-duration=0",
                        "resilience4j.ratelimiter.instances.exhausted.limit-for-period=1",
                        "resilience4j.ratelimiter.instances.exhausted.limit-refresh-period=1h",
                        "resilience4j.bulkhead.configs.default.max-concurrent-calls=1000")
                .run();
        agentQuota = context.getBean(QuotaService.class);
        resilience4j = context.getBean(Resilience4jService.class);
        spring = context.getBean(SpringService.class);
        agentQuota.callExhausted(0);
        resilience4j.callExhausted(0);
        if (scraped) {
            scrapeEndpoints();
            scrapeTask = scrapeExecutor.scheduleAtFixedRate(this::scrapeEndpoints, 1, 1, TimeUnit.SECONDS);
        }
    }

    private void scrapeEndpoints() {
        try {
            BenchmarkApplication.fetchBodyLength(BenchmarkApplication.getUrl(context, "/actuator/prometheus"));
            BenchmarkApplication.fetchBodyLength(BenchmarkApplication.getUrl(context, "/actuator/quotas"));
            BenchmarkApplication.fetchBodyLength(
                    BenchmarkApplication.getUrl(context, "/actuator/quotas/quota-service-call-with-key"));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    @TearDown
    public void stopApplication() {
        if (scraped && !scrapeTask.cancel(false)) {
            throw new IllegalStateException("The endpoint scrape task failed during the benchmark");
        }
        scrapeExecutor.shutdown();
        context.close();
    }

    @Benchmark
    public int rateAgentQuota() {
        return agentQuota.callWithRate(1);
    }

    @Benchmark
    public int rateResilience4j() {
        return resilience4j.callWithRate(1);
    }

    @Benchmark
    public int rateAndConcurrencyAgentQuota() {
        return agentQuota.callWithRateAndConcurrency(1);
    }

    @Benchmark
    public int rateAndConcurrencyResilience4j() {
        return resilience4j.callWithRateAndConcurrency(1);
    }

    @Benchmark
    public String keyedAgentQuota() {
        return agentQuota.callWithKey("acme");
    }

    @Benchmark
    public String keyedResilience4j() {
        return resilience4j.callWithKey("acme");
    }

    @Benchmark
    public Object refusedAgentQuota() {
        try {
            throw new IllegalStateException("Admitted " + agentQuota.callExhausted(1));
        } catch (QuotaExceededException refusal) {
            return refusal;
        }
    }

    @Benchmark
    public Object refusedResilience4j() {
        try {
            throw new IllegalStateException("Admitted " + resilience4j.callExhausted(1));
        } catch (RequestNotPermitted refusal) {
            return refusal;
        }
    }

    @Benchmark
    public int concurrencyAgentQuota() {
        return agentQuota.callWithConcurrency(1);
    }

    @Benchmark
    public int concurrencySpring() {
        return spring.callWithConcurrency(1);
    }

    @Benchmark
    public @Nullable Integer monoAgentQuota() {
        return agentQuota.returnMono(1).block();
    }

    @Benchmark
    public @Nullable Integer monoResilience4j() {
        return resilience4j.returnMono(1).block();
    }

    @Benchmark
    public Integer futureAgentQuota() {
        return agentQuota.returnFuture(1).join();
    }

    @Benchmark
    public Integer futureResilience4j() {
        return resilience4j.returnFuture(1).join();
    }

    @Benchmark
    public int allAnnotationsAgentQuota() {
        return agentQuota.callWithAllAnnotations(job);
    }

    @Benchmark
    public int allAnnotationsResilience4j() {
        return resilience4j.callWithAllAnnotations(job);
    }

    @Benchmark
    public int settledAgentQuota() {
        return agentQuota.callWithSettlement(job);
    }
}
