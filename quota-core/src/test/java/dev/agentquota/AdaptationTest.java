package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import dev.agentquota.QuotaExceededException.Reason;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.SplittableRandom;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests load shedding, the breaker and backoff. Each simulation has a control in which the mechanism is disabled. */
class AdaptationTest extends QuotaTestBase {
    private static final class ProviderException extends RuntimeException {
        final transient ProviderError error;

        ProviderException(Duration retryAfter, boolean isBillingError) {
            error = new ProviderError(429, retryAfter, isBillingError);
        }
    }

    /** A provider with a token bucket whose rate can change without notice. */
    private final class SimulatedProvider {
        final double burstSeconds;
        double perSecond = 100;
        double tokens;
        long lastRefillMicros = timeSource.nowMicros();
        int servedCount;
        int refusedCount;

        SimulatedProvider(double burstSeconds) {
            this.burstSeconds = burstSeconds;
            this.tokens = perSecond * burstSeconds;
        }

        boolean tryServe() {
            tokens = Math.min(
                    perSecond * burstSeconds, tokens + (timeSource.nowMicros() - lastRefillMicros) * perSecond / 1e6);
            lastRefillMicros = timeSource.nowMicros();
            boolean hasToken = tokens >= 1 - 1e-6;
            tokens -= hasToken ? 1 : 0;
            servedCount += hasToken ? 1 : 0;
            refusedCount += hasToken ? 0 : 1;
            return hasToken;
        }

        void measureFor(double seconds) {
            servedCount = refusedCount = 0;
            advanceSeconds(seconds);
        }
    }

    private double load;

    private void configureAdaptiveQuota(String... settings) {
        configureQuotas(
                builder -> builder.loadSignal("gpu", () -> load)
                        .classifier(error -> error instanceof ProviderException exception
                                ? Optional.of(exception.error)
                                : Optional.empty()),
                settings);
    }

    private void failCall(QuotaRequest request, Throwable error) {
        try (Permit permit = acquirePermit(request)) {
            permit.fail(error);
        }
    }

    private void callRepeatedly(SimulatedProvider provider, Duration retryAfter) {
        submitCall(
                REQUEST,
                permit -> {
                    boolean served = provider.tryServe();
                    scheduleAfter(0.05, () -> {
                        if (!served) {
                            permit.fail(new IllegalStateException(new ProviderException(retryAfter, false)));
                        }
                        permit.close();
                        callRepeatedly(provider, retryAfter);
                    });
                },
                refused -> scheduleAfter(1, () -> callRepeatedly(provider, retryAfter)));
    }

    @ParameterizedTest
    @CsvSource({
        "100/s, 1, PT1S, true",
        "100/s, 1, , true",
        "6000/min, 60, PT1S, true",
        "6000/min, 60, , true",
        "100/s, 1, PT1S, false"
    })
    @Tag("stress")
    void backoffConvergesToHalvedProviderLimitAndRecovers(
            String limit, double burstSeconds, Duration retryAfter, boolean enabled) {
        configureAdaptiveQuota("total.rate=" + limit, "backoff=" + enabled);
        SimulatedProvider provider = new SimulatedProvider(burstSeconds);
        IntStream.range(0, 30).forEach(i -> callRepeatedly(provider, retryAfter));
        advanceSeconds(60);
        provider.perSecond = 50;
        advanceSeconds(120);
        provider.measureFor(600);
        double refusedFraction = provider.refusedCount / (double) (provider.servedCount + provider.refusedCount);
        assertThat(refusedFraction).isBetween(enabled ? 0 : 0.4, enabled ? 0.02 : 0.6);
        assertThat(provider.servedCount / 600.0).isGreaterThan(0.85 * 50);
        provider.perSecond = 100;
        advanceSeconds(120);
        provider.measureFor(60);
        assertThat(provider.servedCount / 60.0).isCloseTo(100, within(1.0));
        assertThat(quotas.snapshot("q").adaptations()).isEmpty();
    }

