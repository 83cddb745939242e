package dev.agentquota.store;

import static java.time.Duration.ofDays;
import static java.time.Duration.ofHours;
import static java.time.Duration.ofMillis;
import static java.time.Duration.ofMinutes;
import static java.time.Duration.ofSeconds;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import dev.agentquota.Attempt;
import dev.agentquota.ManualTimeSource;
import dev.agentquota.Permit;
import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaRequest;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.QuotaSpec;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.limit.Algorithm;
import dev.agentquota.spi.QuotaIntegration;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.time.Duration;
import java.time.Instant;
import java.time.ZoneId;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The behavior required of every store, tested through the public API with a manual clock. */
public abstract class StoreContract {
    static final QuotaRequest REQUEST = QuotaRequest.of("q");

    private final List<Quotas> openedQuotas = new ArrayList<>();
    ManualTimeSource time = new ManualTimeSource();
    Quotas quotas;

    /** Creates an empty store that takes its time from {@link StoreHost#getNowMicros}. */
    protected abstract QuotaStore newStore();

    @AfterEach
    void closeQuotas() {
        openedQuotas.forEach(Quotas::close);
    }

    private void startQuotas(UnaryOperator<QuotasBuilder> settings) {
        quotas = settings.apply(Quotas.builder().store(newStore()).timeSource(time))
                .build();
        openedQuotas.add(quotas);
    }

    void configureQuota(Consumer<QuotaSpec> settings) {
        startQuotas(builder -> builder.quota("q", settings));
    }

    private static QuotaRequest createTokenRequest(double estimate) {
        return REQUEST.cost("tokens", estimate);
    }

    boolean tryCall(QuotaRequest request) {
        try (Attempt attempt = quotas.tryAcquire(request)) {
            return attempt.admitted();
        }
    }

    int callUntilRefused(QuotaRequest request) {
        int admittedCount = 0;
        while (tryCall(request)) {
            assertThat(++admittedCount).isLessThan(5000);
        }
        return admittedCount;
    }

    Permit acquirePermit(QuotaRequest request) {
        return quotas.tryAcquire(request).permit();
    }

    QuotaExceededException expectRefusal(QuotaRequest request) {
        return quotas.tryAcquire(request).refusal().orElseThrow();
    }

    private double getTotalRemaining() {
        return quotas.snapshot("q").total().get(0).remaining();
    }

    @ParameterizedTest
    @EnumSource(names = {"TOKEN_BUCKET", "LEAKY_BUCKET", "SLIDING_WINDOW", "FIXED_WINDOW"})
    void matchesExactModelOverRandomHistories(Algorithm algorithm) {
        List<String> amounts = List.of("0.5", "3", "7.25", "1000", "123456789", "999999999989", "1000000000000");
        int admittedCount = 0;
        for (int seed = 0; seed < 2 * amounts.size(); seed++) {
            admittedCount += runRandomHistory(algorithm, new BigDecimal(amounts.get(seed / 2)), seed % 2 == 1, seed);
            quotas.close();
        }
        assertThat(admittedCount).isGreaterThan(100);
    }

