package dev.agentquota.store.remote.pipeline;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class BatchWatchdogTest {
    private static final long NANOS_PER_MILLI = 1_000_000;

    private final List<Long> timerDelaysMillis = new ArrayList<>();
    private final BatchWatchdog watchdog =
            new BatchWatchdog(250 * NANOS_PER_MILLI, nanos -> timerDelaysMillis.add(nanos / NANOS_PER_MILLI));

    private void sendBatchAt(long millis) {
        watchdog.resetDeadline(millis * NANOS_PER_MILLI);
        watchdog.ensureTimerScheduled(millis * NANOS_PER_MILLI);
    }

    @Test
    void consecutiveBatchesShareOneTimer() {
        for (int millis = 0; millis <= 200; millis++) {
            sendBatchAt(millis);
        }
        assertThat(watchdog.checkDeadline(250 * NANOS_PER_MILLI)).isFalse();
        assertThat(watchdog.checkDeadline(451 * NANOS_PER_MILLI)).isTrue();
        assertThat(timerDelaysMillis).containsExactly(250L, 200L);
    }

    @Test
    void processPauseExtendsDeadlineOncePerBatch() {
        sendBatchAt(0);
        sendBatchAt(100);
        assertThat(watchdog.checkDeadline(2000 * NANOS_PER_MILLI)).isFalse();
        assertThat(watchdog.checkDeadline(4000 * NANOS_PER_MILLI)).isTrue();
        assertThat(timerDelaysMillis).containsExactly(250L, 50L);

        sendBatchAt(5000);
        assertThat(watchdog.checkDeadline(7000 * NANOS_PER_MILLI)).isFalse();
    }
}
