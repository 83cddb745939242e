package dev.agentquota.actuate;

import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaSnapshot.Adaptation;
import dev.agentquota.QuotaSnapshot.KvCache;
import dev.agentquota.QuotaSnapshot.Use;
import dev.agentquota.QuotaStats;
import dev.agentquota.limit.Limit;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.TimeGauge;
import java.time.Duration;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.function.ToDoubleFunction;
import java.util.function.ToLongBiFunction;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The meters of one quota. They read the quota's statistics when scraped, so they add no cost to a call. Counters are
 * registered eagerly, because Prometheus misses the increase of a series that first appears at 1.
 */
final class QuotaMeters {
    private static final String ALL_TAG = "all";

    private final MeterRegistry registry;
    private final Tags quotaTags;
    /** Held strongly here, because the meters reference it only weakly. */
    private final QuotaStats stats;

    private final Set<List<String>> registeredMeters = new HashSet<>();
    private final Set<LimitSeries> registeredLimits = new HashSet<>();

    /** Identifies a limit by unit and period, not by amount, so that its series continues after a reconfiguration. */
    private record LimitSeries(String unit, @Nullable Duration period) {
        static LimitSeries of(Use limitUsage) {
            return new LimitSeries(limitUsage.unit(), limitUsage.period());
        }

        String[] toTags() {
            String periodTag =
                    period == null ? "none" : period.toString().substring(2).toLowerCase(Locale.ROOT);
            return new String[] {"unit", unit, "period", periodTag};
        }
    }

    /** If {@code detailed} is false, one series tagged {@code all} aggregates every priority, reason or kind. */
    QuotaMeters(MeterRegistry registry, String name, QuotaStats stats, boolean detailed) {
        this.registry = registry;
        this.quotaTags = Tags.of("quota", name);
        this.stats = stats;
        Map<String, List<Reason>> reasons =
                groupByTag(List.of(Reason.values()), WaitObservations::toTagValue, detailed);
        groupByTag(List.of(Priority.values()), WaitObservations::toTagValue, detailed)
                .forEach((priority, members) -> {
                    registerDecisionCounter(
                            "admitted",
                            priority,
                            "none",
                            it -> members.stream().mapToLong(it::admitted).sum());
                    reasons.forEach((reason, groupedReasons) -> registerDecisionCounter(
                            "refused", priority, reason, it -> sumCounts(members, groupedReasons, it::refused)));
                    registerGauge(
                            "waiting",
                            "Calls in the queue",
                            it -> members.stream().mapToInt(it::waiting).sum(),
                            "priority",
                            priority);
                });
        reasons.forEach((reason, groupedReasons) -> registerCounter(
                "shadowed",
                "Admitted calls that shadow mode would have held or refused",
                it -> sumCounts(List.of(Priority.values()), groupedReasons, it::shadowed),
                "reason",
                reason));
        groupByTag(List.of("shed", "breaker", "backoff"), kind -> kind, detailed)
                .forEach((kind, members) -> registerGauge(
                        "adaptation.factor",
                        "Smallest factor that an adaptation applies to a target's limits",
                        it -> getMinFactor(it, members),
                        "kind",
                        kind));
        registerGauge("inflight", "Open permits that hold a slot or an estimate", QuotaStats::inFlight);
        if (detailed) {
            registerCounter("borrowed", "Calls admitted beyond their key's own share", QuotaStats::borrowed);
            registerCounter("yielded", "Slots yielded at a checkpoint", QuotaStats::yielded);
        }
    }

    /** Registers meters for the limits, units, models and thresholds added since the last call. */
    void registerNewMeters() {
        for (Use limitUsage : stats.total()) {
            LimitSeries series = LimitSeries.of(limitUsage);
            if (registeredLimits.add(series)) {
                registerGauge(
                        "usage",
                        "Fraction of a total limit that is in use",
                        it -> readMostUtilizedLimit(series, QuotaMeters::getUtilization),
                        series.toTags());
                registerGauge(
                        "limit",
                        "Amount that a total limit allows per period",
                        it -> readMostUtilizedLimit(series, Use::amount),
                        series.toTags());
            }
            if (limitUsage.period() != null && !limitUsage.unit().equals(Limit.REQUESTS)) {
                registerSpendCounter(limitUsage.unit());
            }
        }
        stats.spent().keySet().forEach(this::registerSpendCounter);
        registerBillingMeters();
        registerServerMeters();
    }