    /**
     * Checks each decision against the model's bounds. They coincide, except for one sliding-window slice.
     */
    private int runRandomHistory(Algorithm algorithm, BigDecimal maxAmount, boolean reconfigures, int seed) {
        SplittableRandom random = new SplittableRandom(seed);
        long period = List.of(7_000_000L, 60_000_000L, 3_600_000_000L).get(seed % 3);
        Function<BigDecimal, String> limitFormatter =
                amount -> amount.toPlainString() + " tokens/" + period / 1_000_000 + "s " + algorithm;
        time = new ManualTimeSource();
        configureQuota(q -> q.totalRate(limitFormatter.apply(maxAmount)));
        ExactModel model = new ExactModel(algorithm, period, maxAmount);
        Map<Permit, ExactModel.Charge> running = new LinkedHashMap<>();
        BigDecimal amount = maxAmount;

        BigDecimal tolerance =
                maxAmount.max(BigDecimal.valueOf(1e6)).movePointLeft(13).multiply(BigDecimal.valueOf(period));
        int admittedCount = 0;
        for (int step = 0; step < 250; step++) {
            long now = time.nowMicros();
            BigDecimal cost =
                    amount.multiply(BigDecimal.valueOf(random.nextInt(41), 2)).setScale(3, RoundingMode.DOWN);
            int action = random.nextInt(20);
            if (action < 10) {
                BigDecimal maxUsage = algorithm == Algorithm.LEAKY_BUCKET
                        ? BigDecimal.ZERO
                        : amount.subtract(cost).multiply(BigDecimal.valueOf(period));
                Attempt attempt = quotas.tryAcquire(createTokenRequest(cost.doubleValue()));
                String description = "seed " + seed + ", step " + step;
                if (cost.signum() == 0) {
                    assertThat(attempt.admitted()).as(description).isTrue();
                    running.put(attempt.permit(), model.addCharge(now, cost));
                } else if (attempt.admitted()) {
                    assertThat(model.computeUsageTimesPeriod(now, 0))
                            .as(description)
                            .isLessThanOrEqualTo(maxUsage.add(tolerance));
                    running.put(attempt.permit(), model.addCharge(now, cost));
                    admittedCount++;
                } else {
                    assertThat(model.computeUsageTimesPeriod(now, period / 64 + 1))
                            .as(description)
                            .isGreaterThan(maxUsage.subtract(tolerance).max(BigDecimal.ZERO));
                }
            } else if (action < 15 && !running.isEmpty()) {
                Permit permit = List.copyOf(running.keySet()).get(random.nextInt(running.size()));
                BigDecimal actual =
                        random.nextInt(4) == 0 ? cost : cost.movePointLeft(1).setScale(3, RoundingMode.DOWN);
                permit.settle("tokens", actual.doubleValue());
                permit.close();
                getTotalRemaining(); // a round trip, so that a remote store has settled before the clock moves
                model.settleCharge(running.remove(permit), actual, now);
            } else if (action == 15 && reconfigures) {
                amount = maxAmount.multiply(BigDecimal.valueOf(1 + random.nextInt(10), 1));
                if (model.hasSuspendedUsage(now)) {
                    // The contract does not say whether a refund applies to usage that a change has restored.
                    running.keySet().forEach(Permit::close);
                    running.clear();
                }
                model.changeAmount(now, amount);
                quotas.set("q", "total.rate", limitFormatter.apply(amount));
                // A store applies a change at the next call, and would skip one that no call has seen.
                assertThat(tryCall(createTokenRequest(0))).isTrue();
            } else {
                time.advance(
                        Duration.ofNanos(1000 * random.nextLong(random.nextInt(10) == 0 ? 2 * period : period / 4)));
            }
        }
        running.keySet().forEach(Permit::close);
        return admittedCount;
    }

    @Test
    void refusalChargesNothing() {
        configureQuota(q -> q.totalRate("10/min").perKeyRate("3/min"));
        assertThat(IntStream.range(0, 5).filter(i -> tryCall(REQUEST.key("a")))).hasSize(3);
        assertThat(IntStream.range(0, 20).filter(i -> tryCall(REQUEST.key("other" + i))))
                .hasSize(7);
    }

    @Test
    void concurrencyRefusalConsumesNoRate() {
        configureQuota(q -> q.totalRate("3/min").totalConcurrency(1));
        try (Permit running = acquirePermit(REQUEST)) {
            assertThat(expectRefusal(REQUEST).limit()).isEqualTo("concurrency 1");
            assertThat(expectRefusal(REQUEST).retryAfter()).isEmpty();
        }
        assertThat(callUntilRefused(REQUEST)).isEqualTo(2);
    }

    @Test
    void acquiresMultipleQuotasAtomically() {
        startQuotas(b -> b.quota("q", q -> q.totalRate("5/min")).quota("user", q -> q.perKeyRate("2/min")));
        assertThat(callUntilRefused(REQUEST.and(QuotaRequest.of("user").key("a"))))
                .isEqualTo(2);
        assertThat(callUntilRefused(REQUEST)).isEqualTo(3);
        assertThat(expectRefusal(QuotaRequest.of("user").key("b").and(REQUEST)).quota())
                .isEqualTo("q");
        assertThat(callUntilRefused(QuotaRequest.of("user").key("b"))).isEqualTo(2);
    }

    @Test
    void namesWithEqualConcatenationKeepSeparateState() {
        startQuotas(b -> b.quota("c", q -> q.perKeyRate("1/h")).quota("c:a", q -> q.perKeyRate("1/h")));
        for (String key : List.of("a:b", "b", "{b}", "B", "b ", "é", "b\n")) {
            assertThat(callUntilRefused(QuotaRequest.of("c").key(key))).as(key).isEqualTo(1);
            assertThat(callUntilRefused(QuotaRequest.of("c:a").key(key)))
                    .as(key)
                    .isEqualTo(1);
        }
    }

