package dev.agentquota.replay;

import dev.agentquota.ManualTimeSource;
import java.math.BigInteger;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;

/**
 * Simulates a provider whose token bucket charges input and output tokens at the start of a call, and records the calls
 * that it serves.
 */
final class ProviderSimulation {
    final ManualTimeSource timeSource;
    final long tokensPerMinute;
    long tokensServed;
    int throttledCount;

    private final long startMicros;
    private final Map<String, List<Double>> waitSecondsByGroup = new TreeMap<>();
    private final Map<String, Integer> callCountByGroup = new TreeMap<>();

    /** The consumed tokens multiplied by 60,000,000, so that the refill per microsecond is an integer. */
    private BigInteger scaledDeficit = BigInteger.ZERO;

    private long refilledAt;

    ProviderSimulation(long tokensPerMinute) {
        this(tokensPerMinute, new ManualTimeSource());
    }

    ProviderSimulation(long tokensPerMinute, ManualTimeSource timeSource) {
        this.timeSource = timeSource;
        startMicros = timeSource.nowMicros();
        refilledAt = startMicros;
        this.tokensPerMinute = tokensPerMinute;
    }

    void replayCalls(List<TraceCall> calls, Consumer<TraceCall> limiter) {
        for (TraceCall call : calls) {
            timeSource.advance(
                    Duration.of(startMicros + call.offsetMicros() - timeSource.nowMicros(), ChronoUnit.MICROS));
            callCountByGroup.merge(call.getReportGroup(), 1, Integer::sum);
            limiter.accept(call);
        }
        timeSource.advance(Duration.ofHours(1));
    }

    /**
     * Like {@link #replayCalls}, but advances the clock at {@code speed} times real time, for a limiter that uses other
     * threads.
     */
    void replayInRealTime(int speed, List<TraceCall> calls, Consumer<TraceCall> limiter) {
        for (TraceCall call : calls) {
            callCountByGroup.merge(call.getReportGroup(), 1, Integer::sum);
            timeSource.schedule(startMicros + call.offsetMicros(), () -> limiter.accept(call));
        }
        long startNanos = System.nanoTime();
        long endMicros = startMicros + calls.get(calls.size() - 1).offsetMicros() + TimeUnit.MINUTES.toMicros(2);
        while (timeSource.nowMicros() < endMicros) {
            LockSupport.parkNanos(500_000);
            timeSource.advance(Duration.of(
                    startMicros + (System.nanoTime() - startNanos) / 1000 * speed - timeSource.nowMicros(),
                    ChronoUnit.MICROS));
        }
    }

    void scheduleAfter(long delayMicros, Runnable task) {
        timeSource.schedule(timeSource.nowMicros() + delayMicros, task);
    }

    /** Sends a call to the provider. Returns false if the response is a 429. */
    synchronized boolean sendCall(TraceCall call) {
        long now = timeSource.nowMicros();
        BigInteger microsPerMinute = BigInteger.valueOf(60_000_000);
        scaledDeficit = scaledDeficit
                .subtract(BigInteger.valueOf(now - refilledAt).multiply(BigInteger.valueOf(tokensPerMinute)))
                .max(BigInteger.ZERO);
        refilledAt = now;
        BigInteger newDeficit = scaledDeficit.add(microsPerMinute.multiply(BigInteger.valueOf(call.getTotalTokens())));
        if (newDeficit.compareTo(microsPerMinute.multiply(BigInteger.valueOf(tokensPerMinute))) > 0) {
            throttledCount++;
            return false;
        }
        scaledDeficit = newDeficit;
        tokensServed += call.getTotalTokens();
        waitSecondsByGroup
                .computeIfAbsent(call.getReportGroup(), group -> new ArrayList<>())
                .add((now - startMicros - call.offsetMicros()) / 1e6);
        return true;
    }

    /** Returns the provider's remaining tokens after the most recent call. */
    long getRemainingTokens() {
        return tokensPerMinute
                - scaledDeficit.divide(BigInteger.valueOf(60_000_000)).longValue();
    }

    int getCallCount(String group) {
        return callCountByGroup.getOrDefault(group, 0);
    }

    /** Returns the wait times of the group's served calls, in ascending order. */
    double[] getWaitSeconds(String group) {
        return waitSecondsByGroup.getOrDefault(group, List.of()).stream()
                .mapToDouble(Double::doubleValue)
                .sorted()
                .toArray();
    }

    double getP99WaitSeconds(String group) {
        double[] sorted = getWaitSeconds(group);
        return sorted.length == 0 ? Double.NaN : sorted[(int) Math.ceil(0.99 * sorted.length) - 1];
    }
}
