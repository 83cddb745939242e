package dev.agentquota.internal.stats;

import dev.agentquota.QuotaSnapshot;
import dev.agentquota.TimeSource;
import dev.agentquota.internal.call.Run;
import dev.agentquota.internal.config.RunLimit;
import dev.agentquota.internal.plan.CallPlan;
import dev.agentquota.internal.plan.QuotaPlan;
import dev.agentquota.internal.support.Micros;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.Costs;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Tracks the recent runs with the highest cost on one quota, in bounded memory. An evicted run keeps its totals while a
 * caller still references it.
 */
public final class RunCostTracker {
    private static final int MAX_TRACKED_RUNS = 512;
    private static final int MAX_REPORTED_RUNS = 10;
    private static final long IDLE_TIMEOUT_MICROS = TimeUnit.MINUTES.toMicros(2);
    private static final Comparator<QuotaSnapshot.Run> DESCENDING_COST_ORDER = comparingSpend(Limit.USD)
            .thenComparing(comparingSpend("tokens"))
            .thenComparing(comparingSpend(Limit.REQUESTS))
            .reversed();

    private final class RunCost implements Run.FinalAnswerListener {
        final String id;
        private @Nullable String tenant;
        final @Nullable String agent;
        private String[] units = {};
        private double[] amounts = {};
        private @Nullable RunLimit runLimit;
        volatile long lastCallMicros;
        private volatile boolean hasFinalAnswer;
        volatile boolean wasRefusedAtLimit;

        /** Whether this is in {@link #costsByRun}. */
        volatile boolean isTracked;

        RunCost(Run run, @Nullable String agent) {
            this.id = run.getId();
            this.tenant = run.getTenant();
            this.agent = agent;
        }

        synchronized void addCosts(Costs costs) {
            costs.forEach((unit, amount) -> {
                // Requests are counted at admission.
                if (!unit.equals(Limit.REQUESTS)) {
                    addSpend(unit, amount);
                }
            });
        }

        private void addSpend(String unit, double amount) {
            int index = 0;
            while (index < units.length && !units[index].equals(unit)) {
                index++;
            }
            if (index == units.length) {
                units = Arrays.copyOf(units, index + 1);
                amounts = Arrays.copyOf(amounts, index + 1);
                units[index] = unit;
            }
            amounts[index] += amount;
        }

        synchronized Costs getSpent() {
            Costs spent = Costs.NONE;
            for (int i = 0; i < units.length; i++) {
                spent = spent.with(units[i], amounts[i]);
            }
            return spent;
        }

        synchronized void recordCall(CallPlan plan, QuotaPlan quotaPlan, boolean isAdmitted, long now) {
            if (isAdmitted) {
                addSpend(Limit.REQUESTS, 1);
            }
            // A run may start before its caller has a tenant.
            tenant = tenant != null ? tenant : plan.outerCaller.tenant();
            runLimit = quotaPlan.runLimitPlan() == null ? null : quotaPlan.runLimitPlan().runLimit;
            lastCallMicros = now;
        }

        @Override
        public void onFinalAnswer(Run run) {
            hasFinalAnswer = true;
            trackRun(run, this);
        }

        synchronized QuotaSnapshot.Run toSnapshot() {
            Map<String, Double> spentByUnit = new TreeMap<>();
            getSpent().forEach(spentByUnit::put);
            return new QuotaSnapshot.Run(
                    id,
                    tenant,
                    agent,
                    spentByUnit,
                    runLimit == null || runLimit.isUnlimited() ? null : runLimit.text,
                    Micros.toInstant(lastCallMicros),
                    hasFinalAnswer,
                    wasRefusedAtLimit || hasSpentLimit());
        }

        private boolean hasSpentLimit() {
            Costs spent = getSpent();
            return runLimit != null
                    && runLimit.limits.getEnforced().stream()
                            .anyMatch(limit -> spent.getAmount(limit.getUnit()) >= limit.getAmount());
        }
    }