    @Test
    @Tag("stress")
    void admitsExactlyConcurrencyLimitUnderContention() throws Exception {
        configureQuota(q -> q.totalConcurrency(10));
        CyclicBarrier barrier = new CyclicBarrier(200);
        ExecutorService threads = Executors.newFixedThreadPool(200);
        try {
            List<Attempt> attempts = new ArrayList<>();
            Callable<Attempt> call = () -> {
                barrier.await();
                return quotas.tryAcquire(REQUEST);
            };
            for (Future<Attempt> attempt : threads.invokeAll(Collections.nCopies(200, call))) {
                attempts.add(attempt.get());
            }
            assertThat(attempts).filteredOn(Attempt::admitted).hasSize(10);
            attempts.forEach(Attempt::close);
        } finally {
            threads.shutdown();
        }
    }

    @Test
    void slidingWindowAllowsNoBoundaryBurst() {
        configureQuota(q -> q.totalRate("10/min sliding-window"));
        time.advance(ofSeconds(59));
        assertThat(callUntilRefused(REQUEST)).isEqualTo(10);
        time.advance(ofSeconds(2));
        assertThat(expectRefusal(REQUEST).retryAfter()).contains(ofSeconds(58));
        time.advance(ofSeconds(58));
        assertThat(callUntilRefused(REQUEST)).isEqualTo(10);
    }

    @ParameterizedTest
    @CsvSource({"1, 30", "20, 30", "21, 40", "50, 40", "51, 50", "100, 50"})
    void slidingWindowRetryTimeFollowsExpiryOfOldestCalls(double cost, int seconds) {
        configureQuota(q -> q.totalRate("100 tokens/min sliding-window"));
        for (int tokenCount : List.of(20, 30, 50)) {
            assertThat(tryCall(createTokenRequest(tokenCount))).isTrue();
            time.advance(ofSeconds(10));
        }
        assertThat(expectRefusal(createTokenRequest(cost)).retryAfter()).contains(ofSeconds(seconds));
    }

    @Test
    void leakyBucketSpacesCallsEvenly() {
        configureQuota(q -> q.totalRate("3/min, 2/s leaky-bucket"));
        time.advance(ofHours(1));
        for (int i = 0; i < 3; i++) {
            assertThat(callUntilRefused(REQUEST)).isEqualTo(1);
            time.advance(ofMillis(499));
            assertThat(tryCall(REQUEST)).isFalse();
            time.advance(ofMillis(1));
        }
        assertThat(expectRefusal(REQUEST).limit()).isEqualTo("3/min");
    }

    @ParameterizedTest
    @CsvSource({
        "1/day, America/New_York, 2027-03-14T05:00:00Z, PT23H",
        "1/day, America/New_York, 2027-11-07T04:00:00Z, PT25H",
        "1/h fixed-window, America/New_York, 2027-11-07T05:30:00Z, PT30M",
        "1/6h fixed-window, America/New_York, 2027-03-14T05:00:00Z, PT5H",
        "1/90min fixed-window, America/New_York, 2027-11-07T05:15:00Z, PT15M",
        "1/90min fixed-window, America/New_York, 2027-11-07T06:15:00Z, PT15M",
        "1/h fixed-window, Asia/Kolkata, 2027-01-04T00:00:00Z, PT30M",
        "1/day, America/Santiago, 2027-09-04T04:00:00Z, PT24H",
        "1/week, UTC, 2027-01-06T00:00:00Z, PT120H",
        "1/month, UTC, 2028-02-28T00:00:00Z, PT48H",
        "1/month, Asia/Tokyo, 2027-01-31T14:00:00Z, PT1H"
    })
    void fixedWindowsFollowTheCalendar(String limit, ZoneId zone, Instant now, Duration untilNext) {
        time = new ManualTimeSource(now);
        startQuotas(b -> b.zone(zone).quota("q", q -> q.totalRate(limit)));
        assertThat(callUntilRefused(REQUEST)).isEqualTo(1);
        assertThat(expectRefusal(REQUEST).retryAfter()).contains(untilNext);
        time.advance(untilNext.minusMillis(1));
        assertThat(tryCall(REQUEST)).isFalse();
        time.advance(ofMillis(1));
        assertThat(callUntilRefused(REQUEST)).isEqualTo(1);
    }

    @Test
    void doesNotOverflowAfterLongIdlePeriod() {
        configureQuota(q -> q.totalRate("1M tokens/min, 5000M tokens/day"));
        assertThat(tryCall(createTokenRequest(1e6))).isTrue();
        time.advance(ofDays(400));
        assertThat(tryCall(createTokenRequest(1e6))).isTrue();
        assertThat(tryCall(createTokenRequest(0.001))).isFalse();
    }

    @Test
    void decimalCostsAddExactly() {
        configureQuota(q -> q.totalRate("0.31 usd/day"));
        assertThat(callUntilRefused(REQUEST.cost("usd", 0.0031))).isEqualTo(100);
        assertThat(getTotalRemaining()).isZero();
    }

