package dev.agentquota.fleet;

import com.zaxxer.hikari.HikariDataSource;
import dev.agentquota.Attempt;
import dev.agentquota.Permit;
import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.UsageQuery;
import dev.agentquota.store.QuotaStore;
import dev.agentquota.store.jdbc.JdbcStore;
import dev.agentquota.store.redis.RedisStore;
import io.lettuce.core.RedisClient;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;

/**
 * A node that spends against a database or Redis until its standard input closes. Credit pays for what exceeds a key's budget. It prints a line before it acquires, when it starts, and when the store has confirmed its settlement, as an independent record.
 */
final class BillingWorker {
    static final BigDecimal ESTIMATED_USD = new BigDecimal("2.000000001");
    static final BigDecimal ACTUAL_USD = new BigDecimal("3.000000007");
    static final BigDecimal PAYMENT_USD = new BigDecimal("1000000");
    static final int MAX_USD = 10;
    static final int CALLER_COUNT = 4;
    static final int SMALL_BUDGET = 30;
    static final int MAX_CONCURRENCY = 6;

    private BillingWorker() {}

    private static QuotaStore createStore(String url) {
        if (url.startsWith("redis")) {
            RedisClient client = RedisClient.create(url);
            return RedisStore.using(client)
                    .timeout(Duration.ofSeconds(1))
                    .lease(Duration.ofSeconds(2))
                    .afterClose(client::shutdown)
                    .build();
        }
        HikariDataSource pool = new HikariDataSource();
        pool.setJdbcUrl(url);
        pool.setMaximumPoolSize(2);
        pool.setMinimumIdle(0);
        return JdbcStore.using(pool)
                .initializeSchema(JdbcStore.InitializeSchema.ALWAYS)
                .lease(Duration.ofSeconds(2))
                .afterClose(pool::close)
                .build();
    }

    static Quotas createQuotas(String url) {
        return Quotas.builder()
                .store(createStore(url))
                .quota(
                        "large",
                        q -> q.perKeyRate("100 usd/month")
                                .totalRate("100M usd/month")
                                .totalConcurrency(MAX_CONCURRENCY)
                                .set("max-wait", "1min"))
                .quota("small", q -> q.perKeyRate(SMALL_BUDGET + " usd/month"))
                .build();
    }

    /** Takes the store's URL and the private key of this node as arguments. */
    public static void main(String[] arguments) throws Exception {
        String privateKey = arguments[1];
        AtomicBoolean stopRequested = new AtomicBoolean();
        try (Quotas quotas = createQuotas(arguments[0])) {
            // Each new process sends these payments again.
            for (String key : List.of(privateKey, "shared")) {
                quotas.credit("large", key, PAYMENT_USD + " usd", "payment-" + key);
            }
            List<Thread> callers = new ArrayList<>();
            for (int i = 0; i < CALLER_COUNT; i++) {
                callers.add(startLoop(
                        stopRequested,
                        () -> spendLargeBudget(
                                quotas, ThreadLocalRandom.current().nextBoolean() ? privateKey : "shared")));
            }
            callers.add(startLoop(
                    stopRequested, () -> List.of(privateKey, "shared").forEach(key -> spendSmallBudget(quotas, key))));
            System.in.readAllBytes();
            stopRequested.set(true);
            for (Thread caller : callers) {
                caller.join();
            }
        }
    }

    private static Thread startLoop(AtomicBoolean stopRequested, Runnable call) {
        Thread thread = new Thread(() -> {
            while (!stopRequested.get()) {
                call.run();
                sleepRandomly(80);
            }
        });
        thread.start();
        return thread;
    }

    private static void spendLargeBudget(Quotas quotas, String key) {
        System.out.println("requested " + key);
        String reservationId;
        try (Permit permit =
                quotas.acquire(QuotaRequest.of("large").key(key).cost("usd", ESTIMATED_USD.doubleValue(), MAX_USD))) {
            reservationId = permit.getReservationId();
            System.out.println("started " + key + " " + reservationId);
            sleepRandomly(40);
            permit.settle("usd", ACTUAL_USD.doubleValue());
        }
        try {
            // A listing includes all earlier writes of this node.
            quotas.listUsage("large", UsageQuery.all().newestFirst().limit(1));
            System.out.println("confirmed " + key + " " + reservationId);
        } catch (IllegalStateException outage) {
            System.out.println("unconfirmed " + key + " " + reservationId);
        }
    }

    private static void spendSmallBudget(Quotas quotas, String key) {
        try (Attempt attempt =
                quotas.tryAcquire(QuotaRequest.of("small").key(key).cost("usd", 1))) {
            if (attempt.admitted()) {
                System.out.println("small " + key);
            }
        }
    }

    private static void sleepRandomly(int maxMillis) {
        LockSupport.parkNanos(ThreadLocalRandom.current().nextLong(TimeUnit.MILLISECONDS.toNanos(maxMillis)));
    }
}
