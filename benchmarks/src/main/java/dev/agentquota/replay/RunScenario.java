package dev.agentquota.replay;

import dev.agentquota.replay.RunTrace.RunStart;
import java.time.Duration;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.function.Predicate;
import java.util.stream.IntStream;

/**
 * Tenants start runs at random times against one shared token limit. Load is the ratio of requested tokens to {@code
 * tokensPerMinute}.
 */
record RunScenario(
        RunTrace trace, long tokensPerMinute, Duration maxWait, int tenantCount, long seed, Duration duration) {

    static final String FLOODING_TENANT = "tenant-0";

    private static final List<Double> LOADS = List.of(1.0, 1.5, 2.0, 3.0);

    RunSimulation simulateLoad(RunLimiterStrategy strategy, double load) {
        return new RunSimulation(
                strategy, this, trace.sampleRuns(seed, duration, load * tokensPerMinute, getTenantNames(0)));
    }

    /** One tenant requests three times the limit; the others together request a third of it. */
    RunSimulation simulateFlood(RunLimiterStrategy strategy) {
        List<RunStart> starts =
                new ArrayList<>(trace.sampleRuns(seed, duration, tokensPerMinute / 3.0, getTenantNames(1)));
        starts.addAll(trace.sampleRuns(~seed, duration, 3.0 * tokensPerMinute, List.of(FLOODING_TENANT)));
        return new RunSimulation(strategy, this, starts);
    }

    private List<String> getTenantNames(int firstIndex) {
        return IntStream.range(firstIndex, tenantCount)
                .mapToObj(i -> "tenant-" + i)
                .toList();
    }

    /** Prints the result tables and returns the plot as SVG. */
    String printReport() {
        System.out.printf(
                "runs: %d tenants, %,d tokens a minute, a wait of %d s, seed %d%n%n",
                tenantCount, tokensPerMinute, maxWait.toSeconds(), seed);
        System.out.println(
                "| Load | Set-up | Useful | Wasted | Finished | Cut midway | One-call runs finished | Their wait | Least ÷ most served tenant |");
        System.out.println("|--:|---|--:|--:|--:|--:|--:|--:|--:|");
        Map<RunLimiterStrategy, SortedMap<Double, RunSimulation>> outcomes = new EnumMap<>(RunLimiterStrategy.class);
        Predicate<RunSimulation.RunResult> isSingleCall =
                result -> result.run().steps().size() == 1;
        for (double load : LOADS) {
            for (RunLimiterStrategy strategy : RunLimiterStrategy.values()) {
                RunSimulation outcome = simulateLoad(strategy, load);
                outcomes.computeIfAbsent(strategy, _ -> new TreeMap<>()).put(load, outcome);
                System.out.printf(
                        "| %.1f | %s | %,.0fM | %.1f%% | %.1f%% | %.1f%% | %.1f%% | %.1f s | %.2f |%n",
                        load,
                        strategy.label,
                        outcome.getUsefulTokens() / 1e6,
                        100 * outcome.getWastedFraction(),
                        100 * outcome.getFinishedFraction(result -> true),
                        100 * outcome.getAbortedFraction(),
                        100 * outcome.getFinishedFraction(isSingleCall),
                        outcome.getMeanWaitSeconds(isSingleCall),
                        outcome.getFairnessRatio());
            }
        }
        System.out.printf("%n| Beside a flood | Useful | Wasted | The others' runs finished |%n|---|--:|--:|--:|%n");
        for (RunLimiterStrategy strategy : RunLimiterStrategy.values()) {
            RunSimulation outcome = simulateFlood(strategy);
            System.out.printf(
                    "| %s | %,.0fM | %.1f%% | %.2f%% |%n",
                    strategy.label,
                    outcome.getUsefulTokens() / 1e6,
                    100 * outcome.getWastedFraction(),
                    100
                            * outcome.getFinishedFraction(
                                    result -> !result.run().tenant().equals(FLOODING_TENANT)));
        }
        return RunOverloadPlot.render(outcomes, (double) tokensPerMinute * duration.toMinutes());
    }
}