    @ParameterizedTest
    @CsvSource({"a, 200, LIMIT", "a, 201, TOO_LARGE", "vast, 900, LIMIT", "vast, 901, TOO_LARGE", "barred, 0, TOO_LARGE"
    })
    void reportsTooLargeOnlyIfCostExceedsLoanOrTotalCapacity(String key, double cost, Reason reason) {
        configureQuota(q -> q.totalRate("1000 tokens/min")
                .perKeyRate("100 tokens/min")
                .set("per-key.borrow", "3x")
                .set("reserve.critical", "10%")
                .set("keys.vast.rate", "5000 tokens/min")
                .set("keys.barred.rate", "0 tokens/min"));
        assertThat(tryCall(createTokenRequest(900).key("vast"))).isTrue();
        assertThat(expectRefusal(createTokenRequest(cost).key(key)).reason()).isEqualTo(reason);
    }

    @Test
    void refusesOversizedCostImmediately() {
        configureQuota(q -> q.totalRate("1000 tokens/min"));
        assertThatThrownBy(() -> quotas.acquire(createTokenRequest(1001).maxWait(ofHours(1))))
                .isInstanceOfSatisfying(QuotaExceededException.class, refusal -> {
                    assertThat(refusal.reason()).isEqualTo(Reason.TOO_LARGE);
                    assertThat(refusal.retryAfter()).isEmpty();
                });
        assertThat(getTotalRemaining()).isEqualTo(1000);
    }

    @ParameterizedTest
    @ValueSource(strings = {"token-bucket", "sliding-window", "fixed-window"})
    void backwardClockStepFreesNoCapacity(String algorithm) {
        configureQuota(q -> q.totalRate("10/min " + algorithm));
        assertThat(callUntilRefused(REQUEST)).isEqualTo(10);
        time.advance(ofMinutes(-10));
        assertThat(callUntilRefused(REQUEST)).isZero();
        time.advance(ofMinutes(10));
        assertThat(callUntilRefused(REQUEST)).isZero();
    }

    @Test
    void retryTimeOfFractionalIntervalIsExactToMicrosecond() {
        configureQuota(q -> q.totalRate("7/min"));
        assertThat(callUntilRefused(REQUEST)).isEqualTo(7);
        assertThat(expectRefusal(REQUEST).retryAfter()).contains(Duration.ofNanos(8_571_429_000L));
    }

