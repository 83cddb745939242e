package dev.agentquota.internal.time;

import static java.time.Duration.ofHours;
import static java.time.Duration.ofSeconds;
import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import java.time.Duration;
import java.time.Instant;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** Tests {@link SystemTimeSource} with a monotonic clock and a wall clock that advance independently. */
class SystemTimeSourceTest {
    private static final QuotaRequest BUDGET = QuotaRequest.of("budget");
    private volatile long monotonicNanos;
    private volatile Instant wallTime = Instant.parse("2027-01-05T23:30:00Z");
    private final SystemTimeSource timeSource = new SystemTimeSource(() -> monotonicNanos, () -> wallTime);
    private final Quotas quotas = Quotas.builder()
            .timeSource(timeSource)
            .quota("budget", spec -> spec.totalRate("1/day"))
            .quota("rate", spec -> spec.totalRate("1/s"))
            .build();

    @AfterEach
    void closeQuotas() {
        quotas.close();
    }

    private synchronized void advanceClocks(Duration monotonicElapsed, Duration wallElapsed) {
        monotonicNanos += monotonicElapsed.toNanos();
        wallTime = wallTime.plus(wallElapsed);
    }

    @Test
    void budgetResetsAndTimerFiresAfterHostSuspend() {
        CompletableFuture<Boolean> timerFired = new CompletableFuture<>();
        timeSource.schedule(timeSource.nowMicros() + ofHours(5).toNanos() / 1000, () -> timerFired.complete(true));
        assertThat(quotas.tryAcquire(BUDGET).admitted()).isTrue();
        advanceClocks(ofSeconds(1), ofHours(8));
        assertThat(quotas.tryAcquire(BUDGET).admitted()).isTrue();
        assertThat(timerFired).succeedsWithin(ofSeconds(60));
    }

    @Test
    void budgetsFollowWallClockSetBackWhileRatesKeepRefilling() {
        assertThat(quotas.tryAcquire(BUDGET).admitted()).isTrue();
        assertThat(quotas.tryAcquire(QuotaRequest.of("rate")).admitted()).isTrue();
        advanceClocks(ofHours(1), Duration.ZERO);
        assertThat(quotas.tryAcquire(QuotaRequest.of("rate")).admitted()).isTrue();
        assertThat(quotas.tryAcquire(BUDGET).refusal().orElseThrow().retryAfter())
                .contains(Duration.ofMinutes(30));
        advanceClocks(ofHours(1), ofHours(1));
        assertThat(quotas.tryAcquire(BUDGET).admitted()).isTrue();
    }

    @Test
    void followsLargeForwardJumpOnlyAfterItLastsOneMinute() {
        assertThat(quotas.tryAcquire(BUDGET).admitted()).isTrue();
        advanceClocks(ofSeconds(1), Duration.ofDays(400));
        assertThat(quotas.tryAcquire(BUDGET).admitted()).isFalse();
        advanceClocks(ofSeconds(3), Duration.ofDays(-400).plusSeconds(4));
        assertThat(quotas.tryAcquire(BUDGET).refusal().orElseThrow().retryAfter())
                .contains(ofSeconds(30 * 60 - 4));

        advanceClocks(ofSeconds(100), Duration.ofDays(3));
        assertThat(quotas.tryAcquire(BUDGET).admitted()).isFalse();
        advanceClocks(ofSeconds(60), ofSeconds(60));
        assertThat(quotas.tryAcquire(BUDGET).admitted()).isTrue();
    }
}
