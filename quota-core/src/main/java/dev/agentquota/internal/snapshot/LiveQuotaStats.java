package dev.agentquota.internal.snapshot;

import dev.agentquota.Priority;
import dev.agentquota.QuotaExceededException.Reason;
import dev.agentquota.QuotaSnapshot;
import dev.agentquota.QuotaSnapshot.Adaptation;
import dev.agentquota.QuotaSnapshot.Use;
import dev.agentquota.QuotaStats;
import dev.agentquota.internal.adapt.AdaptationManager;
import dev.agentquota.internal.config.Quota;
import dev.agentquota.internal.config.QuotaConfig;
import dev.agentquota.internal.schedule.Scheduler;
import dev.agentquota.internal.stats.CallCounters;
import dev.agentquota.internal.stats.SpendCounters;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The statistics of one quota, each read on demand. */
record LiveQuotaStats(
        Quota quota,
        CallCounters counters,
        SpendCounters spendCounters,
        Scheduler scheduler,
        AdaptationManager adaptationManager,
        UsageReader usageReader)
        implements QuotaStats {

    @Override
    public long admitted(Priority priority) {
        return counters.getAdmittedCount(priority);
    }

    @Override
    public long refused(Priority priority, Reason reason) {
        return counters.getRefusedCount(priority, reason, false);
    }

    @Override
    public long shadowed(Priority priority, Reason reason) {
        return counters.getRefusedCount(priority, reason, true);
    }

    @Override
    public long borrowed() {
        return counters.borrowed.sum();
    }

    @Override
    public long yielded() {
        return counters.yielded.sum();
    }

    @Override
    public Map<String, Double> spent() {
        return spendCounters.spent.getSums();
    }

    @Override
    public Map<String, Map<String, Double>> spentByModel() {
        return spendCounters.getSpentByModel();
    }

    @Override
    public Map<String, Double> creditGiven() {
        return addZeroDefaults(spendCounters.creditAdded.getSums());
    }

    @Override
    public Map<String, Double> creditTaken() {
        return addZeroDefaults(spendCounters.creditRemoved.getSums());
    }

    private Map<String, Double> addZeroDefaults(Map<String, Double> credit) {
        getBudgetUnits(quota.getConfig().perKey.limits()).forEach(unit -> credit.putIfAbsent(unit, 0.0));
        return credit;
    }

    @Override
    public Map<String, Map<Double, Long>> alerts() {
        QuotaConfig config = quota.getConfig();
        Map<String, Map<Double, Long>> alerts = spendCounters.getAlertCounts();
        Stream.of(config.total, config.perKey.limits())
                .flatMap(LiveQuotaStats::getBudgetUnits)
                .forEach(unit -> config.alertThresholds
                        .fractions()
                        .forEach(threshold -> alerts.computeIfAbsent(unit, _ -> new TreeMap<>())
                                .putIfAbsent(threshold, 0L)));
        return alerts;
    }

    private static Stream<String> getBudgetUnits(LimitSet limits) {
        return IntStream.range(0, limits.getNonLoanCount())
                .mapToObj(limits::get)
                .filter(Limit::isBudget)
                .map(Limit::getUnit);
    }

    @Override
    public long inFlight() {
        return counters.getInFlightCount();
    }

    @Override
    public int waiting(Priority priority) {
        return scheduler.getQueueView(quota).size(priority);
    }

    @Override
    public List<Use> total() {
        QuotaConfig config = quota.getConfig();
        return adaptationManager.addAdaptiveLimit(
                quota, usageReader.peekUsage(quota, config.createTotalItem(), config.totalOrigins));
    }

    @Override
    public QuotaSnapshot.@Nullable QueueDelay queueDelay() {
        return adaptationManager.describeQueueDelay(quota);
    }

    @Override
    public QuotaSnapshot.@Nullable KvCache kvCache() {
        return adaptationManager.describeKvCache(quota);
    }

    @Override
    public List<Adaptation> adaptations() {
        return adaptationManager.describeAdaptations(quota);
    }
}