    @Test
    void retryTimeIsLongestWaitOfAllLimits() {
        configureQuota(q -> q.totalRate("1/2s").perKeyRate("1/40s"));
        assertThat(tryCall(REQUEST.key("a"))).isTrue();
        assertThat(expectRefusal(REQUEST.key("a")).retryAfter()).contains(ofSeconds(40));
        assertThat(expectRefusal(REQUEST.key("b")).retryAfter()).contains(ofSeconds(2));
        time.advance(ofSeconds(40));
        assertThat(tryCall(REQUEST.key("a"))).isTrue();
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            1/2s, 1/40s               | 1/40s
            1/40s, 1/2s               | 1/40s
            1/40s, 1/40s leaky-bucket | 1/40s
            """)
    void reportsFirstLimitWithLongestWait(String limits, String expectedLimit) {
        configureQuota(q -> q.totalRate(limits));
        assertThat(tryCall(REQUEST)).isTrue();
        assertThat(expectRefusal(REQUEST).limit()).isEqualTo(expectedLimit);
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void refundsFullyInAnyOrder(boolean latestFirst) {
        configureQuota(q -> q.totalRate("1000 tokens/min"));
        List<Permit> running = new ArrayList<>(Stream.generate(() -> quotas.tryAcquire(createTokenRequest(400)))
                .limit(5)
                .filter(Attempt::admitted)
                .map(Attempt::permit)
                .toList());
        assertThat(running).hasSize(2);
        if (latestFirst) {
            Collections.reverse(running);
        }
        for (Permit permit : running) {
            permit.settle("tokens", 100);
            permit.close();
        }
        assertThat(getTotalRemaining()).isEqualTo(800);
    }

    @ParameterizedTest
    @ValueSource(strings = {"token-bucket", "sliding-window", "fixed-window"})
    void doesNotRefundExpiredUsage(String algorithm) {
        configureQuota(q -> q.totalRate("1000 tokens/min " + algorithm));
        time.advance(ofSeconds(59));
        try (Permit first = acquirePermit(createTokenRequest(600))) {
            time.advance(ofSeconds(algorithm.startsWith("fixed") ? 2 : 60));
            assertThat(tryCall(createTokenRequest(1000))).isTrue();
            first.settle("tokens", 0);
        }
        assertThat(getTotalRemaining()).isZero();
    }

    @Test
    void usageAboveEstimateBecomesDebt() {
        configureQuota(q -> q.totalRate("600 tokens/min"));
        try (Permit permit = acquirePermit(createTokenRequest(0))) {
            permit.settle("tokens", 900);
        }
        assertThat(expectRefusal(createTokenRequest(10)).retryAfter()).contains(ofSeconds(31));
        assertThat(tryCall(createTokenRequest(0))).isTrue();
    }

    @Test
    void chargesDebtAfterKeyStateExpires() {
        configureQuota(q -> q.perKeyRate("600 tokens/min"));
        try (Permit permit = acquirePermit(createTokenRequest(10).key("a"))) {
            time.advance(ofHours(2));
            permit.settle("tokens", 610);
        }
        assertThat(expectRefusal(createTokenRequest(10).key("a")).retryAfter()).contains(ofSeconds(1));
    }

    @Test
    void chargesDebtOnceToEachPreviousAndCurrentLimitOfUnit() {
        configureQuota(q -> q.totalRate("1000 tokens/min, 2000 tokens/day, 50/min"));
        try (Permit permit = acquirePermit(createTokenRequest(100))) {
            quotas.set("q", "total.rate", "1000 tokens/min, 3000 tokens/h, 60/h");
            assertThat(tryCall(createTokenRequest(0))).isTrue();
            permit.settle("tokens", 400);
        }
        assertThat(getTotalUsageByLimit())
                .isEqualTo(Map.of(
                        "1000 tokens/min", 400.0, "3000 tokens/h", 400.0, "2000 tokens/day", 400.0, "60/h", 2.0));
    }

    @Test
    void chargesDebtToReplacementLimit() {
        configureQuota(q -> q.totalRate("1000 tokens/min"));
        try (Permit permit = acquirePermit(createTokenRequest(100))) {
            quotas.set("q", "total.rate", "3000 tokens/h");
            assertThat(tryCall(createTokenRequest(0))).isTrue();
            permit.settle("tokens", 400);
        }
        assertThat(getTotalRemaining()).isEqualTo(2600);
    }

    private Map<String, Double> getTotalUsageByLimit() {
        return quotas.snapshot("q").total().stream()
                .collect(Collectors.toMap(QuotaSnapshot.Use::limit, QuotaSnapshot.Use::used));
    }

    @ParameterizedTest
    @CsvSource({
        "1000, 5000M, token-bucket",
        "5000M, 1000, token-bucket",
        "1000, 5000M, sliding-window",
        "5000M, 1000, sliding-window",
        "1000, 5000M, fixed-window",
        "5000M, 1000, fixed-window"
    })
    void refundSurvivesScaleChange(String before, String after, String algorithm) {
        configureQuota(q -> q.totalRate(before + " tokens/min " + algorithm));
        try (Permit permit = acquirePermit(createTokenRequest(600))) {
            quotas.set("q", "total.rate", after + " tokens/min " + algorithm);
            assertThat(tryCall(createTokenRequest(50))).isTrue();
            permit.settle("tokens", 100);
        }
        assertThat(getTotalUsageByLimit().values()).containsExactly(150.0);
    }

    @ParameterizedTest
    @ValueSource(strings = {"token-bucket", "sliding-window", "fixed-window"})
    void waitsOnlyIfRefundsCouldFreeCapacityBeforeDeadline(String algorithm) {
        configureQuota(q -> q.totalRate("100 tokens/h " + algorithm));
        Permit unsettledPermit = acquirePermit(createTokenRequest(30));
        try (Permit settled = acquirePermit(createTokenRequest(70))) {
            settled.settle("tokens", 70);
        }
        assertThatThrownBy(() -> quotas.acquire(createTokenRequest(40))).hasMessageContaining("LIMIT");
        CompletableFuture<Permit> waitingCall = quotas.acquireAsync(createTokenRequest(30));
        getTotalRemaining(); // a round trip, so that a remote store has denied the call before the refund
        unsettledPermit.settle("tokens", 0);
        waitingCall.orTimeout(30, TimeUnit.SECONDS).join().close();
        unsettledPermit.close();
        assertThat(getTotalRemaining()).isZero();
    }

    @Test
    void removingAndRestoringLimitKeepsUsage() {
        configureQuota(q -> q.totalRate("100/min, 10 tokens/h"));
        assertThat(tryCall(createTokenRequest(7))).isTrue();
        quotas.set("q", "total.rate", "unlimited tokens");
        assertThat(tryCall(createTokenRequest(50))).isTrue();
        quotas.unset("q", "total.rate");
        assertThat(callUntilRefused(createTokenRequest(1))).isEqualTo(3);
    }

    /** Makes seven calls, and two more a minute later, so that a per-minute limit has usage 2 and a longer one 9. */
    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            10/min, 50/h fixed-window | 20/min sliding-window                      | 20/min sliding-window | 2
            10/min, 50/h fixed-window | 20/5min                                    | 20/5min               | 9
            10/min, 50/h fixed-window | 10/min, 50/h fixed-window, 20/5min         | 20/5min               | 2
            10/min, 50/h fixed-window | 10/min, 50/h fixed-window, 20/s            | 20/s                  | 0
            10/min, 50/h fixed-window | 90/day                                     | 90/day                | 9
            10/min, 50/day            | 20/5min                                    | 20/5min               | 2
            """)
    void newLimitInheritsUsageOfSamePeriodOrReplacedOrShorterLimits(
            String before, String after, String newLimit, double used) {
        configureQuota(q -> q.totalRate(before));
        assertThat(IntStream.range(0, 7).allMatch(i -> tryCall(REQUEST))).isTrue();
        time.advance(ofMinutes(1));
        assertThat(IntStream.range(0, 2).allMatch(i -> tryCall(REQUEST))).isTrue();
        quotas.set("q", "total.rate", after);
        assertThat(getTotalUsageByLimit()).containsEntry(newLimit, used);
    }

