package dev.agentquota.internal.adapt;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class BackoffTest {
    private static final long MICROS_PER_SECOND = 1_000_000;

    /** Pauses from second 100 to 102, and has fully recovered at second 122. */
    private static final BackoffState INITIAL_STATE =
            BackoffState.computeNext(null, 429, 2 * MICROS_PER_SECOND, 99 * MICROS_PER_SECOND, 100 * MICROS_PER_SECOND);

    @ParameterizedTest
    @CsvSource({
        // admitted, throttled, retry-after; then the expected resume time, failed factor and resume factor
        "99, 101, -1, 102, 1, 0.7",
        "99, 101, 0, 102, 1, 0.7",
        "99, 103, 0, 103, 1, 0.7",
        "99, 101, 5, 106, 1, 0.7",
        "99, 101, 500, 161, 1, 0.7",
        "102, 103, -1, 105, 0.7, 0.49",
        "102, 103, 0, 103, 0.7, 0.49",
        "106, 108, -1, 110, 0.84, 0.58",
        "107, 108, -1, 109, 0.87, 0.73",
        "121, 122, -1, 123, 1, 0.7"
    })
    void decreasesRateOnlyForCallsAdmittedAfterPause(
            long admittedSecond,
            long throttledSecond,
            long retryAfterSeconds,
            long expectedResumeSecond,
            double expectedFailedFactor,
            double expectedResumeFactor) {
        BackoffState next = BackoffState.computeNext(
                INITIAL_STATE,
                429,
                retryAfterSeconds * MICROS_PER_SECOND,
                admittedSecond * MICROS_PER_SECOND,
                throttledSecond * MICROS_PER_SECOND);
        assertThat(next.resumeAt() / MICROS_PER_SECOND).isEqualTo(expectedResumeSecond);
        assertThat(next.failedFactor()).isEqualTo(expectedFailedFactor);
        assertThat(next.getFactor(next.resumeAt())).isEqualTo(expectedResumeFactor);
    }

    @ParameterizedTest
    @CsvSource({"0, 0.4", "10, 0.75", "20, 0.8", "30, 0.85", "35, 0.96", "36, 1", "100, 1"})
    void recoveryPlateausAtFailedFactor(long second, double expectedFactor) {
        BackoffState backoff = new BackoffState(429, 0, MICROS_PER_SECOND, 0.8, 0.4, 0);
        assertThat(backoff.getFactor((1 + second) * MICROS_PER_SECOND)).isEqualTo(expectedFactor);
        assertThat(backoff.getFactor(backoff.getEndTime() - MICROS_PER_SECOND / 10))
                .isLessThan(1);
        assertThat(backoff.getFactor(backoff.getEndTime() + 1)).isEqualTo(1);
    }

    @Test
    void retryAfterPausesDoNotIncreaseDefaultPause() {
        BackoffState state = INITIAL_STATE;
        for (int i = 0; i < 10; i++) {
            state = BackoffState.computeNext(state, 429, 1000, state.resumeAt(), state.resumeAt());
        }

        BackoffState withoutRetryAfter = BackoffState.computeNext(state, 429, -1, state.resumeAt(), state.resumeAt());

        assertThat(withoutRetryAfter.resumeAt() - withoutRetryAfter.throttledAt())
                .isEqualTo(2 * MICROS_PER_SECOND);
    }

    @Test
    void recoversFromMinimumFactor() {
        assertThat(new BackoffState(429, 0, 0, 0.1, 0.1, 9).getEndTime() / MICROS_PER_SECOND)
                .isEqualTo(98);
    }

    @Test
    void decodesStateRelativeToLocalClock() {
        BackoffState localState = new BackoffState(529, 10 * MICROS_PER_SECOND, 14 * MICROS_PER_SECOND, 0.8, 0.56, 2);
        assertThat(BackoffState.decode(localState.encode(), localState.getEndTime() + 600 * MICROS_PER_SECOND))
                .isEqualTo(new BackoffState(529, 610 * MICROS_PER_SECOND, 614 * MICROS_PER_SECOND, 0.8, 0.56, 2));
    }
}
