package dev.agentquota.replay;

import com.netflix.concurrency.limits.limit.Gradient2Limit;
import dev.agentquota.Quotas;
import dev.agentquota.simulator.Job;
import dev.agentquota.simulator.ServerSimulation;
import dev.agentquota.simulator.ServerSimulation.Signal;
import dev.agentquota.simulator.SimulationResult;
import dev.agentquota.simulator.StepCost;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.logging.Level;
import java.util.logging.Logger;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Compares no limit, fixed limits, Gradient2 and {@code concurrency: auto} on a simulated inference server. */
final class GpuReplay {
    private static final List<Integer> FIXED_LIMITS = List.of(4, 8, 16, 32, 64, 128, 256, 512);
    private static final List<String> COEFFICIENT_NAMES =
            List.of("fixed", "prefill", "context", "sequence", "attention");
    private static final Map<String, String> AUTO = Map.of("total.concurrency", "auto");
    private static final String CONCURRENCY = "total.concurrency";

    /** Gradient2 changes its limit through overrides, each of which is logged. Kept here so that it is not collected. */
    private static final Logger AUDIT_LOGGER = Logger.getLogger("dev.agentquota.audit");

    private final GpuWorkloads workloads;

    /** The server and the traffic that bypasses the quota. */
    private record Environment(StepCost stepCost, List<Job> unmeteredJobs) {
        static final Environment DEFAULT = new Environment(StepCost.H100, List.of());

        ServerSimulation createSimulation(Signal signal) {
            ServerSimulation simulation = new ServerSimulation(stepCost, signal);
            simulation.addUnmeteredTraffic(unmeteredJobs);
            return simulation;
        }

        SimulationResult simulate(List<Job> jobs, Signal signal, Map<String, String> settings) {
            ServerSimulation simulation = createSimulation(signal);
            simulation.addNode(settings, builder -> builder);
            return simulation.run(jobs, jobs.getFirst().isRun() ? GpuWorkloads.RUN_SECONDS : GpuWorkloads.CALL_SECONDS);
        }

        List<SimulationResult> simulateFixedLimits(List<Job> jobs) {
            return FIXED_LIMITS.stream()
                    .map(limit -> simulate(jobs, Signal.STREAM, Map.of(CONCURRENCY, limit.toString())))
                    .toList();
        }
    }

    GpuReplay(GpuWorkloads workloads) {
        this.workloads = workloads;
        AUDIT_LOGGER.setLevel(Level.WARNING);
    }

    /** Prints the tables, and returns the plot. */
    String printReport() {
        SvgChart chart =
                new SvgChart("Simulated: tokens of the best fixed limit, and critical p99 of 30 s, by fixed limit", 4);
        System.out.println(
                "Simulated. A cell has the tokens of finished work and the critical calls' p99 time to first token.\n");
        System.out.println(
                "| Workload | No limit | Best fixed limit | Gradient2 | `auto`, streams | `auto`, timings | `auto`, durations |");
        System.out.println("|---|---|---|---|---|---|---|");
        workloads.createCallWorkloads().forEach((name, jobs) -> {
            List<SimulationResult> fixed = Environment.DEFAULT.simulateFixedLimits(jobs);
            SimulationResult best = findBest(fixed);
            SimulationResult streams = Environment.DEFAULT.simulate(jobs, Signal.STREAM, AUTO);
            printRow(
                    name,
                    formatCalls(Environment.DEFAULT.simulate(jobs, Signal.STREAM, Map.of("max-wait", "30s")), best),
                    FIXED_LIMITS.get(fixed.indexOf(best)) + ": " + formatCalls(best, best),
                    formatCalls(simulateGradient2(jobs), best),
                    formatCalls(streams, best),
                    formatCalls(Environment.DEFAULT.simulate(jobs, Signal.TIMINGS, AUTO), best),
                    formatCalls(Environment.DEFAULT.simulate(jobs, Signal.DURATION, AUTO), best));
            chart.addPanel(name, () -> GpuPlot.drawPanel(chart, FIXED_LIMITS, fixed, streams, best));
        });
        GpuPlot.addLegend(chart);
        printRuns();
        return chart.toString();
    }

