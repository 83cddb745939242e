package dev.agentquota.internal.adapt;

import dev.agentquota.QuotaSnapshot;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.support.Micros;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.Costs;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/**
 * Estimates a provider's limit as the rate it accepted between two throttling responses, since it had no remaining
 * capacity at either. The backoff factor is unsuitable, because it oscillates around the limit while probing.
 */
final class ThrottlingTracker {
    private static final int MAX_UNIT_COUNT = 64;
    private static final long RETENTION_MICROS = TimeUnit.MINUTES.toMicros(5);
    private static final long MIN_SPAN_MICROS = TimeUnit.SECONDS.toMicros(5);
    private static final long SAMPLE_INTERVAL_MICROS = TimeUnit.SECONDS.toMicros(1);

    /** The cumulative counters just before a throttling response. */
    private record Sample(long sampledAt, long throttledCount, Map<String, Double> acceptedByUnit) {}

    private final Deque<Sample> samples = new ArrayDeque<>();
    private final Map<String, Double> acceptedByUnit = new HashMap<>();
    private long throttledCount;
    private int lastStatus;

    /** False while there is no recent throttling, so that successful calls skip the lock. */
    private volatile boolean isCounting;

    synchronized void recordThrottled(int newStatus, long now) {
        removeExpiredSamples(now);
        if (samples.isEmpty() || now - samples.getLast().sampledAt >= SAMPLE_INTERVAL_MICROS) {
            samples.add(new Sample(now, throttledCount, Map.copyOf(acceptedByUnit)));
        }
        throttledCount++;
        lastStatus = newStatus;
        isCounting = true;
    }

    void recordAccepted(QuotaPlan quotaPlan, Costs settled, TimeSource timeSource) {
        if (isCounting) {
            synchronized (this) {
                removeExpiredSamples(timeSource.nowMicros());
                acceptedByUnit.merge(
                        Limit.REQUESTS, quotaPlan.costs().hasUnit(Limit.REQUESTS) ? 0.0 : 1.0, Double::sum);
                quotaPlan.costs().forEach((unit, estimate) -> {
                    if (acceptedByUnit.size() < MAX_UNIT_COUNT || acceptedByUnit.containsKey(unit)) {
                        acceptedByUnit.merge(
                                unit, settled.hasUnit(unit) ? settled.getAmount(unit) : estimate, Double::sum);
                    }
                });
            }
        }
    }

    private void removeExpiredSamples(long now) {
        while (!samples.isEmpty() && now - samples.getFirst().sampledAt > RETENTION_MICROS) {
            samples.removeFirst();
        }
        isCounting = !samples.isEmpty();
    }

    synchronized void reset() {
        samples.clear();
    }

    synchronized QuotaSnapshot.@Nullable Pushback describeThrottling(long now) {
        removeExpiredSamples(now);
        if (samples.isEmpty()) {
            return null;
        }
        Sample first = samples.getFirst();
        Sample last = samples.getLast();
        Map<String, Double> rates = new TreeMap<>();
        if (last.sampledAt - first.sampledAt >= MIN_SPAN_MICROS) {
            last.acceptedByUnit.forEach((unit, sum) -> rates.put(
                    unit,
                    (sum - first.acceptedByUnit.getOrDefault(unit, 0.0))
                            * 1e6
                            / (double) (last.sampledAt - first.sampledAt)));
        }
        return new QuotaSnapshot.Pushback(
                lastStatus, throttledCount - first.throttledCount, Micros.toInstant(last.sampledAt), rates);
    }
}