    private final TimeSource timeSource;
    private final Map<String, RunCost> costsByRun = new HashMap<>();

    RunCostTracker(TimeSource timeSource) {
        this.timeSource = timeSource;
    }

    private static Comparator<QuotaSnapshot.Run> comparingSpend(String unit) {
        return Comparator.comparingDouble(run -> run.spent().getOrDefault(unit, 0.0));
    }

    /** Records an admitted call of {@code run}. Most runs have a single call, and those take no shared lock. */
    public void recordAdmission(Run run, CallPlan plan, QuotaPlan quotaPlan) {
        Object existing = run.findAccount(this);
        boolean isFirstCall = existing == null;
        RunCost runCost = (RunCost)
                (existing != null ? existing : run.getOrCreateAccount(this, () -> findOrCreateRunCost(run, plan)));
        runCost.recordCall(plan, quotaPlan, true, timeSource.nowMicros());
        if (!runCost.isTracked && (!isFirstCall || run.retention.outlivesCallers())) {
            trackRun(run, runCost);
        }
    }

    /** Records that a call of {@code run} was refused with {@code RUN_LIMIT}. */
    void recordLimitReached(Run run, CallPlan plan, QuotaPlan quotaPlan) {
        RunCost runCost = (RunCost) run.getOrCreateAccount(this, () -> findOrCreateRunCost(run, plan));
        runCost.recordCall(plan, quotaPlan, false, timeSource.nowMicros());
        runCost.wasRefusedAtLimit = true;
        trackRun(run, runCost);
    }

    /** Returns what the finished calls of {@code run} have cost on this node. */
    public Costs getSpent(Run run) {
        RunCost runCost = run.findAccount(this) instanceof RunCost account ? account : findRunCost(run);
        return runCost == null ? Costs.NONE : runCost.getSpent();
    }

    public void recordSpend(Run run, Costs costs) {
        if (run.findAccount(this) instanceof RunCost runCost) {
            runCost.addCosts(costs);
        }
    }

    /** Reuses the totals of a named run, which other callers may have started. */
    private RunCost findOrCreateRunCost(Run run, CallPlan plan) {
        RunCost existing = run.retention.outlivesCallers() ? findRunCost(run) : null;
        return existing != null ? existing : new RunCost(run, plan.outerCaller.agent());
    }

    private synchronized @Nullable RunCost findRunCost(Run run) {
        return costsByRun.get(run.getKey());
    }

    private synchronized void trackRun(Run run, RunCost runCost) {
        if (costsByRun.size() >= MAX_TRACKED_RUNS && !costsByRun.containsKey(run.getKey())) {
            Set<String> retainedKeys = rankRuns()
                    .limit(MAX_TRACKED_RUNS / 2)
                    .map(Map.Entry::getKey)
                    .collect(Collectors.toSet());
            costsByRun.forEach((key, trackedCost) -> trackedCost.isTracked = retainedKeys.contains(key));
            costsByRun.keySet().retainAll(retainedKeys);
        }
        RunCost replacedCost = costsByRun.put(run.getKey(), runCost);
        if (replacedCost != null) {
            replacedCost.isTracked = false;
        }
        runCost.isTracked = true;
    }

    public synchronized List<QuotaSnapshot.Run> getTopRuns() {
        return rankRuns().limit(MAX_REPORTED_RUNS).map(Map.Entry::getValue).toList();
    }

    private Stream<Map.Entry<String, QuotaSnapshot.Run>> rankRuns() {
        long cutoffMicros = timeSource.nowMicros() - IDLE_TIMEOUT_MICROS;
        return costsByRun.entrySet().stream()
                .filter(runCost -> runCost.getValue().lastCallMicros > cutoffMicros)
                .map(runCost -> Map.entry(runCost.getKey(), runCost.getValue().toSnapshot()))
                .sorted(Map.Entry.comparingByValue(DESCENDING_COST_ORDER));
    }
}
