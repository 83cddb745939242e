package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.spi.QuotaIntegration;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;

/** Base class that provides quotas on a manual clock and records the order of admissions. */
abstract class QuotaTestBase {
    static final QuotaRequest REQUEST = QuotaRequest.of("q");

    ManualTimeSource timeSource = new ManualTimeSource();
    QuotaIntegration quotas;
    final List<String> admittedCalls = new ArrayList<>();

    /** Defines the quota {@code q} from {@code path=value} settings. The prefix {@code name:} selects another quota. */
    void configureQuotas(String... settings) {
        configureQuotas(builder -> builder, settings);
    }

    void configureQuotas(UnaryOperator<QuotasBuilder> customizer, String... settings) {
        QuotasBuilder builder = Quotas.builder().timeSource(timeSource);
        for (String line : settings) {
            Matcher matcher = Pattern.compile("(?:(\\w+):)?(.+?)=(.*)").matcher(line);
            assertThat(matcher.matches()).isTrue();
            builder.quota(
                    matcher.group(1) == null ? "q" : matcher.group(1), q -> q.set(matcher.group(2), matcher.group(3)));
        }
        quotas = QuotaIntegration.of(customizer.apply(builder).build());
    }

    void advanceSeconds(double seconds) {
        timeSource.advance(Duration.ofNanos(Math.round(seconds * 1e6) * 1000));
    }

    /** Runs {@code task} when the clock has advanced by {@code seconds}. */
    void scheduleAfter(double seconds, Runnable task) {
        timeSource.schedule(timeSource.nowMicros() + Math.round(seconds * 1e6), task);
    }

    /** Runs {@code task} now and then at intervals of {@code seconds}. */
    void scheduleEvery(double seconds, Runnable task) {
        task.run();
        scheduleAfter(seconds, () -> scheduleEvery(seconds, task));
    }

    /** Acquires a permit without waiting and leaves it open. */
    Permit acquirePermit(QuotaRequest request) {
        return quotas.tryAcquire(request).permit();
    }

    /** Makes one call without waiting, closes it, and returns whether it was admitted. */
    boolean tryCall(QuotaRequest request) {
        try (Attempt attempt = quotas.tryAcquire(request)) {
            return attempt.admitted();
        }
    }

    /** Makes calls until one is refused, and returns the number admitted. */
    int exhaustLimit(QuotaRequest request) {
        return (int)
                IntStream.range(0, 100_000).takeWhile(i -> tryCall(request)).count();
    }

    QuotaExceededException expectRefusal(QuotaRequest request) {
        return quotas.tryAcquire(request).refusal().orElseThrow();
    }

    /** Submits a call that, once admitted, adds {@code name} to {@code admittedCalls} and closes its permit. */
    void submitCall(String name, QuotaRequest request) {
        submitCall(request, permit -> {
            admittedCalls.add(name);
            permit.close();
        });
    }

    void submitCall(QuotaRequest request, Consumer<Permit> onAdmitted) {
        submitCall(request, onAdmitted, error -> {});
    }

    @SuppressWarnings("FutureReturnValueIgnored") // both outcomes are handled
    void submitCall(QuotaRequest request, Consumer<Permit> onAdmitted, Consumer<Throwable> onRefused) {
        quotas.acquireAsync(request).whenComplete((permit, error) -> {
            if (error == null) {
                onAdmitted.accept(permit);
            } else {
                onRefused.accept(error);
            }
        });
    }

    static QuotaExceededException getRefusal(CompletableFuture<?> future) {
        assertThat(future).isCompletedExceptionally();
        Throwable error = future.handle((result, failure) -> failure).join();
        return (QuotaExceededException) (error instanceof CompletionException ? error.getCause() : error);
    }

    static Reason getRefusalReason(CompletableFuture<?> future) {
        return getRefusal(future).reason();
    }

    int getWaiterCount() {
        return quotas.snapshot("q").waiting().values().stream()
                .mapToInt(Integer::intValue)
                .sum();
    }

    /**
     * Runs {@code task} on a new thread. Returns when it completes or {@code expectedWaiterCount} calls wait on {@code
     * q}.
     */
    <T> CompletableFuture<T> startBlockingCall(int expectedWaiterCount, Supplier<T> task) {
        CompletableFuture<T> result = CompletableFuture.supplyAsync(task, runnable -> new Thread(runnable).start());
        await().pollInterval(Duration.ofMillis(1))
                .until(() -> result.isDone() || getWaiterCount() == expectedWaiterCount);
        return result;
    }
}
