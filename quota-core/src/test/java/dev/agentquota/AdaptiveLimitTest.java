package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.spi.CallTiming;
import java.io.IOException;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Optional;
import java.util.SplittableRandom;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** {@code total.concurrency: auto} against simple backends. The GPU simulator's tests cover an inference server. */
class AdaptiveLimitTest extends QuotaTestBase {
    private final Deque<Runnable> backendQueue = new ArrayDeque<>();
    private final List<Double> backendDelays = new ArrayList<>();
    private int busyWorkerCount;
    private int completedCount;

    enum DelaySource {
        RECORDED_AT_START,
        RECORDED_AT_END,
        SERVICE_TIME,
        FIRST_CONTENT,
        DURATION
    }

    private double getLimit() {
        return quotas.snapshot("q").total().getLast().amount();
    }

    /** Keeps {@code clientCount} calls running or waiting. */
    private void startClients(int clientCount, Consumer<Permit> send) {
        for (int i = 0; i < clientCount; i++) {
            submitCall(REQUEST.maxWait(Duration.ofDays(1)), send);
        }
    }

    /** A backend with {@code workerCount} workers and a FIFO queue, on which each call takes two seconds. */
    private void sendToWorkers(Permit permit, int workerCount, DelaySource source) {
        long sentAt = timeSource.nowMicros();
        CallTiming timing = CallTiming.of(permit);
        if (source == DelaySource.FIRST_CONTENT) {
            timing.onStreamSent();
        }
        Runnable work = () -> {
            Duration delay = Duration.ofNanos(1000 * (timeSource.nowMicros() - sentAt));
            backendDelays.add(delay.toMillis() / 1e3);
            busyWorkerCount++;
            if (source == DelaySource.RECORDED_AT_START) {
                permit.recordQueueDelay(delay);
            } else if (source == DelaySource.FIRST_CONTENT) {
                timing.onFirstContent();
            }
            scheduleAfter(2 + 0.01 * (backendDelays.size() % 7), () -> {
                if (source == DelaySource.RECORDED_AT_END) {
                    permit.recordQueueDelay(delay);
                } else if (source == DelaySource.SERVICE_TIME) {
                    timing.onServerTimings(-1, 2_000_000);
                }
                busyWorkerCount--;
                completedCount++;
                Optional.ofNullable(backendQueue.poll()).ifPresent(Runnable::run);
                permit.close();
                startClients(1, next -> sendToWorkers(next, workerCount, source));
            });
        };
        if (busyWorkerCount < workerCount) {
            work.run();
        } else {
            backendQueue.add(work);
        }
    }

    @ParameterizedTest
    @EnumSource
    void findsWorkerCountFromEachSource(DelaySource source) {
        for (int workerCount : List.of(1, 4, 100)) {
            timeSource = new ManualTimeSource();
            backendQueue.clear();
            busyWorkerCount = 0;
            configureQuotas("total.concurrency=auto");
            startClients(500, permit -> sendToWorkers(permit, workerCount, source));
            advanceSeconds(600);
            completedCount = 0;
            backendDelays.clear();
            advanceSeconds(1200);

            assertThat(completedCount).as("calls on %d workers", workerCount).isGreaterThan((int)
                    (0.85 * 600 * workerCount));
            assertThat(backendDelays.stream()
                            .mapToDouble(delay -> delay)
                            .average()
                            .orElseThrow())
                    .as("mean delay on %d workers, against the duration of a call", workerCount)
                    .isLessThan(2);
        }
    }

    @ParameterizedTest
    @ValueSource(ints = {3, 40, 300})
    void delayThatDoesNotFallWithLimitIsBaseline(int clientCount) {
        configureQuotas("total.concurrency=auto");
        SplittableRandom random = new SplittableRandom(clientCount);
        startClients(clientCount, permit -> sendToReasoningModel(permit, random));
        advanceSeconds(600);
        completedCount = 0;
        advanceSeconds(1800);

        double meanDurationSeconds = 11 + 1;
        assertThat((double) completedCount).isGreaterThan(0.85 * clientCount * 1800 / meanDurationSeconds);
    }

    private void sendToReasoningModel(Permit permit, SplittableRandom random) {
        CallTiming.of(permit).onStreamSent();
        scheduleAfter(random.nextDouble(2, 20), () -> {
            CallTiming.of(permit).onFirstContent();
            scheduleAfter(1, () -> {
                completedCount++;
                permit.close();
                startClients(1, next -> sendToReasoningModel(next, random));
            });
        });
    }