    private void printRuns() {
        System.out.println(
                "\nA cell has the tokens of finished runs, the cache hits and the number of finished runs.\n");
        System.out.println(
                "| Runs a second | No limit | Best fixed limit | `auto` with `kv-cache` |\n|---|---|---|---|");
        for (double perSecond : List.of(0.2, 0.4)) {
            List<Job> jobs = workloads.createRuns(perSecond);
            List<SimulationResult> fixed = Environment.DEFAULT.simulateFixedLimits(jobs);
            printRow(
                    Double.toString(perSecond),
                    formatRuns(Environment.DEFAULT.simulate(jobs, Signal.STREAM, Map.of("max-wait", "30s"))),
                    FIXED_LIMITS.get(fixed.indexOf(findBest(fixed))) + ": " + formatRuns(findBest(fixed)),
                    formatRuns(Environment.DEFAULT.simulate(
                            jobs, Signal.STREAM, Map.of(CONCURRENCY, "auto", "kv-cache", "460k tokens"))));
        }
    }

    /** Prints {@code auto} on streams with each coefficient halved and doubled, and beside traffic that it does not see. */
    void printSensitivity() {
        System.out.println("| Server | "
                + String.join(" | ", workloads.createCallWorkloads().keySet()) + " |");
        System.out.println("|---|---|---|---|---|");
        IntStream.range(0, StepCost.COEFFICIENT_COUNT)
                .forEach(index -> Stream.of(0.5, 2.0)
                        .forEach(factor -> printEnvironment(
                                COEFFICIENT_NAMES.get(index) + " × " + factor,
                                new Environment(StepCost.H100.scaleCoefficient(index, factor), List.of()))));
        printEnvironment(
                "5 unmetered calls a second",
                new Environment(StepCost.H100, workloads.createConversationCalls(0, GpuWorkloads.CALL_SECONDS, 5, 1)));
    }

    private void printEnvironment(String name, Environment environment) {
        printRow(
                name,
                workloads.createCallWorkloads().values().stream()
                        .map(jobs -> formatCalls(
                                environment.simulate(jobs, Signal.STREAM, AUTO),
                                findBest(environment.simulateFixedLimits(jobs))))
                        .toArray(String[]::new));
    }

    /** Gradient2 has no queue, so it sets the limit of ours. */
    private static SimulationResult simulateGradient2(List<Job> jobs) {
        Gradient2Limit gradient =
                Gradient2Limit.newBuilder().maxConcurrency(1024).build();
        ServerSimulation simulation = Environment.DEFAULT.createSimulation(Signal.DURATION);
        Quotas node =
                simulation.addNode(Map.of(CONCURRENCY, Integer.toString(gradient.getLimit())), builder -> builder);
        gradient.notifyOnChange(limit -> node.set(ServerSimulation.QUOTA, CONCURRENCY, limit.toString()));
        simulation.setDurationListener(micros -> gradient.onSample(
                0, micros * 1000, (int) node.stats(ServerSimulation.QUOTA).inFlight(), false));
        return simulation.run(jobs, GpuWorkloads.CALL_SECONDS);
    }

    private static SimulationResult findBest(List<SimulationResult> results) {
        return results.stream()
                .max(Comparator.comparingLong(SimulationResult::getUsefulTokens))
                .orElseThrow();
    }

    private static String formatCalls(SimulationResult result, SimulationResult best) {
        return "%.1fM (%.0f%%), %.1f s"
                .formatted(
                        (double) result.getUsefulTokens() / 1e6,
                        Math.floor(100.0 * (double) result.getUsefulTokens() / (double) best.getUsefulTokens()),
                        result.getCriticalP99Seconds());
    }

    private static String formatRuns(SimulationResult result) {
        return "%.0fM, %.0f%%, %,d"
                .formatted(
                        (double) result.getUsefulTokens() / 1e6,
                        100 * result.getCacheHitRatio(),
                        result.getFinishedJobCount());
    }

    private static void printRow(String name, String... cells) {
        System.out.println("| " + name + " | " + String.join(" | ", cells) + " |");
    }
}