    @ParameterizedTest
    @CsvSource({"0, 6", "10000, 5", "60000, 0"})
    void loweredBucketStartsFullAndRefillsAtNewRate(int millis, double used) {
        configureQuota(q -> q.totalRate("600 tokens/min"));
        assertThat(tryCall(createTokenRequest(600))).isTrue();
        time.advance(ofSeconds(10));
        quotas.set("q", "total.rate", "6 tokens/min");
        time.advance(ofMillis(millis));
        assertThat(getTotalUsageByLimit().get("6 tokens/min")).isCloseTo(used, within(1e-6));
    }

    @ParameterizedTest
    @ValueSource(strings = {"", "sliding-window", "fixed-window"})
    void undoOfLongerPeriodBlocksNoLongerThanFullBucket(String algorithm) {
        configureQuota(q -> q.totalRate("10 tokens/s"));
        quotas.set("q", "total.rate", "18000 tokens/h " + algorithm);
        assertThat(tryCall(createTokenRequest(17_769))).isTrue();
        quotas.unset("q", "total.rate");
        assertThat(expectRefusal(createTokenRequest(1)).retryAfter()).contains(ofMillis(100));
    }

    @ParameterizedTest
    @CsvSource({"10 tokens/min, 410", "1000 tokens/min, 500", "6000 tokens/h, 500", "2 tokens/s, 402"})
    void debtSurvivesChangeAndUndo(String override, double expectedUsed) {
        configureQuota(q -> q.totalRate("100 tokens/min"));
        try (Permit permit = acquirePermit(createTokenRequest(100))) {
            permit.settle("tokens", 500);
        }
        quotas.set("q", "total.rate", override);
        tryCall(createTokenRequest(0));
        assertThat(getTotalUsageByLimit().values()).containsExactly(expectedUsed);
        quotas.unset("q", "total.rate");
        assertThat(getTotalUsageByLimit().values()).containsExactly(500.0);
    }

    @Test
    void raisedFixedWindowKeepsUsage() {
        configureQuota(q -> q.totalRate("5/min fixed-window"));
        assertThat(callUntilRefused(REQUEST)).isEqualTo(5);
        quotas.set("q", "total.rate", "10/min fixed-window");
        assertThat(callUntilRefused(REQUEST)).isEqualTo(5);
    }

    @ParameterizedTest
    @CsvSource({
        "10/min, 10/h",
        "10/min, 10/min sliding-window",
        "10/h fixed-window, 10/s",
        "10/min sliding-window, 10/h fixed-window",
        "10/day, 10/month"
    })
    void usageSurvivesPeriodOrAlgorithmChange(String before, String after) {
        configureQuota(q -> q.perKeyRate(before));
        assertThat(IntStream.range(0, 7).allMatch(i -> tryCall(REQUEST.key("a"))))
                .isTrue();
        quotas.set("q", "per-key.rate", after);
        assertThat(callUntilRefused(REQUEST.key("a"))).isEqualTo(3);
        quotas.unset("q", "per-key.rate");
        assertThat(callUntilRefused(REQUEST.key("a"))).isZero();
    }