    private void registerServerMeters() {
        if (stats.queueDelay() != null && registeredMeters.add(List.of("queue.delay"))) {
            TimeGauge.builder(
                            "agent.quota.queue.delay",
                            stats,
                            TimeUnit.MILLISECONDS,
                            it -> Optional.ofNullable(it.queueDelay())
                                    .map(delay -> (double) delay.current().toMillis())
                                    .orElse(Double.NaN))
                    .description("Delay in the server's own queue")
                    .tags(quotaTags)
                    .register(registry);
        }
        if (stats.kvCache() != null && registeredMeters.add(List.of("kv.cache"))) {
            registerCacheGauge("kv.cache.used", "Tokens of the active runs", KvCache::usedTokens);
            registerCacheGauge(
                    "kv.cache.capacity", "This node's part of the KV cache, in tokens", KvCache::capacityTokens);
        }
    }

    private void registerCacheGauge(String name, String description, ToDoubleFunction<KvCache> value) {
        registerGauge(
                name,
                description,
                it -> Optional.ofNullable(it.kvCache())
                        .map(value::applyAsDouble)
                        .orElse(Double.NaN));
    }

    private void registerBillingMeters() {
        stats.spentByModel()
                .forEach((model, units) -> units.keySet()
                        .forEach(unit -> registerCounter(
                                "model.spent",
                                "The final costs of calls that name a model",
                                it -> it.spentByModel()
                                        .getOrDefault(model, Map.of())
                                        .getOrDefault(unit, 0.0),
                                "model",
                                model,
                                "unit",
                                unit)));
        stats.creditGiven().keySet().forEach(unit -> registerCreditCounter(unit, "given", QuotaStats::creditGiven));
        stats.creditTaken().keySet().forEach(unit -> registerCreditCounter(unit, "taken", QuotaStats::creditTaken));
        stats.alerts()
                .forEach((unit, thresholds) -> thresholds
                        .keySet()
                        .forEach(threshold -> registerCounter(
                                "alerts",
                                "Budgets that have reached one of their alert-at thresholds",
                                it -> (double)
                                        it.alerts().getOrDefault(unit, Map.of()).getOrDefault(threshold, 0L),
                                "threshold",
                                threshold.toString(),
                                "unit",
                                unit)));
    }

    private void registerCreditCounter(
            String unit, String direction, Function<QuotaStats, Map<String, Double>> totalsByUnit) {
        registerCounter(
                "credit",
                "Credit given to keys, or taken back",
                it -> totalsByUnit.apply(it).getOrDefault(unit, 0.0),
                "direction",
                direction,
                "unit",
                unit);
    }

    private void registerSpendCounter(String unit) {
        registerCounter("spent", "The final costs of calls", it -> it.spent().getOrDefault(unit, 0.0), "unit", unit);
    }

    /**
     * Returns {@code metric} for the most utilized limit of {@code series}, or NaN if an override has removed the
     * limit.
     */
    private double readMostUtilizedLimit(LimitSeries series, ToDoubleFunction<Use> metric) {
        return stats.total().stream()
                .filter(limitUsage -> LimitSeries.of(limitUsage).equals(series))
                .max(Comparator.comparingDouble(QuotaMeters::getUtilization))
                .map(metric::applyAsDouble)
                .orElse(Double.NaN);
    }

    private static double getUtilization(Use limitUsage) {
        return limitUsage.capacity() > 0 ? limitUsage.used() / limitUsage.capacity() : 1;
    }

    private static double getMinFactor(QuotaStats stats, List<String> kinds) {
        return stats.adaptations().stream()
                .filter(adaptation -> kinds.contains(adaptation.kind()))
                .mapToDouble(Adaptation::factor)
                .min()
                .orElse(1);
    }

    private static long sumCounts(
            List<Priority> priorities, List<Reason> reasons, ToLongBiFunction<Priority, Reason> count) {
        long sum = 0;
        for (Priority priority : priorities) {
            for (Reason reason : reasons) {
                sum += count.applyAsLong(priority, reason);
            }
        }
        return sum;
    }

    private static <T> Map<String, List<T>> groupByTag(List<T> values, Function<T, String> tag, boolean detailed) {
        return values.stream().collect(Collectors.groupingBy(value -> detailed ? tag.apply(value) : ALL_TAG));
    }

    private void registerDecisionCounter(
            String outcome, String priority, String reason, ToDoubleFunction<QuotaStats> count) {
        registerCounter(
                "decisions",
                "Calls admitted or refused",
                count,
                "outcome",
                outcome,
                "priority",
                priority,
                "reason",
                reason);
    }

    private void registerCounter(String name, String description, ToDoubleFunction<QuotaStats> count, String... tags) {
        if (registeredMeters.add(Stream.concat(Stream.of(name), Stream.of(tags)).toList())) {
            FunctionCounter.builder("agent.quota." + name, stats, count)
                    .description(description)
                    .tags(quotaTags.and(tags))
                    .register(registry);
        }
    }

    private void registerGauge(String name, String description, ToDoubleFunction<QuotaStats> value, String... tags) {
        Gauge.builder("agent.quota." + name, stats, value)
                .description(description)
                .tags(quotaTags.and(tags))
                .register(registry);
    }
}
