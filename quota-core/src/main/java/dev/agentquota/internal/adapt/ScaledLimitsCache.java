package dev.agentquota.internal.adapt;

import dev.agentquota.limit.ConcurrencySetting;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;

/** Computes scaled limits for adaptations. Results are cached because stores compare limit sets by identity. */
final class ScaledLimitsCache {
    private static final int MAX_ENTRY_COUNT = 1000;

    private final Map<List<Object>, LimitSet> cache = new ConcurrentHashMap<>();

    /** Returns all limits except budgets, multiplied by {@code factor}. */
    LimitSet scaleLimits(LimitSet limits, double factor) {
        return getOrCompute(
                List.of(limits, factor),
                () -> LimitSet.of(limits.getEnforced().stream()
                        .filter(limit -> !limit.isBudget())
                        .map(limit -> limit.multiplyBy(factor, Limit.Role.SCALED))
                        .toList()));
    }

    /** Returns only the rate limits, with amounts multiplied by {@code factor} and bursts by {@code burstFactor}. */
    LimitSet scaleRates(LimitSet limits, double factor, double burstFactor) {
        LimitSet scaled = scaleLimits(limits, factor);
        return getOrCompute(
                List.of("rates", scaled, burstFactor),
                () -> LimitSet.of(scaled.getEnforced().stream()
                        .filter(limit -> !limit.isConcurrency())
                        .map(limit -> limit.withAmount(limit.getAmount(), limit.getBurst() / factor * burstFactor))
                        .toList()));
    }

    /** Scales only the concurrency limit. It keeps its role, so that running calls still count against it. */
    LimitSet scaleConcurrency(LimitSet limits, double factor) {
        return getOrCompute(
                List.of("slots", limits, factor),
                () -> limits.map(limit -> limit.isConcurrency() ? scaleKeepingRole(limit, factor) : limit));
    }

    private static Limit scaleKeepingRole(Limit limit, double factor) {
        double amount = limit.multiplyBy(factor, Limit.Role.SCALED).getAmount();
        return limit.equals(ConcurrencySetting.UNBOUNDED_CALLS) ? limit : limit.withAmount(amount, amount);
    }

    private LimitSet getOrCompute(List<Object> cacheKey, Supplier<LimitSet> factory) {
        if (cache.size() > MAX_ENTRY_COUNT) {
            cache.clear();
        }
        return cache.computeIfAbsent(cacheKey, _ -> factory.get());
    }
}
