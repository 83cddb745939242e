package dev.agentquota.limit;

import static dev.agentquota.limit.Limit.SECOND;
import static dev.agentquota.limit.LimitTest.parseLimit;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;

/** Tests behavior that needs too much precision, or too many calls, to observe through a store. */
class LimiterStateTest {
    @Test
    void bucketCarriesRefillRemainderBetweenSteps() {
        LimiterState bucket = LimiterState.createEmpty(parseLimit("7e-9 tokens/s"), 0);
        bucket.charge(7);
        for (long now = 100; now < SECOND; now += 100) {
            bucket.advanceTo(now);
            assertThat(bucket.computeWaitMicros(0, now)).isEqualTo(SECOND - now);
        }
        bucket.advanceTo(SECOND);
        assertThat(bucket.used).isZero();
    }

    @Test
    void refundKeepsRefillRemainderUnlessUsageReachesZero() {
        LimiterState bucket = LimiterState.createEmpty(parseLimit("5e-9 tokens/5s"), 0);
        long first = bucket.reserve(2);
        long second = bucket.reserve(2);
        long now = SECOND / 2;
        bucket.advanceTo(now);
        bucket.settle(second, 2, 2);
        assertThat(bucket.computeWaitMicros(0, now)).isEqualTo(3 * SECOND / 2);
        bucket.settle(first, 2, 2);
        bucket.charge(1);
        assertThat(bucket.computeWaitMicros(0, now)).isEqualTo(SECOND);
    }

    @Test
    void reservationsStayOpenDuringRefill() {
        LimiterState bucket = LimiterState.createEmpty(parseLimit("100e-9 usd/100s"), 0);
        long first = bucket.reserve(50);
        long second = bucket.reserve(10);
        bucket.advanceTo(20 * SECOND);
        assertThat(bucket.getUnsettledAmount()).isEqualTo(60);
        bucket.settle(second, 10, 10);
        assertThat(bucket.getUnsettledAmount()).isEqualTo(50);
        bucket.settle(first, 50, 50);
        assertThat(bucket.getUnsettledAmount()).isZero();
        assertThat(bucket.used).isZero();
    }

    @Test
    void refundsReservationsBeyondMaxEntryCount() {
        LimiterState bucket = LimiterState.createEmpty(parseLimit("1 usd/s"), 0);
        int callCount = BucketReservations.MAX_ENTRY_COUNT + 100;
        long[] reservationIds =
                LongStream.range(0, callCount).map(i -> bucket.reserve(3)).toArray();
        assertThat(bucket.getUnsettledAmount()).isEqualTo(3.0 * callCount);
        IntStream.range(0, callCount).forEach(i -> bucket.settle(reservationIds[callCount - 1 - i], 3, 2));
        assertThat(bucket.used).isEqualTo(callCount);
        assertThat(bucket.getUnsettledAmount()).isZero();
    }

    @Test
    void limitsConfiguredBeforeLastUpdateApplyFromCurrentTime() {
        KeyLimiterStates limiters = new KeyLimiterStates();
        LimitSet fast = LimitSet.of(List.of(parseLimit("60/min"))).withChangeTime(null, SECOND);
        Limit slow = parseLimit("60/h");
        limiters.applyLimits(LimitSet.of(List.of(slow)), 10 * SECOND).charge(slow.toScaledAmount(60));
        assertThat(limiters.computeUsage(fast, 70 * SECOND)).containsExactly(59);
    }
}
