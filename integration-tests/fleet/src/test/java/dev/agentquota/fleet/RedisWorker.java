package dev.agentquota.fleet;

import dev.agentquota.Permit;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.store.redis.RedisStore;
import io.lettuce.core.RedisClient;
import io.lettuce.core.cluster.RedisClusterClient;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

/**
 * A node that overloads its quotas until its standard input closes. For each admitted call it prints the quota and two
 * timestamps. For a rate limit they enclose the admission; for a concurrency limit they lie within the time that the
 * slot was held.
 */
final class RedisWorker {
    static final int RATE_PER_SECOND = 100;
    static final int MAX_CONCURRENCY = 6;
    static final int BUDGET = 90;
    static final int NODE_COUNT = 3;

    /** The cost of one call to the budget of a tenant. */
    static final int PRICE_USD = 10;

    static final List<String> FAILURE_MODES = List.of("deny", "local");

    /** Marks a URI as that of a Redis Cluster member. */
    static final String CLUSTER_URI_PREFIX = "cluster+";

    private RedisWorker() {}

    private static RedisStore.Builder createStoreBuilder(String uri) {
        if (uri.startsWith(CLUSTER_URI_PREFIX)) {
            RedisClusterClient client = RedisClusterClient.create(uri.substring(CLUSTER_URI_PREFIX.length()));
            return RedisStore.using(client).afterClose(client::shutdown);
        }
        RedisClient client = RedisClient.create(uri);
        return RedisStore.using(client).afterClose(client::shutdown);
    }

    static Quotas createQuotas(String uri) {
        return createQuotas(createStore(uri));
    }

    private static RedisStore createStore(String uri) {
        return createStoreBuilder(uri)
                .timeout(Duration.parse(System.getProperty("fleet.timeout", "PT1S")))
                .lease(Duration.ofSeconds(5))
                .build();
    }

    private static Quotas createQuotas(RedisStore store) {
        QuotasBuilder builder = Quotas.builder()
                .store(store)
                .quota("money", q -> q.perKeyRate(BUDGET + " usd/month"))
                .quota(
                        "job",
                        q -> q.totalRate("1000 tokens/month")
                                .totalConcurrency(1)
                                .set("on-store-failure", "deny"));
        for (String mode : FAILURE_MODES) {
            builder.quota(
                    "rate-" + mode, q -> q.totalRate(RATE_PER_SECOND + "/s").set("on-store-failure", mode));
            builder.quota("budget-" + mode, q -> q.totalRate(BUDGET + "/month").set("on-store-failure", mode));
            builder.quota(
                    "slots-" + mode, q -> q.totalConcurrency(MAX_CONCURRENCY).set("on-store-failure", mode));
        }
        return builder.build();
    }

    static long getEpochMicros() {
        return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    }

    public static void main(String[] arguments) throws Exception {
        ExecutorService executor = Executors.newCachedThreadPool();
        RedisStore store = createStore(arguments[0]);
        int nodeIndex = Integer.parseInt(arguments[1]);
        try (Quotas quotas = createQuotas(store)) {
            // A node serves its own tenant. During an outage it serves another tenant, whose usage it cannot read.
            executor.execute(() -> repeatUntilInterrupted(
                    () -> spendBudget(quotas, store.status().reachable() ? nodeIndex : (nodeIndex + 1) % NODE_COUNT)));
            for (String mode : FAILURE_MODES) {
                executor.execute(() -> repeatUntilInterrupted(() -> tryAcquireOnce(quotas, "rate-" + mode)));
                executor.execute(() -> repeatUntilInterrupted(() -> tryAcquireOnce(quotas, "budget-" + mode)));
                for (int i = 0; i < MAX_CONCURRENCY; i++) {
                    executor.execute(() -> repeatUntilInterrupted(() -> holdSlot(quotas, "slots-" + mode)));
                }
            }
            while (System.in.read() >= 0) {
                quotas.acquire(QuotaRequest.of("job").cost("tokens", 600));
                System.out.println("job " + getEpochMicros() + " " + getEpochMicros());
            }
            executor.shutdownNow();
            executor.awaitTermination(1, TimeUnit.DAYS);
        }
    }

    private static void repeatUntilInterrupted(Runnable call) {
        while (!Thread.currentThread().isInterrupted()) {
            try {
                call.run();
            } catch (QuotaExceededException | CancellationException e) {
                sleepMillis(20);
            }
            sleepMillis(10);
        }
    }

    private static void tryAcquireOnce(Quotas quotas, String quota) {
        long requestedAtMicros = getEpochMicros();
        quotas.tryAcquire(QuotaRequest.of(quota)).permit().close();
        System.out.println(quota + " " + requestedAtMicros + " " + getEpochMicros());
    }

    private static void spendBudget(Quotas quotas, int tenant) {
        long requestedAtMicros = getEpochMicros();
        quotas.acquire(QuotaRequest.of("money").key("tenant-" + tenant).cost("usd", PRICE_USD))
                .close();
        System.out.println("money " + requestedAtMicros + " " + getEpochMicros());
    }

    private static void holdSlot(Quotas quotas, String quota) {
        try (Permit permit = quotas.acquire(QuotaRequest.of(quota))) {
            long startMicros = getEpochMicros();
            sleepMillis(100);
            System.out.println(quota + " " + startMicros + " " + getEpochMicros());
        }
    }

    private static void sleepMillis(long millis) {
        LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(millis));
    }
}
