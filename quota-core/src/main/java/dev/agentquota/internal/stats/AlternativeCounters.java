package dev.agentquota.internal.stats;

import dev.agentquota.QuotaSnapshot;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.call.InternalFieldAccess;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.support.Micros;
import java.time.Instant;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Counts the admissions by each alternative of the calls that involve one quota. An alternative keeps the index that it
 * was first seen with, even if a later call reorders the alternatives.
 */
public final class AlternativeCounters {
    private static final int MAX_ALTERNATIVE_COUNT = 64;

    private record AlternativeKey(
            List<String> quotas, @Nullable String model) {}

    /** {@code failureCounters} belongs to the alternative's first quota, since a permit knows no other alternative. */
    private record Admissions(int choice, long count, Instant latest, AlternativeCounters failureCounters) {}

    private final TimeSource timeSource;
    private final Map<AlternativeKey, Admissions> counts = new ConcurrentHashMap<>();
    private final Map<AlternativeKey, Long> failureCounts = new ConcurrentHashMap<>();

    private volatile List<String> fallbackQuotas = List.of();

    AlternativeCounters(TimeSource timeSource) {
        this.timeSource = timeSource;
    }

    private static AlternativeKey toAlternativeKey(CallPlan plan) {
        return new AlternativeKey(
                getQuotaNames(plan),
                InternalFieldAccess.getOptions(plan.request).model());
    }

    /** Counts the failure of an admitted call. This quota must be the first of {@code plan}. */
    public void countFailure(CallPlan plan) {
        AlternativeKey alternative = toAlternativeKey(plan);
        if (counts.containsKey(alternative)) {
            failureCounts.merge(alternative, 1L, Long::sum);
        }
    }

    void countAdmission(CallPlan plan, AlternativeCounters failureCounters) {
        AlternativeKey alternative = toAlternativeKey(plan);
        if (counts.size() < MAX_ALTERNATIVE_COUNT || counts.containsKey(alternative)) {
            Instant now = Micros.toInstant(timeSource.nowMicros());
            counts.compute(
                    alternative,
                    (_, previous) -> new Admissions(
                            previous == null ? plan.getAlternativeIndex() : previous.choice(),
                            previous == null ? 1 : previous.count() + 1,
                            now,
                            failureCounters));
        }
    }

    void recordFallbacks(CallPlan pausedPlan, List<CallPlan> plans) {
        List<String> pausedPlanQuotas = getQuotaNames(pausedPlan);
        fallbackQuotas = plans.stream()
                .filter(plan -> Stream.of(plan.quotaPlans).noneMatch(QuotaPlan::isPaused))
                .flatMap(plan -> getQuotaNames(plan).stream())
                .filter(quota -> !pausedPlanQuotas.contains(quota))
                .distinct()
                .toList();
    }

    /** Returns the quotas of the open alternatives of the latest call that found this quota paused. */
    public List<String> getFallbackQuotas() {
        return fallbackQuotas;
    }

    private static List<String> getQuotaNames(CallPlan plan) {
        return Stream.of(plan.quotaPlans)
                .map(quotaPlan -> quotaPlan.quota().name)
                .toList();
    }

    private static QuotaSnapshot.Alternative toSnapshot(AlternativeKey alternative, Admissions admissions) {
        return new QuotaSnapshot.Alternative(
                admissions.choice,
                alternative.quotas,
                alternative.model,
                admissions.count,
                admissions.failureCounters.failureCounts.getOrDefault(alternative, 0L),
                admissions.latest);
    }

    public List<QuotaSnapshot.Alternative> getCounts() {
        return counts.entrySet().stream()
                .map(entry -> toSnapshot(entry.getKey(), entry.getValue()))
                .sorted(Comparator.comparingInt(QuotaSnapshot.Alternative::choice)
                        .thenComparing(alternative -> alternative.quotas() + " " + alternative.model()))
                .toList();
    }
}