    @Test
    void undoOfLoweredBucketRestoresUsage() {
        configureQuota(q -> q.totalRate("600 tokens/min"));
        assertThat(tryCall(createTokenRequest(600))).isTrue();
        quotas.set("q", "total.rate", "6 tokens/min");
        assertThat(expectRefusal(createTokenRequest(1)).retryAfter().orElseThrow())
                .isEqualTo(ofSeconds(10));
        quotas.unset("q", "total.rate");
        assertThat(tryCall(createTokenRequest(1))).isFalse();
    }

    @ParameterizedTest
    @CsvSource({"10/s, 10", "600/h burst 10, 10", "10/min fixed-window, 10", "20/h, 13", "5/min, 5"})
    void limitChangeAppliesFromChangeTimeNotNextCall(String after, int expectedCount) {
        configureQuota(q -> q.perKeyRate("10/h"));
        assertThat(callUntilRefused(REQUEST.key("a"))).isEqualTo(10);
        time.advance(ofMinutes(12));
        quotas.set("q", "per-key.rate", after);
        time.advance(ofMinutes(1));
        assertThat(quotas.snapshot("q", "a").limits()).isNotEmpty();
        time.advance(ofMinutes(2));
        quotas.set("q", "max-wait", "1s");
        assertThat(callUntilRefused(REQUEST.key("a"))).isEqualTo(expectedCount);
    }

    @Test
    void limitChangeAtCallTimestampSetsRefillRate() {
        configureQuota(q -> q.totalRate("60/min burst 1"));
        assertThat(tryCall(REQUEST)).isTrue();
        quotas.set("q", "total.rate", "1/min burst 1");
        time.advance(ofSeconds(59));
        assertThat(tryCall(REQUEST)).isFalse();
        time.advance(ofSeconds(1));
        assertThat(tryCall(REQUEST)).isTrue();
    }

    @Test
    void loweredConcurrencyRefusesUntilUsageIsBelowLimit() {
        configureQuota(q -> q.totalConcurrency(10));
        List<Permit> running =
                Stream.generate(() -> acquirePermit(REQUEST)).limit(8).toList();
        quotas.set("q", "total.concurrency", "2");
        for (Permit permit : running.subList(0, 7)) {
            assertThat(tryCall(REQUEST)).isFalse();
            permit.close();
        }
        assertThat(tryCall(REQUEST)).isTrue();
        running.get(7).close();
    }

    @Test
    void keyKeepsUsageAcrossTiers() {
        configureQuota(q -> q.perKeyRate("5/min").set("tiers.pro.rate", "10/min"));
        assertThat(callUntilRefused(REQUEST.key("a"))).isEqualTo(5);
        assertThat(callUntilRefused(REQUEST.key("a").tier("pro"))).isEqualTo(5);
        assertThat(callUntilRefused(REQUEST.key("a"))).isZero();
        assertThat(callUntilRefused(REQUEST.key("a").tier("pro"))).isZero();
    }

    @Test
    void borrowingIsBoundedByLoanLimitAndFloor() {
        configureQuota(q -> q.totalRate("50/min").perKeyRate("10/min").set("per-key.borrow", "3x"));
        assertThat(callUntilRefused(REQUEST.key("a"))).isEqualTo(30);
        assertThat(callUntilRefused(REQUEST.key("b"))).isEqualTo(10);
        assertThat(callUntilRefused(REQUEST.key("b").priority(Priority.CRITICAL)))
                .isEqualTo(10);
        assertThat(quotas.stats("q").borrowed()).isEqualTo(30);
    }

    @Test
    void refusesImmediatelyIfLoanWaitExceedsDeadline() {
        configureQuota(q -> q.totalRate("100/h").perKeyRate("1/h").set("per-key.borrow", "3x"));
        assertThat(callUntilRefused(REQUEST.key("a"))).isEqualTo(3);
        assertThat(quotas.acquireAsync(REQUEST.key("a")))
                .failsWithin(ofSeconds(30))
                .withThrowableThat()
                .withMessageContaining("LIMIT");
    }

    @Test
    void borrowedUsageDoesNotCountAgainstOwnShare() {
        configureQuota(q -> q.totalConcurrency(5).perKeyConcurrency(1).set("per-key.borrow", "10x"));
        List<Permit> running =
                Stream.generate(() -> acquirePermit(REQUEST.key("a"))).limit(4).toList();
        assertThat(tryCall(REQUEST.key("a"))).isFalse();
        running.get(0).close();
        try (Permit other = acquirePermit(REQUEST.key("b"))) {
            assertThat(tryCall(REQUEST.key("a"))).isTrue();
        }
        running.forEach(Permit::close);
    }