    @Test
    void pauseFollowsRetryAfterUpToOneMinuteThenRampsUp() {
        configureAdaptiveQuota("total.rate=100/s", "total.concurrency=10", "backoff=true");
        failCall(REQUEST, new ProviderException(Duration.ofHours(1), false));
        assertThat(expectRefusal(REQUEST).reason()).isEqualTo(Reason.PAUSED);
        assertThat(expectRefusal(REQUEST).retryAfter()).contains(Duration.ofSeconds(60));
        assertThat(quotas.snapshot("q").adaptations())
                .containsExactly(new QuotaSnapshot.Adaptation(
                        "backoff", "total", 0, "The provider answered 429", Instant.parse("2024-01-01T00:01:00Z")));
        assertThat(quotas.snapshot("q", "a").status()).startsWith("The provider answered 429, so backoff has paused");
        advanceSeconds(60);
        assertThat(quotas.snapshot("q", "a").status()).contains("backoff limits the total to 70%");
        assertThat(exhaustLimit(REQUEST)).isOne();
        advanceSeconds(0.5);
        assertThat(Stream.generate(() -> quotas.tryAcquire(REQUEST)).limit(10).filter(Attempt::admitted))
                .hasSize(7);
    }

    @Test
    void pauseDoublesWithoutRetryAfterAndFactorStopsAtOneTenth() {
        configureAdaptiveQuota("total.rate=100/s", "backoff=true");
        List<Long> pauses = new ArrayList<>();
        for (int i = 0; i < 8; i++) {
            failCall(REQUEST, new ProviderException(null, false));
            pauses.add(expectRefusal(REQUEST).retryAfter().orElseThrow().toSeconds());
            advanceSeconds((double) pauses.get(i));
        }
        assertThat(pauses).containsExactly(1L, 2L, 4L, 8L, 16L, 16L, 16L, 16L);
        assertThat(quotas.snapshot("q").adaptations().get(0).factor()).isEqualTo(0.1);
        quotas.resetAdaptations("q");
        assertThat(exhaustLimit(REQUEST)).isEqualTo(100);
    }

