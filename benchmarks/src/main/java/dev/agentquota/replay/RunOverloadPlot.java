package dev.agentquota.replay;

import java.util.Map;
import java.util.SortedMap;
import java.util.function.ToDoubleFunction;
import java.util.stream.IntStream;

/** Plots run outcomes against the load. */
final class RunOverloadPlot {

    private RunOverloadPlot() {}

    static String render(Map<RunLimiterStrategy, SortedMap<Double, RunSimulation>> byLoad, double capacity) {
        SvgChart svg = new SvgChart("Agents' runs under overload", 3);
        // Runs continue after the last one has started, so useful tokens can slightly exceed the capacity.
        svg.addPanel(
                "Useful tokens (fraction of the limit)",
                () -> drawPanel(svg, byLoad, outcome -> Math.min(1, outcome.getUsefulTokens() / capacity)));
        svg.addPanel("Tokens wasted", () -> drawPanel(svg, byLoad, RunSimulation::getWastedFraction));
        svg.addPanel(
                "Runs finished", () -> drawPanel(svg, byLoad, outcome -> outcome.getFinishedFraction(result -> true)));
        byLoad.keySet().forEach(strategy -> svg.addLegendEntry(getColor(strategy), strategy.label));
        return svg.toString();
    }

    private static void drawPanel(
            SvgChart svg,
            Map<RunLimiterStrategy, SortedMap<Double, RunSimulation>> byLoad,
            ToDoubleFunction<RunSimulation> metric) {
        IntStream.rangeClosed(1, 3).forEach(load -> svg.addTick(toX(load), "load " + load));
        byLoad.forEach((strategy, outcomes) -> svg.addLine(
                outcomes.entrySet().stream()
                        .map(entry ->
                                SvgChart.formatPoint(toX(entry.getKey()), metric.applyAsDouble(entry.getValue()))),
                getColor(strategy),
                strategy == RunLimiterStrategy.AGENT_QUOTA));
    }

    private static int toX(double load) {
        return (int) ((load - 1) / 2 * SvgChart.WIDTH);
    }

    private static String getColor(RunLimiterStrategy strategy) {
        return switch (strategy) {
            case SHARED_BUCKET -> "#d9534f";
            case BUCKET_PER_TENANT -> "#8e6bbf";
            case AGENT_QUOTA_WITHOUT_RUNS -> "#9aa0a6";
            case AGENT_QUOTA -> "#0b6bcb";
        };
    }
}