    @Test
    void maxBoundsCalls() {
        configureQuotas("total.concurrency=Auto, max 20");
        startClients(500, permit -> sendToWorkers(permit, 100, DelaySource.RECORDED_AT_START));
        advanceSeconds(600);

        assertThat(busyWorkerCount).isEqualTo(20);
        assertThat(getLimit()).as("an unused limit does not grow").isLessThan(40);
    }

    @Test
    void limitsInputTokensAndAlwaysAdmitsOneCall() {
        configureQuotas("total.concurrency=auto");
        Permit small = acquirePermit(REQUEST.cost("input-tokens", 1000));
        assertThat(quotas.snapshot("q").total()).singleElement().satisfies(use -> {
            assertThat(use.unit()).isEqualTo("input-tokens");
            assertThat(use.used()).isEqualTo(1000);
        });

        QuotaExceededException refusal = expectRefusal(REQUEST.cost("input-tokens", 900_000));
        assertThat(refusal.reason()).isEqualTo(Reason.LIMIT);
        assertThat(refusal).hasMessageContaining("concurrency 16000 input-tokens (auto)");
        small.close();

        assertThat(tryCall(REQUEST.cost("input-tokens", 900_000))).isTrue();
        assertThat(tryCall(REQUEST)).as("a call that gives no tokens").isTrue();
    }

    @Test
    void overloadCutsLimitOncePerGeneration() {
        configureQuotas(
                builder -> builder.classifier(error -> error instanceof IllegalStateException
                        ? Optional.of(new ProviderError(503, null, false))
                        : Optional.empty()),
                "total.concurrency=auto");
        for (Exception error :
                List.of(new IOException(new SocketTimeoutException()), new IllegalStateException("unavailable"))) {
            double limit = getLimit();
            advanceSeconds(0.1);
            for (Permit permit : Stream.generate(() -> acquirePermit(REQUEST))
                    .limit((long) limit)
                    .toList()) {
                permit.fail(error);
                permit.close();
            }
            assertThat(getLimit()).isEqualTo(Math.floor(0.7 * limit));
        }

        double limit = getLimit();
        advanceSeconds(0.1);
        acquirePermit(REQUEST).fail(new IOException("Connection reset"));
        assertThat(getLimit()).isEqualTo(limit);

        quotas.resetAdaptations("q");
        assertThat(getLimit()).isEqualTo(16);
    }

    @Test
    void overrideSwitchesBetweenAutoAndFixed() {
        configureQuotas("total.concurrency=auto", "target-queue-delay=2s");
        assertThat(quotas.snapshot("q").queueDelay().target()).isEqualTo(Duration.ofSeconds(2));
        Permit running = acquirePermit(REQUEST);

        quotas.set("q", "total.concurrency", "1");
        assertThat(quotas.snapshot("q").queueDelay()).isNull();
        assertThat(tryCall(REQUEST)).isFalse();

        quotas.unset("q", "total.concurrency");
        assertThat(tryCall(REQUEST)).isTrue();
        running.close();
        assertThat(quotas.snapshot("q").total().getLast().used()).isZero();
    }

    @Test
    void rejectsInvalidInput() {
        assertThatThrownBy(() -> configureQuotas("per-key.concurrency=auto"))
                .hasMessageContaining("Only total.concurrency can be 'auto'");
        assertThatThrownBy(() -> configureQuotas("total.concurrency=auto max 4 gb"))
                .hasMessageContaining("'max' is a number of calls");
        configureQuotas("total.concurrency=auto");
        assertThatThrownBy(() -> acquirePermit(REQUEST).recordQueueDelay(Duration.ofSeconds(-1)))
                .isInstanceOf(IllegalArgumentException.class);
    }

    @Test
    void tinyFirstCallDoesNotSerializeLaterOnes() {
        configureQuotas("total.concurrency=auto");
        tryCall(REQUEST.cost("input-tokens", 8));

        tryCall(REQUEST.cost("input-tokens", 900_000));
        assertThat(getLimit()).as("after one outlier").isEqualTo(16 * 8);
        tryCall(REQUEST.cost("input-tokens", 5000));
        assertThat(getLimit()).isEqualTo(16 * 5000);
    }
}
