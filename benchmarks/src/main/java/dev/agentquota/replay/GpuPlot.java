package dev.agentquota.replay;

import dev.agentquota.simulator.SimulationResult;
import java.util.List;
import java.util.function.ToDoubleFunction;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Draws the throughput and the critical latency of each fixed limit, with those of {@code auto} as horizontal lines. */
final class GpuPlot {
    private static final String TOKENS_COLOR = "#0b6bcb";
    private static final String LATENCY_COLOR = "#d9534f";
    private static final double MAX_LATENCY_SECONDS = 30;

    private GpuPlot() {}

    static void drawPanel(
            SvgChart chart,
            List<Integer> limits,
            List<SimulationResult> fixed,
            SimulationResult auto,
            SimulationResult best) {
        IntStream.range(0, limits.size())
                .forEach(i ->
                        chart.addTick(computeX(i, limits.size()), limits.get(i).toString()));
        drawLines(
                chart,
                fixed,
                auto,
                TOKENS_COLOR,
                result -> (double) result.getUsefulTokens() / (double) best.getUsefulTokens());
        drawLines(chart, fixed, auto, LATENCY_COLOR, result -> result.getCriticalP99Seconds() / MAX_LATENCY_SECONDS);
    }

    private static void drawLines(
            SvgChart chart,
            List<SimulationResult> fixed,
            SimulationResult auto,
            String color,
            ToDoubleFunction<SimulationResult> fraction) {
        chart.addLine(
                IntStream.range(0, fixed.size())
                        .mapToObj(i -> SvgChart.formatPoint(
                                computeX(i, fixed.size()), Math.min(1, fraction.applyAsDouble(fixed.get(i))))),
                color,
                false);
        chart.addLine(
                Stream.of(0, SvgChart.WIDTH)
                        .map(x -> SvgChart.formatPoint(x, Math.min(1, fraction.applyAsDouble(auto)))),
                color,
                true);
    }

    private static int computeX(int index, int count) {
        return index * SvgChart.WIDTH / (count - 1);
    }

    static void addLegend(SvgChart chart) {
        chart.addLegendEntry(TOKENS_COLOR, "Tokens (bold: auto)");
        chart.addLegendEntry(LATENCY_COLOR, "Critical p99 time to first token (bold: auto)");
    }
}
