package dev.agentquota.internal.adapt;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.internal.config.QuotaConfig.BreakerRule;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class BreakerTest {
    private static final long MICROS_PER_SECOND = 1_000_000;
    private static final BreakerRule RULE = new BreakerRule(0.5, 4, 10 * MICROS_PER_SECOND);

    private final Breaker breaker = new Breaker();
    private long now = 1000 * MICROS_PER_SECOND;

    /**
     * In {@code history}, {@code x} is a failure, {@code o} is a success and {@code .} advances the clock by one
     * second.
     */
    private void replayHistory(String history) {
        for (int i = 0; i < history.length(); i++) {
            char event = history.charAt(i);
            if (event == '.') {
                now += MICROS_PER_SECOND;
            } else {
                double previousFactor = breaker.getFactor(now);
                boolean changed = breaker.recordCall(RULE, event == 'x', now, now);
                assertThat(changed).isEqualTo(breaker.getFactor(now) != previousFactor);
            }
        }
    }

    @ParameterizedTest
    @CsvSource({
        "xxx, 1",
        "ooox, 1",
        "ooxx, 2",
        "oooooxxxx, 1",
        "oooooxxxxx, 2",
        "xxxxx, 2",
        "xxxxxo, 4",
        "xxxxxxxxxxxxxxxx, 32",
        "xxxxxxxxxxxxxxxxo, 16",
        "xxxxoo, 1",
        "xxxxooxxx, 1",
        "xx.....oo, 2",
        "xxx.........x, 2",
        "xxx..........x, 1",
        "x.......xx...x, 1",
        "x.......xx...xx, 2",
        "oooooo.....x.....xxx, 2",
        "xxxxx....................x, 4"
    })
    void failingBatchesHalveLimitsAndHealthyBatchesDoubleThem(String history, int expectedDivisor) {
        replayHistory(history);
        assertThat(breaker.getFactor(now)).isEqualTo(1.0 / expectedDivisor);
    }

    @Test
    void ignoresCallsAdmittedBeforeFactorChange() {
        replayHistory("xxxx");
        for (int i = 0; i < 10; i++) {
            assertThat(breaker.recordCall(RULE, true, now - 1, now)).isFalse();
        }
        assertThat(breaker.getFactor(now)).isEqualTo(0.5);
    }

    @Test
    void resetsFactorAfterTenIdleMinutes() {
        replayHistory("xxxx");
        assertThat(breaker.getFactorAndMarkActive(now + 600 * MICROS_PER_SECOND))
                .isEqualTo(0.5);
        assertThat(breaker.getFactor(now + 1200 * MICROS_PER_SECOND)).isEqualTo(0.5);
        assertThat(breaker.getFactor(now + 1201 * MICROS_PER_SECOND)).isEqualTo(1);
    }

    @Test
    void resetsBeforeRecordingCallAfterTenIdleMinutes() {
        replayHistory("xxxx");
        now += 601 * MICROS_PER_SECOND;
        breaker.recordCall(RULE, true, now, now);
        assertThat(breaker.getFactor(now)).isEqualTo(1);
    }
}