    @Test
    void neverBorrowsBudgetsOrUnitsWithoutTotalLimit() {
        configureQuota(q -> q.totalRate("1000/min")
                .perKeyRate("2/min, 5/day, 30 tokens/min")
                .set("per-key.borrow", "10x"));
        assertThat(callUntilRefused(createTokenRequest(0).key("a"))).isEqualTo(5);
        assertThat(callUntilRefused(createTokenRequest(10).key("b"))).isEqualTo(3);
    }

    @Test
    void lowerPriorityCallsCannotUseReserves() {
        configureQuota(
                q -> q.totalRate("100/min").set("reserve.critical", "10%").set("reserve.high", "20%"));
        assertThat(callUntilRefused(REQUEST)).isEqualTo(70);
        assertThat(callUntilRefused(REQUEST.priority(Priority.HIGH))).isEqualTo(20);
        assertThat(callUntilRefused(REQUEST.priority(Priority.CRITICAL))).isEqualTo(10);
    }

    @ParameterizedTest
    @CsvSource({"1/min, 10%, 1", "2/min, 90%, 1", "2/min, 100%, 0", "10 tokens/min, 90%, 1", "10 tokens/min, 95%, 0"})
    void partialReserveLeavesCapacityForOneRequest(String limit, String reserve, int expectedCount) {
        configureQuota(q -> q.totalRate(limit).set("reserve.critical", reserve));
        assertThat(callUntilRefused(createTokenRequest(1))).isEqualTo(expectedCount);
    }

    @Test
    void refusesNewKeysBeyondMaxKeysAndKeepsExhaustedKeys() {
        configureQuota(q -> q.perKeyRate("1/h").set("max-keys", "100").set("keys.vip.weight", "2"));
        assertThat(callUntilRefused(REQUEST.key("a"))).isEqualTo(1);
        assertThat(IntStream.range(0, 1000).filter(i -> tryCall(REQUEST.key("k" + i))))
                .hasSize(99);
        assertThat(expectRefusal(REQUEST.key("new")).reason()).isEqualTo(Reason.TOO_MANY_KEYS);
        assertThat(expectRefusal(REQUEST.key("a")).reason()).isEqualTo(Reason.LIMIT);
        assertThat(tryCall(REQUEST.key("vip"))).isTrue();
        time.advance(ofMinutes(61));
        assertThat(tryCall(REQUEST.key("new"))).isTrue();
    }

    @Test
    void resetClearsRateUsageAndKeepsSlots() {
        configureQuota(q -> q.perKeyRate("3/h").perKeyConcurrency(2));
        try (Permit running = acquirePermit(REQUEST.key("a"))) {
            assertThat(callUntilRefused(REQUEST.key("a"))).isEqualTo(2);
            assertThat(callUntilRefused(REQUEST.key("b"))).isEqualTo(3);
            quotas.resetUsage("q", "a");
            assertThat(tryCall(REQUEST.key("b"))).isFalse();
            try (Permit second = acquirePermit(REQUEST.key("a"))) {
                assertThat(expectRefusal(REQUEST.key("a")).limit()).isEqualTo("concurrency 2");
            }
            quotas.resetAllUsage("q");
            assertThat(callUntilRefused(REQUEST.key("b"))).isEqualTo(3);
        }
    }

    @Test
    void resetAllUsageClearsTotal() {
        configureQuota(q -> q.totalRate("3/h"));
        assertThat(callUntilRefused(REQUEST)).isEqualTo(3);
        quotas.resetAllUsage("q");
        assertThat(callUntilRefused(REQUEST)).isEqualTo(3);
    }

    @Test
    void providerReportLowersRemainingCapacity() {
        configureQuota(q -> q.totalRate("1000 tokens/min").set("backoff", "true"));
        assertThat(tryCall(createTokenRequest(1000))).isTrue();
        time.advance(ofMinutes(1));
        QuotaIntegration.of(quotas).reportRemaining("q", "tokens", 300);
        QuotaIntegration.of(quotas).reportRemaining("q", "tokens", 900);
        assertThat(callUntilRefused(createTokenRequest(100))).isEqualTo(3);
    }

    @Test
    void releaseAndRefundWakeWaiters() {
        configureQuota(q -> q.totalRate("1000 tokens/min").totalConcurrency(2));
        Permit large = acquirePermit(createTokenRequest(1000));
        CompletableFuture<Permit> afterRefund = quotas.acquireAsync(createTokenRequest(900));
        large.settle("tokens", 0);
        Permit second = afterRefund.orTimeout(30, TimeUnit.SECONDS).join();
        CompletableFuture<Permit> afterRelease = quotas.acquireAsync(createTokenRequest(1));
        large.close();
        afterRelease.orTimeout(30, TimeUnit.SECONDS).join().close();
        second.close();
        assertThat(getTotalRemaining()).isEqualTo(99);
    }
}