    @Test
    void backoffAppliesToInnermostCallAndIgnoresBillingErrors() {
        configureAdaptiveQuota("total.rate=9/s", "backoff=true", "outer:backoff=true");
        failCall(REQUEST, new ProviderException(Duration.ofSeconds(5), true));
        assertThat(tryCall(REQUEST)).isTrue();
        ProviderException exception = new ProviderException(Duration.ofSeconds(5), false);
        try (Permit outer = acquirePermit(QuotaRequest.of("outer"))) {
            failCall(REQUEST, exception);
            outer.fail(new IllegalStateException(exception));
        }
        assertThat(tryCall(REQUEST)).isFalse();
        assertThat(tryCall(QuotaRequest.of("outer"))).isTrue();
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void breakerThrottlesFailingKeyAndRecovers(boolean enabled) {
        configureAdaptiveQuota("per-key.rate=10/s", enabled ? "breaker.failure-rate=50%" : "mode=enforce");
        AtomicBoolean failing = new AtomicBoolean(true);
        scheduleEvery(
                0.1,
                () -> Stream.of("failing", "healthy")
                        .forEach(key -> submitCall(REQUEST.key(key).maxWait(Duration.ZERO), permit -> {
                            admittedCalls.add(key);
                            if (key.equals("failing") && failing.get()) {
                                permit.fail(new IllegalStateException());
                            }
                            permit.close();
                        })));
        advanceSeconds(30);
        admittedCalls.clear();
        advanceSeconds(60);
        assertThat(Collections.frequency(admittedCalls, "failing")).isBetween(enabled ? 10 : 600, enabled ? 20 : 600);
        assertThat(Collections.frequency(admittedCalls, "healthy")).isEqualTo(600);
        assertThat(quotas.snapshot("q", "failing").adaptations()).hasSize(enabled ? 1 : 0);
        failing.set(false);
        advanceSeconds(30);
        admittedCalls.clear();
        advanceSeconds(60);
        assertThat(Collections.frequency(admittedCalls, "failing")).isEqualTo(600);
    }

    @Test
    void refusalAndKeyStatusNameTheBreaker() {
        configureAdaptiveQuota("per-key.concurrency=2", "breaker.min-calls=1");
        failCall(REQUEST.key("a"), new IllegalStateException());
        try (Permit permit = acquirePermit(REQUEST.key("a"))) {
            assertThat(expectRefusal(REQUEST.key("a")).limit()).isEqualTo("concurrency 1 under breaker");
            assertThat(quotas.snapshot("q", "a").status()).contains("breaker", "50%");
        }
    }

    @Test
    void refusalsCancellationsAndOldFailuresDoNotTripTheBreaker() {
        configureAdaptiveQuota("per-key.rate=1000/s", "breaker.min-calls=4", "breaker.window=10s");
        for (int i = 0; i < 3; i++) {
            failCall(REQUEST.key("a"), new IllegalStateException());
            failCall(REQUEST.key("a"), new CancellationException());
            failCall(REQUEST.key("a"), new QuotaExceededException(Reason.LIMIT, "other", null, "", null));
        }
        advanceSeconds(10);
        IntStream.range(0, 3).forEach(i -> failCall(REQUEST.key("a"), new IllegalStateException()));
        assertThat(quotas.snapshot("q").adaptations()).isEmpty();
        advanceSeconds(5);
        failCall(REQUEST.key("a"), new IllegalStateException());
        assertThat(quotas.snapshot("q").adaptations())
                .extracting(QuotaSnapshot.Adaptation::factor)
                .containsExactly(0.5);
    }

    @ParameterizedTest
    @CsvSource({
        "0.5, BACKGROUND, 100",
        "0.81, BACKGROUND, 0",
        "0.85, LOW, 55",
        "0.85, NORMAL, 100",
        "1, LOW, 10",
        "1, NORMAL, 50",
        "1, HIGH, 100"
    })
    void sheddingPausesBackgroundThenReducesLowThenNormal(double signal, Priority priority, int expectedAdmitted) {
        configureAdaptiveQuota("total.rate=100/min, 100/day", "shed.above=80%", "shed.signal=gpu");
        load = signal;
        assertThat(exhaustLimit(REQUEST.priority(priority))).isEqualTo(expectedAdmitted);
        assertThat(expectRefusal(REQUEST.priority(priority)).reason())
                .isEqualTo(expectedAdmitted < 100 ? Reason.SHED : Reason.LIMIT);
    }

    @Test
    void shedCallWaitsForLowerLoadWithoutBlockingOthers() {
        configureAdaptiveQuota("total.concurrency=10", "shed.above=80%", "max-wait=5min");
        List<Permit> running = Stream.generate(() -> acquirePermit(REQUEST.priority(Priority.HIGH)))
                .limit(9)
                .toList();
        submitCall("background", REQUEST.priority(Priority.BACKGROUND));
        CompletableFuture<Permit> shortTimeoutCall =
                quotas.acquireAsync(REQUEST.priority(Priority.BACKGROUND).maxWait(Duration.ofSeconds(60)));
        advanceSeconds(60);
        assertThat(getRefusalReason(shortTimeoutCall)).isEqualTo(Reason.SHED);
        assertThat(tryCall(REQUEST)).isTrue();
        running.forEach(Permit::close);
        assertThat(admittedCalls).isEmpty();
        advanceSeconds(30);
        assertThat(admittedCalls).containsExactly("background");
    }

    @Test
    void sheddingDoesNotBlockSlotReacquisition() {
        configureAdaptiveQuota("total.concurrency=1", "shed.signal=gpu");
        Permit running = acquirePermit(REQUEST.key("a").priority(Priority.BACKGROUND));
        load = 1;
        submitCall("shed", REQUEST.key("b").priority(Priority.BACKGROUND));
        assertThat(running.releaseWhileAsync(() -> CompletableFuture.completedFuture(1)))
                .isCompletedWithValue(1);
    }

    @Test
    void throwingLoadSignalDoesNotStallQueue() {
        configureQuotas(
                builder -> builder.loadSignal("gpu", () -> {
                    throw new NoClassDefFoundError();
                }),
                "total.concurrency=1",
                "shed.signal=gpu");
        Permit running = acquirePermit(REQUEST);
        submitCall("waiter", REQUEST);
        running.close();
        assertThat(admittedCalls).containsExactly("waiter");
    }

    @Test
    void sheddingHysteresisPreventsFlapping() {
        configureAdaptiveQuota("total.rate=1000/s", "shed.above=80%", "shed.signal=gpu");
        SplittableRandom noise = new SplittableRandom(7);
        List<Boolean> shed = new ArrayList<>();
        List<Boolean> overThreshold = new ArrayList<>();
        for (int tick = 0; tick < 3000; tick++) {
            load = (tick < 500 || tick > 2500 ? 0.5 : 0.79) + noise.nextDouble(-0.08, 0.08);
            shed.add(!tryCall(REQUEST.priority(Priority.BACKGROUND)));
            overThreshold.add(load > 0.8);
            advanceSeconds(0.1);
        }
        assertThat(countTransitions(shed)).isEqualTo(2);
        assertThat(countTransitions(overThreshold)).isGreaterThan(500);
    }

    private static long countTransitions(List<Boolean> states) {
        return IntStream.range(1, states.size())
                .filter(i -> !states.get(i).equals(states.get(i - 1)))
                .count();
    }
}
